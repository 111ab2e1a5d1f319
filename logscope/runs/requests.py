"""The requests of any server: rows of `requests`, and the little that findings need to remember of them."""

from dataclasses import dataclass, field
from typing import Any

from logscope.runs.durations import Durations
from logscope.tables.core import Request

_CLIENT_CLOSED = 499
_MOST_CITED = 5


def outcome_of(status: int) -> str:
    if status == _CLIENT_CLOSED:
        return "cancelled"
    return "ok" if status < 400 else "refused" if status < 500 else "failed"


@dataclass(slots=True)
class Requests:
    """Takes each request once nothing more can be learned of it, in a fixed amount of memory."""

    rows: list[Any]
    count: int = 0
    unfinished: int = 0
    unfinished_lines: list[int] = field(default_factory=list)
    durations: Durations = field(default_factory=Durations)

    def add(self, request: Request) -> None:
        self.rows.append(request)
        self.count += 1
        if request.outcome == "unfinished":
            self.unfinished += 1
            self.unfinished_lines = [*self.unfinished_lines, request.line_no][:_MOST_CITED]
        elif request.total_ms is not None:
            self.durations.add(request.line_no, request.total_ms)
