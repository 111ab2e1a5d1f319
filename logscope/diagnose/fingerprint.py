"""What makes two errors the same problem."""

import re
from functools import lru_cache

_LONGEST_ERROR = 1500
_LONGEST_SHAPE = 300
_UNIT = r"(?i:[kmgtp]i?b?|b|bytes?|[nuµm]?s|secs?|(?:milli)?seconds?|m|mins?|minutes?|h|hours?|days?)"
_NAMING_WORD = (
    r"named|import name|attribute|argument|keyword|key|option|flag|symbol|architecture|type|op|operator|function"
)
_QUOTED_WORD = r"""['"]-{0,2}[A-Za-z_]+(?:[.-][A-Za-z_]+|\d)?['"]"""
_CODE = rf"-?(?:0x[0-9a-fA-F]{{8}}|\d{{1,3}}|1\d{{4}}|322\d{{7}})\b(?![-.:]\d| ?{_UNIT}\b)"
_DAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"

# These look like numbers or names, and tell one error from another.
_KEPT = (
    rf"""(?i:\b(?:errno|winerror|status|code|signal|http(?:/[\d.]+)?|status_code|returncode)['"]?[ :=(]+){_CODE}""",
    rf"(?i:\berror) {_CODE}|(?i:\berror)[:=] ?{_CODE}(?! \w)",
    r"\b[45]\d\d (?=[A-Z][a-z]+\b)",  # 404 Client Error
    r"\b[A-Z_]*ASSERT\(.*\) failed|\bAssertion [`'].*' failed",
    rf"\b(?:[a-z_]\w*\.)*[A-Z][A-Za-z0-9]*(?:Error|Exception|Timeout|Interrupt)\b(?:(?:\(|: ){_QUOTED_WORD})?",
    r"\b(?:[a-z_]\w*\.)+(?:[A-Z][a-z]+)+(?=[:(]|$)",  # an exception's class by any other name
    rf"\b(?:{_NAMING_WORD}):? {_QUOTED_WORD}",
    r"(?<![\w-])--[a-z][a-z-]*",
)
_VARIABLE = (
    r"""'(?:[/~]|[A-Z]:\\)[^':]*'|"(?:[/~]|[A-Z]:\\)[^":]*\"""",  # a quoted path may hold spaces
    r"""(?<!\w)(?:'[^' ]*'|"[^" ]*")(?!:)""",
    r"""(?:\b[a-z]+:|\b[A-Z]:)?[^\s'"()\[\]<>,=:]*[/\\@][^\s'"()\[\]<>,]*(?<![.:])""",  # path, URL or user@host
    r"(?i:(?<![\w:])(?:[0-9a-f]{0,4}:){2,7}[0-9a-f]{1,4}(?![\w:]))",  # an IPv6 or MAC address, or a time
    rf"\b{_DAY},?(?= +(?:\d|{_DAY}))",
    r"(?:(?<=[\s_][iI][dD][=:])|(?<=[\s_][iI][dD]: ))[\w-]+",
    r"\btmp\w{6,}",
    rf"-?\b\d+(?:[.,]\d+)*(?:e[+-]?\d+)?(?: ?{_UNIT})?(?![\w-]|\.\w)",
    r"\b\w+(?:[-.]\w+)+",  # a file, host, pod or version
    r"\b\w*\d\w*",
)
_PART = re.compile(f"(?P<kept>{'|'.join(_KEPT)})|{'|'.join(_VARIABLE)}")
_LIST = re.compile(r"\*(?:[\s,:x]*\*)+")
_REPEAT = re.compile(r"(\b[A-Z][^.]*\.)(?: \1)+")


@lru_cache(maxsize=1024)
def shape_of(error: str) -> str:
    """An error without its sizes, paths, addresses and ids. Its class, error codes and assertion stay."""
    shape = _PART.sub(lambda part: part["kept"] or "*", " ".join(error[:_LONGEST_ERROR].split()))
    return _REPEAT.sub(r"\1", _LIST.sub("*", shape))[:_LONGEST_SHAPE]
