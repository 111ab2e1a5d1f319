"""What an engine is. `engines.ENGINES` lists them."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from logscope.replay.plans import Plan
from logscope.replay.request import Progress, Request
from logscope.replay.results import Evidence
from logscope.store.reader import Reader
from logscope.tables.core import Run

L = TypeVar("L")
P = TypeVar("P", bound=Plan)
SPENT = "The budget was spent."


@dataclass(frozen=True)
class Budget:
    """The time that is left, and where to say how it is being used."""

    deadline: float
    progress: Progress = lambda _: None

    @classmethod
    def of(cls, seconds: float, progress: Progress = lambda _: None) -> "Budget":
        return cls(time.monotonic() + seconds, progress)

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    def share(self, fraction: float) -> "Budget":
        return Budget.of(fraction * self.left, self.progress)

    def within(self, step: str) -> "Budget":
        """The same time, with its progress shown as part of a step."""
        return Budget(self.deadline, lambda text: self.progress(f"{step}: {text}"))


@dataclass(frozen=True, kw_only=True)
class Engine(Generic[L, P]):
    """`load` reads what the log says, `plan` decides the work or raises NotReplayable, and `measure` does it once."""

    kinds: tuple[str, ...]  # of runs
    load: Callable[[Reader, Run, Request], L]
    takes: Callable[[L, Request], bool] = lambda _, __: True
    plan: Callable[[L, Request], P]
    measure: Callable[[P, L, Budget], Evidence]
    command: Callable[[P], str] | None = None  # how a user runs with the plan's settings; tuning and cures need it
