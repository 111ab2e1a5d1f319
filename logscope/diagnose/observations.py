"""What a family's handlers report of a run: errors, and the things that decide what became of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from logscope.diagnose.error_rules import ERROR_LEVELS, MILD_LEVELS, ErrorRule, Rank, Weight
from logscope.diagnose.shapes import SHAPES, named_exit


class Seen(Enum):
    ERROR = "An error."
    ALIVE = "A health check or a list of models was answered."
    PROGRESS = "The start or the work moved on a step."
    ANSWERED = "A request for work got a good status. It may have been under way at an earlier error."
    REFUSED = "A request got an error or a bad status."
    READY = "The model is loaded, or the server listens."
    SERVED = "Work was finished that began after any earlier error."
    DISMISSED = "What stood above was a trial load, a probe of the GPU or the model's own text."
    RETRY = "The program says that it tries again."
    RELOAD = "A host loads the model again, with other settings."
    STOP = "The program was told to stop."
    EXIT = "The program has ended."
    END = "The run's lines end."


@dataclass(frozen=True, slots=True, eq=False)
class Error:
    line: int
    position: int
    text: str
    rule: ErrorRule
    weight: Weight
    rank: Rank
    fields: Mapping[str, Any]
    shape: ErrorRule | None = None
    has_error_level: bool = False
    is_level_only: bool = False  # nothing but its level says that it is one
    follows_stop: bool = False
    is_warning: bool = False  # by its level
    is_ignored: bool = False  # its traceback says that the program carries on
    second_line: int | None = None  # where a text that ends in a colon goes on, or an assertion stands

    @property
    def words(self) -> str:
        return str(self.fields.get("reason") or self.text)

    @property
    def is_request(self) -> bool:
        return bool(self.shape and self.shape.is_request)

    @property
    def is_http_line(self) -> bool:
        return bool(self.shape and self.shape.name == "http_5xx")

    @property
    def is_own_cause(self) -> bool:
        """A known cause, other than what a worker meets when its peers are gone."""
        return self.rank == Rank.KNOWN and self.rule.kind not in ("device", "timeout")

    def has_shape(self, name: str) -> bool:
        return bool(self.shape and self.shape.name == name)


def shape_at(level: str | None, shape: ErrorRule | None, fields: Mapping[str, Any]) -> ErrorRule | None:
    """The shape of a line, given its level and any exit status in it."""
    if level in ERROR_LEVELS and (shape is None or shape.rank == Rank.HINT):
        return SHAPES["error_line"]
    if fields.get("bare_name") and shape:  # an exception with no message says no more than the lines above it
        return replace(shape, rank=Rank.LINE)
    if wait_status := fields.get("wait_status"):  # as wait() gives it: a signal in the low bits, else the exit status
        return named_exit(str(128 + wait_status % 128 if wait_status % 128 else wait_status >> 8))
    code = fields.get("code") or fields.get("windows_code") or fields.get("signal")
    if code and shape and shape.name in ("exit_status", "windows_crash", "failed_command"):
        rule = named_exit(str(code), is_signal="signal" in fields)
        return replace(rule, rank=Rank.LINE) if shape.name == "failed_command" else rule  # it names the command
    return shape


def weighed(
    shape: ErrorRule | None, cause: ErrorRule | None, level: str | None
) -> tuple[ErrorRule, Weight, Rank] | None:
    """The rule, weight and rank of a line with this shape, cause and level, or None if it is no error."""
    weight, rank = (shape.weight, shape.rank or Rank.FOLLOW_ON) if shape else (Weight.NONE, Rank.LINE)
    is_played_down = level in MILD_LEVELS or (level == "INFO" and weight == Weight.SUSPECT)
    if shape and is_played_down and Weight.NONE < weight < Weight.DIED and not shape.is_request:
        weight, rank = Weight.HINT, min(rank, Rank.HINT)
    rule = shape or cause
    if cause:
        if not (shape and shape.name == "fallback"):
            weight = max(weight, _weight_at(level, cause))
        if not shape or _says_more(cause, shape):
            rule, rank = cause, rank if cause.rank is None else cause.rank
    if rule is None or weight == Weight.NONE:
        return None
    if shape and shape.kind == "assert":  # an assertion stays one, whatever cause its words name
        rule = replace(rule, kind="assert")
    is_only_warned = weight == Weight.HINT and not (cause and cause.weight)
    return rule, weight, min(rank, Rank.HINT) if is_only_warned else rank


def _weight_at(level: str | None, cause: ErrorRule) -> Weight:
    """A program that only warns, as of a lack of memory while it tunes kernels, has not given up."""
    reports_a_death = cause.kind == "crash" or cause.rank == Rank.FOLLOW_ON
    is_warning = level == "WARNING" and cause.weight == Weight.GAVE_UP and not reports_a_death
    return Weight.SUSPECT if is_warning else cause.weight


def _says_more(cause: ErrorRule, shape: ErrorRule) -> bool:
    """Whether the cause names the error, not the shape. A weak cause loses to a crash, unless it is about memory."""
    is_vague = cause.rank is None or (cause.rank == Rank.FOLLOW_ON and cause.kind != "device")
    return shape.kind == "other" or not is_vague or (cause.kind == "oom" and shape.kind == "crash")
