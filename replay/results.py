"""What an engine brings back, and the result that the judge makes of it."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from logscope.answers.parts import GAP, Part, Table, Text, Worded
from logscope.replay.machine import Machine
from logscope.tables.core import Finding


@dataclass(frozen=True)
class Measure:
    name: str
    logged: float | None
    replayed: float | None
    low: float | None
    high: float | None
    verdict: str
    of: str | None = None  # the request, bench row or stage
    tolerance: float | None = None  # the factor within which a timing agrees
    bound: float | None = None  # in place of `replayed`: a limit that was computed, and not measured


@dataclass(frozen=True)
class Tried:
    settings: dict[str, Any]
    build: str | None
    outcome: str  # works, fails as before, fails in another way, or could not be run
    reason: str


@dataclass(frozen=True)
class Cure:
    settings: dict[str, Any]
    build: str | None
    command: list[str]
    cost: str | None


@dataclass
class ReplayResult(Worded):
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
    engine: str | None = None
    caveats: list[str] = field(default_factory=list)  # what the verdict rests on; the reason has them too
    peak_mib: int | None = None  # resident memory
    largest_n_ctx: int | None = None  # that loads, after running out of memory
    summary: str | None = None  # the reason without its caveats, where it has any
    cure: Cure | None = None
    tried: list[Tried] = field(default_factory=list)
    probe_ms: float | None = None  # this machine's speed at the time

    def parts(self) -> Iterator[Part]:
        if self.cure:
            yield Text(f"FIXED  {self.fix}", tone="succeeded")
            yield from (Text(self.summary or self.reason), Text(self.cure.cost or "It has no known cost."), GAP)
            yield from (Text("Use:"), Text(shlex.join(self.cure.command), indent=2, wraps=False))
        else:
            yield from self._verdict()
        if self.tried:
            rows = [(described(t.settings), t.build, t.outcome) for t in self.tried]
            yield from (GAP, Table(("tried" if self.cure else "tried, with no cure", "build", "outcome"), rows))
        yield from listed(self.notes)
        if self.after_fix and not self.cure:
            yield from (GAP, Text(f"After the fix: {self.fix}", tone="plain"), *self.after_fix.parts())

    def _verdict(self) -> Iterator[Part]:
        how = "; ".join(filter(None, (" on ".join(filter(None, (self.mode, self.device))), *self.caveats)))
        yield Text(f"{self.verdict.upper()}  ({how})" if how else self.verdict.upper(), tone=self.verdict)
        yield Text(self.summary or self.reason)
        if self.measures:
            header = ("measure", "of", "logged", "replayed", "95% interval", "tolerance", "verdict")
            yield from (GAP, Table(header, [*map(_row, self.measures)]))


def _row(m: Measure) -> tuple[object, ...]:
    tolerance = f"×{m.tolerance:.2f}" if m.tolerance and m.verdict != "not_comparable" else None
    span = interval(m.low, m.high) if m.bound is None else f"computed: at least {_figure(m.bound)}"
    return m.name, m.of, _figure(m.logged), _figure(m.replayed), span, tolerance, m.verdict


def listed(notes: list[str]) -> list[Text]:
    return [GAP, *(Text(f"- {note}") for note in notes)] if notes else []


def interval(low: float | None, high: float | None, digits: int = 4) -> str:
    return "" if low is None else f"{_figure(low, digits)} to {_figure(high, digits)}"


def _figure(value: float | None, digits: int = 4) -> float | None:
    return None if value is None else float(f"{value:.{digits}g}") if abs(value) < 1000 else round(value)


@dataclass(frozen=True)
class Timed:
    """Repeats of a time, or of a rate if the name says so."""

    name: str
    logged: float | None
    samples: Sequence[float]
    of: str | None = None
    decides: bool = False
    can_veto: bool = False  # a large part of what decides: if it differs, the whole is not confirmed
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
    was_crowded: bool = False  # other programs competed for the CPUs
    peak_mib: int | None = None
    seconds: float | None = None  # what the work took, less loading; None unless all of it was done
    tokens_per_s: float | None = None  # of generation
    failure: Finding | None = None  # of the replay itself, by its engine's own log
    has_died: bool = False
    p95_s: float | None = None  # under a load, of what its clients saw
    probes_ms: list[float] = field(default_factory=list)  # of this machine, between the repeats
    logged_probe_ms: float | None = None
    drift: float = 1  # the factor between the fastest and the slowest that this machine has been probed
    repeats: int = 1
    is_repeatable: bool = True
    # What was actually used, where the plan left it open.
    mode: str | None = None
    device: str | None = None
    machine: Machine | None = None

    @property
    def decisive(self) -> list[Outcome]:
        """The outcomes that decide the verdict, whatever the timings."""
        return [outcome for outcome in self.outcomes if not outcome.is_routine]

    @property
    def deciding(self) -> list[Timed]:
        return [timed for timed in self.timings if timed.decides and timed.logged]

    def add(self, repeat: "Evidence") -> None:
        """Add the samples of another repeat of the same plan. Timings that the first lacks are dropped."""
        more = {(timed.name, timed.of, timed.logged): timed.samples for timed in repeat.timings}
        self.timings = [replace(t, samples=[*t.samples, *more.get((t.name, t.of, t.logged), ())]) for t in self.timings]
        self.other_work = self.other_work or repeat.other_work
        self.peak_mib = max(self.peak_mib or 0, repeat.peak_mib or 0) or None
        self.repeats += repeat.repeats
        if repeat.gaps and not self.gaps:
            self.notes.append(f"The last repeat was cut short. {repeat.gaps[0]}")
            self.is_repeatable = False


def described(changes: dict[str, Any], joiner: str = "=", between: str = " ") -> str:
    words = {key: ("on" if value else "off") if isinstance(value, bool) else value for key, value in changes.items()}
    return between.join(f"{key}{joiner}{value}" for key, value in words.items())
