"""Write a logits file for a model, and replay one."""

import math
from dataclasses import dataclass, replace
from typing import Any

from logscope.errors import LogscopeError
from logscope.families.logits.tables import LogitReference
from logscope.replay import machine
from logscope.replay.engine import SPENT, Budget, Engine
from logscope.replay.judge import exact, fact
from logscope.replay.llamacpp import models
from logscope.replay.llamacpp.plans import Settings
from logscope.replay.plans import Plan, from_data
from logscope.replay.request import NotReplayable, Request, require
from logscope.replay.results import Evidence, Measure, Outcome
from logscope.replay.supervise import run_worker
from logscope.tables.define import TABLE_OF

# Two engines differ by about 1e-4 on one quantised file; two quantisations of a model by 1e-2 or more.
MOST_NORMALISED_ERROR = 1e-3
_REFERENCE_S = 1800


@dataclass(frozen=True)
class Inputs:
    prefill_token_ids: list[int]
    decode_token_id: int
    smoke_text: str


@dataclass(kw_only=True)
class LogitsPlan(Plan):
    task: str = "logits"
    model: str
    inputs: Inputs
    settings: Settings
    memory_mib: int


def _plan(model: str, inputs: Inputs, device: str = "cpu") -> LogitsPlan:
    threads, length, layers = machine.cores(), len(inputs.prefill_token_ids) + 1, 0 if device == "cpu" else 999
    settings = Settings(n_ctx=length, n_threads=threads, n_threads_batch=threads, flash_attn=False, gpu_layers=layers)
    memory_mib = machine.usable_memory_mib()
    return LogitsPlan(mode="model", device=device, model=model, inputs=inputs, settings=settings, memory_mib=memory_mib)


def reference(model: str) -> dict[str, Any]:
    require("llama_cpp")
    plan = _plan(models.given(model), Inputs([3, 5, 7, 11], 13, "a"))
    ending, result = run_worker(models.WORKER, plan, Budget.of(_REFERENCE_S), plan.memory_mib)
    if "logits" not in result:
        failure = models.read_log(ending.log).failure
        raise LogscopeError(f"{model}: {failure.message if failure else ending.trouble}")
    values = result["logits"] | {"schema_version": 1, "all_logits_finite": True}
    for key in ("prefill_last_logits", "decode_logits"):
        values[key] = [float(f"{x:.9g}") if math.isfinite(x) else None for x in values[key]]
        values["all_logits_finite"] &= None not in values[key]
    return {key: values[key] for key in TABLE_OF[LogitReference].columns if key in values}


def _make(row: LogitReference, request: Request) -> LogitsPlan:
    tokens = row.prefill_token_ids
    if not (tokens and row.prefill_last_logits and row.decode_logits) or row.decode_token_id is None or None in tokens:
        raise NotReplayable("The file lacks its tokens or its logits.")
    if not request.model:
        raise NotReplayable(
            "Logits depend on the weights. Give --model with the GGUF that wrote this file: "
            f"architecture {row.model_type}, "
            f"a vocabulary of {row.vocab_size} ({row.tokenizer_model} tokenizer), file type {row.file_type}."
        )
    require("llama_cpp")
    model = models.given(request.model)
    facts, file = models.inspect(model)
    if file.failure:
        raise LogscopeError(f"{model}: {file.failure.message}")
    device = models.device_for(request.device, facts, wanted=False)
    pairs = {
        "model_type": (row.model_type, file.config.architecture),
        "vocab_size": (row.vocab_size, file.config.n_vocab),
        "file_type": (row.file_type, file.metadata.get("general.file_type")),
        "tokenizer_model": (row.tokenizer_model, file.metadata.get("tokenizer.ggml.model")),
    }
    if found := models.unequal(pairs):
        raise models.refusal(model, found)
    return replace(
        _plan(model, Inputs(tokens, row.decode_token_id, row.smoke_text or ""), device),
        machine=machine.describe(facts.engine),
        notes=[f"Model: {model}."],
        tokens=len(tokens) + 1,
    )


def _measure(plan: LogitsPlan, row: LogitReference, budget: Budget) -> Evidence:
    ending, result = run_worker(models.WORKER, plan, budget, plan.memory_mib)
    if "logits" not in result:
        return Evidence(gaps=[ending.trouble or SPENT])
    ours = from_data(LogitReference, result["logits"] | {"run_id": "", "line_no": 0})
    found = Evidence(peak_mib=ending.peak_mib)
    found.facts += _compared("prefill_last_logits", row.prefill_last_logits or [], ours.prefill_last_logits or [])
    found.facts += _compared("decode_logits", row.decode_logits or [], ours.decode_logits or [])
    if row.smoke_token_ids and row.smoke_token_ids != ours.smoke_token_ids:
        found.notes.append(f"The smoke text tokenises to {ours.smoke_token_ids}, not to {row.smoke_token_ids}.")
    if wrong := [f"{m.name} of {m.of}" for m in found.facts if m.verdict == "mismatch"]:
        return replace(found, outcomes=[Outcome("not_reproduced", f"The logits differ: {', '.join(wrong)}.")])
    return replace(found, outcomes=[Outcome("reproduced", "The logits agree, and so does the top token.")])


def _compared(of: str, logged: list[float], replayed: list[float]) -> list[Measure]:
    if len(logged) != len(replayed):
        return exact("count", len(logged), len(replayed), of=of)
    if broken := sum(x is None or not math.isfinite(x) for x in (*logged, *replayed)):
        return exact("non_finite", 0, broken, of=of)
    gaps = [abs(a - b) for a, b in zip(logged, replayed, strict=True)]
    error = math.fsum(gap * gap for gap in gaps) / (math.fsum(a * a for a in logged) or 1)
    agrees = error <= MOST_NORMALISED_ERROR
    theirs, ours = (values.index(max(values)) for values in (logged, replayed))
    is_tie = agrees and logged[theirs] - logged[ours] <= max(gaps)
    return [
        fact("max_abs_difference", None, max(gaps), agrees, of),
        fact("normalised_error", None, error if math.isfinite(error) else None, agrees, of),
        fact("top_token", theirs, ours, theirs == ours or is_tie, of),
    ]


ENGINE = Engine(
    kinds=("logits",),
    load=lambda reader, run, _: reader.of_run(LogitReference, run.run_id)[0],
    plan=_make,
    measure=_measure,
)
