"""The one judge: from any engine's evidence to a verdict."""

import math
from statistics import fmean, median

from logscope.replay.plans import Plan, as_data
from logscope.replay.results import Evidence, Measure, Outcome, ReplayResult, Timed
from logscope.runs.stats import Sample

# The logged figure is one noisy sample: single runs of the same work differ by 30%.
AGREES_WITHIN = 1.35
DIFFERS_BEYOND = 1.5
WIDEST_CONFIRMING = 2.0
SINGLE_RUN_NOISE = 1.3
_CONFIRMING_SHARE = 0.75
_REASONS = {
    "confirmed": "The replay agrees with the logged timings.",
    "faster": "The replay is clearly faster than the log.",
    "slower": "The replay is clearly slower than the log.",
    "inconclusive": "The timings are too noisy or too mixed to say whether they agree.",
}


def judge(plan: Plan, evidence: Evidence) -> ReplayResult:
    outcome = _overall(evidence)
    said = [*evidence.gaps, *evidence.other_work, *(other.reason for other in evidence.outcomes)]
    return ReplayResult(
        verdict=outcome.verdict,
        reason=outcome.reason,
        mode=evidence.mode or plan.mode,
        device=evidence.device or (None if plan.device == "auto" else plan.device),
        measures=[*map(timing, evidence.timings), *evidence.facts],
        notes=[note for note in dict.fromkeys([*plan.notes, *evidence.notes, *said]) if note != outcome.reason],
        machine=as_data(evidence.machine or plan.machine) or {},
    )


def _overall(evidence: Evidence) -> Outcome:
    if telling := [outcome for outcome in evidence.outcomes if not outcome.is_routine]:
        return min(telling, key=lambda outcome: outcome.verdict == "reproduced")
    deciding = [timing(timed).verdict for timed in evidence.timings if timed.decides and timed.logged]
    if not deciding:
        spoilt = [Outcome("inconclusive", reason) for reason in (*evidence.other_work, *evidence.gaps)]
        return [*spoilt, *evidence.outcomes, Outcome("inconclusive", "Nothing that the log timed could be measured.")][
            0
        ]
    verdict = _agreement([verdict for verdict in deciding if verdict != "not_comparable"])
    if verdict == "not_comparable":
        return Outcome(
            verdict, f"Both figures are shown, but they cannot be compared: {'; '.join(evidence.differences)}."
        )
    if evidence.other_work:
        return Outcome("inconclusive", evidence.other_work[0])
    if evidence.gaps and verdict == "confirmed":
        return Outcome("inconclusive", evidence.gaps[0])
    return Outcome(verdict, _REASONS[verdict])


def _agreement(verdicts: list[str]) -> str:
    directions = {"faster", "slower"} & set(verdicts)
    if not verdicts:
        return "not_comparable"
    if len(directions) == 1:
        return directions.pop()
    is_agreed = not directions and verdicts.count("confirmed") >= _CONFIRMING_SHARE * len(verdicts)
    return "confirmed" if is_agreed else "inconclusive"


def timing(timed: Timed) -> Measure:
    samples, logged = [max(sample, 1e-12) for sample in timed.samples], timed.logged
    centre = fmean(samples) if timed.mean else median(samples)
    if len(samples) < 3:
        low, high = min(samples) / SINGLE_RUN_NOISE, max(samples) * SINGLE_RUN_NOISE
    else:
        spread = math.exp(Sample.of([math.log(sample) for sample in samples]).margin)
        low, high = centre / spread, centre * spread
    low, high = low / timed.model_error, high * timed.model_error
    if not timed.comparable:
        verdict = "not_comparable"
    elif not logged or logged < 0:
        verdict = "inconclusive"
    elif low > logged * DIFFERS_BEYOND or high < logged / DIFFERS_BEYOND:
        verdict = "faster" if (centre > logged) == timed.name.endswith(("per_s", "throughput")) else "slower"
    else:
        is_near = max(_apart(low, logged), _apart(high, logged)) <= WIDEST_CONFIRMING
        verdict = "confirmed" if is_near and _apart(centre, logged) <= AGREES_WITHIN else "inconclusive"
    return Measure(timed.name, logged, centre, low, high, verdict, timed.of)


def _apart(a: float, b: float) -> float:
    return max(a / b, b / a)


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
        return Outcome("inconclusive", f"{subject} failed here too, but in another way ({cause}). {error}")
    if cause:
        return Outcome("not_reproduced", f"{subject} succeeded in the log but failed here: {error}")
    if unfinished:
        return Outcome("inconclusive", f"{subject} did not finish. {unfinished}")
    if logged:
        return Outcome("not_reproduced", f"{subject} ran through without failing.")
    return Outcome("reproduced", f"{subject} succeeded again.", is_routine=True)
