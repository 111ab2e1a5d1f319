"""Where the parsing of a source stopped, as JSON, so that a file that grows is only read on from there.

It is data and nothing else. Reading it calls no constructor and imports nothing; it fills in instances of this
package's own classes, and only where the very same code wrote it.
"""

import base64
import hashlib
import io
import json
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from enum import Enum
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import polars as pl

from logscope.batch import ParserState
from logscope.tables.define import Tables

_PACKAGES = tuple(
    f"logscope.{name}" for name in ("batch", "families.", "ingest.", "parse.", "diagnose.", "runs.", "tables.")
)
_BUILT_IN: dict[str, Any] = {
    kind.__name__: kind for kind in (list, set, dict, tuple, frozenset, int, float, Counter, OrderedDict)
}


@dataclass
class ResumePoint:
    carry: ParserState
    encoding: str
    decoder_state: tuple[bytes, int]
    provisional: Tables  # the stored rows that came of ending the source here


@cache
def code_version() -> str:
    digest = hashlib.sha256(pl.__version__.encode())
    for package, pattern in (("logscope", "*.py"), ("logscope.grammars", "*.lark")):
        for path in sorted(Path(str(files(package))).rglob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def dumps(point: ResumePoint) -> str:
    """Raises TypeError, naming the type, where a run holds something that is not data."""
    return json.dumps(_Writer().written(point))


def loads(text: str) -> ResumePoint | None:
    """None for anything but what `dumps` writes."""
    try:
        point = _Reader().read(json.loads(text))
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError, pl.exceptions.PolarsError):
        return None
    return point if isinstance(point, ResumePoint) else None


class _Writer:
    """Anything but a plain value becomes [kind, ...]. What is met a second time is written as its number."""

    def __init__(self) -> None:
        self.numbers: dict[int, int] = {}

    def written(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (str, int, float, bool):
            return value
        if id(value) in self.numbers:
            return ["again", self.numbers[id(value)]]
        match value:
            case Enum():
                return ["member", _name(kind), value.name]
            case date():
                return [kind.__name__, value.isoformat()]
            case timedelta():
                return ["timedelta", value // timedelta(microseconds=1)]
            case bytes():
                return ["bytes", base64.b64encode(value).decode()]
            case pl.DataFrame():
                return ["frame", self.written(value.write_ipc(None, compression="zstd").getvalue())]
            case tuple() | frozenset():
                return ["fixed", _name(kind), list(map(self.written, value))]
        self.numbers[id(value)] = len(self.numbers)
        match value:
            case deque():
                return ["deque", value.maxlen, list(map(self.written, value))]
            case list() | set():
                return ["items", _name(kind), list(map(self.written, value))]
            case defaultdict():
                return ["defaultdict", _name(value.default_factory), self._pairs(value)]
            case dict():
                return ["pairs", _name(kind), self._pairs(value)]
        return ["object", _name(kind), self._pairs(_attributes(value))]

    def _pairs(self, mapping: dict[Any, Any]) -> list[Any]:
        return [[self.written(key), self.written(item)] for key, item in mapping.items()]


class _Reader:
    def __init__(self) -> None:
        self.numbered: list[Any] = []

    def read(self, written: Any) -> Any:
        match written:
            case None | str() | int() | float():
                return written
            case ["again", number]:
                return self.numbered[number]
            case ["member", name, member]:
                return _class(name).__members__[member]
            case ["datetime" | "date" as kind, text]:
                return (datetime if kind == "datetime" else date).fromisoformat(text)
            case ["timedelta", microseconds]:
                return timedelta(microseconds=microseconds)
            case ["bytes", text]:
                return base64.b64decode(text)
            case ["frame", data]:
                return pl.read_ipc(io.BytesIO(self.read(data)))
            case ["fixed", name, items]:
                values = list(map(self.read, items))
                return frozenset(values) if name == "frozenset" else tuple.__new__(_class(name), values)
            case ["deque", longest, items]:
                return self._with_items(deque(maxlen=longest), items)
            case ["items", name, items]:
                return self._with_items(_BUILT_IN[name](), items)
            case ["defaultdict", name, pairs]:
                return self._with_pairs(defaultdict(_class(name)), pairs, defaultdict.__setitem__)
            case ["pairs", name, pairs]:
                return self._with_pairs(_BUILT_IN[name](), pairs, _BUILT_IN[name].__setitem__)
            case ["object", name, pairs]:
                return self._with_pairs(object.__new__(_class(name)), pairs, object.__setattr__)
        raise ValueError("not a resume point")

    def _with_items(self, empty: Any, items: list[Any]) -> Any:
        self.numbered.append(empty)
        (empty.update if isinstance(empty, set) else empty.extend)([self.read(item) for item in items])
        return empty

    def _with_pairs(self, empty: Any, pairs: list[Any], put: Any) -> Any:
        self.numbered.append(empty)
        for key, item in pairs:
            put(empty, self.read(key), self.read(item))
        return empty


def _attributes(value: object) -> dict[str, Any]:
    slots = (name for owner in type(value).__mro__ for name in vars(owner).get("__slots__", ()))
    return {name: getattr(value, name) for name in slots if hasattr(value, name)} | getattr(value, "__dict__", {})


def _name(kind: Any) -> str:
    if kind in _BUILT_IN.values():
        return str(kind.__name__)
    if not isinstance(kind, type) or not kind.__module__.startswith(_PACKAGES):
        raise TypeError(f"an open run holds {kind}, which is not plain data")
    return f"{kind.__module__}:{kind.__name__}"


def _class(name: str) -> Any:
    module, _, own_name = name.partition(":")
    kind = _BUILT_IN.get(name) or vars(sys.modules[module])[own_name]
    if _name(kind) != name:
        raise TypeError(f"{name} is no class of this package")
    return kind
