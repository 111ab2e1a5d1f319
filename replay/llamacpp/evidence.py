"""What a llama.cpp engine measured, set beside what the log says."""

import signal
from dataclasses import replace

from logscope.families.llamacpp.shapes import rounding_of_count
from logscope.replay import judge
from logscope.replay.engine import SPENT
from logscope.replay.llamacpp import models
from logscope.replay.llamacpp.plans import Figures, Item, LlamaPlan, Measured, Output
from logscope.replay.results import Evidence, Measure, Outcome, Timed
from logscope.replay.supervise import Ending

# A phase with less than this share of the logged time is shown, but is too short to decide.
_DECIDING_SHARE = 0.1
Passes = dict[str, list[Figures]]  # by item


def of_run(plan: LlamaPlan, measured: Measured, ending: Ending) -> Evidence:
    log = models.read_log(ending.log)
    cause, error = _cause(log, ending), log.failure.message if log.failure else ending.trouble
    if plan.failure:
        unfinished = ending.trouble or (None if measured.items else SPENT)
        outcome = judge.ending("The work", logged=plan.failure, cause=cause, error=error, unfinished=unfinished)
        found = Evidence(outcomes=[outcome])
    else:
        found = _timed(plan, measured, f"The replay failed ({cause}). {error}" if cause else ending.trouble)
    found.facts += _sizes(plan, measured, log)
    found.other_work += other_work(found.facts)
    if plan.failure == "oom":
        found.notes.append(f"The worker's memory was capped at {plan.memory_mib:,} MiB.")
    if log.config.n_ctx and plan.settings.n_ctx not in (None, log.config.n_ctx):
        found.notes.append(f"Not matched: this engine rounds n_ctx = {plan.settings.n_ctx} to {log.config.n_ctx}.")
    return found


def _cause(log: models.EngineLog, ending: Ending) -> str | None:
    if log.failure and ending.code:
        return log.failure.kind
    if ending.stopped_for == "memory" or (ending.code < 0 and not ending.stopped_for):
        return "oom" if ending.code == -signal.SIGKILL else "crash"
    return None


def _timed(plan: LlamaPlan, measured: Measured, trouble: str | None) -> Evidence:
    found, first = of_passes(plan.items, measured.items, ("prompt_ms", "eval_ms")), plan.items[0]
    if trouble:
        (found.notes if measured.items else found.gaps).insert(0, trouble)
    load_ms = next((item.logged.load_ms for item in plan.items if item.logged.load_ms), None)
    if load_ms and measured.load_ms:
        found.timings.append(Timed("load_ms", load_ms, measured.load_ms, comparable=not first.differences))
    if len(plan.items) == 1 and not first.depth and "prompt" not in plan.changes:
        of = "the logged prompt, tokenised"
        found.facts += judge.exact("prompt_tokens", first.prompt_tokens, measured.prompt_tokens, of=of)
    if measured.output:
        found = Evidence() if plan.settings.chat_template else found  # the timings are of the raw prompt's length
        found.outcomes.append(_emptiness(measured.output))
    return found


def _emptiness(output: Output) -> Outcome:
    empty, tried = sum(output.empty), len(output.empty)
    if empty:
        return Outcome(
            "reproduced", f"The output came back empty{f' for {empty} of {tried} seeds' if tried > 1 else ''}."
        )
    return Outcome(
        "not_reproduced", f"The model answered{f' for all {tried} seeds' if tried > 1 else ''}: {output.text!r}"
    )


def _sizes(plan: LlamaPlan, measured: Measured, log: models.EngineLog) -> list[Measure]:
    logged = plan.logged
    found = judge.exact("n_params", logged.n_params, measured.n_params, rounding_of_count(logged.n_params or 0))
    if (size := logged.model_size_mib) and measured.size_bytes:
        # Printed in MiB up to 1 GiB and in GiB above; a twin's mix of types is placed by a search.
        allowed = (0.005 if size < 1024 else 5.12) + (0.005 * size if plan.mode == "twin" else 0)
        found += judge.exact("model_size_mib", size, measured.size_bytes / 2**20, allowed)
    if not {"n_ctx", "type_k", "type_v", "n_slots"} & set(plan.changes) and log.config.n_ctx == plan.settings.n_ctx:
        found += judge.exact("kv_size_mib", logged.kv_size_mib, log.config.kv_size_mib, 0.011)
    return found


def other_work(facts: list[Measure]) -> list[str]:
    wrong = [
        m.name for m in facts if m.verdict == "mismatch" and m.name in ("n_params", "prompt_tokens", "eval_tokens")
    ]
    return [f"The replay's {name} is not the log's, so the work was not the same." for name in wrong]


def of_passes(planned: list[Item], passes: Passes, phases: tuple[str, ...], tokens_off: int = 0) -> Evidence:
    """`tokens_off` is how far each item's counts may be from the log's."""
    items = [item for item in planned if passes.get(item.name)]
    found = Evidence(differences=list(dict.fromkeys(text for item in items for text in item.differences)))
    if not items:
        return Evidence(gaps=["Nothing was measured within the budget; raise --budget."])
    if len(items) < len(planned):
        found.notes.append(f"{len(planned) - len(items)} of {len(planned)} were not measured within the budget.")
    if items[0].logged.tokens_per_s:
        found.timings = [replace(_each("tokens_per_s", item, passes), decides=True, mean=True) for item in items]
        return found
    each = {phase: [_each(phase, item, passes) for item in items] for phase in phases}
    each = {phase: [t for t in timed if t.logged and all(t.samples)] for phase, timed in each.items()}
    whole = sum(t.logged or 0 for timed in each.values() for t in timed)
    found.timings = [_summed(timed, whole) for timed in each.values() if timed]
    found.timings += [t for timed in each.values() if len(timed) > 1 for t in timed]
    for name, phase in (("prompt_tokens", "prompt_ms"), ("eval_tokens", "eval_ms")):
        counts = [_each(name, item, passes) for item in items if getattr(item.logged, phase)]
        if pairs := [(count.logged, count.samples[0]) for count in counts if count.logged and count.samples[0]]:
            logged, replayed = map(sum, zip(*pairs, strict=True))
            found.facts += judge.exact(name, logged, replayed, tokens_off * len(pairs))
    return found


def _each(name: str, item: Item, passes: Passes) -> Timed:
    samples = [getattr(figures, name) for figures in passes[item.name]]
    return Timed(name, getattr(item.logged, name), samples, of=item.name, comparable=not item.differences)


def _summed(timed: list[Timed], whole_ms: float) -> Timed:
    """A phase summed over the items, which steadies single requests' noise."""
    logged = sum(t.logged or 0 for t in timed)
    return Timed(
        timed[0].name,
        logged,
        [sum(repeat) for repeat in zip(*(t.samples for t in timed), strict=False)],
        of=f"all {len(timed)}" if len(timed) > 1 else None,
        decides=logged >= _DECIDING_SHARE * whole_ms,
        comparable=all(t.comparable for t in timed),
    )
