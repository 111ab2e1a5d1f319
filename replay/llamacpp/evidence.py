"""What a llama.cpp engine measured, set beside what the log says."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from logscope.families.llamacpp.shapes import rounding_of_count
from logscope.families.llamacpp.tables import LlamaConfig
from logscope.replay import judge
from logscope.replay.engine import SPENT
from logscope.replay.llamacpp import hardware, models
from logscope.replay.llamacpp.logged import Logged
from logscope.replay.llamacpp.plans import Figures, Item, LlamaPlan, Measured, Output
from logscope.replay.results import Evidence, Measure, Outcome, Timed
from logscope.replay.supervise import Ending
from logscope.tables.core import Finding

# A phase with less than this share of the logged time is shown, but is too short to count.
_LEAST_SHARE = 0.1
_SAME_WORK = ("n_params", "prompt_tokens", "eval_tokens")
_KINDS_THAT_ARE_CAUSES = ("missing_file",)
_BUFFERS = {"kv": "the KV cache", "compute": "the compute buffer", "weights": "the weights"}
_SIZE_KEYS = {"n_ctx", "type_k", "type_v", "n_slots", "kv_unified"}


def of_run(plan: LlamaPlan, run: Logged, measured: Measured, ending: Ending, tokens_off: int = 0) -> Evidence:
    log = models.read_ending(ending)
    on_gpu = run.had_gpu and plan.has_gpu and not plan.hides_gpu
    differences = hardware.of_engine(run.hardware, log.hardware, on_gpu=on_gpu)
    items = [replace(item, differences=[*item.differences, *differences]) for item in plan.items]
    found = of_items(items, measured, tokens_off)
    found.peak_mib, own = ending.peak_mib, log.failure if ending.code or measured.errors else None
    found.failure, found.has_died = None if ending.stopped_for else own, bool(ending.code and not ending.stopped_for)
    if plan.failure and run.failure:
        found.outcomes.append(_failure(run.failure, own, plan, measured, ending))
    elif ending.trouble:
        found.gaps.insert(0, f"The replay failed ({own.kind}). {own.message}" if own else ending.trouble)
    load_ms = next((item.logged.load_ms for item in items if item.logged.load_ms), None)
    if load_ms and measured.load_ms:
        found.timings.append(Timed("load_ms", load_ms, [measured.load_ms], comparable=not items[0].differences))
    if len(items) == 1 and not items[0].depth and "prompt" not in plan.changes:
        of = "the logged prompt, tokenised"
        found.facts += judge.exact("prompt_tokens", items[0].prompt_tokens, measured.prompt_tokens, of=of)
    if measured.output:
        if plan.settings.chat_template:  # the timings are of the raw prompt's length
            found = Evidence(peak_mib=found.peak_mib)
        found.outcomes.append(_emptiness(measured.output))
    elif plan.seeds:
        found.gaps.append("The empty output was not tested: that needs llama-completion, and time for it.")
    found.facts += _sizes(plan, run.config, measured, log)
    found.other_work = list(dict.fromkeys([*found.other_work, *_other_work(found.facts)]))
    found.notes += _notes(plan, log)
    return found


def _failure(logged: Finding, own: Finding | None, plan: LlamaPlan, measured: Measured, ending: Ending) -> Outcome:
    """Being stopped at the replay's own limits is no failure of the work."""
    if own and not ending.stopped_for:
        theirs, ours = _causes(logged, own)
        return judge.ending("The work", logged=theirs, cause=ours, error=own.message, unfinished=None)
    is_overflow = measured.overflowed and logged.rule == "prompt_too_long"
    return of_answers("The work", logged.kind, plan.items, replace(measured, overflowed=is_overflow), ending.trouble)


def of_answers(subject: str, logged: str, items: list[Item], measured: Measured, trouble: str | None = None) -> Outcome:
    """Whether a failure came back, judged by the server's answers alone."""
    error = next(reversed(measured.errors.values()), None)
    cause = "context_overflow" if measured.overflowed else error and "another error"
    unfinished = trouble or (None if all(item.name in measured.items for item in items) else SPENT)
    return judge.ending(subject, logged=logged, cause=cause, error=error, unfinished=unfinished)


