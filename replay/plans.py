"""What every plan holds, and how typed plans and results become JSON and back."""

from dataclasses import dataclass, field, fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from logscope.replay.machine import Machine

PLAN_VERSION = 1
T = TypeVar("T")


@dataclass(kw_only=True)
class Plan:
    """Each engine adds its own fields. The session fills in what the user asked for."""

    version: int = PLAN_VERSION
    run_id: str = ""
    budget_s: float = 0
    differs_by: str | None = None  # the settings and the load that the user asked for
    mode: str | None
    device: str | None
    notes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)  # said in the verdict's own line
    doubts: list[str] = field(default_factory=list)  # caveats that rule out `faster` and `slower`
    machine: Machine | None = None
    tokens: int | None = None  # how many the work reads and generates
    not_replayable: str | None = None
    stages: list[str] | None = None  # those of a pipeline that something can stand in for


def as_data(value: Any) -> Any:
    """As JSON data. An optional field that is not set is left out."""
    if is_dataclass(value):
        pairs = ((f, getattr(value, f.name)) for f in fields(value))
        return {f.name: as_data(own) for f, own in pairs if own is not None or f.default is not None}
    if isinstance(value, dict):
        return {key: as_data(own) for key, own in value.items()}
    return [as_data(own) for own in value] if isinstance(value, list | tuple) else value


def from_data(kind: type[T], data: Any) -> T:
    """JSON data as `kind`, or a TypeError. Unknown keys are ignored."""
    typed: T = _typed(kind, data)
    return typed


def _typed(kind: Any, data: Any) -> Any:
    origin, inner = get_origin(kind) or kind, get_args(kind)
    if origin is UnionType:
        return None if data is None and NoneType in inner else _typed(inner[0], data)
    expected: Any = dict if is_dataclass(kind) else {Any: object, float: int | float}.get(origin, origin)
    if not issubclass(type(data), expected):
        raise TypeError(f"{str(data)[:40]} is no {origin.__name__}")
    if origin is list:
        return [_typed(inner[0], own) for own in data]
    if origin is dict:
        return {key: _typed(inner[1], own) for key, own in data.items()}
    if is_dataclass(origin) and isinstance(origin, type):
        return origin(**{key: _typed(own, data[key]) for key, own in get_type_hints(kind).items() if key in data})
    return data
