"""A batch's lines become bare messages: prefixes peeled, JSON unwrapped."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from logscope.families import FAMILIES
from logscope.match.engines import Engine
from logscope.match.prefixes import parse_level, parse_time, peel
from logscope.records import documents
from logscope.records.unwrap import Record, unwrap

_MOST_WRAPPINGS = 3
_RECORD_RULES = {key: rule for family in FAMILIES for key, rule in family.records.items()}
_WRAPPED = {
    "place": pl.UInt32,
    "message": pl.String,
    "stamp": pl.String,
    "own_level": pl.String,
    "own_stream": pl.String,
}


@dataclass
class Messages:
    """`frame` has a row for each message, in order. `record` indexes `records`; -1 marks other lines of JSON."""

    frame: pl.DataFrame
    records: list[Record] = field(default_factory=list)
    # The chunk, first row and last row of each value that spans lines, and whether the value is whole.
    spans: list[tuple[int, int, int, bool]] = field(default_factory=list)


def from_lines(lines: pl.DataFrame, engine: Engine) -> Messages:
    messages = Messages(peel(lines, engine).with_columns(record=pl.lit(None, pl.Int64)))
    for _ in range(_MOST_WRAPPINGS):
        if not _unwrap_once(messages, engine):
            break
    return messages


def _unwrap_once(messages: Messages, engine: Engine) -> bool:
    """Whether log text came out, which may hold JSON again."""
    frame = messages.frame.with_row_index("place")
    text = pl.col("message")
    is_free = pl.col("record").is_null()
    openers = frame.filter(text.str.starts_with("{") | text.str.starts_with("[")).filter(
        is_free, text.str.contains(documents.OPENS_DOCUMENT)
    )
    if openers.is_empty():
        return False
    streams = (
        frame.join(
            openers.select("chunk", "stream").unique(), on=["chunk", "stream"], how="semi", maintain_order="left"
        )
        .filter(is_free)
        .group_by("chunk", "stream", maintain_order=True)
        .agg("place", "row", "message")
    )
    taken: list[int] = []
    wrapped: list[tuple[Any, ...]] = []
    for chunk, _, places, rows, texts in streams.iter_rows():
        for document in documents.find(texts):
            if document.last > document.first or document.value is None:
                messages.spans.append((chunk, rows[document.first], rows[document.last], document.value is not None))
            items = list(unwrap(document, texts, _RECORD_RULES))
            if items:
                taken += places[document.first : document.last + 1]
            for item in items:
                place = places[item.place]
                if isinstance(item, Record):
                    messages.records.append(item)
                    wrapped.append((place, "", None, None, "", len(messages.records) - 1))
                else:
                    stamp, level = (None if value is None else str(value) for value in (item.stamp, item.level))
                    wrapped.append((place, item.text, stamp, level, item.stream, None))
    if not wrapped:
        return False
    found = pl.DataFrame(wrapped, schema=_WRAPPED | {"record": pl.Int64}, orient="row")
    inner = frame[found["place"]].with_columns(
        found["message"],
        found["record"],
        stream=pl.col("stream") + found["own_stream"],
        logged_at=found.select(parse_time(pl.col("stamp")))
        .to_series()
        .fill_null(frame["logged_at"].gather(found["place"])),
        level=found.select(parse_level(pl.col("own_level")))
        .to_series()
        .fill_null(frame["level"].gather(found["place"])),
    )
    rest = frame.with_columns(frame["record"].clone().scatter(sorted(taken), -1)).filter(
        ~pl.col("place").is_in(found["place"].implode())
    )
    messages.frame = pl.concat([rest, peel(inner, engine)]).sort("place", maintain_order=True).drop("place")
    return found["record"].has_nulls()
