"""The settings of a replay: the log's, as far as this machine allows, and the changes that advice makes."""

import json
import platform
import re
from dataclasses import asdict, replace
from typing import Any, get_args, get_type_hints

from logscope.errors import LogscopeError
from logscope.families.llamacpp import shapes
from logscope.families.llamacpp.tables import LlamaConfig
from logscope.replay import machine
from logscope.replay.llamacpp import models
from logscope.replay.llamacpp.logged import Logged
from logscope.replay.llamacpp.plans import Item, LlamaPlan, Settings
from logscope.replay.plans import as_data, from_data
from logscope.replay.request import NotReplayable
from logscope.tables.define import convert

_KINDS: dict[str, type] = {key: get_args(kind)[0] for key, kind in get_type_hints(Settings).items()}
SETTINGS: dict[str, type] = _KINDS | {"prompt": str, "memory_mib": int, "timeout_s": float}
_SAMPLERS_OFF = {"mirostat": 0, "tfs_z": 1, "dry_multiplier": 0, "xtc_probability": 0, "top_n_sigma": -1}


def settle(plan: LlamaPlan, logged: Logged) -> None:
    """The logged settings, as far as this machine allows, under the user's changes."""
    config, changed = logged.config, _changed(plan)
    base = _with_threads(_with_context(_stated(plan, logged), plan, logged), plan)
    hardware = hardware_differences(config, plan.machine) if plan.machine else []
    for item in plan.items:
        item.settings, item.differences = base | item.settings, hardware.copy()
        _fit_threads(item, config, plan.notes)
        _fit_device(item, config, plan)
        if item.logged.draft_tokens:
            item.differences.append("the log used speculative decoding")
        item.settings |= changed
        item.concurrency = min(item.concurrency, max(item.settings.n_slots or 1, 1))
    _share(plan)
    plan.notes += [f"Changed from the log: {key} = {value}." for key, value in plan.changes.items()]
    if not (config.n_cpus or config.cpu or config.gpu):
        plan.notes.append("The log names no hardware; this machine is assumed.")
    plan.notes = list(dict.fromkeys(plan.notes))


def _changed(plan: LlamaPlan) -> Settings:
    changed = from_data(Settings, plan.changes)
    if changed.gpu_layers and plan.device == "cpu":
        raise LogscopeError(f"gpu_layers needs a GPU, and none is in use. For one, run: {models.CUDA_FIX}")
    return Settings(n_threads_batch=changed.n_threads) | changed


def _stated(plan: LlamaPlan, logged: Logged) -> Settings:
    sampler = json.loads(logged.config.sampler or "{}")
    for key, off in _SAMPLERS_OFF.items():
        if sampler.get(key, off) != off:
            plan.notes.append(f"Not matched: the sampler's {key} = {sampler[key]}.")
    stated = asdict(logged.config) | sampler
    usable = {key: value for key, value in stated.items() if key == "seed" or abs(convert(value, float) or 0) < 2**31}
    settings = Settings(**{key: convert(usable.get(key), kind) for key, kind in _KINDS.items()})
    return replace(settings, gpu_layers=(logged.config.gpu_layers or 999) if logged.used_gpu else 0)


def _with_context(settings: Settings, plan: LlamaPlan, logged: Logged) -> Settings:
    config, n_ctx = logged.config, settings.n_ctx
    slots = max(item.concurrency for item in plan.items)
    if not config.n_ctx_slot or config.n_ctx_slot != config.n_ctx:  # else the slots share one cache
        slots = max(slots, min(config.n_slots or 1, 256))
    if n_ctx is None and not logged.bench:
        if plan.failure in ("oom", "context_overflow") and not config.n_ctx_slot:
            raise NotReplayable("The log does not give the context size, which this failure depends on.")
        needed = max(512, *(item.length + 1 for item in plan.items))
        n_ctx = min((config.n_ctx_slot or needed) * slots, 2**31 - 1)
    return replace(settings, n_slots=slots, n_ctx=n_ctx)


def _with_threads(settings: Settings, plan: LlamaPlan) -> Settings:
    threads = settings.n_threads or machine.cores()
    if not settings.n_threads and not all(item.settings.n_threads for item in plan.items):
        plan.notes.append(f"The log names no thread count; all {threads} cores of this machine are assumed.")
    return replace(settings, n_threads=threads, n_threads_batch=settings.n_threads_batch or threads)


