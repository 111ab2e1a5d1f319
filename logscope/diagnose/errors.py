"""One line that shows an error, and the lines that together are one incident."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from logscope.diagnose.error_rules import ERROR_LEVELS, MILD_LEVELS, ErrorRule, Rank, Weight
from logscope.diagnose.fingerprint import shape_of
from logscope.diagnose.shapes import SHAPES, named_exit

_MOST_ERRORS_KEPT = 24
_MOST_REPEATS_CITED = 4


@dataclass(slots=True, eq=False)
class Error:
    line: int
    position: int
    text: str
    sign: ErrorRule
    weight: Weight
    rank: Rank
    fields: Mapping[str, Any] = field(default_factory=dict)
    is_level_only: bool = False  # nothing but its level says that it is one
    is_origin: bool = False  # it is given as the cause of the error above it
    sequel_line: int | None = None  # where a text that ends in a colon goes on, or an assertion stands

    @property
    def words(self) -> str:
        return str(self.fields.get("reason") or self.text)


def shape_at(level: str | None, shape: ErrorRule | None, fields: Mapping[str, Any]) -> ErrorRule | None:
    """The shape of a line, given its level and any exit status in it."""
    if level in ERROR_LEVELS and (shape is None or shape.rank == Rank.HINT):
        return SHAPES["error_line"]
    if fields.get("bare_name") and shape:  # an exception with no message says no more than the lines above it
        return replace(shape, rank=Rank.LINE)
    code = fields.get("code") or fields.get("windows_code") or fields.get("signal")
    if code and shape and shape.rule in ("exit_status", "windows_crash"):
        sign = named_exit(str(code), is_signal="signal" in fields)
        return replace(sign, rank=Rank.LINE) if "raised" in fields else sign  # it names the command that failed
    return shape


def weighed(
    shape: ErrorRule | None, cause: ErrorRule | None, level: str | None
) -> tuple[ErrorRule, Weight, Rank] | None:
    """What a line's shape and cause come to together; None where it is no error."""
    weight, rank = (shape.weight, shape.rank or Rank.FOLLOW_ON) if shape else (Weight.NONE, Rank.LINE)
    is_played_down = level in MILD_LEVELS or (level == "INFO" and weight == Weight.SUSPECT)
    if shape and is_played_down and Weight.NONE < weight < Weight.DIED and not shape.is_request:
        weight, rank = Weight.HINT, min(rank, Rank.HINT)
    sign = shape or cause
    if cause:
        weight = weight if shape is SHAPES["fallback"] else max(weight, cause.weight)
        # A crash says more than the words that wrap it.
        is_vague = cause.rank is None or (cause.rank == Rank.FOLLOW_ON and cause.kind != "device")
        if not (shape and shape.kind != "other" and is_vague) or (cause.kind == "oom" and shape.kind == "crash"):
            sign, rank = cause, rank if cause.rank is None else cause.rank
    if sign and shape and shape.kind == "assert":  # whatever its words say of why
        sign = replace(sign, kind="assert")
    if sign is None or weight == Weight.NONE:
        return None
    is_hearsay = weight == Weight.HINT and not (cause and cause.weight)
    return sign, weight, min(rank, Rank.HINT) if is_hearsay else rank


@dataclass(slots=True, eq=False)
class Incident:
    """Errors that stand together with no success between them."""

    errors: list[Error]
    last_position: int
    scope: str = "process"
    severity: str = "failure"
    count: int = 1  # times that it happened
    repeat_lines: list[int] = field(default_factory=list)
    largest: dict[str, float] = field(default_factory=dict)  # of each figure, over the later times
    retry_lines: list[int] = field(default_factory=list)
    ending: str = ""  # what became of it, where it is no failure

    def add(self, error: Error) -> None:
        self.last_position = error.position
        is_news = all((e.sign.rule, e.weight) != (error.sign.rule, error.weight) for e in self.errors)
        if len(self.errors) < _MOST_ERRORS_KEPT or is_news:
            self.errors.append(error)

    def repeat(self, other: "Incident") -> None:
        self.count += other.count
        self.repeat_lines = [*self.repeat_lines[: _MOST_REPEATS_CITED - 1], other.root.line]  # the latest dates it
        for error in other.errors:
            for name, value in error.fields.items():
                if isinstance(value, int | float):
                    self.largest[name] = max(value, self.largest.get(name, value))

    @property
    def weight(self) -> Weight:
        return max(error.weight for error in self.errors)

    @property
    def root(self) -> Error:
        best = max(self.errors, key=lambda error: (error.rank, error.sign.rule != "traceback_started"))
        if best.weight == Weight.HINT and best.rank == Rank.HINT:  # a warning just before a crash may be chance
            best = next((error for error in self.errors if error.sign.kind == "crash"), best)
        # Python prints a chain from its origin on; Java, Rust and pydantic end with the origin.
        origin = next((error for error in reversed(self.errors) if error.is_origin), best)
        is_better = best.is_origin or origin.rank > Rank.FOLLOW_ON
        return origin if is_better and best.rank < Rank.KNOWN else best

    @property
    def telling(self) -> Error:
        """The error that names the incident: its root, or a later one that is more exact about the same."""
        root = self.root
        if root.sign.is_general:
            exact = (e for e in self.errors if e.sign.kind == root.sign.kind and e.rank == Rank.KNOWN)
            return next((error for error in exact if not error.sign.is_general), root)
        if root.sign.kind == "other" and (root.sign.rule in SHAPES or root.rank == Rank.FOLLOW_ON):
            # A warning may say why a program gave up, and says nothing of an exception that has its own words.
            least = Weight.SUSPECT if root.rank >= Rank.THROWN else Weight.HINT
            named = (e for e in self.errors if e.sign.kind != "other" and (e.weight >= least or e.rank > Rank.HINT))
            return next((e for e in named if e.rank > Rank.FOLLOW_ON or e.sign.kind in ("crash", "device")), root)
        return root

    @property
    def signature(self) -> str:
        """What tells two problems of one rule apart."""
        root, telling = self.root, self.telling
        return shape_of(root.words) if telling.sign.quotes or (root is not telling and root.sign.quotes) else ""

    def has(self, *rules: str) -> bool:
        return any(error.sign.rule in rules for error in self.errors)

    def figure(self, name: str) -> Any:
        """A field that one of its rules captured; of a number, the largest over all the times that it happened."""
        first = next((e.fields[name] for e in self.errors if e.fields.get(name) is not None), None)
        return max(first or 0, self.largest[name]) if name in self.largest else first
