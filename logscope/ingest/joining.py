"""Whether one rotated file goes on where another ends."""

import polars as pl

from logscope.ingest.batch import Carry, Chunk, Options, parse
from logscope.ingest.identity import Piece
from logscope.read.decode import Decoder
from logscope.tables.core import Source

_HEAD_BYTES = 64 << 10
# Threads write their stamps a little out of order.
_SLACK_S = 1


def continues(older: Piece, newer: Piece) -> bool:
    """It does if it begins in the middle of a run, and no clock steps back between the two."""
    if not older.content.size or not newer.content.size:
        return False
    end = Decoder(older.content.encoding)
    end.decode(older.content.head[:2])  # a byte order mark
    texts = {"older": end.decode(older.content.tail).partition("\n")[2], "newer": _head(newer).rpartition("\n")[0]}
    chunks = [Chunk(Carry(Source(name, name, 0)), text + "\n") for name, text in texts.items()]
    tables = parse(chunks, Options())
    runs = tables["runs"].filter(source_id="newer").sort("line_no") if "runs" in tables else None
    if runs is not None and len(runs) and runs["model"][0] is not None:
        return False
    lines = tables["lines"].with_columns(logged_s=pl.col("logged_at").dt.epoch("s"))
    for clock in ("logged_s", "clock_s"):
        before, after = (lines.filter(source_id=name)[clock].drop_nulls() for name in texts)
        if len(before) and len(after):
            return bool(after[0] >= before[-1] - _SLACK_S)
    return True


def _head(piece: Piece) -> str:
    decoder, text = Decoder(piece.content.encoding), ""
    with piece.opened() as stream:
        while len(text) < _HEAD_BYTES and (block := stream.read(_HEAD_BYTES)):  # it may begin with a hole
            text += decoder.decode(block)
    return text
