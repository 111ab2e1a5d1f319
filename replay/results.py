"""What an engine brings back, and the result that the judge makes of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from logscope.replay.machine import Machine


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


@dataclass(frozen=True)
class Timed:
    """Repeats of a time, or of a rate if the name says so."""

    name: str
    logged: float | None
    samples: Sequence[float]
    of: str | None = None
    decides: bool = False
    comparable: bool = True
    mean: bool = False  # the logged figure is a mean
    model_error: float = 1.0  # how far an extrapolation may be off, on top of the noise


@dataclass(frozen=True)
class Outcome:
    """Whether something other than a timing came back."""

    verdict: str
    reason: str
    is_routine: bool = False  # a success that came back, which says less than any timing


@dataclass
class Evidence:
    timings: list[Timed] = field(default_factory=list)
    facts: list[Measure] = field(default_factory=list)  # figures that do not depend on hardware
    outcomes: list[Outcome] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)  # why timings cannot be compared
    gaps: list[str] = field(default_factory=list)  # work that was not measured; it rules out `confirmed`
    other_work: list[str] = field(default_factory=list)  # work that was not the log's; it rules out any timing verdict
    notes: list[str] = field(default_factory=list)
    peak_mib: int | None = None
    # Where the work settled what the plan left open.
    mode: str | None = None
    device: str | None = None
    machine: Machine | None = None
