"""A run that is being assembled: what every family has, and how it comes to its verdict."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar

from logscope.diagnose.diagnosis import Diagnosis
from logscope.diagnose.error_rules import ErrorRule
from logscope.diagnose.observations import Error, Seen
from logscope.diagnose.rules import RULES, End, Rule
from logscope.runs.capture import Capture
from logscope.runs.error_lines import ErrorLines
from logscope.runs.handlers import CUT_MARK, Reply, on
from logscope.runs.never_ready import Waits
from logscope.runs.requests import Now, Requests
from logscope.tables.core import HttpRequest, Run

# The routes on which a server runs its model.
INFERENCE_ROUTE = re.compile(
    r"/(completions?|chat|generate|embed|embeddings?|infill|rerank(ing)?|messages|responses)/?(\?|batch$|$)"
)
_MOST_STARTS_AT_ONCE = 8


@dataclass(slots=True)
class Hint:
    """A rule's first line, and how many lines it matched."""

    line: int
    text: str
    count: int = 1


class OpenRun:
    # The attributes whose objects have handlers too, with their classes.
    parts: ClassVar[Mapping[str, type]] = {"error_lines": ErrorLines, "waits": Waits, "capture": Capture}
    # A family's own rules for the verdict, which are tried at the run's end before the shared ones.
    own_rules: ClassVar[tuple[Rule, ...]] = ()

    def __init__(self, row: Run, previous: "OpenRun | None") -> None:
        self.row = row
        self.id = row.run_id
        self.line = row.line_no  # of the event being handled
        self.position = 0  # its place among the stream's messages, which other streams' lines do not move
        self.at: datetime | None = None
        self.clock_s: float | None = None  # as `lines.clock_s`; like `at`, the last that an event had
        self.dated_line = 0  # the last that had a date of its own
        self.has_own_date = False  # a field gave its start, and not a line's stamp
        self.stage_name: str | None = None
        self.rows: list[Any] = []  # finished rows; the assembler takes them away after each batch
        self.diagnosis = Diagnosis()
        self.error_lines = ErrorLines(self)
        self.requests = Requests(self.rows)
        self.ledger = self.requests.ledger
        self.user_rules: dict[tuple[str, str], Hint] = {}  # those that make findings, by name and note
        self.stop_line: int | None = None  # of an orderly shutdown
        self.waits, self.capture = Waits(self), Capture(self)
        self.is_followed_by_a_command = False  # the next run is another process, which `logscope run` started
        self.is_host = False
        self.engine_ports: dict[str, str] = {}  # a host's, by the name of the model
        self.port_started_again: str | None = None  # a host's latest engine for a model that it has had before
        self.is_started_again = False
        self.beside: Sequence[OpenRun] = ()  # earlier runs of its stream that are still open
        self.is_listening = False
        self.shared_line: int | None = None  # where another server in the same stream became ready
        # Known when the run closes:
        self.is_verbose = False  # its log is at the debug level
        self.last_known = 0  # the position of its last event
        self.next_line: int | None = None  # where the stream's next run begins
        self.restart_line: int | None = None  # where the same process starts again

    @property
    def now_s(self) -> float | None:
        """The run's clock: the log's own, else seconds since the run's first date."""
        return self.dated_s if self.clock_s is None else self.clock_s

    @property
    def dated_s(self) -> float | None:
        return None if self.at is None else (self.at - (self.row.started_at or self.at)).total_seconds()

    @property
    def now(self) -> Now:
        return Now(self.line, self.position, self.now_s, self.at)

    @property
    def is_starting(self) -> bool:
        """Whether it is a server whose start is in the log, and has not ended."""
        return False

    @property
    def last_phase(self) -> tuple[str, int]:
        """Where its start has got to, and the line that shows it."""
        return "launch", self.row.line_no

    def outliving(self) -> Sequence["OpenRun"]:
        """Those of the stream's runs that stay open when the next begins.

        A start that is cut short by another may have died, or both servers write to this log. Later lines tell.
        """
        is_cut_short = self.is_starting and not (self.stop_line or self.diagnosis.has_given_up)
        return [*self.beside, self][-_MOST_STARTS_AT_ONCE:] if is_cut_short else ()

    def addressee(self, method: object, arguments: tuple[Any, ...], position: int) -> "OpenRun":
        """Which of this run and those beside it an event is for."""
        return self

    def listens(self) -> None:
        """For a line that each server prints once. A second one shows that the start before this did not die."""
        if self.is_listening:
            for run in self.beside:
                run.shared_line = run.shared_line or self.line
        self.is_listening = True

    def saw(self, kind: Seen) -> None:
        """Report what this line shows."""
        if kind is Seen.PROGRESS:
            self.waits.what = None
        self.diagnosis.observe(kind, self.line, self.position)

    @on("http_request")
    def on_http_request(self, method: str | None, path: str | None, status: int | None = None) -> Reply | None:
        self.answered(HttpRequest(self.id, self.line, method, path, status, None, self.at))
        return None

    def answered(self, request: HttpRequest) -> None:
        """An answer of 500 or above has the shape of an error, and has been reported as one."""
        self.rows.append(request)
        if request.status is not None and request.status < 500:
            self.saw(Seen.REFUSED if request.status >= 400 else Seen.ANSWERED if self.is_work(request) else Seen.ALIVE)

    def is_work(self, request: HttpRequest) -> bool:
        return request.method == "POST" and bool(INFERENCE_ROUTE.search(request.path or ""))

    def is_models_text(self, text: str) -> bool:
        """Whether a line with no level may be something that the model wrote."""
        return False

    def on_error(
        self, shape: ErrorRule | None, cause: ErrorRule | None, level: str | None, text: str, fields: Mapping[str, Any]
    ) -> None:
        """A line with the shape of an error, the words of a known cause, or an error's level."""
        if error := self.error_lines.read(shape, cause, level, text.removesuffix(CUT_MARK), fields):
            self.after_error(error)

    def after_error(self, error: Error) -> None:
        """For a family whose tables take something from an error."""

    def on_sequel(self, text: str) -> None:
        self.error_lines.read_second_line(text.removesuffix(CUT_MARK))

    def on_own_rule(self, rule: str, note: str, text: str) -> None:
        self.user_rules.setdefault((rule, note), Hint(self.line, text.removesuffix(CUT_MARK), 0)).count += 1

    @on("shutdown")
    def on_shutdown(self) -> None:
        self.saw(Seen.STOP)
        if self.diagnosis.stop_position == self.position:
            self.stop_line = self.line

    def close(self) -> None:
        """Add the remaining rows, and call `judge`."""
        raise NotImplementedError

    def judge(self, *, has_succeeded: bool, is_server: bool = False) -> None:
        """Give the run its outcome."""
        has_ended_well = self.row.exit_status == 0 and not (self.stop_line or self.diagnosis.has_exception)
        end = End(
            self,
            self.position,
            self.diagnosis.decided.values(),
            self.last_known,
            has_succeeded=has_succeeded or bool(self.shared_line) or has_ended_well,
            has_served=self.diagnosis.has_served,
            is_server=is_server,
            is_busy=not (self.shared_line or has_ended_well) and (self.is_starting or self.requests.unfinished > 0),
            was_stopped=self.stop_line is not None,
            is_restarted=self.restart_line is not None,
            has_user_failure=any("failure" in note.partition(":")[0] for _, note in self.user_rules),
        )
        rule = self.diagnosis.verdict(end, (*self.own_rules, *RULES))
        self.row.outcome, self.row.decided_by = str(rule.outcome), rule.name
