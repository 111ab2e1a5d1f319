"""Whether one rotated file goes on where another ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from logscope.batch import Chunk, Options, ParserState, parse
from logscope.families import FAMILIES
from logscope.sources.decode import Decoder
from logscope.sources.identity import Piece
from logscope.tables.core import Source
from logscope.tables.define import Tables

_HEAD_BYTES = 64 << 10
# Threads write their stamps a little out of order.
_SLACK_S = 1
_WORK = ("http_requests", "requests", "stages", *(name for family in FAMILIES for name in family.work_tables))


@dataclass
class Seams:
    """The starts and ends of one log's files. They are parsed together, and only if they are asked about."""

    pieces: Sequence[Piece]

    def continues(self, older: Piece, newer: Piece) -> bool:
        """True if the newer file begins in the middle of a run or of a process, and no clock steps back before it."""
        if not older.content.size or not newer.content.size:
            return False
        end, start = f"end of {older.label}", f"start of {newer.label}"
        steps = {clock: self._step(clock, end, start) for clock in ("logged_s", "clock_s")}
        step = next((step for step in steps.values() if step is not None), 0)
        if step < -_SLACK_S:
            return False
        runs = self._tables["runs"].filter(source_id=start).sort("line_no") if "runs" in self._tables else None
        if runs is None or runs.is_empty():
            return True
        first = runs.row(0, named=True)
        streams = self._tables["runs"].filter(source_id=end)["stream"].drop_nulls()
        if first["stream"] in streams.filter(streams.str.ends_with("]")).to_list():  # the same process id
            return True
        if first["model"] is not None:
            return False
        # An error and nothing else may be the whole log of another start, unless the process's own clock runs on.
        has_worked = any(first["run_id"] in self._tables[name]["run_id"] for name in _WORK if name in self._tables)
        return first["outcome"] != "failed" or has_worked or (steps["clock_s"] or -1) >= 0

    def _step(self, clock: str, end: str, start: str) -> float | None:
        before, after = (self._tables["lines"].filter(source_id=name)[clock].drop_nulls() for name in (end, start))
        return float(after[0] - before[-1]) if len(before) and len(after) else None

    @cached_property
    def _tables(self) -> Tables:
        texts = {f"end of {piece.label}": _tail(piece) for piece in self.pieces[:-1]}
        texts |= {f"start of {piece.label}": _head(piece) for piece in self.pieces[1:]}
        tables = parse(
            [Chunk(ParserState(Source(name, name, 0)), text + "\n") for name, text in texts.items()], Options()
        )
        return tables | {"lines": tables["lines"].with_columns(logged_s=pl.col("logged_at").dt.epoch("s"))}


def _head(piece: Piece) -> str:
    decoder, text = Decoder(piece.content.encoding), ""
    with piece.opened() as stream:
        while len(text) < _HEAD_BYTES and (block := stream.read(_HEAD_BYTES)):  # it may begin with a hole
            text += decoder.decode(block)
    return text.rpartition("\n")[0]


def _tail(piece: Piece) -> str:
    decoder = Decoder(piece.content.encoding)
    decoder.decode(piece.content.head[:2])  # a byte order mark
    return decoder.decode(piece.content.tail).partition("\n")[2]
