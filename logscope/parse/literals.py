"""What a rule's regular expression shows about the lines that it can match, so that it is tried on few of them.

Most lines of a log differ only in their numbers. A line's template is its text with 0 for every digit. A rule is tried
only where the template holds one of its literals, and on the template itself unless it tells digits apart.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import polars as pl

START = "\n"  # stands for a line's start
_DIGITS = range(ord("0"), ord("9") + 1)
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_MOST_SPELLINGS = 16
_LONG_ENOUGH, _LONGEST = 12, 20
_NOTHING = frozenset({""})

Literals = frozenset[str]
Items = Iterable[tuple[Any, Any]]  # a sequence, as Python's own parser of regular expressions gives it


def zeroed(texts: pl.Series) -> pl.Series:
    """Their templates. One translation of all their bytes is faster than Polars' replacing."""
    joined = texts.str.join("\r").cast(pl.Binary).item()
    found = pl.Series([joined.translate(_ZEROS)]).cast(pl.String).str.split("\r").explode()
    return found if len(found) == len(texts) else texts.str.replace_all("[1-9]", "0")  # some held a \r


def analysed(regex: str) -> tuple[list[str], bool]:
    """Literals of which a matching line's template holds one, if any are useful, and whether it tells digits apart."""
    from lark.utils import sre_parse  # type: ignore[attr-defined]

    # To Polars, but not to Python, a class can hold another, as [[:alpha:]] does, or an intersection.
    if re.search(r"\[[^\]]*(\[|&&)", re.sub(r"\\.", "", regex)):
        return [], True
    try:
        parsed = sre_parse.parse(regex)
    except re.error:  # `verify` names the mistake
        return [], True
    return _literals(parsed), _tells_digits_apart(parsed)


def _tells_digits_apart(items: Items) -> bool:
    def does(code: str, argument: Any) -> bool:
        if code in ("LITERAL", "NOT_LITERAL"):
            return argument in _DIGITS
        if code == "IN":
            return 0 < len({digit for span in _spans(argument) for digit in _DIGITS if digit in span}) < len(_DIGITS)
        if code == "BRANCH":
            return any(map(_tells_digits_apart, argument[1]))
        if code == "SUBPATTERN" or code.endswith("_REPEAT"):
            return _tells_digits_apart(argument[-1])
        return code not in ("ANY", "AT")

    return any(does(code.name, argument) for code, argument in items)


def _literals(items: Items) -> list[str]:
    best = {literal[:_LONGEST] for literal in _best(*_walk(items, _NOTHING))}
    if any(len(literal) < 3 and not literal.startswith(START) for literal in best) or START in best:
        return []
    return sorted(literal for literal in best if not any(other in literal for other in best - {literal}))


def _walk(items: Items, ending: Literals) -> tuple[Literals, Literals]:
    """The best literals in a sequence, and the ways in which it can end. `ending` is that of what stands before it."""
    best = _NOTHING
    for code, argument in items:
        before, ending = ending, _NOTHING
        if code.name == "AT" and argument.name == "AT_BEGINNING":
            ending = frozenset({START})
        elif characters := _characters(code.name, argument):
            if len(before) * len(characters) <= _MOST_SPELLINGS:
                ending = frozenset(start + character for start in before for character in characters)
                continue
            ending = frozenset(characters)
        elif code.name == "SUBPATTERN" and not argument[1]:  # a group with no flags
            inner, ending = _walk(argument[-1], before)
            best = _best(best, inner)
        elif code.name == "BRANCH":
            branches = [_walk(branch, before) for branch in argument[1]]
            best = _best(best, frozenset().union(*(_best(*branch) for branch in branches)))
            ending = frozenset().union(*(own for _, own in branches))
        elif code.name.endswith("_REPEAT") and argument[0]:  # at least once
            least, most, item = argument
            inner, repeated = _walk([*item] * min(least, _LONG_ENOUGH), before)
            best = _best(best, inner, repeated)
            ending = repeated if least == most <= _LONG_ENOUGH else _walk(item, _NOTHING)[1]
        best = _best(best, before)
    return best, ending


def _characters(code: str, argument: Any) -> set[str]:
    """Those that an item can match, if it is one character out of a few."""
    if code == "LITERAL":
        return {_in_template(argument)}
    if code == "IN" and all(kind.name in ("LITERAL", "RANGE") for kind, _ in argument):
        spans = _spans(argument)
        if sum(map(len, spans)) <= _MOST_SPELLINGS:
            return {_in_template(point) for span in spans for point in span}
    return set()


def _spans(members: Items) -> list[range]:
    """The characters that a class lists."""
    ranges = [range(value[0], value[1] + 1) for kind, value in members if kind.name == "RANGE"]
    return ranges + [range(value, value + 1) for kind, value in members if kind.name == "LITERAL"]


def _in_template(point: int) -> str:
    return "0" if point in _DIGITS else chr(point)


def _best(*options: Literals) -> Literals:
    return max(options, key=_worth)


@lru_cache(maxsize=256)
def _worth(literals: Literals) -> tuple[float, int]:
    """Long literals rule out most lines, though digits hardly help. Few are quickest to search for."""
    return min(_LONG_ENOUGH, *(len(literal) - 0.75 * literal.count("0") for literal in literals)), -len(literals)
