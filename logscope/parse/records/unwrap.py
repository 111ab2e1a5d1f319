"""Turn JSON values into records for the families, and into the log text that they wrap."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from logscope.parse.records.documents import Document
from logscope.parse.records.services import Wrapped, entries

_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')


@dataclass(frozen=True, slots=True)
class Record:
    rule: str
    values: dict[str, Any]


def unwrap(document: Document, messages: list[str], rules: Mapping[str, str]) -> Iterator[tuple[int, Record | Wrapped]]:
    """Each item with its place. Nothing comes of JSON that is none of ours, such as a model's answer.

    `rules` names records by a key.
    """
    texts: list[Wrapped] = []
    for value in document.value if isinstance(document.value, list) else [document.value]:
        if isinstance(value, dict):
            if rule := next((rule for key, rule in rules.items() if key in value), None):
                yield document.first, Record(rule, {key: item for key, item in value.items() if key != "logs"})
            texts += _notebook_output(value)
        texts += entries(value)
    if not texts:
        return
    holders, place = _lines_of_strings(document, messages), document.first
    for wrapped in texts:
        own = holders.get(" ".join(wrapped.text.split()), deque())
        while own and own[0] < place:
            own.popleft()
        place = own.popleft() if own else place
        yield place, wrapped


def _lines_of_strings(document: Document, messages: list[str]) -> dict[str, deque[int]]:
    """Where a value spans lines, each entry stands on the line that holds its text."""
    holders: dict[str, deque[int]] = defaultdict(deque)
    for place in range(document.first, document.last + 1) if document.last > document.first else ():
        for string in _STRING.finditer(messages[place]):
            if not messages[place].startswith((":", " :"), string.end()):
                holders[" ".join(_decoded(string[0]).split())].append(place)
    return holders


def _decoded(string: str) -> str:
    try:
        return str(json.loads(string, strict=False)) if "\\" in string else string[1:-1]
    except ValueError:  # a string that spans lines
        return string


def _notebook_output(notebook: dict[str, Any]) -> Iterator[Wrapped]:
    """What a Jupyter notebook's cells printed."""
    for cell in _listed(notebook, "cells"):
        for output in _listed(cell, "outputs"):
            texts = _listed(output, "text") + _listed(output, "traceback")
            yield from (Wrapped(text) for text in texts if isinstance(text, str))


def _listed(value: Any, key: str) -> list[Any]:
    items = value.get(key) if isinstance(value, dict) else None
    return items if isinstance(items, list) else [] if items is None else [items]
