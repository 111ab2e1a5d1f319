"""Turn a run's lines of error into observations. A traceback, and some messages, take several lines to read."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from logscope.diagnose.distances import NEXT_TO
from logscope.diagnose.error_rules import ERROR_LEVELS, ErrorRule, Rank, Weight
from logscope.diagnose.observations import Error, Seen, shape_at, weighed
from logscope.diagnose.shapes import SHAPES
from logscope.runs.handlers import on

if TYPE_CHECKING:
    from logscope.runs.open_run import OpenRun


@dataclass(slots=True)
class Traceback:
    """A traceback whose exception has not come yet."""

    position: int  # of its latest frame
    is_ignored: bool = False
    assertion: tuple[int, int, str] | None = None  # the position, line and statement of its latest `assert`
    raised_in: str | None = None  # the latest frame in the engine's own code


@dataclass(slots=True)
class ErrorLines:
    run: "OpenRun"
    traceback: Traceback | None = None

    def read(
        self, shape: ErrorRule | None, cause: ErrorRule | None, level: str | None, text: str, fields: Mapping[str, Any]
    ) -> Error | None:
        run, traceback, name = self.run, self._open_traceback(), shape and shape.name
        if level is None and shape and not shape.shows_in_models_text and run.is_models_text(text):
            shape = name = None
        if traceback and (not (shape or cause) or (traceback.is_ignored and name == "traceback_started")):
            self.on_frame()  # in a logged traceback, the lines of source have an error's level too
            return None
        is_level_only = not (shape or cause)
        if name == "bare_exception":  # any name will do at the foot of a traceback, and only there
            shape = SHAPES["exception"] if traceback else None
        shape, error = shape_at(level, shape, fields), None
        if judged := weighed(shape, cause, level):
            marks = (level in ERROR_LEVELS, is_level_only, run.diagnosis.is_stopping(run.position), level == "WARNING")
            error = Error(run.line, run.position, text, *judged, fields, shape, *marks)
            if traceback and name in ("exception", "bare_exception", "exit_status", "failed_command"):
                error, self.traceback = _ending(traceback, error), None
            run.diagnosis.add(error)
        if name in ("retry", "failed_retry"):
            run.saw(Seen.RETRY)
        return error

    def read_second_line(self, text: str) -> None:
        """Append this message to the error just above, if that ends in a colon."""
        error = self._error_above()
        if (
            error
            and error.text.endswith(":")
            and error.weight > Weight.HINT
            and error.rule != SHAPES["traceback_started"]
        ):
            self.run.diagnosis.complete(replace(error, text=f"{error.text} {text}", second_line=self.run.line))

    @on("stack_frame", "aftermath")
    def on_frame(self) -> None:
        self.frame()

    @on("traceback_frame")
    def on_traceback_frame(self) -> None:
        """Where a logged traceback's start is cut off, its first line is one of source, not a message."""
        error = self._error_above()
        if error and error.is_level_only and not error.text[0].isupper():
            self.run.diagnosis.complete(replace(error, rule=SHAPES["traceback_started"], rank=Rank.FOLLOW_ON))
        self.frame()

    @on("cleaning_up_frame")
    def on_ignored_frame(self) -> None:
        self.run.diagnosis.withdraw("traceback_started")
        self.frame().is_ignored = True

    @on("assert_statement")
    def on_assert_statement(self, statement: str) -> None:
        self.frame().assertion = (self.run.position, self.run.line, statement)

    @on("shell_prompt")
    def on_shell_prompt(self) -> None:
        """The program has ended, so a complaint just above was its last word, whatever the user typed next."""
        error = self._error_above()
        if error and error.weight == Weight.SUSPECT:
            run, ended = self.run, SHAPES["exit_status"]
            run.diagnosis.add(Error(run.line, run.position, "", ended, Weight.ERROR, Rank.FOLLOW_ON, {}))

    def frame(self) -> Traceback:
        """Take this line as part of a traceback."""
        self.run.diagnosis.goes_on(self.run.position)
        self.traceback = self._open_traceback() or Traceback(0)
        self.traceback.position = self.run.position
        return self.traceback

    def _open_traceback(self) -> Traceback | None:
        return self.traceback if self.traceback and self.run.position - self.traceback.position <= NEXT_TO else None

    def _error_above(self) -> Error | None:
        latest = self.run.diagnosis.latest
        return latest.errors[-1] if latest and latest.errors[-1].position == self.run.position - 1 else None


def _ending(traceback: Traceback, error: Error) -> Error:
    """An exception, with what its traceback adds to it."""
    error = replace(error, is_ignored=traceback.is_ignored, fields={**error.fields, "raised_in": traceback.raised_in})
    position, line, statement = traceback.assertion or (0, 0, "")
    if statement and error.position - position <= NEXT_TO and error.fields.get("bare_name") == "AssertionError":
        return replace(error, text=f"{error.text}: assert {statement}", second_line=line)
    return error
