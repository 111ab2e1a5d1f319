"""The requests of any server: rows of `requests`, and the little that findings need to remember of them."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from logscope.runs.durations import Durations
from logscope.tables.core import Request

# A line's place on the run's clock, and its date.
Moment = tuple[float | None, datetime | None]
_CLIENT_CLOSED = 499
_MOST_CITED = 5


def outcome_of(status: int) -> str:
    if status == _CLIENT_CLOSED:
        return "cancelled"
    return "ok" if status < 400 else "refused" if status < 500 else "failed"


def place_by_end(request: Request, end: Moment) -> None:
    """For a request that is logged when it is over. With no duration, only its end is known."""
    request.end_s, ended_at = end
    if request.total_ms is None:
        return
    if request.end_s is not None:
        request.start_s = round(request.end_s - request.total_ms / 1000, 6)
    if ended_at is not None:
        request.started_at = shifted(ended_at, -request.total_ms / 1000)


def shifted(moment: datetime, seconds: float) -> datetime | None:
    try:
        return moment + timedelta(seconds=seconds)
    except OverflowError:  # a log may hold any number
        return None


@dataclass(slots=True)
class Requests:
    """Takes each request once nothing more can be learned of it, in a fixed amount of memory."""

    rows: list[Any]
    count: int = 0
    unfinished: int = 0  # in flight where the run ends
    unfinished_lines: list[int] = field(default_factory=list)
    durations: Durations = field(default_factory=Durations)

    def add(self, request: Request, *, is_gap: bool = False) -> None:
        """`is_gap` is for one whose end is missing from a log that goes on, so that it was not cut off."""
        self.rows.append(request)
        self.count += 1
        if request.total_ms is not None:
            self.durations.add(request.end_line_no or request.line_no, request.total_ms)
        elif request.outcome == "unfinished" and not is_gap:
            self.unfinished += 1
            self.unfinished_lines = sorted([*self.unfinished_lines, request.line_no])[:_MOST_CITED]
