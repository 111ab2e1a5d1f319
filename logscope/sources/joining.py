"""Whether one rotated file goes on where another ends."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from logscope.batch import Chunk, Options, ParserState, parse
from logscope.families import FAMILIES
from logscope.sources.decode import Decoder
from logscope.sources.identity import Piece
from logscope.tables.core import Source

_HEAD_BYTES = 64 << 10
_FILES_AT_ONCE = 200
# Threads write their stamps a little out of order.
_SLACK_S = 1
_WORK = ("http_requests", "requests", "stages", *(name for family in FAMILIES for name in family.work_tables))


@dataclass
class _Edge:
    """What the start of a file, or its end, shows."""

    clocks: dict[str, float | None] = field(default_factory=dict)  # its first times, or its last
    runs: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class Seams:
    """The starts and ends of one log's files. They are parsed in batches, and only if they are asked about."""

    pieces: Sequence[Piece]
    edges: dict[str, _Edge] = field(default_factory=dict)

    def continues(self, older: Piece, newer: Piece) -> bool:
        """True if the newer file begins in the middle of a run or of a process, and no clock steps back before it."""
        if not older.content.size or not newer.content.size:
            return False
        names = f"end of {older.label}", f"start of {newer.label}"
        if any(name not in self.edges for name in names):
            self.edges = _edges(self.pieces[self.pieces.index(older) :][:_FILES_AT_ONCE])
        end, start = (self.edges[name] for name in names)
        steps = {
            clock: after - before
            for clock, after in start.clocks.items()
            if after is not None and (before := end.clocks.get(clock)) is not None
        }
        if next(iter(steps.values()), 0) < -_SLACK_S:
            return False
        if not start.runs:
            return True
        first = start.runs[0]
        if (first["stream"] or "").endswith("]") and any(run["stream"] == first["stream"] for run in end.runs):
            return True  # the same process id
        if first["model"] is not None or first["is_launched"]:
            return False
        # An error and nothing else may be the whole log of another start, unless the process's own clock runs on.
        return first["outcome"] != "failed" or first["has_worked"] or steps.get("clock_s", -1) >= 0


def _edges(pieces: Sequence[Piece]) -> dict[str, _Edge]:
    texts = {f"end of {piece.label}": _tail(piece) for piece in pieces[:-1]}
    texts |= {f"start of {piece.label}": _head(piece) for piece in pieces[1:]}
    tables = parse([Chunk(ParserState(Source(name, name, 0)), text + "\n") for name, text in texts.items()], Options())
    edges = {name: _Edge() for name in texts}
    clocks = pl.col("logged_s", "clock_s").drop_nulls()
    lines = tables["lines"].with_columns(logged_s=pl.col("logged_at").dt.epoch("s"))
    at_edge = pl.when(pl.first("source_id").str.starts_with("end")).then(clocks.last()).otherwise(clocks.first())
    for row in lines.group_by("source_id").agg(at_edge).iter_rows(named=True):
        edges[row.pop("source_id")].clocks = row
    worked = {run_id for name in _WORK if name in tables for run_id in tables[name]["run_id"]}
    launched = set(tables["stages"].filter(name="launch")["run_id"]) if "stages" in tables else set()
    for run in tables["runs"].sort("line_no").iter_rows(named=True) if "runs" in tables else ():
        facts = {"has_worked": run["run_id"] in worked, "is_launched": run["run_id"] in launched}
        edges[run["source_id"]].runs.append(run | facts)
    return edges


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
