"""Turn a stored llama.cpp run into a plan. Only typed fields go in; nothing logged is run."""

import json
import re
from typing import Any

from logscope.errors import LogscopeError
from logscope.families.llamacpp.tables import LlamaConfig
from logscope.replay import cache, endpoint, machine
from logscope.replay.llamacpp import models, work
from logscope.replay.llamacpp.logged import Logged
from logscope.replay.llamacpp.settings import SETTINGS, hardware_differences, settle
from logscope.replay.request import NotReplayable, Plan, Request, require
from logscope.runs.findings import counted
from logscope.tables.define import convert

_ABOUT_THE_FILE = ("bad_file", "unsupported_model", "missing_file")
SEEDS_TRIED = 8


def make(logged: Logged, request: Request) -> Plan:
    if request.stage or request.model_config or request.config:
        raise LogscopeError("--stage, --model-config and --config are for pipeline runs")
    changes = request.changes(SETTINGS)
    if request.endpoint:
        return _for_endpoint(logged, request, changes)
    require("llama_cpp", "gguf", "psutil")
    config, failure = logged.config, logged.failure
    bench_file = json.loads(logged.bench[0].settings or "{}").get("model_filename") if logged.bench else None
    model = (
        models.given(request.model)
        if request.model
        else models.find(config.model_path or convert(bench_file, str), logged.path)
    )
    inspection = models.inspect(model)
    bench_on_gpu = any(row.backend not in (None, "CPU", "BLAS") and row.gpu_layers != 0 for row in logged.bench)
    device = models.device_for(
        request.device, inspection, wanted=bool(logged.used_gpu or bench_on_gpu or changes.get("gpu_layers"))
    )
    is_about_file = failure is not None and failure.kind in _ABOUT_THE_FILE
    if model:
        if found := models.differences(config, logged.metadata, inspection.log):
            raise models.refusal(model, found)
        if inspection.log.failure and not is_about_file:
            raise LogscopeError(f"{model}: {inspection.log.failure.message}")
    items, notes = _items(logged, model, inspection)
    if failure and not is_about_file and failure.kind != "context_overflow" and logged.used_gpu and device == "cpu":
        raise NotReplayable("The failure happened on a GPU, and this replay has none; it needs --device cuda.")
    plan: Plan = {
        "task": "replay",
        "mode": "model" if model else "twin",
        "device": device,
        "model": model,
        "repeats": 1 if failure else request.repeats,
        "memory_mib": changes.pop("memory_mib", None) or machine.usable_memory_mib(),
        "items": items,
        "failure": failure.kind if failure else None,
        "times_load": not failure and any(item["logged"].get("load_ms") for item in items),
        "logged": {key: getattr(config, key) for key in ("n_params", "model_size_mib", "kv_size_mib")},
        "machine": machine.describe() | {"engine": inspection.facts["engine"]},
        "notes": notes,
    }
    settle(plan, logged, changes)
    _add_prompt(plan, logged)
    notes += _engine_notes(config, inspection, model)
    if not model:
        _add_twin(plan, logged)
    tokens = sum(item["depth"] + plan["repeats"] * (item["prompt_tokens"] + item["decodes"]) for item in items)
    plan["cost"] = {"tokens": tokens, "disk_mib": plan.get("twin_mib", 0), "most_seconds": request.budget}
    return plan


def _items(logged: Logged, model: str | None, inspection: models.Inspection) -> tuple[list[work.Item], list[str]]:
    failure = logged.failure
    if failure:
        if failure.kind == "bad_argument" or failure.rule == "port_taken":
            raise NotReplayable("The run failed on its command line or its port, and a logged command is never run.")
        if failure.kind == "missing_file" and not model:
            raise NotReplayable("The run found no model file, so there is nothing to load; --model tries one.")
        if failure.kind in _ABOUT_THE_FILE and not model:
            raise NotReplayable(
                f"This failure lies in the model file itself ({logged.config.model_path or 'not named'}); "
                "give it with --model."
            )
        return work.failing(failure, logged.config), []
    if logged.bench:
        if not model:
            raise NotReplayable("A bench row does not give the model's shapes, so no twin can be built; give --model.")
        items, others = work.bench_rows(logged.bench, inspection.facts)
        if not items:
            raise models.refusal(model, others) if others else NotReplayable("No bench row names its token counts.")
        count, unmatched = len(logged.bench), {setting for item in items for setting in item.pop("unmatched")}
        notes = [f"Not matched: {setting}." for setting in sorted(unmatched)]
        items = sorted(items, key=lambda item: item["settings"]["n_ctx"])[: work.MOST_BENCH_ROWS]
    else:
        items, count, notes = [dict(item) for item in logged.requests], logged.request_count, []
        if not items:
            raise NotReplayable("The log has no failure, and no timing block with token counts.")
        items.sort(key=lambda item: item["depth"] + item["prompt_tokens"] + item["decodes"])
    return items, notes + [f"{len(items)} of the {count:,} logged results are replayed."] * (len(items) < count)