def _causes(logged: Finding, own: Finding) -> tuple[str, str]:
    """A name for each failure, equal only if the cause is the same. One kind can cover many causes."""
    if logged.kind != own.kind or logged.kind in _KINDS_THAT_ARE_CAUSES or logged.fingerprint == own.fingerprint:
        return logged.kind, own.kind
    if logged.rule == "prompt_too_long":  # llama-cpp-python's worker finds that out only as its cache fills
        return logged.kind, own.kind
    if logged.kind != "oom":
        return (
            (logged.rule, own.rule) if logged.rule != own.rule else (f"the logged {logged.rule}", f"another {own.rule}")
        )
    theirs, ours = buffer_of(logged), buffer_of(own)
    return (f"memory for {theirs}", f"memory for {ours or 'something else'}") if theirs else ("oom", "oom")


def buffer_of(oom: Finding) -> str | None:
    return next((name for key, name in _BUFFERS.items() if key in oom.rule), None)


def _emptiness(output: Output) -> Outcome:
    empty, tried = sum(output.empty), len(output.empty)
    if empty:
        share = f" for {empty} of {tried} seeds" if tried > 1 else ""
        return Outcome("reproduced", f"The output came back empty{share}.")
    share = f" for all {tried} seeds" if tried > 1 else ""
    return Outcome("not_reproduced", f"The model answered{share}: {output.text!r}")


def _sizes(plan: LlamaPlan, logged: LlamaConfig, measured: Measured, log: models.EngineLog) -> list[Measure]:
    n_params = measured.n_params or log.config.n_params
    rounding = max(rounding_of_count(count or 1) for count in (logged.n_params, n_params))
    found = judge.exact("n_params", logged.n_params, n_params, rounding)
    if size := logged.model_size_mib:
        # Printed in MiB up to 1 GiB and in GiB above; a twin's mix of types is placed by a search.
        allowed = (0.005 if size < 1024 else 5.12) + (0.005 * size if plan.mode == "twin" else 0)
        own = measured.size_bytes / 2**20 if measured.size_bytes else log.config.model_size_mib
        found += judge.exact("model_size_mib", size, own, allowed)
    if not _SIZE_KEYS & set(plan.changes) and log.config.n_ctx == plan.settings.n_ctx:
        found += judge.exact("kv_size_mib", logged.kv_size_mib, log.config.kv_size_mib, 0.011)
    return found


def _notes(plan: LlamaPlan, log: models.EngineLog) -> list[str]:
    notes, sizes = [], defaultdict[tuple[str, str], float](float)
    # The worker makes a context for each item's own settings, and its log holds the buffers of all.
    has_one_context = plan.program or len({item.settings for item in plan.items}) == 1
    for buffer in log.hardware.buffers:
        if buffer.run_id == log.hardware.buffers[-1].run_id and (has_one_context or buffer.purpose == "model"):
            sizes[buffer.purpose, buffer.device] += buffer.size_mib or 0
    if buffers := [f"{purpose} {mib:,.0f} on {device}" for (purpose, device), mib in sizes.items() if mib >= 1]:
        notes.append(f"Buffers, in MiB: {', '.join(buffers)}.")
    if plan.failure == "oom" and not plan.has_gpu:  # a build that sees a GPU runs without a cap
        notes.append(
            f"Memory was capped at {plan.memory_mib:,} MiB; --set memory_mib=N stands in for a smaller machine."
        )
    if log.config.n_ctx and plan.settings.n_ctx not in (None, log.config.n_ctx) and not log.hardware.bench:
        notes.append(f"Not matched: this engine rounds n_ctx = {plan.settings.n_ctx} to {log.config.n_ctx}.")
    return notes


def _other_work(facts: list[Measure]) -> list[str]:
    wrong = [fact.name for fact in facts if fact.verdict == "mismatch" and fact.name in _SAME_WORK]
    return [f"The replay's {name} is not the log's, so the work was not the same." for name in wrong]


