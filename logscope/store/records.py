"""What ingesting and storing hand each other."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from logscope.tables.define import Tables


class Known(NamedTuple):
    """A stored source. A path's are listed oldest first."""

    source_id: str
    generation: int
    sha256: str
    size_bytes: int
    file_stamp: str | None


@dataclass(frozen=True)
class Transaction:
    """Stored whole or not at all."""

    replaces: list[str]  # sources whose rows, if there are any, are deleted first; their replays stay
    batches: Iterator[Tables]
    retracts: Tables = field(default_factory=dict)  # single rows to delete first
