"""Declare a table as a dataclass, and move between its rows and Polars frames."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, date, datetime
from operator import attrgetter
from typing import Annotated, Any, NewType, Protocol, TypeVar, dataclass_transform, get_args, get_origin

import polars as pl

Json = NewType("Json", str)
Tables = dict[str, pl.DataFrame]
R = TypeVar("R")
_ENCODER = json.JSONEncoder(default=str, skipkeys=True)

_TYPES: dict[Any, tuple[str, Any]] = {
    str: ("VARCHAR", pl.String),
    Json: ("JSON", pl.String),
    int: ("BIGINT", pl.Int64),
    float: ("DOUBLE", pl.Float64),
    bool: ("BOOLEAN", pl.Boolean),
    datetime: ("TIMESTAMP", pl.Datetime("us")),
    date: ("DATE", pl.Date),
    list[int]: ("BIGINT[]", pl.List(pl.Int64)),
    list[float]: ("DOUBLE[]", pl.List(pl.Float64)),
}


@dataclass(frozen=True)
class Column:
    name: str
    kind: Any
    comment: str

    @property
    def sql_type(self) -> str:
        return _TYPES[self.kind][0]


@dataclass(frozen=True)
class Table:
    name: str
    comment: str
    row_class: type
    columns: dict[str, Column]

    @property
    def schema(self) -> dict[str, Any]:
        return {name: _TYPES[column.kind][1] for name, column in self.columns.items()}

    def frame(self, rows: Sequence[Any]) -> pl.DataFrame:
        return pl.DataFrame([_series(n, list(map(attrgetter(n), rows)), dtype) for n, dtype in self.schema.items()])


TABLE_OF: dict[type, Table] = {}


class Queries(Protocol):
    """How a family asks about stored rows."""

    def tuples(self, query: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]: ...

    def rows(self, row_class: type[R], where: str = "true", parameters: Sequence[Any] = ()) -> list[R]: ...

    def of_run(self, row_class: type[R], run_id: str) -> list[R]: ...


@dataclass_transform()
def table(name: str) -> Callable[[type[R]], type[R]]:
    """Each `Annotated[type, comment]` field is a column; other fields are not stored."""

    def declare(plain: type[R]) -> type[R]:
        row_class: Any = dataclass(slots=True)(plain)
        columns = {}
        for field in fields(row_class):
            if get_origin(field.type) is Annotated:
                kind, comment = get_args(field.type)
                columns[field.name] = Column(field.name, kind if kind in _TYPES else get_args(kind)[0], comment)
        TABLE_OF[row_class] = Table(name, plain.__doc__ or "", row_class, columns)
        declared: type[R] = row_class
        return declared

    return declare


def _series(name: str, values: list[Any], dtype: Any) -> pl.Series:
    if isinstance(dtype, pl.List):
        # Far faster than building one Series for each row.
        column: pl.Series = pl.Series([json.dumps(values)]).str.json_decode(pl.List(dtype)).item()
        return column.alias(name)
    return pl.Series(name, values, dtype, strict=False)


def assign(row: Any, values: Mapping[str, Any], *, overwrite: bool = True) -> None:
    """Set the columns named in `values`, each converted to its type. What does not convert is left alone."""
    columns = TABLE_OF[type(row)].columns
    for name, value in values.items():
        if name in columns and (overwrite or getattr(row, name) is None):
            converted = convert(value, columns[name].kind)
            if converted is not None:
                setattr(row, name, converted)


def convert(value: Any, kind: Any) -> Any:
    """A value from a log as a column's type, or None where it is not one."""
    if value is None or value == "":
        return None
    try:
        return _CONVERTERS[kind](value)
    except (ValueError, TypeError, OverflowError):
        return None


def to_float(value: Any) -> float | None:
    number = float(value.replace(",", ".") if isinstance(value, str) else value)
    return number if math.isfinite(number) else None


def _to_int(value: Any) -> int | None:
    number = value if isinstance(value, int) else to_float(value)
    return int(number) if number is not None and abs(number) < 2**63 and number == int(number) else None


def _to_datetime(value: str) -> datetime:
    moment = datetime.fromisoformat(value)
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def to_json(value: Any) -> Json:
    text = _ENCODER.encode(value)
    if "NaN" in text or "Infinity" in text:
        text = json.dumps(json.loads(text, parse_constant=lambda _: None))
    return Json(text)


def short_hash(*parts: object) -> str:
    """An id that is the same whenever its parts are."""
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:16]


def _list_of(kind: type) -> Callable[[Any], Any]:
    return lambda values: [convert(value, kind) for value in values] if isinstance(values, list) else None


_TRUTH = {"true": True, "1": True, "enabled": True, "on": True, "false": False, "0": False, "disabled": False}
_CONVERTERS: dict[Any, Callable[[Any], Any]] = {
    str: str,
    Json: to_json,
    int: _to_int,
    float: to_float,
    bool: lambda value: _TRUTH.get(str(value).lower()),
    datetime: _to_datetime,
    date: date.fromisoformat,
    list[int]: _list_of(int),
    list[float]: _list_of(float),
}
