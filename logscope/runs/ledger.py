"""Where a run's time went and what it lost, summed in a fixed amount of memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from logscope.tables.core import Loss, Request, TimeSpent

START_UP, RELOADS, WAITING = "start-up", "reloads", "waiting"
PROMPTS, GENERATION, REQUESTS = "prompts", "generation", "requests"
_LEAST_WAIT_S = 0.25  # a server takes this long to hand a request to a slot that is free


@dataclass(frozen=True, slots=True)
class Reason:
    cause: str
    text: str
    remedies: tuple[str, ...]  # as diagnose/remedies.py reads them


QUEUE = Reason(
    "queue",
    "Requests waited for their turn.",
    ("If memory allows, raise {more_slots}.", "Add a server, or send fewer requests at once."),
)
_FAILED = Reason("discarded", "Requests failed after work on them had begun.", ("`logscope explain` gives the cause.",))
_CANCELLED = Reason(
    "discarded",
    "Clients left before their answers were ready.",
    ("Raise the clients' timeout, or ask for fewer tokens.",),
)
FAILED_START = Reason("discarded", "The start failed.", ("`logscope explain` gives the cause.",))


@dataclass(slots=True)
class Ledger:
    spent: dict[str, TimeSpent] = field(default_factory=dict)
    losses: dict[Reason, Loss] = field(default_factory=dict)
    dearest_s: dict[Reason, float] = field(default_factory=dict)

    def spend(self, name: str, line: int, seconds: float | None) -> None:
        row = self.spent.get(name) or self.spent.setdefault(name, TimeSpent("", line, name))
        row.occurrences += 1
        if seconds is None:
            row.untimed += 1
        else:
            row.seconds += max(seconds, 0)

    def lose(
        self, reason: Reason, line: int, seconds: float | None, *, is_estimate: bool = False, tokens: int = 0
    ) -> None:
        """The seconds are part of what is spent."""
        row = self.losses.setdefault(reason, Loss("", line, reason.cause, None, False, reason.text, occurrences=0))
        row.occurrences, row.tokens = row.occurrences + 1, (row.tokens or 0) + tokens or None
        if seconds is not None:
            row.seconds, row.is_estimate = (row.seconds or 0) + seconds, row.is_estimate or is_estimate
            if seconds > self.dearest_s.get(reason, 0):
                self.dearest_s[reason], row.line_no = seconds, line

    def request(self, row: Request) -> None:
        """What its total holds of a load is counted with the load."""
        line, wait_s = row.line_no, (row.queue_ms or row.likely_queue_ms or 0) / 1000
        if wait_s:
            self.spend(WAITING, line, wait_s)
        if wait_s >= _LEAST_WAIT_S:
            self.lose(QUEUE, line, wait_s, is_estimate=row.queue_ms is None)
        work_s = None
        if row.prompt_ms is not None:
            self.spend(PROMPTS, line, row.prompt_ms / 1000)
            self.spend(GENERATION, line, (row.generation_ms or 0) / 1000)
            work_s = (row.prompt_ms + (row.generation_ms or 0)) / 1000
        elif row.total_ms is not None:
            work_s = max(0, (row.total_ms - (row.load_ms or 0)) / 1000 - (wait_s if row.total_has_wait else 0))
            self.spend(REQUESTS, line, work_s)
        elif row.outcome != "refused":
            self.spend(REQUESTS, line, None)
        if row.outcome in ("failed", "cancelled") and work_s != 0:
            self.lose(_FAILED if row.outcome == "failed" else _CANCELLED, line, work_s)

    def rows(self, run_id: str, say: Callable[..., str]) -> Iterator[TimeSpent | Loss]:
        """`say` words the remedies for the run's program."""
        for row in self.spent.values():
            yield replace(row, run_id=run_id, seconds=round(row.seconds, 6))
        for reason, loss in self.losses.items():
            seconds = loss.seconds and round(loss.seconds, 6)
            yield replace(loss, run_id=run_id, seconds=seconds, advice=say(*reason.remedies) or None)
