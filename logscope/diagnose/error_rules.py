"""A sign of an error is a rule of a grammar: a shape, which says how it shows, or a cause, which says why."""

from dataclasses import dataclass
from enum import IntEnum

ERROR_LEVELS = ("ERROR", "CRITICAL", "FATAL")
MILD_LEVELS = ("WARNING", "DEBUG", "TRACE", "VERB")


class Weight(IntEnum):
    """How much a line proves."""

    NONE = 0  # it only names an error that a shape has shown
    HINT = 1  # the program does not call it an error; it counts when one follows
    SUSPECT = 2  # an error's words with no level; it counts as the log's last words
    ERROR = 3
    GAVE_UP = 4
    DIED = 5


class Rank(IntEnum):
    """How well a line explains. The first error of the highest rank is an incident's root."""

    FOLLOW_ON = 0
    HINT = 1
    LINE = 2
    THROWN = 3
    KNOWN = 4


@dataclass(frozen=True)
class ErrorRule:
    """`advice` is sentences. One that names a {setting} which the user's program lacks is left out."""

    rule: str
    kind: str
    message: str
    advice: tuple[str, ...] = ("{fuller_log}",)
    weight: Weight = Weight.ERROR
    rank: Rank | None = Rank.KNOWN  # None leaves it to the shape
    quotes: bool = False  # its words vary: the message quotes them, and they tell two problems apart
    inferred: bool = False
    is_general: bool = False  # a later cause of the same kind may say more
    is_request: bool = False  # the line is a request's failure
    lasts_as: str | None = None  # the scope of a failure that stands even when the process carries on


def by_rule(*signs: ErrorRule) -> dict[str, ErrorRule]:
    return {sign.rule: sign for sign in signs}
