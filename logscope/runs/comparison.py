"""How one timing changed between two runs."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from logscope.runs.stats import SINGLE_RUN_NOISE, Sample, difference_margin
from logscope.tables.core import Stage, Step
from logscope.tables.define import Queries

_LAST_DIGIT = 0.0101
# No change: under this, unless the noise is above that of single runs; or an interval within twice this.
_SMALL_PERCENT = 5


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
    is_gated: bool = True  # False where a cache or the network decides the time


def change(
    name: str, unit: str, a: Sample, b: Sample, margin: float | None = None, note: str | None = None
) -> Iterator[Change]:
    is_rate = unit.endswith("/s")
    if a.mean <= 0 or (is_rate and b.mean <= 0):
        return
    if margin is None and max(a.count, b.count) > 1:
        margin = difference_margin(a, b)

    def as_percent(figure: float) -> float:
        return 100 * ((a.mean / max(figure, 1e-9) if is_rate else figure / a.mean) - 1)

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


def stage_seconds(reader: Queries, run_id: str) -> dict[str, list[float]]:
    """Of each stage and step, the last attempt's."""
    found = {s.name: [s.duration_s] for s in reader.of_run(Stage, run_id) if s.duration_s is not None}
    return found | {f"{s.stage or 'step'} / {s.name}": [s.duration_s] for s in reader.of_run(Step, run_id)}


def flattened(settings: dict[str, Any], *nested: str) -> dict[str, Any]:
    """Each key of the JSON settings named in `nested` becomes a setting, unless it is one already."""
    flat = {name: value for name, value in settings.items() if name not in nested}
    for name in nested:
        if isinstance(inner := json.loads(settings.get(name) or "{}"), dict):
            flat |= {f"{name}.{key}": value for key, value in inner.items() if key not in flat}
    return flat
