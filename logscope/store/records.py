"""What ingesting and storing hand each other."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from logscope.tables.define import Tables


class ArrowStream:
    """Hands DuckDB a frame's buffers directly; given the frame itself, it would import PyArrow."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.frame.__arrow_c_stream__(requested_schema)


@dataclass(frozen=True)
class Transaction:
    """Stored whole or not at all."""

    replaces: list[str]  # sources whose rows, if there are any, are deleted first; their replays stay
    batches: Iterator[Tables]
    retracts: Tables = field(default_factory=dict)  # single rows to delete first
