"""Where a start-up's time went. Workers repeat each line, and the slowest of them holds up the rest."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from logscope.tables.core import Stage, Step

LAUNCH, LOAD, CAPTURE, UNACCOUNTED = "launch", "load_model", "graph_capture", "unaccounted"
_LEAST_GAP_S = 1.0  # timestamps have whole seconds


@dataclass(slots=True)
class Timed:
    line: int
    seconds: float


@dataclass(slots=True)
class Phase:
    line: int
    began_s: float | None
    last_s: float | None = None  # the time of its latest line
    end_line: int | None = None
    logged_s: float | None = None
    steps: dict[str, Timed] = field(default_factory=dict)

    @property
    def duration_s(self) -> float | None:
        """As logged, else between its timestamps."""
        if self.logged_s is not None or self.end_line is None:
            return self.logged_s
        if self.began_s is None or self.last_s is None or self.last_s < self.began_s:
            return None
        return max(self.last_s - self.began_s, sum(step.seconds for step in self.steps.values()))


@dataclass(slots=True)
class Startup:
    phases: dict[str, Phase] = field(default_factory=dict)
    current: str | None = None
    ready_line: int | None = None
    last_s: float | None = None

    def begin(self, name: str, line: int, now_s: float | None) -> None:
        """The phase before ends here, unless its end was logged."""
        if name in self.phases or self.ready_line:
            return
        if self.current and self.phases[self.current].end_line is None:
            self.end(self.current, line, now_s if self.current == LAUNCH else self.phases[self.current].last_s)
        self.phases[name], self.current = Phase(line, now_s), name
        self.saw(now_s)

    def end(self, name: str, line: int, now_s: float | None, seconds: float | None = None) -> None:
        if name not in self.phases:
            self.begin(name, line, None if seconds is None or now_s is None else now_s - seconds)
        if phase := self.phases.get(name):
            if name == self.current:
                phase.end_line, phase.last_s = line, now_s
                self.saw(now_s)
            if seconds is not None and seconds >= (phase.logged_s or 0):
                phase.logged_s = seconds

    def step(self, name: str, step: str, line: int, now_s: float | None, seconds: float | None) -> None:
        self.begin(name, line, None)
        phase = self.phases.get(name)
        if phase and seconds is not None and seconds >= 0:
            if step not in phase.steps:
                phase.steps[step] = Timed(line, seconds)
            phase.steps[step].seconds = max(phase.steps[step].seconds, seconds)
            if name == self.current and phase.end_line is None:
                phase.last_s = now_s
            self.saw(now_s)

    def seconds(self, name: str, step: str) -> float:
        phase = self.phases.get(name)
        return phase.steps[step].seconds if phase and step in phase.steps else 0.0

    def saw(self, now_s: float | None) -> None:
        if now_s is not None and not self.ready_line:
            self.last_s = now_s if self.last_s is None else max(now_s, self.last_s)

    def finish(self, line: int) -> None:
        if self.current and self.phases[self.current].end_line is None:
            self.phases[self.current].end_line = line
        self.ready_line, self.current = self.ready_line or line, None

    @property
    def total_s(self) -> float:
        return sum(phase.duration_s or 0 for phase in self.phases.values()) + self._gap_s

    @property
    def _gap_s(self) -> float:
        first = next(iter(self.phases.values()), None)
        if not (self.ready_line and first) or first.began_s is None or self.last_s is None:
            return 0.0
        gap = self.last_s - first.began_s - sum(phase.duration_s or 0 for phase in self.phases.values())
        return gap if gap >= _LEAST_GAP_S else 0.0

    def parts(self) -> Iterator[tuple[str, Timed]]:
        """Each step, and each phase that has no steps or only steps of its own sort."""
        for name, phase in self.phases.items():
            yield from phase.steps.items()
            if (name == CAPTURE or not phase.steps) and phase.duration_s:
                yield name, Timed(phase.end_line or phase.line, phase.duration_s)

    def rows(self, run_id: str, *, has_failed: bool) -> Iterator[Stage | Step]:
        for name, phase in self.phases.items():
            has_ended = phase.end_line is not None
            outcome = "succeeded" if has_ended else "failed" if has_failed else "incomplete"
            duration = None if phase.duration_s is None else round(phase.duration_s, 6)
            least = None if duration is not None else round(sum(step.seconds for step in phase.steps.values()), 6)
            yield Stage(
                run_id, phase.line, name, 1, outcome, duration, end_line_no=phase.end_line, least_s=least or None
            )
            for step, timed in phase.steps.items():
                yield Step(run_id, timed.line, name, 1, step, round(timed.seconds, 6), within_job=False)
            rest = (duration or 0) - sum(timed.seconds for timed in phase.steps.values())
            if phase.steps and phase.end_line and rest >= 0.01:
                yield Step(run_id, phase.end_line, name, 1, UNACCOUNTED, round(rest, 6), within_job=False)
        if self.ready_line and self._gap_s:
            yield Stage(
                run_id, self.ready_line, UNACCOUNTED, 1, "succeeded", round(self._gap_s, 6), end_line_no=self.ready_line
            )
