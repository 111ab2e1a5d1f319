"""What a replay found, and the rules that turn figures into verdicts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Any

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


@dataclass(frozen=True)
class Measure:
    name: str
    logged: float | None
    replayed: float | None
    low: float | None
    high: float | None
    verdict: str
    of: str | None = None  # the request, bench row or stage


@dataclass
class ReplayResult:
    verdict: str
    reason: str
    mode: str | None = None
    device: str | None = None
    measures: list[Measure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what stood in for what, and what was not matched
    machine: dict[str, Any] = field(default_factory=dict)
    fix: str | None = None
    after_fix: "ReplayResult | None" = None
    run_id: str | None = None
    replay_id: str | None = None


def timing(
    name: str,
    logged: float | None,
    samples: Sequence[float],
    *,
    comparable: bool,
    of: str | None = None,
    mean: bool = False,
    model_error: float = 1.0,
) -> Measure:
    """Judge repeats of a time, or of a rate if the name says so. `model_error` widens an extrapolation's interval."""
    samples = [max(sample, 1e-12) for sample in samples]
    centre = fmean(samples) if mean else median(samples)
    if len(samples) < 3:
        low, high = min(samples) / SINGLE_RUN_NOISE, max(samples) * SINGLE_RUN_NOISE
    else:
        spread = math.exp(Sample.of([math.log(sample) for sample in samples]).margin)
        low, high = centre / spread, centre * spread
    low, high = low / model_error, high * model_error
    above, below = ("faster", "slower") if name.endswith(("per_s", "throughput")) else ("slower", "faster")
    if not comparable:
        verdict = "not_comparable"
    elif not logged or logged < 0:
        verdict = "inconclusive"
    elif low > logged * DIFFERS_BEYOND or high < logged / DIFFERS_BEYOND:
        verdict = above if centre > logged else below
    elif (
        _apart(centre, logged) <= AGREES_WITHIN and max(_apart(low, logged), _apart(high, logged)) <= WIDEST_CONFIRMING
    ):
        verdict = "confirmed"
    else:
        verdict = "inconclusive"
    return Measure(name, logged, centre, low, high, verdict, of)


def _apart(a: float, b: float) -> float:
    return max(a / b, b / a)


def exact(
    name: str, logged: float | None, replayed: float | None, allowed: float = 0, of: str | None = None
) -> list[Measure]:
    """A figure that does not depend on hardware; nothing where either side lacks it."""
    if logged is None or replayed is None:
        return []
    return [
        Measure(
            name, logged, replayed, None, None, "confirmed" if abs(logged - replayed) <= allowed else "mismatch", of
        )
    ]


def overall(deciding: Sequence[Measure], differences: Sequence[str]) -> tuple[str, str]:
    """The verdict and reason of the measures that decide. `differences` are between the two machines."""
    verdicts = [measure.verdict for measure in deciding if measure.verdict != "not_comparable"]
    if not deciding:
        return "inconclusive", "Nothing that the log timed could be measured."
    if not verdicts:
        return "not_comparable", f"Both figures are shown, but they cannot be compared: {'; '.join(differences)}."
    directions = {"faster", "slower"} & set(verdicts)
    if len(directions) == 1:
        verdict = directions.pop()
    elif not directions and verdicts.count("confirmed") >= _CONFIRMING_SHARE * len(verdicts):
        verdict = "confirmed"
    else:
        verdict = "inconclusive"
    return verdict, _REASONS[verdict]
