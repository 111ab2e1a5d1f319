"""Save the parser's state as JSON, and restore it.

It is data and nothing else: restoring calls no constructor and imports nothing. It fills in instances of this
package's own classes, and only of those that still have the fields that they were saved with.
"""

import io
import json
import sys
import zlib
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import date, datetime, timedelta
from enum import Enum
from functools import cache
from inspect import get_annotations
from typing import Any

import polars as pl

from logscope.tables.define import short_hash

_PACKAGES = tuple(
    f"logscope.{name}" for name in ("batch", "diagnose", "families", "parse", "runs", "sources", "tables")
)
# How each is written, and how it is read.
_SCALARS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    datetime: (datetime.isoformat, datetime.fromisoformat),
    date: (date.isoformat, date.fromisoformat),
    timedelta: (lambda span: span // timedelta.resolution, lambda count: count * timedelta.resolution),
    bytes: (lambda data: b64encode(data).decode(), b64decode),
    pl.DataFrame: (
        lambda frame: b64encode(zlib.compress(frame.write_ipc(None).getvalue(), 1)).decode(),
        lambda text: pl.read_ipc(io.BytesIO(zlib.decompress(b64decode(text)))),
    ),
}
_COLLECTIONS = (list, set, deque, dict, Counter, OrderedDict, defaultdict, tuple, frozenset)
_BUILT_IN: dict[str, Any] = {kind.__name__: kind for kind in (int, float, *_SCALARS, *_COLLECTIONS)}


def dumps(state: object) -> str:
    """Raises TypeError, naming the type, where the state holds something that is not data."""
    numbers: dict[int, int] = {}

    def written(value: Any) -> Any:
        """Anything but a JSON scalar becomes [class, content]. What is met a second time is written as its number."""
        kind: Any = type(value)
        if value is None or kind in (str, int, float, bool):
            return value
        if id(value) in numbers:
            return ["again", numbers[id(value)]]
        name = _name(kind)
        if kind in _SCALARS:
            return [name, _SCALARS[kind][0](value)]
        if isinstance(value, Enum):
            return [name, value.name]
        if isinstance(value, tuple | frozenset):
            return [name, list(map(written, value))]
        numbers[id(value)] = len(numbers)
        if kind not in _COLLECTIONS:
            return [name, {field: written(item) for field, item in _attributes(value).items()}]
        items = [list(map(written, pair)) for pair in value.items()] if isinstance(value, dict) else map(written, value)
        option = _name(value.default_factory) if kind is defaultdict else value.maxlen if kind is deque else None
        return [name, list(items), option]

    return json.dumps(written(state), separators=(",", ":"))


def loads(text: str) -> Any:
    """None for anything that `dumps` would not write today."""
    numbered: list[Any] = []

    def read(written: Any) -> Any:
        if not isinstance(written, list):
            return written
        name, content, *option = written
        if name == "again":
            return numbered[content]
        kind = _class(name)
        if kind in _SCALARS:
            return _SCALARS[kind][1](content)
        if issubclass(kind, Enum):
            return kind[content]
        if issubclass(kind, tuple | frozenset):
            return (frozenset if kind is frozenset else tuple).__new__(kind, map(read, content))
        # It is numbered while it is still empty, since what it holds may refer back to it.
        numbered.append(value := _empty(kind, *option))
        if kind not in _COLLECTIONS:
            for field, item in content.items():
                object.__setattr__(value, field, read(item))
        elif isinstance(value, dict):
            value.update({read(key): read(item) for key, item in content})
        else:
            (value.update if kind is set else value.extend)(map(read, content))
        return value

    try:
        return read(json.loads(text))
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError, zlib.error, pl.exceptions.PolarsError):
        return None


def _empty(kind: Any, option: Any = None) -> Any:
    if kind is defaultdict:
        return defaultdict(_class(option))
    if kind is deque:
        return deque(maxlen=option)
    return kind() if kind in _COLLECTIONS else object.__new__(kind)


def _attributes(value: object) -> dict[str, Any]:
    slots = (name for owner in type(value).__mro__ for name in vars(owner).get("__slots__", ()))
    return {name: getattr(value, name) for name in slots if hasattr(value, name)} | getattr(value, "__dict__", {})


@cache
def _name(kind: Any) -> str:
    """A class of this package is named with a hash of its fields, so that a change of them makes it another class."""
    if kind in _BUILT_IN.values():
        return str(kind.__name__)
    if not isinstance(kind, type) or not kind.__module__.startswith(_PACKAGES):
        raise TypeError(f"the parser's state holds {kind}, which is not plain data")
    return f"{kind.__module__}:{kind.__name__}:{short_hash(*map(_fields, kind.__mro__))[:8]}"


def _fields(owner: type) -> object:
    """The fields that a class declares, and the code of the `__init__` that sets those that it does not."""
    declared = get_annotations(owner)
    # Without the comments that `Annotated` puts on columns.
    types = {name: kind.__origin__ if hasattr(kind, "__metadata__") else kind for name, kind in declared.items()}
    code = getattr(vars(owner).get("__init__"), "__code__", None)
    return types, code and (code.co_names, code.co_code)


def _class(name: str) -> Any:
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    module, own_name, _ = name.split(":")
    if _name(kind := vars(sys.modules[module])[own_name]) != name:
        raise TypeError(f"{name} has changed")
    return kind
