"""Turn any engine's evidence into a verdict."""

import math
from collections import Counter
from dataclasses import replace
from statistics import fmean, median

from logscope.diagnose.findings import counted
from logscope.replay.machine import Machine
from logscope.replay.plans import Plan, as_data
from logscope.replay.results import Evidence, Measure, Outcome, ReplayResult, Timed
from logscope.runs.stats import SINGLE_RUN_NOISE, Sample

# A machine drifts between the logged run and its replay by more than repeats in a row can show.
LEAST_TOLERANCE = 1.25
# Noise beyond this could hide a change by half, so it confirms nothing.
MOST_TOLERANCE = 1.45
# A virtual machine's neighbours can slow it by this much for minutes, which no count inside it shows.
_VIRTUAL_DRIFT = 1.8
CROWDED = "other programs kept this machine busy"
_CONFIRMING_SHARE = 0.75
_ENOUGH_REPEATS = 15  # more would hardly narrow the tolerance
_DIRECTIONS = ("faster", "slower")
_REASONS = {
    "confirmed": "The replay agrees with the logged timings",
    "faster": "The replay is clearly faster than the log",
    "slower": "The replay is clearly slower than the log",
    "inconclusive": "The timings are too noisy or too mixed to say whether they agree",
}


def judge(plan: Plan, evidence: Evidence) -> ReplayResult:
    as_measured, evidence = evidence, _controlled(evidence)
    outcome, here = _overall(evidence), evidence.machine or plan.machine
    crowding = [CROWDED] if evidence.was_crowded and not evidence.decisive else []
    caveats = [*plan.caveats, *plan.doubts, *crowding]
    device = evidence.device or (None if plan.device == "auto" else plan.device)
    if outcome.verdict in _DIRECTIONS and device == "cpu" and (why := _drift(as_measured, outcome, here)):
        outcome = Outcome("inconclusive", f"The replay is {outcome.verdict}, but {why}: {_figures(evidence.deciding)}.")
    if (plan.doubts and outcome.verdict in _DIRECTIONS) or (crowding and outcome.verdict == "slower"):
        figures = _figures(evidence.deciding)
        outcome = Outcome("inconclusive", f"The replay's own conditions may be why it is {outcome.verdict}: {figures}.")
    said = [*evidence.gaps, *evidence.other_work, *(other.reason for other in evidence.outcomes)]
    if evidence.differences and evidence.timings and outcome.verdict != "not_comparable":
        said.append(f"Where a timing is not comparable: {'; '.join(evidence.differences)}.")
    if evidence.peak_mib:
        said.append(f"Peak resident memory: {evidence.peak_mib:,} MiB.")
    return ReplayResult(
        verdict=outcome.verdict,
        reason=f"{outcome.reason} Beware: {'; '.join(caveats)}." if caveats else outcome.reason,
        summary=outcome.reason if caveats else None,
        mode=evidence.mode or plan.mode,
        device=device,
        engine=here.engine if here else None,
        caveats=caveats,
        measures=[*map(timing, evidence.timings), *evidence.facts],
        peak_mib=evidence.peak_mib,
        notes=[note for note in dict.fromkeys([*plan.notes, *evidence.notes, *said]) if note != outcome.reason],
        machine=as_data(here) or {},
        probe_ms=median(evidence.probes_ms) if evidence.probes_ms else None,
    )


def _controlled(evidence: Evidence) -> Evidence:
    """Where the log has a probe of its machine, the timings are as they would have been at that speed."""
    if not (evidence.logged_probe_ms and evidence.probes_ms) or evidence.differences:
        return evidence
    slower = median(evidence.probes_ms) / evidence.logged_probe_ms
    timings = [
        replace(t, samples=[value * slower if _is_rate(t) else value / slower for value in t.samples])
        for t in evidence.timings
    ]
    said = f"The probe takes {slower:.2f} times as long now as at the log's start; the timings are corrected for that."
    return replace(evidence, timings=timings, notes=[*evidence.notes, said])


def _drift(as_measured: Evidence, outcome: Outcome, here: Machine | None) -> str | None:
    """Why the machine itself may be what made the replay faster or slower."""
    ratios = [(median(t.samples) / (t.logged or 1)) ** (-1 if _is_rate(t) else 1) for t in as_measured.deciding]
    beyond = max(ratio if outcome.verdict == "slower" else 1 / ratio for ratio in ratios)
    if as_measured.logged_probe_ms and as_measured.probes_ms:  # the probe is noisy too, so it alone proves nothing
        return "only by the probes of the machine" if beyond < LEAST_TOLERANCE else None
    drift = max(as_measured.drift, _VIRTUAL_DRIFT if here and here.is_virtual else 1)
    said = f"this machine's own speed drifts by ×{drift:.2f}, and the log has no probe of it (`logscope run` takes one)"
    return said if beyond < drift else None


def _is_rate(timed: Timed) -> bool:
    return timed.name.endswith(("per_s", "throughput"))


def is_clear(evidence: Evidence) -> bool:
    """Whether more repeats have nothing to add."""
    verdicts = [_verdict_so_far(timed) for timed in _controlled(evidence).deciding]
    is_open = "inconclusive" in verdicts and _agreement(verdicts) == "inconclusive"
    return not is_open or bool(evidence.decisive or evidence.gaps or evidence.other_work)


def _verdict_so_far(timed: Timed) -> str:
    """Few repeats give a wide tolerance, so an agreement that needs its width is still open."""
    measure, least = timing(timed), LEAST_TOLERANCE * timed.model_error
    if measure.verdict != "confirmed" or len(timed.samples) >= _ENOUGH_REPEATS:
        return measure.verdict
    return "confirmed" if 1 / least <= (measure.replayed or 0) / (measure.logged or 1) <= least else "inconclusive"


