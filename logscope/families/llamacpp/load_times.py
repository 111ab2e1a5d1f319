"""What loading a model cost, and why it was loaded again."""

from typing import TYPE_CHECKING

from logscope.runs.ledger import FAILED_START, RELOADS, START_UP, Reason

if TYPE_CHECKING:
    from logscope.families.llamacpp.run import LlamaRun

WOKE = Reason("reload", "The server loaded its model again after a sleep.", ("Raise --sleep-idle-seconds.",))
_RESPAWNED = Reason("reload", "The router started this model again.", ("If memory allows, raise --models-max.",))
_IDLE = Reason("reload", "Ollama loaded the model again, with the same settings.", ("Raise keep_alive.",))
_REPLACED = Reason(
    "reload",
    "Ollama loaded the model again after another had been loaded.",
    (
        "If memory allows, raise OLLAMA_MAX_LOADED_MODELS and keep_alive.",
        "Else lower {n_ctx} so that both fit, or send each model's requests together.",
    ),
)
# The settings that make Ollama load a model anew, with its names for them.
OPTIONS = {"n_ctx": "num_ctx", "n_batch": "num_batch", "n_threads": "num_thread", "n_slots": "OLLAMA_NUM_PARALLEL"}


def reload_reason(run: "LlamaRun") -> Reason | None:
    loads, path = run.ollama.earlier_loads, run.ollama.model_path or ""
    if path not in loads:
        return _RESPAWNED if run.is_started_again else None
    before, now = loads[path][1], run.ollama.options
    if changed := [key for key in OPTIONS if key in before and before[key] != now.get(key, before[key])]:
        said = ", ".join(f"{OPTIONS[key]} changed from {before[key]} to {now[key]}" for key in changed)
        names = " and ".join(OPTIONS[key] for key in changed)
        return Reason(
            "reload", f"Ollama loaded the model again because {said}.", (f"Use one {names} in every client.",)
        )
    return _IDLE if path == list(loads)[-1] else _REPLACED


def count(run: "LlamaRun") -> None:
    if run.loaded:
        (line, seconds), reason = run.loaded, reload_reason(run)
        run.ledger.spend(RELOADS if reason else START_UP, line, seconds)
        if reason:
            run.ledger.lose(reason, line, seconds, is_estimate=run.ollama.is_load_estimated)
    elif run.is_starting:
        seconds = run.seconds_so_far
        run.ledger.spend(START_UP, run.row.line_no, seconds)
        if run.row.outcome == "failed":
            run.ledger.lose(FAILED_START, run.line, seconds)
