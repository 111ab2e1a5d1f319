"""The settings of a replay: the log's, as far as this machine allows, and the changes that advice makes."""

import json
import platform
import re
from dataclasses import asdict
from typing import Any

from logscope.errors import LogscopeError
from logscope.families.llamacpp import shapes
from logscope.families.llamacpp.tables import LlamaConfig
from logscope.replay import machine
from logscope.replay.llamacpp import models
from logscope.replay.llamacpp.logged import Logged
from logscope.replay.request import NotReplayable, Plan
from logscope.tables.core import Finding
from logscope.tables.define import convert

_CONTEXT = dict.fromkeys(
    ("n_ctx", "n_batch", "n_ubatch", "n_slots", "n_threads", "n_threads_batch", "gpu_layers", "seed"), int
)
_CACHE: dict[str, type] = {"type_k": str, "type_v": str, "flash_attn": bool}
_SAMPLER = {"top_k": int, "repeat_last_n": int} | dict.fromkeys(
    ("temp", "top_p", "min_p", "typical_p", "repeat_penalty", "frequency_penalty", "presence_penalty"), float
)
SETTINGS: dict[str, type] = {
    **_CONTEXT,
    **_CACHE,
    **_SAMPLER,
    "prompt": str,
    "chat_template": bool,
    "memory_mib": int,
    "timeout_s": float,
}
_SAMPLERS_OFF = {"mirostat": 0, "tfs_z": 1, "dry_multiplier": 0, "xtc_probability": 0, "top_n_sigma": -1}


def settle(plan: Plan, logged: Logged, changes: dict[str, Any]) -> None:
    """The logged settings, as far as this machine allows, under the user's changes."""
    config, notes, cores = logged.config, plan["notes"], machine.cores()
    sampler = json.loads(config.sampler or "{}")
    stated = asdict(config) | sampler
    settings = {key: convert(stated.get(key), kind) for key, kind in (_CONTEXT | _CACHE | _SAMPLER).items()}
    settings = {
        key: value
        for key, value in settings.items()
        if value is not None and (key == "seed" or abs(convert(value, float) or 0) < 2**31)
    }
    settings["gpu_layers"] = (config.gpu_layers or 999) if logged.used_gpu else 0
    settings["n_slots"] = max([min(max(config.n_slots or 1, 1), 256), *(item["concurrency"] for item in plan["items"])])
    if config.n_ctx_slot and config.n_ctx_slot == config.n_ctx and settings["n_slots"] > 1:  # a unified cache
        settings["n_slots"] = max(item["concurrency"] for item in plan["items"])
    if "n_ctx" not in settings and not logged.bench:
        needed = max(item["depth"] + item["prompt_tokens"] + item["decodes"] for item in plan["items"]) + 1
        if plan["failure"] in ("oom", "context_overflow") and not config.n_ctx_slot:
            raise NotReplayable("The log does not give the context size, which this failure depends on.")
        settings["n_ctx"] = min((config.n_ctx_slot or max(needed, 512)) * settings["n_slots"], 2**31 - 1)
    if "n_threads" not in settings and any("n_threads" not in item["settings"] for item in plan["items"]):
        notes.append(f"The log names no thread count; all {cores} cores of this machine are assumed.")
    settings.setdefault("n_threads", cores)
    settings.setdefault("n_threads_batch", settings["n_threads"])
    notes += [
        f"Not matched: the sampler's {key} = {sampler[key]}."
        for key, off in _SAMPLERS_OFF.items()
        if sampler.get(key, off) != off
    ]
    hardware = hardware_differences(config, plan["machine"])
    for item in plan["items"]:
        own = settings | item["settings"]
        item["differences"] = [*hardware, *_fit_machine(own, config, plan, notes)]
        item["differences"] += ["the log used speculative decoding"] * bool(item["logged"].get("draft_tokens"))
        own |= {"n_threads_batch": changes["n_threads"]} if "n_threads" in changes else {}
        own |= changes
        item["concurrency"] = min(item["concurrency"], max(own["n_slots"], 1))
        item["settings"] = own
    if bad := [own[key] for key in ("type_k", "type_v") if own.get(key, "f16") not in shapes.CACHE_BYTES]:
        raise LogscopeError(f"{bad[0]} is not a cache type; there are {', '.join(shapes.CACHE_BYTES)}")
    if changes.get("gpu_layers") and plan["device"] == "cpu":
        raise LogscopeError(f"gpu_layers needs a GPU, and none is in use. For one, run: {models.CUDA_FIX}")
    # What all items share is stated once.
    plan["settings"] = {
        key: value for key, value in own.items() if all(item["settings"].get(key) == value for item in plan["items"])
    }
    for item in plan["items"]:
        item["settings"] = {key: value for key, value in item["settings"].items() if key not in plan["settings"]}
    plan["changes"] = changes
    notes += [f"Changed from the log: {key} = {value}." for key, value in changes.items()]
    if not (config.n_cpus or config.cpu or config.gpu):
        notes.append("The log names no hardware; this machine is assumed.")
    notes[:] = dict.fromkeys(notes)