def _overall(evidence: Evidence) -> Outcome:
    if evidence.decisive:
        return min(evidence.decisive, key=lambda outcome: outcome.verdict == "reproduced")
    deciding = [timing(timed) for timed in evidence.deciding]
    if not deciding:
        spoilt = [Outcome("inconclusive", reason) for reason in (*evidence.other_work, *evidence.gaps)]
        nothing = Outcome("inconclusive", "Nothing that the log timed could be measured.")
        return next(iter([*spoilt, *evidence.outcomes]), nothing)
    verdict = _agreement([measure.verdict for measure in deciding])
    if verdict == "not_comparable":
        why = "; ".join(evidence.differences)
        return Outcome(verdict, f"Both figures are shown, but they cannot be compared: {why}.")
    if evidence.other_work:
        return Outcome("inconclusive", evidence.other_work[0])
    if evidence.gaps and verdict == "confirmed":
        return Outcome("inconclusive", evidence.gaps[0])
    parts = [timing(timed) for timed in evidence.timings if timed.can_veto]
    if verdict == "confirmed" and (odd := next((part for part in parts if part.verdict in _DIRECTIONS), None)):
        return Outcome("inconclusive", f"The whole time agrees with the log, but its {odd.name} is {odd.verdict}.")
    return Outcome(verdict, f"{_REASONS[verdict]}: {_figures(evidence.deciding)}.")


def _agreement(verdicts: list[str]) -> str:
    """One measure among many can stray by chance, so `faster` or `slower` needs at least half of them."""
    counts = Counter(verdict for verdict in verdicts if verdict != "not_comparable")
    directions = [direction for direction in _DIRECTIONS if counts[direction]]
    if not counts:
        return "not_comparable"
    if len(directions) == 1 and 2 * counts[directions[0]] >= counts.total():
        return directions[0]
    is_agreed = not directions and counts["confirmed"] >= _CONFIRMING_SHARE * counts.total()
    return "confirmed" if is_agreed else "inconclusive"


def _figures(timings: list[Timed]) -> str:
    judged = [measure for measure in map(timing, timings) if measure.verdict != "not_comparable"]
    repeats = counted(min(len(timed.samples) for timed in timings), "repeat")
    tolerance = f"a tolerance of ×{max(measure.tolerance or 1 for measure in judged):.2f} after {repeats}"
    if len(judged) > 1:
        counts = Counter(measure.verdict for measure in judged)
        return f"{', '.join(f'{count} {verdict}' for verdict, count in counts.most_common())}, with at most {tolerance}"
    (only,) = judged
    return f"{only.name} is {(only.replayed or 0) / (only.logged or 1):.2f} times the log's, with {tolerance}"


def timing(timed: Timed) -> Measure:
    """The logged figure is one more run, so the tolerance is how far 95% of single runs lie from the replay's."""
    samples, logged = [max(sample, 1e-12) for sample in timed.samples], timed.logged
    centre, tolerance = fmean(samples) if timed.mean else median(samples), LEAST_TOLERANCE * timed.model_error
    if len(samples) < 3:
        low, high = min(samples) / SINGLE_RUN_NOISE, max(samples) * SINGLE_RUN_NOISE
    else:
        noise = Sample.of([math.log(sample) for sample in samples])
        low, high = centre / math.exp(noise.margin), centre * math.exp(noise.margin)
        tolerance = max(tolerance, math.exp(noise.single_margin))
    low, high = low / timed.model_error, high * timed.model_error
    if not timed.comparable:
        verdict = "not_comparable"
    elif not logged or logged < 0:
        verdict = "inconclusive"
    elif low > logged * tolerance or high < logged / tolerance:
        verdict = "faster" if (centre > logged) == _is_rate(timed) else "slower"
    else:
        verdict = (
            "confirmed" if max(centre / logged, logged / centre) <= tolerance <= MOST_TOLERANCE else "inconclusive"
        )
    return Measure(timed.name, logged, centre, low, high, verdict, timed.of, tolerance)


def fact(name: str, logged: float | None, replayed: float | None, agrees: bool, of: str | None = None) -> Measure:
    return Measure(name, logged, replayed, None, None, "confirmed" if agrees else "mismatch", of)


def exact(
    name: str, logged: float | None, replayed: float | None, allowed: float = 0, of: str | None = None
) -> list[Measure]:
    """A figure that does not depend on hardware; nothing where either side lacks it."""
    if logged is None or replayed is None:
        return []
    return [fact(name, logged, replayed, abs(logged - replayed) <= allowed, of)]


def ending(
    subject: str, *, logged: str | None, cause: str | None, error: str | None, unfinished: str | None
) -> Outcome:
    """Whether work ended as the log says. `logged` and `cause` name the two failures; None is no failure."""
    if cause and cause == logged:
        return Outcome("reproduced", f"{subject} failed again with the same cause ({cause}). {error}")
    if cause and logged:
        return Outcome(
            "inconclusive", f"{subject} failed here too, but in another way ({cause}, not {logged}). {error}"
        )
    if cause:
        return Outcome("not_reproduced", f"{subject} succeeded in the log but failed here: {error}")
    if unfinished:
        return Outcome("inconclusive", f"{subject} did not finish. {unfinished}")
    if logged:
        return Outcome("not_reproduced", f"{subject} ran through without failing.")
    return Outcome("reproduced", f"{subject} succeeded again.", is_routine=True)
