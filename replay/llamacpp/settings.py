"""The settings of a replay: the log's, as far as this machine allows, under the user's changes."""

import json
import os
import re
from dataclasses import asdict, replace
from typing import get_args, get_type_hints

from logscope.errors import LogscopeError
from logscope.families.llamacpp import shapes
from logscope.families.llamacpp.tables import LlamaConfig
from logscope.replay import machine
from logscope.replay.llamacpp import hardware
from logscope.replay.llamacpp.logged import Logged
from logscope.replay.llamacpp.plans import Item, LlamaPlan, Settings
from logscope.replay.plans import as_data, from_data
from logscope.replay.request import NotReplayable
from logscope.tables.define import convert

_PLACES_TENSORS = re.compile(r"\s(-n?cmoe|--(n-)?cpu-moe|-ot|--override-tensor)\b")
_KINDS: dict[str, type] = {key: get_args(kind)[0] for key, kind in get_type_hints(Settings).items()}
SETTINGS: dict[str, type] = _KINDS | {"prompt": str, "prompt_tokens": int, "memory_mib": int, "timeout_s": float}
_OFTEN_UNSHOWN = ("n_batch", "n_ubatch", "flash_attn", "type_k", "type_v")
# What these errors show of the settings, where the log does not print them.
IMPLIED = {
    "quantized_v_cache": Settings(type_v="q8_0", flash_attn=False),
    "cache_type_unfit": Settings(type_k="q8_0"),
}
_SAMPLERS_OFF = {"mirostat": 0, "tfs_z": 1, "dry_multiplier": 0, "xtc_probability": 0, "top_n_sigma": -1}


def settle(plan: LlamaPlan, logged: Logged) -> None:
    config, changed = logged.config, from_data(Settings, plan.changes)
    changed = Settings(n_threads_batch=changed.n_threads) | changed
    base = _with_threads(_with_context(_stated(plan, logged), plan, logged), plan, config)
    differences = hardware.of_machine(logged.hardware, plan.machine) if plan.machine else []
    if logged.has("experts_on_cpu") or _PLACES_TENSORS.search(config.command or ""):
        differences.append("the log kept experts or other tensors on the CPU, which a replay does not")
    if logged.had_gpu and not logged.used_gpu and (plan.hides_gpu or not plan.has_gpu):
        differences.append("the log's build had a GPU for large batches, and this replay has none")
    for item in plan.items:
        item.settings, item.differences = base | item.settings, [*item.differences, *differences]
        _fit_threads(item, config, plan.notes)
        _fit_device(item, config, plan)
        if item.logged.draft_tokens:
            item.differences.append("the log used speculative decoding")
        item.settings |= changed
        item.concurrency = min(item.concurrency, max(item.settings.n_slots or 1, 1))
    _share(plan)
    plan.notes += [f"Changed from the log: {key} = {value}." for key, value in plan.changes.items()]
    unshown = [key for key in _OFTEN_UNSHOWN if getattr(plan.settings, key) is None]
    if unshown and not logged.bench:
        plan.notes.append(f"Not in the log, so at the engine's default: {', '.join(unshown)}. --set supplies them.")
    if not plan.failure and not (config.n_cpus or config.cpu or config.gpu):
        plan.caveats.append("the log names no CPU or GPU, so this machine is assumed")
    if plan.device != "cpu" and logged.wants_gpu and not (logged.bench or config.gpu_layers or changed.gpu_layers):
        plan.doubts.append("the log does not say how many layers were on the GPU, so all are (--set gpu_layers=N)")
    plan.notes = list(dict.fromkeys(plan.notes))


def _stated(plan: LlamaPlan, logged: Logged) -> Settings:
    sampler = json.loads(logged.config.sampler or "{}")
    for key, off in _SAMPLERS_OFF.items():
        if sampler.get(key, off) != off:
            plan.notes.append(f"Not matched: the sampler's {key} = {sampler[key]}.")
    stated = asdict(logged.config) | sampler
    usable = {key: value for key, value in stated.items() if key == "seed" or abs(convert(value, float) or 0) < 2**31}
    settings = Settings(**{key: convert(usable.get(key), kind) for key, kind in _KINDS.items()})
    settings = IMPLIED.get(logged.failure.rule if logged.failure else "", Settings()) | settings
    is_offloaded = logged.used_gpu or (logged.wants_gpu and plan.device != "cpu")
    return replace(settings, gpu_layers=(logged.config.gpu_layers or 999) if is_offloaded else 0)


