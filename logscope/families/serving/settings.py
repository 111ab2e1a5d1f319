"""The settings in a Python repr, which may be cut short and may hold objects that are no literals."""

import re
from collections.abc import Iterator
from typing import Any

_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[\[\]{}(),]""")
_ITEM = re.compile(r" ?(?:'(\w+)': ?|(\w+)=)(.*)")
_NUMBER = re.compile(r"-?[0-9]{1,18}(\.[0-9]+)?(e[+-]?[0-9]{1,2})?")
_SECRET = re.compile(r"api_?key|(^|_)(token|secret|password|headers?)$|password")
_CONSTANTS = {"None": None, "True": True, "False": False}


def parsed(text: str) -> dict[str, Any]:
    """`a=1, b='x')` or `'a': 1, 'b': 'x'}`. A nested value stays text, and a secret is replaced."""
    settings: dict[str, Any] = {}
    for item in _items(text):
        if found := _ITEM.fullmatch(item):
            name, value = found[1] or found[2], _value(found[3].strip())
            settings.setdefault(name, "<key>" if value and _SECRET.search(name) else value)
    return settings


def is_plain(value: object) -> bool:
    return value is not None and not (isinstance(value, str) and re.search(r"[{(<\[]", value) and value != "<key>")


def _items(text: str) -> Iterator[str]:
    depth, start = 0, 0
    for token in _TOKEN.finditer(text):
        if token[0] in "[{(":
            depth += 1
        elif token[0] in "]})" and depth:
            depth -= 1
        elif token[0] in "]})," and not depth:
            yield text[start : token.start()]
            start = token.end()
            if token[0] != ",":
                return
    yield text[start:]


def _value(text: str) -> Any:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if number := _NUMBER.fullmatch(text):
        return float(text) if number[1] or number[2] else int(text)
    if text[:1] in ("'", '"'):
        return text[1:-1] if len(text) > 1 and text[-1] == text[0] else None
    return None if text.endswith("…") else text