def _add_prompt(plan: Plan, logged: Logged) -> None:
    prompt = plan["settings"].pop("prompt", None) or logged.config.prompt
    was_empty = any(finding.kind == "empty_output" for finding in logged.findings) and not plan["failure"]
    if plan["mode"] == "model" and prompt and not plan["failure"]:
        first = plan["settings"].get("seed", 0)
        seeds = [first + n for n in range(SEEDS_TRIED if plan["settings"].get("temp", 0.8) > 0 else 1)]
        plan |= {"prompt": prompt, "seeds": seeds if was_empty else []}
    elif was_empty:
        lacking = (
            "the prompt, which the log lacks (--set prompt=TEXT)"
            if plan["mode"] == "model"
            else "the real model (--model)"
        )
        plan["notes"].append(f"The empty output was not tested: that needs {lacking}.")


def _build(config: LlamaConfig) -> str:
    return f"build {config.build} ({config.build_commit or 'no commit'})" if config.build is not None else "not stated"


def _engine_notes(config: LlamaConfig, inspection: models.Inspection, model: str | None) -> list[str]:
    notes = [f"Engine: {inspection.facts['engine']}; the log's: {_build(config)}."]
    theirs, ours = (
        set(re.findall(r"(AVX2|AVX512) ?= ?1", text or ""))
        for text in (config.cpu_features, inspection.facts["features"])
    )
    if config.cpu_features and theirs != ours:
        notes.append(
            f"Not matched: the log's build uses {' and '.join(sorted(theirs)) or 'no AVX2'}, "
            f"this one {' and '.join(sorted(ours)) or 'no AVX2'}."
        )
    if model:
        notes.append(f"Model: {model}.")
        for column in ("model_name", "tensor_types"):
            logged, own = getattr(config, column), getattr(inspection.log.config, column)
            notes += [f"The file's {column} is {own}; the log has {logged}."] * bool(logged and own and logged != own)
    return notes


def _add_twin(plan: Plan, logged: Logged) -> None:
    from logscope.replay.llamacpp import twin

    designed = twin.design(logged.config, logged.metadata)
    plan |= {"model": str(cache.twin_path(designed.key)), "twin_mib": designed.size >> 20}
    if plan["twin_mib"] > machine.usable_memory_mib():
        raise NotReplayable(
            f"The twin takes {plan['twin_mib']:,} MiB, and {machine.usable_memory_mib():,} MiB of memory are usable."
        )
    plan["notes"].append(
        "A twin stood in for the model: its shapes and types, with random weights. It says nothing about output."
    )


def _for_endpoint(logged: Logged, request: Request, changes: dict[str, Any]) -> Plan:
    require("psutil")
    if unusable := set(changes) - {"timeout_s"}:
        raise LogscopeError(f"--set {min(unusable)}: a running server has its own settings; only timeout_s applies")
    failure, here = logged.failure, machine.describe()
    overflows = failure is not None and failure.kind == "context_overflow"
    items = work.failing(failure, logged.config) if failure and overflows else logged.requests
    if not items:
        raise NotReplayable("The log has no request with token counts to send.")
    found, notes = (
        [],
        [f"The server's model, settings and build are taken on trust; the log's: {_build(logged.config)}."],
    )
    if endpoint.is_this_machine(request.endpoint or ""):
        found = hardware_differences(logged.config, here)
    else:
        notes.append("The server is assumed to run on the logged hardware.")
    if cached := sum(bool(item["depth"]) for item in items):
        notes.append(f"Not matched: the cached prompt of {counted(cached, 'request')}; only new tokens are sent.")
    notes += [f"{len(items)} of the {logged.request_count:,} logged requests are replayed."] * (
        len(items) < logged.request_count
    )
    sent = [
        {key: item[key] for key in ("prompt_tokens", "concurrency")}
        | {"output_tokens": max(1, item["logged"].get("eval_tokens") or 1)}
        for item in items
    ]
    passes = 1 if overflows else request.repeats
    tokens = passes * sum(r["prompt_tokens"] + r["output_tokens"] for r in sent)
    return {
        "mode": "endpoint",
        "device": None,
        "endpoint": request.endpoint,
        "timeout_s": changes.get("timeout_s", max(endpoint.DEFAULT_TIMEOUT_S, request.budget / 2)),
        "jobs": [{"name": "Requests", "requests": sent, "passes": passes}],
        "items": [item | {"differences": found} for item in items],
        "failure": "context_overflow" if overflows else None,
        "machine": here,
        "notes": notes,
        "cost": {"tokens": tokens, "disk_mib": 0, "most_seconds": request.budget},
    }