def _fit_machine(settings: dict[str, Any], config: LlamaConfig, plan: Plan, notes: list[str]) -> list[str]:
    found, cores = [], machine.cores()
    # Too many threads on this very machine is the logged behaviour, so it is kept, within reason.
    most = 4 * cores if config.n_cpus == cores else cores
    if settings["n_threads"] > most:
        found.append(f"the log used {settings['n_threads']} threads and this machine has {cores} cores")
    for key in ("n_threads", "n_threads_batch"):
        if not 0 < settings[key] <= most:
            notes.append(f"Not matched: {key} = {settings[key]}; ran with {cores}.")
            settings[key] = cores
    if settings["gpu_layers"] and plan["device"] == "cpu":
        found.append(f"the log ran on a GPU{f' ({config.gpu})' if config.gpu else ''} and the replay on the CPU")
        notes.append(f"Not matched: gpu_layers = {settings['gpu_layers']}; ran on the CPU.")
        settings["gpu_layers"] = 0
    elif plan["device"] == "cuda" and not settings["gpu_layers"]:
        found.append("the log ran on the CPU and the replay on a GPU")
        settings["gpu_layers"] = 999
    elif settings["gpu_layers"] and config.gpu and not machine.same_name(config.gpu, plan["machine"]["gpu"]):
        found.append(f"the log's GPU is {config.gpu} and this one is {plan['machine']['gpu']}")
    return found


def hardware_differences(config: LlamaConfig, here: dict[str, Any]) -> list[str]:
    found = []
    if config.n_cpus and config.n_cpus != here["cores"]:
        found.append(f"the log's machine has {config.n_cpus} CPUs and this one {here['cores']}")
    # llama-bench lists BLAS libraries in front of the CPU.
    if config.cpu and here["cpu"] and not machine.same_name(config.cpu.rpartition(", ")[2], here["cpu"]):
        found.append(f"the log's CPU is {config.cpu} and this one is {here['cpu']}")
    features = (config.cpu_features or "").replace(" ", "")
    if ("NEON=1" if platform.machine() in ("x86_64", "AMD64") else "SSE3=1") in features:
        found.append("the log comes from another kind of processor")
    return found


def fix_for(logged: Logged) -> tuple[Finding, dict[str, Any]] | None:
    """The gravest finding whose advice is a setting, and that setting."""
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
            return finding, {"n_ctx": int(advised[1])}
        if finding.rule in by_rule:
            return finding, by_rule[finding.rule]
        if finding.kind in ("oom", "context_overflow") and config.n_ctx:
            return finding, {"n_ctx": max(256, config.n_ctx // 4) if finding.kind == "oom" else 2 * config.n_ctx}
    return None
