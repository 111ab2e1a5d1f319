"""Turn JSON values into records for the families, and into the log text that they wrap."""

import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from logscope.records.documents import Document

_ENTRY_KEY = re.compile(r'(?<!\\)"entry" ?:')


@dataclass(frozen=True, slots=True)
class Record:
    place: int
    rule: str
    values: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Wrapped:
    place: int
    text: str
    stamp: Any = None
    level: Any = None
    stream: str = ""


def unwrap(document: Document, messages: list[str], rules: Mapping[str, str]) -> Iterator[Record | Wrapped]:
    """Nothing comes of JSON that is none of ours, such as a model's answer. `rules` names records by a key."""
    for value in document.value if isinstance(document.value, list) else [document.value]:
        if not isinstance(value, dict):
            continue
        if rule := next((rule for key, rule in rules.items() if key in value), None):
            yield Record(document.first, rule, {key: item for key, item in value.items() if key != "logs"})
        if isinstance(value.get("cells"), list):
            yield from _notebook_output(value["cells"], document, messages)
        entries = value["logs"] if isinstance(value.get("logs"), list) else [value]
        places = [document.first] * len(entries)
        if document.last > document.first and value is document.value:
            lines = range(document.first, document.last + 1)
            own = [place for place in lines for _ in _ENTRY_KEY.finditer(messages[place])]
            places = own if len(own) == len(entries) else places
        for place, entry in zip(places, entries, strict=True):
            if isinstance(entry, dict) and (wrapped := _wrapped(place, entry)):
                yield wrapped


def _notebook_output(cells: list[Any], document: Document, messages: list[str]) -> Iterator[Wrapped]:
    """What a Jupyter notebook's cells printed, each piece at the line of the file that holds it."""
    places: dict[str, deque[int]] = defaultdict(deque)
    for place in range(document.first, document.last + 1):
        places[messages[place].removesuffix(",")].append(place)
    place = document.first
    for output in (output for cell in cells for output in _listed(cell, "outputs")):
        for text in _listed(output, "text") + _listed(output, "traceback"):
            if isinstance(text, str):
                holders = places[" ".join(json.dumps(text, ensure_ascii=False).split())]
                while holders and holders[0] <= place:
                    holders.popleft()
                place = holders[0] if holders else place
                yield Wrapped(place, text)


def _listed(value: Any, key: str) -> list[Any]:
    items = value.get(key) if isinstance(value, dict) else None
    return items if isinstance(items, list) else [items]


def _wrapped(place: int, entry: dict[str, Any]) -> Wrapped | None:
    if isinstance(entry.get("entry"), str):  # the platform
        return Wrapped(place, entry["entry"], entry.get("timestamp"), entry.get("level"))
    if isinstance(entry.get("log"), str):  # Docker
        return Wrapped(place, entry["log"], entry.get("time"))
    if isinstance(entry.get("MESSAGE"), str):  # journalctl -o json
        stream = f"/{entry.get('SYSLOG_IDENTIFIER')}[{entry.get('_PID')}]"
        return Wrapped(place, entry["MESSAGE"], str(entry.get("__REALTIME_TIMESTAMP"))[:10], None, stream)
    message = entry.get("msg", entry.get("message"))
    if isinstance(message, str) and "level" in entry:  # llama-server
        stamp = entry.get("timestamp", entry.get("time"))
        if "function" not in entry:
            return Wrapped(place, message, stamp, entry["level"])
        pairs = (f"{k}={json.dumps(v)}" for k, v in entry.items() if k not in ("msg", "message", "level", "function"))
        return Wrapped(place, f"{message} | {' '.join(pairs)}", stamp, entry["level"])
    return None