def _fit_threads(item: Item, config: LlamaConfig, notes: list[str]) -> None:
    cores, threads = machine.cores(), item.settings.n_threads or 0
    # Too many threads on this very machine is the logged behaviour, so it is kept, within reason.
    most = 4 * cores if config.n_cpus == cores else cores
    if threads > most:
        item.differences.append(f"the log used {threads} threads and this machine has {cores} cores")
    for key, count in (("n_threads", threads), ("n_threads_batch", item.settings.n_threads_batch or 0)):
        if not 0 < count <= most:
            notes.append(f"Not matched: {key} = {count}; ran with {cores}.")
            item.settings |= from_data(Settings, {key: cores})


def _fit_device(item: Item, config: LlamaConfig, plan: LlamaPlan) -> None:
    layers, gpu = item.settings.gpu_layers, plan.machine.gpu if plan.machine else None
    if layers and plan.device == "cpu":
        item.differences.append(
            f"the log ran on a GPU{f' ({config.gpu})' if config.gpu else ''} and the replay on the CPU"
        )
        plan.notes.append(f"Not matched: gpu_layers = {layers}; ran on the CPU.")
        item.settings |= Settings(gpu_layers=0)
    elif plan.device == "cuda" and not layers:
        item.differences.append("the log ran on the CPU and the replay on a GPU")
        item.settings |= Settings(gpu_layers=999)
    elif layers and config.gpu and not machine.same_name(config.gpu, gpu):
        item.differences.append(f"the log's GPU is {config.gpu} and this one is {gpu}")


def _share(plan: LlamaPlan) -> None:
    """What all items share is stated once."""
    each = [as_data(item.settings) for item in plan.items]
    if bad := {own.get(key, "f16") for own in each for key in ("type_k", "type_v")} - set(shapes.CACHE_BYTES):
        raise LogscopeError(f"{min(bad)} is not a cache type; there are {', '.join(shapes.CACHE_BYTES)}")
    shared = {key: value for key, value in each[0].items() if all(own.get(key) == value for own in each)}
    plan.settings = Settings(**shared)
    for item in plan.items:
        item.settings = replace(item.settings, **dict.fromkeys(shared))


def hardware_differences(config: LlamaConfig, here: machine.Machine) -> list[str]:
    found = []
    if config.n_cpus and config.n_cpus != here.cores:
        found.append(f"the log's machine has {config.n_cpus} CPUs and this one {here.cores}")
    # llama-bench lists BLAS libraries in front of the CPU.
    if config.cpu and here.cpu and not machine.same_name(config.cpu.rpartition(", ")[2], here.cpu):
        found.append(f"the log's CPU is {config.cpu} and this one is {here.cpu}")
    features = (config.cpu_features or "").replace(" ", "")
    if ("NEON=1" if platform.machine() in ("x86_64", "AMD64") else "SSE3=1") in features:
        found.append("the log comes from another kind of processor")
    return found


def fix_for(plan: LlamaPlan, logged: Logged) -> dict[str, Any]:
    """The settings of the gravest finding whose advice has any."""
    config = logged.config
    by_rule: dict[str, dict[str, Any]] = {
        "oom_compute": {"n_ubatch": 64, "flash_attn": True},
        "oom_weights": {"gpu_layers": (config.gpu_layers or 0) // 2},
        "empty_output": {"chat_template": True},
        "too_many_threads": {"n_threads": machine.cores()},
        "single_thread": {"n_threads": machine.cores()},
        "gpu_unused": {"gpu_layers": 999},
        "partial_offload": {"gpu_layers": 999},
        "attention_on_cpu": {"type_k": "f16", "type_v": "f16"},
    }
    for finding in sorted(logged.findings, key=lambda f: (f.severity != "failure", f.kind != "empty_output")):
        if advised := re.search(r"-c ([0-9]+)", finding.advice or ""):
            return {"n_ctx": int(advised[1])}
        if finding.rule == "empty_output" and not plan.seeds:
            raise NotReplayable("the chat template needs the real model and the prompt.")
        if finding.rule in by_rule:
            return by_rule[finding.rule]
        if finding.kind in ("oom", "context_overflow") and config.n_ctx:
            return {"n_ctx": max(256, config.n_ctx // 4) if finding.kind == "oom" else 2 * config.n_ctx}
    raise NotReplayable("no finding of this run has advice that is a setting.")
