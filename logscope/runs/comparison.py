"""How one timing changed between two runs."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from logscope.runs.stats import SINGLE_RUN_NOISE, Sample, difference_margin
from logscope.tables.core import Stage, Step
from logscope.tables.define import Queries

_LAST_DIGIT = 0.0101
# No change: under this, unless the noise is above that of single runs; or an interval within twice this.
_SMALL_PERCENT = 5
_LEAST_TOGETHER = 3
_LEAST_COST_SHARE = 0.01
_LEAST_MORE_FAILED = 0.05


@dataclass(frozen=True)
class Change:
    """`percent` is the change in time from A to B, also where the figures are rates: above 0 is slower."""

    name: str
    unit: str
    a: float
    b: float
    percent: float
    low: float | None  # the 95% interval of `percent`, where there are repeats
    high: float | None
    verdict: str  # slower, faster, no_change or inconclusive
    note: str | None = None
    line_a: int | None = None  # of a bench row
    line_b: int | None = None
    is_gated: bool = True  # False where a cache or the network decides the time, or the change costs next to nothing
    fails_more: bool = False  # a larger share of B's requests got no answer


def change(
    name: str, unit: str, a: Sample, b: Sample, margin: float | None = None, note: str | None = None
) -> Iterator[Change]:
    is_rate = unit.endswith("/s")
    if a.mean <= 0 or (is_rate and b.mean <= 0):
        return
    if margin is None and max(a.count, b.count) > 1:
        margin = difference_margin(a, b)

    def as_percent(figure: float) -> float:
        return 100 * ((a.mean / max(figure, 1e-9) if is_rate else max(figure, 0) / a.mean) - 1)

    percent, low, high = as_percent(b.mean), None, None
    if margin is not None:
        low, high = sorted((as_percent(b.mean - margin), as_percent(b.mean + margin)))
        high = None if is_rate and margin >= b.mean else high  # a rate that may be zero has no longest time
    gap = abs(b.mean - a.mean)
    if margin is None:
        is_noise = gap <= _LAST_DIGIT or max(a.mean, b.mean) <= SINGLE_RUN_NOISE * min(a.mean, b.mean)
    else:
        is_noise = gap <= margin
    is_narrow = low is not None and high is not None and max(-low, high) <= 2 * _SMALL_PERCENT
    is_vague = margin is not None and gap > 0 and margin > (SINGLE_RUN_NOISE - 1) * a.mean
    if not is_noise:
        verdict = "slower" if percent > 0 else "faster"
    elif (abs(percent) < _SMALL_PERCENT and not is_vague) or is_narrow or (margin is None and gap <= _LAST_DIGIT):
        verdict = "no_change"
    else:
        verdict, note = "inconclusive", note or ("one run on each side" if margin is None else None)
    yield Change(name, unit, a.mean, b.mean, percent, low, high, verdict, note)


def unpaired(unit: str, a: dict[str, list[float]], b: dict[str, list[float]]) -> Iterator[Change]:
    for name in a:
        if a[name] and b.get(name):
            yield from change(name, unit, Sample.of(a[name]), Sample.of(b[name]))


def together(name: str, changes: Sequence[Change]) -> Iterator[Change]:
    """Single figures as one. Each may be within its noise, but chance does not move them all alike."""
    ratios = [math.log(c.b / c.a) for c in changes if c.b > 0]
    if len(ratios) >= _LEAST_TOGETHER:
        a, b = (Sample(sum(side) / len(changes)) for side in zip(*((c.a, c.b) for c in changes), strict=True))
        margin = b.mean * max(Sample.of(ratios).margin, _SMALL_PERCENT / 100)
        yield from change(name, changes[0].unit, a, b, margin, f"the mean of {len(changes)}, judged as one")


def weighed(changes: Iterable[Change], whole_s: float) -> Iterator[Change]:
    """A stage's change counts for the gate by what it adds to the whole run."""
    for found in changes:
        if found.verdict == "slower" and (cost := found.b - found.a) < _LEAST_COST_SHARE * whole_s:
            found = replace(found, is_gated=False, note=f"costs {cost:,.2f} s of {whole_s:,.0f} s")
        yield found


def of_requests(name: str, a: Sequence[float | None], b: Sequence[float | None]) -> Iterator[Change]:
    """Seconds, with None for no answer. That took at least as long as the slowest answer."""
    slowest = max(filter(None, (*a, *b)), default=0)
    if not (a and b and slowest):
        return
    more = b.count(None) / len(b) - a.count(None) / len(a)
    counts = (f"{s.count(None):,} of {letter}'s {len(s):,}" for letter, s in (("A", a), ("B", b)) if None in s)
    of_a, of_b = (Sample.of([seconds or slowest for seconds in side]) for side in (a, b))
    for found in change(name, "s", of_a, of_b):
        if unanswered := " and ".join(counts):
            # The side with the unanswered requests may be slower than it seems, and never faster.
            is_sure = None not in (a if found.verdict == "slower" else b) and found.verdict in ("slower", "faster")
            found = replace(
                found, note=f"{unanswered} got no answer", verdict=found.verdict if is_sure else "inconclusive"
            )
        yield replace(found, verdict="slower", fails_more=True) if more >= _LEAST_MORE_FAILED else found


def stage_seconds(reader: Queries, run_id: str) -> dict[str, list[float]]:
    """Of each stage and step, the last attempt's."""
    found = {s.name: [s.duration_s] for s in reader.of_run(Stage, run_id) if s.duration_s is not None}
    return found | {f"{s.stage or 'step'} / {s.name}": [s.duration_s] for s in reader.of_run(Step, run_id)}


def whole_seconds(stages: dict[str, list[float]]) -> float:
    """Of what `stage_seconds` gives. A step's time is within its stage's."""
    return sum(seconds for name, (seconds,) in stages.items() if " / " not in name)


def flattened(settings: dict[str, Any], *nested: str) -> dict[str, Any]:
    """Each key of the JSON settings named in `nested` becomes a setting, unless it is one already."""
    flat = {name: value for name, value in settings.items() if name not in nested}
    for name in nested:
        if isinstance(inner := json.loads(settings.get(name) or "{}"), dict):
            flat |= {f"{name}.{key}": value for key, value in inner.items() if key not in flat}
    return flat
