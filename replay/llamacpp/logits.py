"""Write a logits file for a model, and replay one."""

import math
from typing import Any

from logscope.errors import LogscopeError
from logscope.families.logits.tables import LogitReference
from logscope.replay import machine
from logscope.replay.llamacpp import models
from logscope.replay.request import NotReplayable, Plan, Request, require
from logscope.replay.results import Measure, ReplayResult, exact
from logscope.replay.supervise import run_worker
from logscope.tables.define import TABLE_OF

# Two engines differ by about 1e-4 on one quantised file; two quantisations of a model by 1e-2 or more.
MOST_NORMALISED_ERROR = 1e-3
_INPUTS = {"prefill_token_ids": [3, 5, 7, 11], "decode_token_id": 13, "smoke_text": "a"}
_REFERENCE_S = 1800


def _plan(model: str, inputs: dict[str, Any], device: str = "cpu") -> Plan:
    threads, length = machine.cores(), len(inputs["prefill_token_ids"]) + 1
    settings = {
        "n_ctx": length,
        "n_threads": threads,
        "n_threads_batch": threads,
        "flash_attn": False,
        "gpu_layers": 999 * (device == "cuda"),
    }
    return {
        "task": "logits",
        "mode": "model",
        "device": device,
        "model": model,
        "inputs": inputs,
        "settings": settings,
        "memory_mib": machine.usable_memory_mib(),
    }


def reference(model: str) -> dict[str, Any]:
    require("llama_cpp", "psutil")
    ending = run_worker(models.WORKER, _plan(models.given(model), _INPUTS), _REFERENCE_S)
    if "logits" not in ending.result:
        failure = models.read_log(ending.log).failure
        raise LogscopeError(f"{model}: {failure.message if failure else ending.trouble}")
    values = ending.result["logits"] | {"schema_version": 1, "all_logits_finite": True}
    for key in ("prefill_last_logits", "decode_logits"):
        values[key] = [float(f"{x:.9g}") if math.isfinite(x) else None for x in values[key]]
        values["all_logits_finite"] &= None not in values[key]
    return {key: values[key] for key in TABLE_OF[LogitReference].columns if key in values}


def make(row: LogitReference, request: Request) -> Plan:
    if (
        not (row.prefill_token_ids and row.prefill_last_logits and row.decode_logits)
        or row.decode_token_id is None
        or None in row.prefill_token_ids
    ):
        raise NotReplayable("The file lacks its tokens or its logits.")
    if not request.model:
        raise NotReplayable(
            "Logits depend on the weights. Give --model with the GGUF that wrote this file: "
            f"architecture {row.model_type}, "
            f"a vocabulary of {row.vocab_size} ({row.tokenizer_model} tokenizer), file type {row.file_type}."
        )
    require("llama_cpp", "psutil")
    model = models.given(request.model)
    inspection = models.inspect(model)
    if inspection.log.failure:
        raise LogscopeError(f"{model}: {inspection.log.failure.message}")
    device = models.device_for(request.device, inspection, wanted=False)
    file = inspection.log
    pairs = {
        "model_type": (row.model_type, file.config.architecture),
        "vocab_size": (row.vocab_size, file.config.n_vocab),
        "file_type": (row.file_type, file.metadata.get("general.file_type")),
        "tokenizer_model": (row.tokenizer_model, file.metadata.get("tokenizer.ggml.model")),
    }
    if found := models.unequal(pairs):
        raise models.refusal(model, found)
    inputs = {
        "prefill_token_ids": row.prefill_token_ids,
        "decode_token_id": row.decode_token_id,
        "smoke_text": row.smoke_text or "",
    }
    cost = {"tokens": len(row.prefill_token_ids) + 1, "disk_mib": 0, "most_seconds": request.budget}
    return _plan(model, inputs, device) | {
        "machine": machine.describe() | {"engine": inspection.facts["engine"]},
        "notes": [f"Model: {model}."],
        "cost": cost,
    }


def carry_out(plan: Plan, row: LogitReference, seconds: float) -> ReplayResult:
    ending = run_worker(models.WORKER, plan, seconds)
    result = ReplayResult(
        "inconclusive",
        ending.trouble or "",
        plan["mode"],
        plan["device"],
        notes=list(plan["notes"]),
        machine=plan["machine"],
    )
    if "logits" not in ending.result:
        return result
    ours = ending.result["logits"]
    for name, logged in (("prefill_last_logits", row.prefill_last_logits), ("decode_logits", row.decode_logits)):
        result.measures += _compared(name, logged or [], ours[name])
    if row.smoke_token_ids and row.smoke_token_ids != ours["smoke_token_ids"]:
        result.notes.append(f"The smoke text tokenises to {ours['smoke_token_ids']}, not to {row.smoke_token_ids}.")
    if wrong := [f"{m.name} of {m.of}" for m in result.measures if m.verdict == "mismatch"]:
        result.verdict, result.reason = "not_reproduced", f"The logits differ: {', '.join(wrong)}."
    else:
        result.verdict, result.reason = "reproduced", "The logits agree, and so does the top token."
    return result


def _compared(of: str, logged: list[float], replayed: list[float]) -> list[Measure]:
    if len(logged) != len(replayed):
        return exact("count", len(logged), len(replayed), of=of)
    if broken := sum(x is None or not math.isfinite(x) for x in (*logged, *replayed)):
        return exact("non_finite", 0, broken, of=of)
    largest = max(abs(a - b) for a, b in zip(logged, replayed, strict=True))
    error = math.fsum((a - b) * (a - b) for a, b in zip(logged, replayed, strict=True)) / (
        math.fsum(a * a for a in logged) or 1
    )
    verdict = "confirmed" if error <= MOST_NORMALISED_ERROR else "mismatch"
    theirs, ours = (values.index(max(values)) for values in (logged, replayed))
    is_tie = verdict == "confirmed" and logged[theirs] - logged[ours] <= largest
    return [
        Measure("max_abs_difference", None, largest, None, None, verdict, of),
        Measure("normalised_error", None, error if math.isfinite(error) else None, None, None, verdict, of),
        Measure("top_token", theirs, ours, None, None, "confirmed" if theirs == ours or is_tie else "mismatch", of),
    ]
