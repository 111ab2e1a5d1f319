"""A batch's lines become bare messages: entries put together, prefixes peeled, JSON unwrapped."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from logscope.parse.matching import Matcher
from logscope.parse.prefixes import parse_level, parse_time, peel
from logscope.parse.records import documents
from logscope.parse.records.layouts import Entry
from logscope.parse.records.unwrap import Record, unwrap

_MOST_WRAPPINGS = 3
# journalctl indents a message's later lines by the width of its prefix, which is at least this.
_JOURNAL_INDENT = " " * 20
_GIVEN = {"row": pl.UInt32, "message": pl.String, "stamp": pl.String, "stream": pl.String, "is_sequel": pl.Boolean}
_WRAPPED = {
    "place": pl.UInt32,
    "message": pl.String,
    "stamp": pl.String,
    "level": pl.String,
    "stream": pl.String,
    "clock_s": pl.Float64,
    "record": pl.Int64,
}


class Span(NamedTuple):
    """The rows of an entry or a JSON value that takes several lines."""

    chunk: int
    first: int
    last: int
    is_whole: bool  # False where lines that are yet to come may add to it


@dataclass
class Messages:
    """`frame` has a row for each message, in order. Its `record` indexes `records`; -1 marks other lines of JSON."""

    lines: pl.DataFrame
    frame: pl.DataFrame = field(default_factory=pl.DataFrame)
    records: list[Record] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    absorbed: list[int] = field(default_factory=list)  # the rows whose text went into another row's message
    unordered_chunks: set[int] = field(default_factory=set)  # only their times tell the order of their entries
    notices: list[tuple[int, str]] = field(default_factory=list)  # for the user, each with its chunk


def put_messages(
    messages: Messages, lines: pl.DataFrame, entries: Mapping[int, tuple[int, list[Entry]]], matcher: Matcher
) -> None:
    """Set `frame` from these lines. `entries` has, for some chunks, the first row and what stands for their lines."""
    messages.frame = lines
    if entries:
        _put_entries(messages, entries)
    messages.frame = peel(messages.frame, matcher.engine).with_columns(record=pl.lit(None, pl.Int64))
    if (messages.frame["stream"] != "").any():
        _attach_indented(messages)
    for _ in range(_MOST_WRAPPINGS):
        if not _unwrap_once(messages, matcher):
            break


def _put_entries(messages: Messages, entries: Mapping[int, tuple[int, list[Entry]]]) -> None:
    given: list[tuple[Any, ...]] = []
    for chunk, (first, found) in entries.items():
        for entry in found:
            rows = [first + place for place in entry.places]
            if len(rows) > 1 or not entry.is_whole:
                messages.spans.append(Span(chunk, min(rows), max(rows), entry.is_whole))
            texts = entry.text.rstrip("\n").split("\n", len(rows) - 1) if entry.text else []
            messages.absorbed += rows[len(texts) :]
            texts += [""] * (len(rows) - len(texts))
            for row, text in zip(rows, texts, strict=True):
                given.append((row, text, entry.stamp, entry.stream, row != rows[0]))
    rows_given = pl.DataFrame(given, schema=_GIVEN, orient="row").unique("row", keep="first")
    frame = messages.frame.join(rows_given, on="row", how="left", maintain_order="left", suffix="_given")
    times = parse_time(frame["stamp"])
    messages.frame = frame.select(
        "chunk",
        "row",
        "line_no",
        message=pl.coalesce("message_given", "message"),
        stream=pl.col("stream").fill_null(""),
        logged_at=times,
        outer_at=times,
        is_sequel=pl.col("is_sequel").fill_null(False),
    )


def _attach_indented(messages: Messages) -> None:
    """The later lines of a journal's message have no prefix, and belong to the process of the first."""
    is_indented = messages.lines["message"].str.starts_with(_JOURNAL_INDENT).gather(messages.frame["row"])
    if is_indented.any():
        frame = messages.frame.with_columns(is_later=(pl.col("stream") == "") & is_indented)
        is_later = pl.col("is_later")
        stream = pl.when(~is_later).then("stream").forward_fill().over("chunk").fill_null("")
        is_sequel = pl.col("is_sequel") | (is_later & (stream != ""))
        messages.frame = frame.with_columns(stream=stream, is_sequel=is_sequel).drop("is_later")


def _unwrap_once(messages: Messages, matcher: Matcher) -> bool:
    """Whether log text came out, which may hold JSON again."""
    frame = messages.frame.with_row_index("place")
    taken: list[int] = []
    wrapped: list[tuple[Any, ...]] = []
    for chunk, _, places, rows, texts in _streams_with_json(frame):
        for document in documents.find(texts):
            if document.last > document.first or document.value is None:
                is_whole = document.value is not None
                messages.spans.append(Span(chunk, rows[document.first], rows[document.last], is_whole))
            items = list(unwrap(document, texts, matcher.record_rules))
            if items:
                taken += places[document.first : document.last + 1]
            for place, item in items:
                if isinstance(item, Record):
                    messages.records.append(item)
                    wrapped.append((places[place], "", None, None, "", None, len(messages.records) - 1))
                    continue
                stamp, level = (None if value is None else str(value) for value in (item.stamp, item.level))
                wrapped.append((places[place], item.text, stamp, level, item.stream, item.clock_s, None))
                if item.is_unordered:
                    messages.unordered_chunks.add(chunk)
    if not wrapped:
        return False
    found = pl.DataFrame(wrapped, schema=_WRAPPED, orient="row")
    times = parse_time(found["stamp"])
    inner = frame[found["place"]].with_columns(
        found["message"],
        found["record"],
        stream=pl.col("stream") + found["stream"],
        logged_at=pl.coalesce(times, "logged_at"),
        outer_at=pl.coalesce("outer_at", times),
        level=pl.coalesce(parse_level(found["level"]), "level"),
        clock_s=pl.coalesce(found["clock_s"], "clock_s"),
    )
    rest = frame.with_columns(frame["record"].clone().scatter(sorted(taken), -1)).filter(
        ~pl.col("place").is_in(found["place"].implode())
    )
    messages.frame = pl.concat([rest, peel(inner, matcher.engine)]).sort("place", maintain_order=True).drop("place")
    return found["record"].has_nulls()


def _streams_with_json(frame: pl.DataFrame) -> list[tuple[Any, ...]]:
    is_free = pl.col("record").is_null()
    openers = frame.filter(frame["message"].str.contains(documents.OPENS_DOCUMENT)).filter(is_free)
    if openers.is_empty():
        return []
    return (
        frame.join(
            openers.select("chunk", "stream").unique(), on=["chunk", "stream"], how="semi", maintain_order="left"
        )
        .filter(is_free)
        .group_by("chunk", "stream", maintain_order=True)
        .agg("place", "row", "message")
        .rows()
    )
