"""Does the log add up? An identity allows only the log's rounding; figures measured separately allow 2%."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from logscope.tables.core import Check

SEPARATELY_MEASURED = 0.02
HUNDREDTH = 0.005 + 1e-9  # half the last digit of a figure printed with two decimals


@dataclass(frozen=True)
class CheckSet:
    """A family's checks: of a finished run, and of single rows by their class."""

    descriptions: Mapping[str, str] = field(default_factory=dict)
    of_run: Callable[[Any], Iterable[Check]] = lambda _: ()
    of_row: Mapping[type, Callable[[Any], Iterable[Check]]] = field(default_factory=dict)

    def of_rows(self, rows: Mapping[type, list[Any]]) -> list[Check]:
        return [check for kind, derive in self.of_row.items() for row in rows.get(kind, ()) for check in derive(row)]


def checked(run_id: str, line: int, name: str, logged: float | None, derived: float | None, allowed: float) -> Check:
    if logged is None or derived is None:
        return Check(run_id, line, name, logged, derived, "unverifiable")
    return Check(run_id, line, name, logged, derived, "ok" if abs(logged - derived) <= allowed else "mismatch")


def identity(
    run_id: str, line: int, name: str, logged: float | None, derived: float | None, carried: float = 0
) -> Check:
    """For a figure whose printed digits vary; `carried` is the rounding of its inputs."""
    allowed = carried + 1e-9
    if logged is not None and derived is not None and allowed < abs(logged - derived) <= allowed + 0.05:
        allowed += rounding(logged)
    return checked(run_id, line, name, logged, derived, allowed)


def rounding(figure: float) -> float:
    digits, _, exponent = repr(float(figure)).partition("e")
    return 0.5 * 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))


def at_most(run_id: str, line: int, name: str, logged: float, derived: float) -> Check:
    fits = derived <= logged * (1 + SEPARATELY_MEASURED) + HUNDREDTH
    return Check(run_id, line, name, logged, derived, "ok" if fits else "mismatch")
