"""A run that is being assembled, and how it declares the rules that it handles."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from typing import Any, TypeVar

from logscope.diagnose.error_rules import ErrorRule, Rank, Weight
from logscope.diagnose.errors import Error, shape_at, weighed
from logscope.diagnose.incidents import Incidents
from logscope.diagnose.shapes import SHAPES
from logscope.runs.requests import Requests
from logscope.tables.core import HttpRequest, Run

# Stands after a last line that stops in a digit with no newline, so that half a number is no number.
CUT_MARK = "…"
# The routes on which a server runs its model.
INFERENCE_ROUTE = re.compile(
    r"/(completions?|chat|generate|embed|embeddings?|infill|rerank(ing)?|messages|responses)/?(\?|$)"
)
Method = TypeVar("Method", bound=Callable[..., Any])


class Reply(Enum):
    NEXT_RUN = "this event begins the next run"
    DECLINED = "this line is not ours after all"


@dataclass(slots=True)
class Hint:
    """A rule's first line, and how many lines it matched."""

    line: int
    text: str
    count: int = 1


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
        self.clock_s: float | None = None  # as `lines.clock_s`; like `at`, the last that an event had
        self.stage_name: str | None = None
        self.rows: list[Any] = []  # finished rows; the assembler takes them away after each batch
        self.incidents = Incidents()
        self.requests = Requests(self.rows)
        self.own_rules: dict[tuple[str, str], Hint] = {}  # the user's rules that make findings, by name and note
        self.stop_line: int | None = None  # of an orderly shutdown
        self.dated_line = 0  # the last that had a date of its own
        self.next_line: int | None = None  # where the stream's next run begins; known when this one closes
        self.restart_line: int | None = None  # where the same process is known to start again
        self.has_died = False  # as that restart shows
        self._frame_position = -10
        self._is_cleaning_up = False
        self._assertion = (-10, 0, "")  # the position, line and text of a traceback's last `assert`

    @property
    def now_s(self) -> float | None:
        """The run's clock: the log's own, else seconds since the run's first date."""
        return self.dated_s if self.clock_s is None else self.clock_s

    @property
    def dated_s(self) -> float | None:
        return None if self.at is None else (self.at - (self.run.started_at or self.at)).total_seconds()

    @on("http_request")
    def on_http_request(self, method: str | None, path: str | None, status: int | None = None) -> None:
        self.answered(HttpRequest(self.id, self.line, method, path, status, None, self.at))

    def answered(self, request: HttpRequest) -> None:
        """An answer of 500 or above is a shape of error, and has been seen as one."""
        self.rows.append(request)
        if request.status is not None and request.status < 500:
            self.incidents.answered(self.position, request.status, is_work=self.is_work(request))

    def is_work(self, request: HttpRequest) -> bool:
        return request.method == "POST" and bool(INFERENCE_ROUTE.search(request.path or ""))

    def on_error(
        self, shape: ErrorRule | None, cause: ErrorRule | None, level: str | None, text: str, fields: Mapping[str, Any]
    ) -> None:
        """A line with the shape of an error, the words of a known cause, or an error's level."""
        is_retry, is_level_only = shape in (SHAPES["retry"], SHAPES["failed_retry"]), not (shape or cause)
        if shape is SHAPES["bare_exception"]:  # any name will do at the foot of a traceback, and only there
            shape = SHAPES["exception"] if self.position - self._frame_position <= 2 else None
        shape = shape_at(level, shape, fields)
        if judged := weighed(shape, cause, level):
            error = Error(self.line, self.position, text.removesuffix(CUT_MARK), *judged, fields, is_level_only)
            error.is_origin = shape is SHAPES["caused_by"]
            if fields.get("bare_name") == "AssertionError" and self.position - self._assertion[0] <= 2:
                error.sequel_line, error.text = self._assertion[1], f"{error.text}: assert {self._assertion[2]}"
            if shape and shape.is_request:
                self.incidents.request_failed(error, is_answer=shape.rank == Rank.FOLLOW_ON)
            elif not (self._is_cleaning_up and self.position - self._frame_position <= 2):
                self.incidents.add(error)
            elif shape is not SHAPES["traceback_started"]:
                self._is_cleaning_up = False
                self.incidents.note(error, "It was raised while cleaning up, and Python ignored it.")
        if is_retry:
            self.incidents.retried(self.line, self.position)

    def on_sequel(self, text: str) -> None:
        """The message after an error that ends in a colon."""
        error = self.incidents.latest()
        if not error or error.position != self.position - 1 or error.sign == SHAPES["traceback_started"]:
            return
        if error.text.endswith(":") and error.weight > Weight.HINT:
            error.text, error.sequel_line = f"{error.text} {text.removesuffix(CUT_MARK)}", self.line

    def on_own_rule(self, rule: str, note: str, text: str) -> None:
        self.own_rules.setdefault((rule, note), Hint(self.line, text.removesuffix(CUT_MARK), 0)).count += 1

    @on("cleaning_up_frame")
    def on_cleaning_up_frame(self) -> None:
        self._is_cleaning_up, self._frame_position = True, self.position
        self.incidents.withdraw("traceback_started")

    @on("traceback_frame")
    def on_traceback_frame(self) -> None:
        """In a logged traceback whose start is cut off, the lines of source have an error's level too."""
        error = self.incidents.latest()
        if error and error.is_level_only and error.position == self.position - 1 and not error.text[0].isupper():
            error.sign, error.rank = SHAPES["traceback_started"], Rank.FOLLOW_ON
        self.on_frame()

    @on("stack_frame", "aftermath")
    def on_frame(self) -> None:
        self._frame_position = self.position
        self.incidents.goes_on(self.position)

    @on("assert_statement")
    def on_assert_statement(self, statement: str) -> None:
        self._assertion = (self.position, self.line, statement)

    @on("shell_prompt")
    def on_shell_prompt(self) -> None:
        """The program has ended, so a complaint just above was its last word, whatever the user typed next."""
        error = self.incidents.open and self.incidents.open.errors[-1]
        if error and error.weight == Weight.SUSPECT and error.position == self.position - 1:
            error.weight = Weight.ERROR

    @on("shutdown")
    def on_shutdown(self) -> None:
        if self.incidents.stopping(self.position):
            self.stop_line = self.line

    def close(self) -> None:
        """Settle the outcome and add the remaining rows."""
        raise NotImplementedError
