"""Turn a stored llama.cpp run into a plan. Only typed fields go in; nothing logged is run."""

import os
import platform
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from logscope.errors import LogscopeError
from logscope.replay import cache, machine
from logscope.replay.engine import Budget
from logscope.replay.llamacpp import models, work
from logscope.replay.llamacpp.logged import Logged
from logscope.replay.llamacpp.plans import Item, LlamaPlan
from logscope.replay.llamacpp.settings import IMPLIED, SETTINGS, settle
from logscope.replay.request import LEAST_REPEATS, NotReplayable, Request
from logscope.tables.core import Finding

_ABOUT_THE_FILE = ("bad_file", "unsupported_model", "missing_file")
SEEDS_TRIED = 8
# Of requests that run one after another, each from an empty context.
MOST_SEPARATE_REQUESTS = 8


def changes_of(request: Request) -> dict[str, Any]:
    if request.stage or request.model_config or request.config:
        raise LogscopeError("--stage, --model-config and --config are for pipeline runs")
    return request.changes(SETTINGS)


def make(
    logged: Logged, request: Request, inspect: Callable[[str | None], models.Inspection], *, is_server: bool = False
) -> LlamaPlan:
    changes, failure = changes_of(request), logged.failure
    model = models.given(request.model) if request.model else models.find(logged.model_path, logged.path)
    facts, file = inspect(model)
    device = models.device_for(request.device, facts, wanted=bool(logged.wants_gpu or changes.get("gpu_layers")))
    if changes.get("gpu_layers") and device == "cpu":
        raise LogscopeError(f"gpu_layers needs a GPU, and none is in use. For one, run: {facts.gpu_fix}")
    if model:
        _check(model, file, logged)
    notes = [*logged.notes, f"Engine: {facts.engine}; the log's: {logged.build}."]
    items = _bench_items(logged, model, facts, notes) if logged.work == "bench" else _requests(logged, is_server, notes)
    if failure:
        _check_failure(failure, logged, model, device)
        if failure.kind not in (*_ABOUT_THE_FILE, "context_overflow") and all(item.is_timed for item in items):
            notes.append("The log gives no length for any work that failed, so a load and a short request stand in.")
        items = work.with_failure(items, failure, logged.failing_prompt_tokens(changes))
    if request.load:
        items = work.as_load(items, notes, is_server=is_server)
    if not items:
        raise NotReplayable("The log has no failure, and no timing block or bench row with token counts.")
    plan = LlamaPlan(
        mode="model" if model else "twin",
        device=device,
        model=model or "",
        repeats=request.repeats or (1 if failure else LEAST_REPEATS),
        memory_mib=changes.pop("memory_mib", None) or min(_memory_mib(model), logged.memory_mib or 2**31),
        # A worker stops at the first failure, whereas a server goes on.
        items=items if is_server else sorted(items, key=lambda item: not item.is_timed),
        failure=failure.kind if failure else None,
        changes=changes,
        load=request.load,
        machine=machine.describe(facts.engine),
        notes=notes,
        extra_tokens=facts.extra_tokens,
        has_gpu=facts.has_gpu,
        hides_gpu=device == "cpu" and (request.device == "cpu" or not logged.had_gpu),
    )
    settle(plan, logged)
    _add_prompt(plan, logged)
    _add_model(plan, logged, file) if model else _add_twin(plan, logged)
    tokens = sum(item.depth + plan.repeats * (item.prompt_tokens + item.decodes) for item in items)
    return replace(plan, tokens=tokens)


def _memory_mib(model: str | None) -> int:
    """Outside Linux a mapped model counts as the process's own memory, so the limit must include it."""
    mapped = os.path.getsize(model) >> 20 if model and platform.system() != "Linux" else 0
    return machine.usable_memory_mib() + mapped


def _check(model: str, file: models.EngineLog, logged: Logged) -> None:
    if found := models.differences(logged.config, logged.metadata, file):
        raise models.refusal(model, found)
    is_expected = logged.failure and logged.failure.kind in _ABOUT_THE_FILE
    # A build that cannot read a whole file fails at the work, which is a result.
    if file.failure and file.failure.kind not in ("oom", "unsupported_model") and not is_expected:
        raise LogscopeError(f"{model}: {file.failure.message}")


