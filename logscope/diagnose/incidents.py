"""An incident is the errors that belong together. This says which do, and which of them is the root."""

from dataclasses import dataclass, field
from typing import Any

from logscope.diagnose.distances import NEAR, NEXT_TO
from logscope.diagnose.error_rules import Rank, Weight
from logscope.diagnose.fingerprint import shape_of
from logscope.diagnose.observations import Error
from logscope.diagnose.shapes import SHAPES

_MOST_ERRORS_KEPT = 24
_MOST_REPEATS_CITED = 4
_RETRIES_THAT_MAY_WORK = 2


@dataclass(slots=True, eq=False)
class Incident:
    errors: list[Error]
    last_position: int
    weight: Weight  # of its heaviest error, or less while a retry may still work
    was_up: bool = False  # the program had been ready or at work before it
    is_request: bool = False
    status_position: int | None = None  # of its request's HTTP line
    answers_since: int = 0  # good answers to work since its last error
    retry_lines: list[int] = field(default_factory=list)
    count: int = 1  # times that it happened
    repeat_lines: list[int] = field(default_factory=list)
    largest: dict[str, float] = field(default_factory=dict)  # each number's largest value among the repeats

    def reaches(self, position: int) -> bool:
        is_weak = self.weight < Weight.ERROR and self.root.rank < Rank.KNOWN
        return position - self.last_position <= (NEXT_TO if is_weak else NEAR)

    @property
    def has_exited(self) -> bool:
        return self.weight == Weight.DIED or self.has("exit_status", "restarting")

    @property
    def is_final(self) -> bool:
        return any(error.rule.is_final for error in self.errors)

    def takes(self, error: Error) -> bool:
        """Whether the next error is part of this incident."""
        if self.weight >= Weight.GAVE_UP:  # workers die one by one, with any amount of output between
            return error.is_request or self.is_final or not self.has_exited or self.reaches(error.position)
        if not self.is_request:
            return self.reaches(error.position) and not self._is_same_refusal(error)
        if error.is_request or error.position - self.last_position > NEXT_TO:
            return False
        if self.errors[0].is_http_line:  # a server may log its 500 before the traceback or the death that caused it
            return error.weight <= Weight.ERROR or self.root.is_http_line
        is_follow_on = error.rank <= Rank.LINE or error.rule == self.most_specific.rule
        return is_follow_on and error.weight <= Weight.ERROR and self.status_position is None

    def _is_same_refusal(self, error: Error) -> bool:
        """The same refusal, worded the same, is a second request's. A follow-on error would be worded differently."""
        root = self.root
        is_same = error.rule.lasts_as == "request" and error.rule == root.rule
        return is_same and shape_of(error.text) == shape_of(root.text)

    def add(self, error: Error) -> None:
        is_new = all((e.rule.name, e.weight) != (error.rule.name, error.weight) for e in self.errors)
        if (len(self.errors) < _MOST_ERRORS_KEPT or is_new) and not self._is_aftermath(error):
            self.errors.append(error)
        self.last_position, self.weight, self.answers_since = error.position, max(self.weight, error.weight), 0

    def _is_aftermath(self, error: Error) -> bool:
        """After an exception, an engine kills its own processes, and those that are left lose their peers."""
        if error.rule.name == "oom_killed":
            return self.is_final or self.root.rank >= Rank.THROWN
        return self.errors[-1].rule.is_final and not error.is_own_cause and self.root.rank >= Rank.THROWN

    def retry(self, line: int, position: int, *, is_certain: bool) -> None:
        """A retry lowers the incident to a complaint, since it may still work. A third retry no longer does."""
        if is_certain or (self.reaches(position) and self.weight <= Weight.ERROR):
            self.retry_lines.append(line)
            self.last_position = position
            if is_certain or len(self.retry_lines) <= _RETRIES_THAT_MAY_WORK:
                self.weight = min(self.weight, Weight.SUSPECT)

    def repeat(self, other: "Incident") -> None:
        self.count += other.count
        self.repeat_lines = [*self.repeat_lines[: _MOST_REPEATS_CITED - 1], other.root.line]  # always cite the latest
        for error in other.errors:
            for name, value in error.fields.items():
                if isinstance(value, int | float):
                    self.largest[name] = max(value, self.largest.get(name, value))

    @property
    def root(self) -> Error:
        """The first known cause, else the exception that began the chain, else the first error."""
        if len(self.errors) == 1:
            return self.errors[0]
        best = max(self.errors, key=lambda e: (e.rank, e.rule.name != "traceback_started", not e.is_http_line))
        if best.weight == Weight.HINT and best.rank == Rank.HINT:  # a warning just before a crash may be chance
            best = next((error for error in self.errors if error.rule.kind == "crash"), best)
        # Python prints a chain from its origin on; Java, Rust and pydantic end with the origin.
        origin = next((error for error in reversed(self.errors) if error.has_shape("caused_by")), best)
        is_better = best.has_shape("caused_by") or origin.rank > Rank.FOLLOW_ON
        return origin if is_better and best.rank < Rank.KNOWN else best

    @property
    def most_specific(self) -> Error:
        """The error that names the incident: its root, or a later one that is more exact about the same."""
        root = self.root
        if root.rule.is_general:
            exact = (e for e in self.errors if e.rule.kind == root.rule.kind and e.rank == Rank.KNOWN)
            return next((error for error in exact if not error.rule.is_general), root)
        if root.rule.kind == "other" and (root.rule.name in SHAPES or root.rank == Rank.FOLLOW_ON):
            # An earlier warning may explain why a program gave up, but not an exception with a message of its own.
            least = Weight.SUSPECT if root.rank >= Rank.THROWN else Weight.HINT
            named = (e for e in self.errors if e.rule.kind != "other" and (e.weight >= least or e.rank > Rank.HINT))
            return next((e for e in named if e.rank > Rank.FOLLOW_ON or e.rule.kind in ("crash", "device")), root)
        return root

    @property
    def problem(self) -> tuple[str, str]:
        """A rule, and the words that tell two problems of that rule apart."""
        root, named = self.root, self.most_specific
        has_own_words = named.rule.quotes or (root is not named and root.rule.quotes)
        return named.rule.name, shape_of(root.words) if has_own_words else ""

    @property
    def lasts_as(self) -> str | None:
        lasting = (error.rule.lasts_as for error in self.errors if error.rule.lasts_as)
        return next(lasting, None) if self.weight >= Weight.ERROR else None

    def has(self, *rules: str) -> bool:
        return any(error.rule.name in rules for error in self.errors)

    def figure(self, name: str) -> Any:
        """A field that one of its rules captured; of a number, the largest over all the times that it happened."""
        first = next((e.fields[name] for e in self.errors if e.fields.get(name) is not None), None)
        return max(first or 0, self.largest[name]) if name in self.largest else first
