"""What a grammar's rule for an error means. A shape says how an error shows, and a cause says why it happened."""

from dataclasses import dataclass
from enum import IntEnum

ERROR_LEVELS = ("ERROR", "CRITICAL", "FATAL")
MILD_LEVELS = ("WARNING", "DEBUG", "TRACE", "VERB")


class Weight(IntEnum):
    """How much a line proves."""

    NONE = 0  # its words count only on a line that has the shape of an error
    HINT = 1  # the program does not call it an error, so it counts only if one follows
    SUSPECT = 2  # a complaint: an error's words with no level, which may be a warning
    ERROR = 3
    GAVE_UP = 4
    DIED = 5


class Rank(IntEnum):
    """How well a line explains. The first error of the highest rank is an incident's root."""

    FOLLOW_ON = 0  # it only repeats the outcome, like "failed to load model"
    HINT = 1
    LINE = 2
    THROWN = 3
    KNOWN = 4


@dataclass(frozen=True)
class ErrorRule:
    """`advice` is remedies, as remedies.py describes them."""

    name: str
    kind: str
    message: str
    advice: tuple[str, ...] = ()
    weight: Weight = Weight.ERROR
    rank: Rank | None = Rank.KNOWN  # None leaves it to the shape
    quotes: bool = False  # its words vary: the message quotes them, and they tell two problems apart
    inferred: bool = False
    is_general: bool = False  # a later cause of the same kind may say more
    is_request: bool = False  # the line is a request's failure
    is_final: bool = False  # it reports the engine's death, which no later line undoes
    lasts_as: str | None = None  # the scope of a failure that stands even when the process carries on

    @property
    def shows_in_models_text(self) -> bool:
        """Whether it counts even inside the model's output. A model can write a traceback, but a crash is real."""
        return self.weight == Weight.DIED or self.kind == "crash"


def by_name(*rules: ErrorRule) -> dict[str, ErrorRule]:
    return {rule.name: rule for rule in rules}
