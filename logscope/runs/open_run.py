"""What every family's open run has in common."""

from datetime import datetime
from enum import Enum
from typing import Any, ClassVar

from logscope.tables.core import Run

# Stands after a last line that stops in a digit with no newline, so that half a number is no number.
CUT_MARK = "…"


class Reply(Enum):
    NEXT_RUN = "this event begins the next run"
    DECLINED = "this line is not ours after all"


class OpenRun:
    """A run being assembled. An event of the rule `x` calls the method `on_x`, if there is one.

    A method's parameters name what it wants: fields of the rule, `text`, `rule`, or a record's `values`.
    """

    kind: ClassVar[str]
    never_first: ClassVar[frozenset[str]] = frozenset()  # rules too common elsewhere to start a run

    def __init__(self, run: Run, previous: "OpenRun | None") -> None:
        self.run = run
        self.id = run.run_id
        self.line = run.line_no  # of the event being handled
        self.at: datetime | None = None
        self.stage_name: str | None = None
        self.has_events = False
        self.rows: list[Any] = []  # finished rows; the assembler takes them away after each batch

    def close(self) -> None:
        """Settle the outcome and add the remaining rows."""
        raise NotImplementedError
