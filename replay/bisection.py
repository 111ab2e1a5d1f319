"""Find the two neighbouring builds between which a run's failure comes or goes, or its speed changes."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from logscope.answers.parts import GAP, Part, Table, Text, Worded
from logscope.errors import LogscopeError
from logscope.replay import conda_builds, race
from logscope.replay.engine import SPENT, Budget
from logscope.replay.engines import engine_for
from logscope.replay.llamacpp import builds
from logscope.replay.request import PathLike, Progress, Request
from logscope.replay.trials import BUILD, Bench, failing_work
from logscope.tables.core import Run

Build = str | int  # a folder, or the number of one of conda-forge's
_ROUNDS = 6
_LEAST_CHANGE = 1.1


@dataclass(frozen=True)
class Step:
    build: Build
    outcome: str  # works, fails or skipped
    reason: str
    ratio: float | None = None  # its time over that of the build `against`, in the same rounds
    against: Build | None = None


@dataclass(frozen=True)
class BisectResult(Worded):
    run_id: str
    change: str  # fixed, broke, slower, faster, none or inconclusive
    before: Build | None
    after: Build | None
    reason: str
    steps: list[Step]
    builds: list[Build]  # all that were given, the oldest first

    def parts(self) -> Iterator[Part]:
        between = f"  between {self.before} and {self.after}" if self.after else ""
        yield Text(f"{self.change.upper().replace('NONE', 'NO CHANGE')}{between}", tone=self.change, wraps=False)
        rows = [(str(s.build), s.outcome, s.ratio and round(s.ratio, 2), s.reason) for s in self.steps]
        yield from (Text(self.reason), GAP, Table(("build", "outcome", "time ratio", "why"), rows))


@dataclass
class _Bisection:
    bench: Bench
    given: list[Build]  # the oldest first
    left: list[Build]  # without those that were skipped
    budget: Budget
    steps: list[Step] = field(default_factory=list)

    def folder(self, build: Build) -> str:
        if isinstance(build, str):
            return build
        started, folder = time.monotonic(), conda_builds.folder_of(build, self.budget.progress)
        self.budget = replace(self.budget, deadline=self.budget.deadline + time.monotonic() - started)
        return folder

    def outcome(self, build: Build) -> str:
        if not (step := next((step for step in self.steps if step.build == build), None)):
            self.steps.append(step := Step(build, *self._tried(build)))
            if step.outcome == "skipped":
                self.left.remove(build)
        return step.outcome

    def _tried(self, build: Build) -> tuple[str, str]:
        """Where the log has a failure, a build that fails otherwise says nothing about it."""
        try:
            builds.find(folder := self.folder(build), self.bench.logged.work)
        except LogscopeError as error:
            return "skipped", str(error)
        one = self.bench.attempt({BUILD: folder}, self.budget.within(str(build)))
        found, said = one.evidence, one.result.summary or one.result.reason
        if self.bench.logged.failure:
            return {"reproduced": "fails", "not_reproduced": "works"}.get(one.result.verdict, "skipped"), said
        if found.seconds and not found.failure:
            return "works", "It did the logged work."
        return "fails" if found.failure or found.has_died else "skipped", said

    def end(self, place: int) -> Build | None:
        while self.left and self.outcome(self.left[place]) == "skipped":
            pass
        return self.left[place] if self.left else None

    def between(self, low: Build, high: Build) -> Iterator[Build]:
        """The middle one of those that can run, if there is any."""
        while (inside := self.left[self.left.index(low) + 1 : self.left.index(high)]) and self.budget.left > 0:
            if self.outcome(middle := inside[len(inside) // 2]) != "skipped":
                yield middle
                return

    def raced(self, low: Build, *others: Build) -> list[race.Runner]:
        def runner(build: Build) -> race.Runner:
            changes = {BUILD: self.folder(build)}
            return race.Runner(str(build), lambda budget: self.bench.attempt(changes, budget).evidence.seconds or SPENT)

        baseline, *runners = map(runner, (low, *others))
        race.rounds(baseline, runners, _ROUNDS, self.budget.share(0.5))
        for build, one in zip(others, runners, strict=True):
            self.steps.append(Step(build, "works", f"Timed against {low} in {len(one.logs)} rounds.", one.ratio, low))
        return runners

    def result(self, change: str, reason: str, low: Build | None = None, high: Build | None = None) -> BisectResult:
        if skipped := [str(step.build) for step in self.steps if step.outcome == "skipped"]:
            reason += f" Skipped: {', '.join(skipped)}."
        if low and high and self.left.index(high) > self.left.index(low) + 1:
            change, reason = "inconclusive", f"{reason} The budget ended before the builds between them were tried."
        return BisectResult(self.bench.run.run_id, change, low, high, reason, self.steps, self.given)


def check_builds(folders: Sequence[PathLike], numbers: str | None) -> None:
    if bool(numbers) == bool(folders) or len(folders) == 1:
        raise LogscopeError(
            "bisect takes --llama-cpp DIR twice or more, the oldest first, or else --builds FIRST..LAST"
        )
    if numbers:
        conda_builds.ends_of(numbers)


def bisect(
    database: str, run: Run, request: Request, folders: Sequence[PathLike], numbers: str | None, progress: Progress
) -> BisectResult:
    if run.kind != "llamacpp":
        raise LogscopeError(f"bisect is for llama.cpp runs, and {run.name} is of kind {run.kind}")
    check_builds(folders, numbers)
    given: list[Build] = [*conda_builds.in_range(numbers)] if numbers else [*dict.fromkeys(map(str, folders))]
    logged = engine_for(database, run, replace(request, budget=request.budget / 30))[1]
    bench = Bench(database, run, request, failing_work(logged) if logged.failure else logged)
    search = _Bisection(bench, given, list(given), Budget.of(request.budget, progress))
    low, high = search.end(0), search.end(-1)
    if low is None or high is None or low == high:
        return search.result("inconclusive", "Fewer than two of the builds could be judged.")
    if search.outcome(low) != search.outcome(high):
        return _of_failure(search, low, high)
    if logged.failure or search.outcome(low) == "fails":
        return search.result("none", f"The work {search.outcome(low)} on both {low} and {high}.")
    return _of_speed(search, low, high)


def _of_failure(search: _Bisection, low: Build, high: Build) -> BisectResult:
    while middle := next(search.between(low, high), None):
        low, high = (middle, high) if search.outcome(middle) == search.outcome(low) else (low, middle)
    said = f"The work {search.outcome(low)} on {low} and {search.outcome(high)} on {high}."
    return search.result("fixed" if search.outcome(high) == "works" else "broke", said, low, high)


def _of_speed(search: _Bisection, low: Build, high: Build) -> BisectResult:
    (pair,) = search.raced(low, high)
    while _has_changed(pair) and (middle := next(search.between(low, high), None)):
        if search.outcome(middle) == "fails":
            return _of_failure(search, low, middle)
        half, whole = (math.log(one.ratio or 1) for one in search.raced(low, middle, high))
        low, high = (middle, high) if abs(half) < abs(whole - half) else (low, middle)
        if search.left.index(high) == search.left.index(low) + 1:  # the last word is from fresh rounds
            (pair,) = search.raced(low, high)
    if not pair.interval:
        return search.result("inconclusive", "The budget ended before the builds were timed; raise --budget.")
    least, most = pair.interval
    said = f"{high} takes {pair.ratio:.2f} times as long as {low} ({least:.2f} to {most:.2f})."
    if _has_changed(pair):
        return search.result("slower" if least > 1 else "faster", said, low, high)
    return search.result("none" if least > 1 / 1.25 and most < 1.25 else "inconclusive", said)


def _has_changed(runner: race.Runner) -> bool:
    least, most = runner.interval or (0, math.inf)
    return (least > 1 or most < 1) and abs(math.log(runner.ratio or 1)) > math.log(_LEAST_CHANGE)
