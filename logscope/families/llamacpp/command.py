"""The settings that a captured command line gives, and that the log does not print."""

import os
import re
from typing import TYPE_CHECKING

from logscope.tables.define import assign, convert

if TYPE_CHECKING:
    from logscope.families.llamacpp.run import LlamaRun

# By column: its variable after LLAMA_ARG_, and its flags.
_SETTINGS = {
    "model_path": ("MODEL", "-m", "--model"),
    "n_ctx": ("CTX_SIZE", "-c", "--ctx-size"),
    "n_slots": ("N_PARALLEL", "-np", "--parallel"),
    "n_batch": ("BATCH", "-b", "--batch-size"),
    "n_ubatch": ("UBATCH", "-ub", "--ubatch-size"),
    "n_threads": ("THREADS", "-t", "--threads"),
    "n_threads_batch": ("", "-tb", "--threads-batch"),
    "n_predict": ("N_PREDICT", "-n", "--predict", "--n-predict"),
    "gpu_layers": ("N_GPU_LAYERS", "-ngl", "--gpu-layers", "--n-gpu-layers"),
    "flash_attn": ("FLASH_ATTN", "-fa", "--flash-attn"),
    "type_k": ("CACHE_TYPE_K", "-ctk", "--cache-type-k"),
    "type_v": ("CACHE_TYPE_V", "-ctv", "--cache-type-v"),
    "seed": ("", "-s", "--seed"),
}
# Older builds take -fa alone.
_SWITCHES = dict.fromkeys(("", "on", "1", "true", "enabled"), True) | dict.fromkeys(
    ("off", "0", "false", "disabled"), False
)
_PROGRAM = re.compile(r"llama-(server|cli|completion|perplexity|embedding)")


def take_settings(run: "LlamaRun") -> None:
    """What the log printed stands."""
    capture, config = run.capture, run.config
    if not capture.facts:
        return
    assign(config, {"cpu": capture.facts.get("cpu"), "command": capture.facts.get("command")}, overwrite=False)
    words = capture.words
    if not (program := next(filter(None, (_PROGRAM.fullmatch(os.path.basename(word)) for word in words)), None)):
        return
    if version := re.search(r"version: (?:\S+ \(build )?(\d+)(?: \(|, commit )(\w+)", capture.facts.get("version", "")):
        assign(config, {"build": version[1], "build_commit": version[2]}, overwrite=False)
    options = {flag.replace("_", "-"): value for flag, value in capture.options.items()}
    given: dict[str, object] = {"tool": program[1] if program[1] in ("server", "perplexity") else "cli"}
    for column, (variable, *flags) in _SETTINGS.items():
        values = [capture.environment.get(f"LLAMA_ARG_{variable}"), *(options.get(flag) for flag in flags)]
        value = next((value for value in reversed(values) if value is not None), None)
        # 0 and -1 leave a size to the engine.
        if value is not None and not (value in ("0", "-1") and column.startswith("n_") and column != "n_predict"):
            given[column] = _SWITCHES.get(value) if column == "flash_attn" else value
    if "gpu" not in capture.facts and convert(given.get("gpu_layers"), int) != 0:
        given.pop("gpu_layers", None)  # with no GPU the flag does nothing
    assign(config, given, overwrite=False)
