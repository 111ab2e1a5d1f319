"""Turn a stored llama.cpp run into a plan. Only typed fields go in; nothing logged is run."""

import re
from dataclasses import replace
from typing import Any

from logscope.errors import LogscopeError
from logscope.families.llamacpp.tables import LlamaConfig
from logscope.replay import cache, machine
from logscope.replay.llamacpp import models, work
from logscope.replay.llamacpp.logged import Logged
from logscope.replay.llamacpp.plans import Item, LlamaPlan, Sizes
from logscope.replay.llamacpp.settings import SETTINGS, settle
from logscope.replay.plans import Cost
from logscope.replay.request import NotReplayable, Request
from logscope.tables.core import Finding

_ABOUT_THE_FILE = ("bad_file", "unsupported_model", "missing_file")
SEEDS_TRIED = 8


def changes_of(request: Request) -> dict[str, Any]:
    if request.stage or request.model_config or request.config:
        raise LogscopeError("--stage, --model-config and --config are for pipeline runs")
    return request.changes(SETTINGS)


def make(logged: Logged, request: Request) -> LlamaPlan:
    changes, config, failure = changes_of(request), logged.config, logged.failure
    model = models.given(request.model) if request.model else models.find(logged.model_path, logged.path)
    inspection = models.inspect(model)
    wants_gpu = bool(logged.used_gpu or logged.benched_gpu or changes.get("gpu_layers"))
    device = models.device_for(request.device, inspection, wanted=wants_gpu)
    if model:
        _check(model, inspection.log, logged)
    items, notes = (_failing(failure, logged, model, device), []) if failure else _items(logged, model, inspection)
    plan = LlamaPlan(
        mode="model" if model else "twin",
        device=device,
        model=model or "",
        repeats=1 if failure else request.repeats,
        memory_mib=changes.pop("memory_mib", None) or machine.usable_memory_mib(),
        items=items,
        failure=failure.kind if failure else None,
        times_load=any(item.logged.load_ms for item in items),
        logged=Sizes(config.n_params, config.model_size_mib, config.kv_size_mib),
        changes=changes,
        machine=machine.describe(inspection.facts.engine),
        notes=notes,
    )
    settle(plan, logged)
    _add_prompt(plan, logged)
    plan.notes += _engine_notes(logged, inspection.facts)
    plan.notes += _model_notes(model, config, inspection.log.config) if model else _add_twin(plan, logged)
    tokens = sum(item.depth + plan.repeats * (item.prompt_tokens + item.decodes) for item in items)
    return replace(plan, cost=Cost(tokens=tokens, disk_mib=plan.twin_mib or 0, most_seconds=request.budget))


def _check(model: str, file: models.EngineLog, logged: Logged) -> None:
    if found := models.differences(logged.config, logged.metadata, file):
        raise models.refusal(model, found)
    if file.failure and not (logged.failure and logged.failure.kind in _ABOUT_THE_FILE):
        raise LogscopeError(f"{model}: {file.failure.message}")


def _failing(failure: Finding, logged: Logged, model: str | None, device: str) -> list[Item]:
    if failure.kind == "bad_argument" or failure.rule == "port_taken":
        raise NotReplayable("The run failed on its command line or its port, and a logged command is never run.")
    if failure.kind == "missing_file" and not model:
        raise NotReplayable("The run found no model file, so there is nothing to load; --model tries one.")
    if failure.kind in _ABOUT_THE_FILE and not model:
        path = logged.config.model_path or "not named"
        raise NotReplayable(f"This failure lies in the model file itself ({path}); give it with --model.")
    if failure.kind not in (*_ABOUT_THE_FILE, "context_overflow") and logged.used_gpu and device == "cpu":
        raise NotReplayable("The failure happened on a GPU, and this replay has none; it needs --device cuda.")
    return work.failing(failure, logged.config)


def _items(logged: Logged, model: str | None, inspection: models.Inspection) -> tuple[list[Item], list[str]]:
    if not logged.bench:
        items, count, notes = [replace(item) for item in logged.requests], logged.request_count, list[str]()
    elif model:
        (items, notes), count = work.bench_rows(logged.bench, model, inspection.facts), len(logged.bench)
    else:
        raise NotReplayable("A bench row does not give the model's shapes, so no twin can be built; give --model.")
    if not items:
        raise NotReplayable("The log has no failure, and no timing block or bench row with token counts.")
    items = sorted(items, key=lambda item: item.length)[: work.MOST_BENCH_ROWS]
    if len(items) < count:
        notes.append(f"{len(items)} of the {count:,} logged results are replayed.")
    return items, notes


def _add_prompt(plan: LlamaPlan, logged: Logged) -> None:
    prompt = plan.changes.get("prompt") or logged.config.prompt
    was_empty = any(finding.kind == "empty_output" for finding in logged.findings)
    if plan.failure:
        return
    if plan.mode == "model" and prompt:
        first, is_greedy = plan.settings.seed or 0, plan.settings.temp is not None and plan.settings.temp <= 0
        plan.prompt = str(prompt)
        plan.seeds = list(range(first, first + (1 if is_greedy else SEEDS_TRIED))) if was_empty else []
    elif was_empty and plan.mode == "model":
        plan.notes.append(
            "The empty output was not tested: that needs the prompt, which the log lacks (--set prompt=TEXT)."
        )
    elif was_empty:
        plan.notes.append("The empty output was not tested: that needs the real model (--model).")


def _engine_notes(logged: Logged, facts: models.Facts) -> list[str]:
    notes = [f"Engine: {facts.engine}; the log's: {logged.build}."]
    theirs, ours = (
        " and ".join(sorted(set(re.findall(r"(AVX2|AVX512) ?= ?1", text or "")))) or "no AVX2"
        for text in (logged.config.cpu_features, facts.features)
    )
    if logged.config.cpu_features and theirs != ours:
        notes.append(f"Not matched: the log's build uses {theirs}, this one {ours}.")
    return notes


def _model_notes(model: str, logged: LlamaConfig, file: LlamaConfig) -> list[str]:
    pairs = {
        "model_name": (logged.model_name, file.model_name),
        "tensor_types": (logged.tensor_types, file.tensor_types),
    }
    differing = [f"The file's {key} is {b}; the log has {a}." for key, (a, b) in pairs.items() if a and b and a != b]
    return [f"Model: {model}.", *differing]


def _add_twin(plan: LlamaPlan, logged: Logged) -> list[str]:
    from logscope.replay.llamacpp import twin

    designed = twin.design(logged.config, logged.metadata)
    plan.model, plan.twin_mib = str(cache.twin_path(designed.key)), designed.size >> 20
    if plan.twin_mib > (usable := machine.usable_memory_mib()):
        raise NotReplayable(f"The twin takes {plan.twin_mib:,} MiB, and {usable:,} MiB of memory are usable.")
    return ["A twin stood in for the model: its shapes and types, with random weights. It says nothing about output."]