def _check_failure(failure: Finding, logged: Logged, model: str | None, device: str) -> None:
    if (failure.kind == "bad_argument" and failure.rule not in IMPLIED) or failure.rule == "port_taken":
        raise NotReplayable("The run failed on its command line or its port, and a logged command is never run.")
    if not work.can_be_sent(failure):
        raise NotReplayable("The log does not hold what was sent in the request that failed.")
    if failure.kind in _ABOUT_THE_FILE and logged.failed_on_other_file:
        raise NotReplayable(
            "The run failed on an adapter, projector or draft model, and a replay loads only the model."
        )
    if failure.kind == "missing_file" and not model:
        raise NotReplayable("The run found no model file, so there is nothing to load; --model tries one.")
    if failure.kind in _ABOUT_THE_FILE and not model:
        path = logged.config.model_path or "not named"
        raise NotReplayable(f"This failure lies in the model file itself ({path}); give it with --model.")
    if failure.kind not in (*_ABOUT_THE_FILE, "context_overflow") and logged.used_gpu and device == "cpu":
        raise NotReplayable("The failure happened on a GPU, and this replay has none; it needs --device cuda.")


def _requests(logged: Logged, is_server: bool, notes: list[str]) -> list[Item]:
    usable = [replace(item) for item in logged.requests if is_server or item.is_timed]
    items = usable if is_server else usable[:: -(-len(usable) // MOST_SEPARATE_REQUESTS) or 1]
    if len(items) < len(usable):
        notes.append(f"This engine replays an even sample: {len(items)} of {len(usable)} requests.")
    return items


def _bench_items(logged: Logged, model: str | None, facts: models.Facts, notes: list[str]) -> list[Item]:
    if not model:
        raise NotReplayable("A bench row does not give the model's shapes, so no twin can be built; give --model.")
    items = sorted(work.bench_rows(logged.bench, model, facts), key=lambda item: item.length)[: work.MOST_BENCH_ROWS]
    if len(items) < len(logged.bench):
        notes.append(f"{len(items)} of the {len(logged.bench):,} logged results are replayed.")
    return items


def _add_prompt(plan: LlamaPlan, logged: Logged) -> None:
    prompt, was_empty = plan.changes.get("prompt") or logged.config.prompt, logged.has("empty_output")
    if plan.failure:
        return
    if plan.mode == "model" and prompt:
        first, is_greedy = plan.settings.seed or 0, plan.settings.temp is not None and plan.settings.temp <= 0
        plan.prompt = str(prompt)
        plan.seeds = list(range(first, first + (1 if is_greedy else SEEDS_TRIED))) if was_empty else []
    elif was_empty:
        needs = (
            "the prompt, which the log lacks (--set prompt=TEXT)"
            if plan.mode == "model"
            else "the real model (--model)"
        )
        plan.notes.append(f"The empty output was not tested: that needs {needs}.")


def _add_model(plan: LlamaPlan, logged: Logged, file: models.EngineLog) -> None:
    theirs, ours = logged.config, file.config
    plan.notes.append(f"Model: {plan.model}.")
    for key in ("model_name", "tensor_types"):
        if (a := getattr(theirs, key)) and (b := getattr(ours, key)) and a != b:
            plan.notes.append(f"The file's {key} is {b}; the log has {a}.")
    is_checked = bool(logged.bench or theirs.tensor_types or "general.file_type" in logged.metadata)
    if not is_checked and not file.failure and plan.failure not in _ABOUT_THE_FILE:
        plan.caveats.append("the model could not be checked against the log")
    if doubt := models.doubt_about(plan.model, logged.model_path, ours.file_type):
        (plan.caveats if is_checked else plan.doubts).append(doubt)


def _add_twin(plan: LlamaPlan, logged: Logged) -> None:
    from logscope.replay.llamacpp import twin

    designed = twin.design(logged.config, logged.metadata)
    plan.model, plan.twin_mib = str(cache.twin_path(designed.key)), designed.size >> 20
    if plan.twin_mib > (usable := machine.usable_memory_mib()):
        raise NotReplayable(f"The twin takes {plan.twin_mib:,} MiB, and {usable:,} MiB of memory are usable.")
    plan.notes.append(
        "A twin stood in for the model: its shapes and types, with random weights. It says nothing about output."
    )


def write_twin(plan: LlamaPlan, logged: Logged, budget: Budget) -> None:
    if plan.mode == "twin":
        from logscope.replay.llamacpp import twin

        twin.ensure(twin.design(logged.config, logged.metadata), budget)
