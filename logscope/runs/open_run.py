"""A run that is being assembled, and how it declares the rules that it handles."""

from collections.abc import Callable
from datetime import datetime
from enum import Enum
from typing import Any, TypeVar

from logscope.tables.core import HttpRequest, Run

# Stands after a last line that stops in a digit with no newline, so that half a number is no number.
CUT_MARK = "…"
Method = TypeVar("Method", bound=Callable[..., Any])


class Reply(Enum):
    NEXT_RUN = "this event begins the next run"
    DECLINED = "this line is not ours after all"


def on(*rules: str) -> Callable[[Method], Method]:
    """Declare a method as the handler of these rules. An override in a subclass inherits the declaration.

    Its parameters name what it wants: fields of the rule, `text`, `rule`, or a JSON record's `values`.
    A field that only some of the rules have needs a default.
    """

    def declare(method: Method) -> Method:
        vars(method)["handles"] = rules
        return method

    return declare


class OpenRun:
    def __init__(self, run: Run, previous: "OpenRun | None") -> None:
        self.run = run
        self.id = run.run_id
        self.line = run.line_no  # of the event being handled
        self.position = 0  # its place among the stream's messages, which other streams' lines do not move
        self.at: datetime | None = None
        self.stage_name: str | None = None
        self.rows: list[Any] = []  # finished rows; the assembler takes them away after each batch

    @on("http_request")
    def on_http_request(self, method: str | None, path: str | None, status: int | None = None) -> None:
        self.answered(HttpRequest(self.id, self.line, method, path, status, None, self.at))

    def answered(self, request: HttpRequest) -> None:
        self.rows.append(request)

    def close(self) -> None:
        """Settle the outcome and add the remaining rows."""
        raise NotImplementedError