def _with_context(settings: Settings, plan: LlamaPlan, logged: Logged) -> Settings:
    config, n_ctx = logged.config, settings.n_ctx
    slots = max(min(config.n_slots or 1, 256), *(item.concurrency for item in plan.items))
    is_unified = bool(config.n_ctx_slot) and config.n_ctx_slot == config.n_ctx
    if n_ctx is None and logged.work != "bench":
        if plan.failure in ("oom", "context_overflow") and not (config.n_ctx_slot or "n_ctx" in plan.changes):
            raise NotReplayable("The log does not give the context size, which this failure depends on; --set n_ctx=N.")
        needed = max(512, *(item.length + 2 for item in plan.items))
        n_ctx = min((config.n_ctx_slot or needed) * slots, 2**31 - 1)
    return replace(settings, n_slots=slots, n_ctx=n_ctx, kv_unified=is_unified if slots > 1 else None)


def _with_threads(settings: Settings, plan: LlamaPlan, config: LlamaConfig) -> Settings:
    """Where the log is silent, the program's default: llama-cpp-python generates on half of the CPUs."""
    if settings.n_threads:
        return replace(settings, n_threads_batch=settings.n_threads_batch or settings.n_threads)
    cores = machine.cores()
    threads = max(1, cores // 2) if config.tool == "python" else machine.physical_cores()
    is_unknown = any(item.is_timed and not item.settings.n_threads for item in plan.items)
    if is_unknown and plan.device == "cpu" and "n_threads" not in plan.changes:
        plan.doubts.append(f"the log names no thread count, so {threads} is assumed (--set n_threads=N)")
    return replace(settings, n_threads=threads, n_threads_batch=cores if config.tool == "python" else threads)


def _fit_threads(item: Item, config: LlamaConfig, notes: list[str]) -> None:
    cores, threads = machine.cores(), item.settings.n_threads or 0
    # Too many threads on this very machine is the logged behaviour, so it is kept, within reason.
    most = 4 * cores if config.n_cpus in (cores, os.cpu_count()) else cores
    if threads > most:
        item.differences.append(f"the log used {threads} threads and this machine has {cores} cores")
    for key, count in (("n_threads", threads), ("n_threads_batch", item.settings.n_threads_batch or 0)):
        if not 0 < count <= most:
            notes.append(f"Not matched: {key} = {count}; ran with {cores}.")
            item.settings |= from_data(Settings, {key: cores})


def _fit_device(item: Item, config: LlamaConfig, plan: LlamaPlan) -> None:
    layers = item.settings.gpu_layers
    if layers and plan.device == "cpu":
        item.differences.append(f"the log ran on {config.gpu or 'a GPU'} and the replay on the CPU")
        plan.notes.append(f"Not matched: gpu_layers = {layers}; ran on the CPU.")
        item.settings |= Settings(gpu_layers=0)
    elif plan.device != "cpu" and not layers:
        item.differences.append("the log ran on the CPU and the replay on a GPU")
        item.settings |= Settings(gpu_layers=999)


def _share(plan: LlamaPlan) -> None:
    """Move the settings that all items share to the plan."""
    each = [as_data(item.settings) for item in plan.items]
    if bad := {own.get(key, "f16") for own in each for key in ("type_k", "type_v")} - set(shapes.CACHE_BYTES):
        raise LogscopeError(f"{min(bad)} is not a cache type; there are {', '.join(shapes.CACHE_BYTES)}")
    shared = {key: value for key, value in each[0].items() if all(own.get(key) == value for own in each)}
    plan.settings = Settings(**shared)
    for item in plan.items:
        item.settings = replace(item.settings, **dict.fromkeys(shared))
