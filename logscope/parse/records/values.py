"""Structured values inside one line."""

import ast
import csv
import json
import re
from typing import Any

MAX_LITERAL_CHARS = 200_000
MAX_DEPTH = 64

_PAIR = re.compile(r'([\w.]+|"[^"]*")=("(?:[^"\\]|\\.)*"|[^ ]*)')
_STRING_OR_BRACKET = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[\[\]{}()]""")
_GO_DURATION = re.compile(r"([0-9]+(?:\.[0-9]+)?)(h|ms|m|s|ns|[^0-9]+s)")
_MS_PER_UNIT = {"h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1, "ns": 1e-6}
_SIZE = re.compile(r"([0-9]+(?:[.,][0-9]+)?) ?([KMGT]?i?B|[KMT])\b")
_MIB_PER_UNIT = {"B": 2**-20, "K": 2**-10, "M": 1, "G": 2**10, "T": 2**20}
_COUNT_PER_UNIT = {"K": 1e3, "M": 1e6, "B": 1e9, "T": 1e12}


def python_literal(text: str) -> Any:
    """A header's list or dict; None if it is not one, or is too large or deep."""
    if len(text) > MAX_LITERAL_CHARS or text[:1] not in "[{" or too_deep(text):
        return None
    try:
        if '"' not in text and "\\" not in text:
            return json.loads(text.replace("'", '"'))  # the same value, many times faster
    except ValueError:
        pass
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None


def too_deep(text: str) -> bool:
    if text.count("[") + text.count("{") + text.count("(") <= MAX_DEPTH:
        return False
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        depth += (token[0] in "[{(") - (token[0] in "]})")
        if depth > MAX_DEPTH:
            return True
    return False


def key_values(text: str) -> dict[str, str]:
    """The `key=value key="a b"` pairs of Ollama and of older servers."""
    return {key.strip('"'): value[1:-1] if value[:1] == '"' else value for key, value in _PAIR.findall(text)}


def markdown_cells(text: str) -> list[str]:
    return [cell.strip() for cell in text.strip("|").split("|")]


def csv_cells(text: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([text], delimiter=delimiter))
    except csv.Error:
        return []


def go_duration_ms(text: str) -> float:
    # Any other unit is microseconds, whose sign does not survive every encoding.
    return sum(float(number) * _MS_PER_UNIT.get(unit, 1e-3) for number, unit in _GO_DURATION.findall(text))


def size_mib(text: str) -> float | None:
    """`4.07 GiB` in MiB. llama.cpp's MB and GB are binary too."""
    found = _SIZE.search(text[:64])
    return float(found[1].replace(",", ".")) * _MIB_PER_UNIT[found[2][0]] if found else None


def scaled_count(text: str) -> int | None:
    """`7.24 B` as a count."""
    found = _SIZE.fullmatch(text[:24])
    if not found or found[2] not in _COUNT_PER_UNIT:
        return None
    return round(float(found[1].replace(",", ".")) * _COUNT_PER_UNIT[found[2]])
