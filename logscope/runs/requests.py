"""The one tracker of requests. A family says which request a line is about; this keeps it until its row is whole."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar

from logscope.diagnose.findings import quote
from logscope.diagnose.incidents import Incident
from logscope.runs.durations import Durations
from logscope.runs.ledger import Ledger
from logscope.tables.core import Request

MOST_OPEN = 4096
_CLIENT_CLOSED = 499
_MOST_CITED = 5


class Now(NamedTuple):
    """Where a line stands: in the file, among its stream's messages, on the run's clock and in the calendar."""

    line: int
    position: int
    seconds: float | None = None
    at: datetime | None = None


@dataclass(slots=True, eq=False)
class Tracked:
    row: Request
    key: Hashable = None
    position: int = 0  # of the message that began or ended it
    incident: Incident | None = None  # why it failed; a traceback may follow its HTTP line
    has_ended: bool = False
    has_status: bool = False  # an HTTP line has been matched to it
    is_row: bool = True  # False if it proves to be part of another request, or no request

    def finish(self) -> None:
        """Fill in the row, once nothing more can be learned."""
        if self.incident and not self.row.error and not self.incident.root.is_http_line:
            self.row.error = quote(self.incident.root.words)


AnyTracked = TypeVar("AnyTracked", bound=Tracked)


@dataclass(slots=True)
class Requests:
    """A request that has ended is held a while, as its timings, error or HTTP line may follow. Memory is bounded."""

    rows: list[Any]
    most_held: int = 64
    open: dict[Hashable, Tracked] = field(default_factory=dict)  # the oldest first
    ended: dict[Hashable, Tracked] = field(default_factory=dict)
    count: int = 0  # of all that began
    unfinished: int = 0  # in flight where the run ends
    unfinished_lines: list[int] = field(default_factory=list)
    durations: Durations = field(default_factory=Durations)
    ledger: Ledger = field(default_factory=Ledger)

    def find(self, key: Hashable) -> Tracked | None:
        return self.open.get(key) or self.ended.get(key)

    def begin(self, tracked: AnyTracked, position: int, key: Hashable = None) -> AnyTracked:
        """`key` is the log's name for the request, if it has one."""
        self.count += 1
        tracked.key, tracked.position = (self.count,) if key is None else key, position
        self.open[tracked.key] = tracked
        if len(self.open) > MOST_OPEN:
            self.release(next(iter(self.open.values())))
        return tracked

    def end(self, tracked: Tracked, outcome: str, now: Now | None = None) -> None:
        """With no `now`, the log does not show where it ended."""
        tracked.row.outcome, tracked.has_ended = outcome, True
        if now:
            tracked.row.end_line_no, tracked.row.end_s, tracked.position = now.line, now.seconds, now.position
        if self.open.pop(tracked.key, None):
            self.ended[tracked.key] = tracked
        if len(self.ended) > self.most_held:
            self.release(next(iter(self.ended.values())))

    def answer(self, tracked: Tracked, position: int) -> None:
        """A request that the log shows only by its HTTP line."""
        self.end(self.begin(tracked, position), tracked.row.outcome)

    def release(self, tracked: Tracked) -> None:
        """Stop tracking a request, and store its row."""
        (self.ended if tracked.has_ended else self.open).pop(tracked.key)
        tracked.has_ended = True
        tracked.finish()
        if tracked.is_row:
            self.rows.append(row := tracked.row)
            self.ledger.request(row)
            if row.total_ms is not None:
                self.durations.add(row.end_line_no or row.line_no, row.total_ms)

    def close(self, *, shows_ends: bool = True) -> None:
        """Where a log does not show when requests end, one without an end was not cut off."""
        for tracked in [*self.ended.values()]:
            self.release(tracked)
        for tracked in [*self.open.values()]:
            self.release(tracked)
            if shows_ends and tracked.is_row and tracked.row.outcome == "unfinished":
                self.unfinished += 1
                self.unfinished_lines = sorted([*self.unfinished_lines, tracked.row.line_no])[:_MOST_CITED]


def outcome_of(status: int) -> str:
    if status == _CLIENT_CLOSED:
        return "cancelled"
    return "ok" if status < 400 else "refused" if status < 500 else "failed"


def place_by_end(request: Request, end_s: float | None, ended_at: datetime | None) -> None:
    """For a request that is logged when it is over. With no duration, only its end is known."""
    request.end_s = end_s
    if request.total_ms is None:
        return
    if end_s is not None:
        request.start_s = round(end_s - request.total_ms / 1000, 6)
    if ended_at is not None:
        request.started_at = shifted(ended_at, -request.total_ms / 1000)


def shifted(moment: datetime, seconds: float) -> datetime | None:
    try:
        return moment + timedelta(seconds=seconds)
    except OverflowError:  # a log may hold any number
        return None