def of_items(planned: list[Item], measured: Measured, tokens_off: int = 0) -> Evidence:
    """One pass over the items. `tokens_off` is how far each one's counts may be from the log's."""
    done = [(item, measured.items[item.name]) for item in planned if item.name in measured.items]
    timed = [(item, figures) for item, figures in done if item.is_timed]
    found = Evidence(differences=list(dict.fromkeys(text for item, _ in timed for text in item.differences)))
    if len(done) == len(planned):
        found.seconds = measured.seconds or sum(figures.work_ms for _, figures in done) / 1000
    if generated := [figures for _, figures in done if figures.eval_ms and figures.eval_tokens]:
        found.tokens_per_s = 1000 * sum(f.eval_tokens or 0 for f in generated) / sum(f.eval_ms or 0 for f in generated)
    if measured.seen_ms:
        return _under_load(found, len(planned), measured)
    wanted = sum(item.is_timed and item.name not in measured.errors for item in planned)
    if len(timed) < wanted:
        left_out = f"{wanted - len(timed)} of {wanted} were not measured within the budget"
        (found.notes if timed else found.gaps).append(f"{left_out}; raise --budget.")
        found.is_repeatable = False
    if timed and timed[0][0].logged.tokens_per_s:
        found.timings = [replace(_one("tokens_per_s", *pair), decides=True, mean=True) for pair in timed]
    elif timed:
        found.timings, found.facts = _timings(timed, found.notes), _counts(timed, tokens_off)
    found.other_work = [*measured.other_work, *_other_work(found.facts)]
    return found


def _under_load(found: Evidence, sent: int, measured: Measured) -> Evidence:
    """What clients saw. The log has nothing to hold it against."""
    seen = {name: np.percentile(values, (50, 95)) for name, values in measured.seen_ms.items() if values}
    for name, values in seen.items():
        pairs = zip(("p50", "p95"), map(float, values), strict=True)
        found.facts += [Measure(name, None, value, None, None, "not_comparable", of) for of, value in pairs]
    found.other_work, answered = measured.other_work, len(measured.items)
    said = f"{answered} of {sent} requests were answered under this load"
    if "total_ms" in seen:
        usual, slow = (float(ms) / 1000 for ms in seen["total_ms"])
        said += f": half within {usual:,.1f} s, and 95% within {slow:,.1f} s"
        found.p95_s = slow if answered == sent else None
    found.outcomes.append(Outcome("not_comparable" if found.p95_s else "inconclusive", f"{said}."))
    return found


def _one(name: str, item: Item, figures: Figures) -> Timed:
    return Timed(name, getattr(item.logged, name), [getattr(figures, name)], item.name, comparable=not item.differences)


def _timings(timed: list[tuple[Item, Figures]], notes: list[str]) -> list[Timed]:
    """The whole time decides, as it is steadier than any phase or request."""
    has_phases = all(figures.prompt_ms is not None for _, figures in timed)
    if not has_phases:
        notes.append("The server gives no timings, so whole requests were timed from outside, waiting included.")
        # A program's own total can hold its load, and its wait for the user.
        timed = [(replace(item, logged=Figures(total_ms=item.logged.work_ms)), figures) for item, figures in timed]
    phases = ("prompt_ms", "eval_ms") if has_phases else ("total_ms",)
    each = [[t for pair in timed if (t := _one(phase, *pair)).logged and t.samples[0]] for phase in phases]
    of = f"all {len(timed)}" if len(timed) > 1 else None
    parts = [_summed(times[0].name, times, of) for times in each if times]
    details = [one for times in each if len(times) > 1 for one in times]
    if len(parts) < 2:
        return [*(replace(part, decides=True) for part in parts), *details]
    whole = replace(_summed("prompt_and_eval_ms", parts, of), decides=True)
    least = _LEAST_SHARE * (whole.logged or 0)
    return [whole, *(replace(part, can_veto=(part.logged or 0) >= least) for part in parts), *details]


def _summed(name: str, times: list[Timed], of: str | None) -> Timed:
    logged, replayed = sum(t.logged or 0 for t in times), sum(t.samples[0] for t in times)
    return Timed(name, logged, [replayed], of, comparable=all(t.comparable for t in times))


def _counts(timed: list[tuple[Item, Figures]], tokens_off: int) -> list[Measure]:
    facts = []
    for name, phase in (("prompt_tokens", "prompt_ms"), ("eval_tokens", "eval_ms")):
        counts = [_one(name, item, figures) for item, figures in timed if getattr(item.logged, phase)]
        if counts := [count for count in counts if count.logged and count.samples[0]]:
            whole = _summed(name, counts, None)
            facts += judge.exact(name, whole.logged, whole.samples[0], tokens_off * len(counts))
    return facts
