"""Which of several ways to do the same work is the fastest, from interleaved rounds.

The best of many noisy trials looks better than it is. So the first rounds only pick candidates, and a winner is named
from fresh rounds alone, whose number is fixed before they start.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from logscope.replay.engine import Budget
from logscope.runs.stats import Sample

LEAST_GAIN = 0.97  # a smaller one is not worth a change
_NO_CHANGE_WITHIN = 1.05
_LEAST_ROUNDS, _MOST_PICKING_ROUNDS, _MOST_FRESH_ROUNDS = 3, 6, 12
_HOPELESS = 1.2  # the low end of an interval from only two rounds
_PICKING_SHARE, _SPARE_SHARE = 0.6, 0.1
_SLACK = 0.1  # a worker gives up a little before its time ends


@dataclass(eq=False)
class Runner:
    """`run` gives the work's seconds, or the reason that it was not done."""

    name: str
    run: Callable[[Budget], float | str]
    logs: list[float] = field(default_factory=list)  # of each round's time over the baseline's
    error: str | None = None
    is_fresh: bool = False  # `logs` are of the confirming rounds
    took_s: float = 0  # its last run, loading included

    @property
    def ratio(self) -> float | None:
        return math.exp(Sample.of(self.logs).mean) if self.logs else None

    @property
    def interval(self) -> tuple[float, float] | None:
        if len(self.logs) < 2:
            return None
        sample = Sample.of(self.logs)
        return math.exp(sample.mean - sample.margin), math.exp(sample.mean + sample.margin)

    @property
    def looks_faster(self) -> bool:
        return not self.error and (self.ratio or 1) < LEAST_GAIN

    @property
    def is_clearly_faster(self) -> bool:
        return self.looks_faster and len(self.logs) >= _LEAST_ROUNDS and (self.interval or (0, 1))[1] < 1

    @property
    def verdict(self) -> str:
        low, high = self.interval or (0, math.inf)
        if self.error:
            return "failed"
        if self.is_fresh and self.is_clearly_faster:
            return "faster"
        if low >= 1 / _NO_CHANGE_WITHIN and high <= _NO_CHANGE_WITHIN:
            return "no_change"
        least_loss = 1 / LEAST_GAIN if len(self.logs) >= _LEAST_ROUNDS else _HOPELESS
        return "slower" if low > least_loss else "inconclusive"


R = TypeVar("R", bound=Runner)


def pick(baseline: Runner, runners: Sequence[Runner], budget: Budget) -> None:
    """Run the runners that have no verdict yet, leaving time for `confirm`."""
    budget = budget.share(_PICKING_SHARE)
    for number in range(1, _MOST_PICKING_ROUNDS + 1):
        running = [runner for runner in runners if runner.verdict == "inconclusive" and not runner.is_clearly_faster]
        if not running or not _round(baseline, running, budget.within(f"Round {number}")):
            return


def confirm(baseline: Runner, runners: Sequence[R], budget: Budget) -> R | None:
    """Time the best-looking runner, and any clearly faster one, against the baseline again. Returns the winner."""
    hopeful = sorted((runner for runner in runners if runner.looks_faster), key=lambda runner: runner.ratio or 1)
    finalists = [runner for runner in hopeful if runner is hopeful[0] or runner.is_clearly_faster]
    while finalists and _rounds_that_fit(baseline, finalists, budget) < _LEAST_ROUNDS:
        finalists.pop()
    if not finalists:
        return None
    # A few rounds can understate the noise, so more are taken where they cost little.
    fitting = _rounds_that_fit(baseline, finalists, budget)
    rounds = min(max(_rounds_needed(finalists[0]), int(_SPARE_SHARE * fitting)), fitting, _MOST_FRESH_ROUNDS)
    for runner in finalists:
        runner.logs, runner.is_fresh = [], True
    for number in range(1, rounds + 1):
        running = [runner for runner in finalists if not runner.error]
        if not _round(baseline, running, budget.within(f"Fresh round {number} of {rounds}")):
            break
    winners = [runner for runner in finalists if runner.verdict == "faster"]
    return min(winners, key=lambda runner: runner.ratio or 1, default=None)


def _rounds_needed(runner: Runner) -> int:
    """Enough for the gain seen so far to stand four standard errors clear of none."""
    seen = Sample.of(runner.logs)
    return max(math.ceil((4 * seen.deviation / seen.mean) ** 2), _LEAST_ROUNDS + 2)


def _rounds_that_fit(baseline: Runner, runners: Sequence[Runner], budget: Budget) -> int:
    return int(budget.left / max(1.1 * sum(runner.took_s for runner in (baseline, *runners)), 1e-6))


def _round(baseline: Runner, runners: Sequence[Runner], budget: Budget) -> bool:
    """Each runs once, in a new order, so that a machine's drift favours none. False if the rounds cannot go on."""
    if _rounds_that_fit(baseline, runners, budget) < 1:
        return False
    order = random.sample([baseline, *runners], len(runners) + 1)
    # The first round may not fit, and is of no use without the baseline.
    order.sort(key=lambda runner: runner is not baseline or baseline.took_s > 0)
    seconds = {}
    for runner in order:
        left, result = budget.left, runner.run(budget.within(runner.name))
        runner.took_s = left - budget.left
        if not isinstance(result, str):
            seconds[runner] = result
        elif budget.left > _SLACK * left + 1:
            runner.error = result
        if baseline.error or budget.left <= 0:
            break
    for runner in runners:
        if runner in seconds and baseline in seconds:
            runner.logs.append(math.log(seconds[runner] / seconds[baseline]))
    return baseline in seconds and budget.left > 0


def rounds(baseline: Runner, runners: Sequence[Runner], count: int, budget: Budget) -> None:
    """A fixed number of them, or as many as fit."""
    for number in range(1, count + 1):
        if not _round(baseline, runners, budget.within(f"Round {number} of {count}")):
            return
