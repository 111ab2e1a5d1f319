"""A batch's messages become events for the families' open runs."""

from collections.abc import Iterator
from datetime import datetime
from itertools import repeat

import polars as pl

from logscope.ingest import bulk
from logscope.ingest.messages import Messages
from logscope.match.engines import Engine, distinct
from logscope.match.grammar import builtin
from logscope.runs.assemble import GRAMMARS, Event, handler_for


def match(
    frame: pl.DataFrame, messages: Messages, engine: Engine
) -> tuple[pl.DataFrame, list[Event], pl.DataFrame | None]:
    """Give each message its `rule`, its `event` among the events, and its `bar` among the frames' values."""
    texts, places = distinct(frame["message"])
    events: list[Event] = []
    found, frame_values = [], None
    for rule, fields in engine(texts, [builtin(name) for name in GRAMMARS]):
        handler = handler_for(rule.name, rule.grammar)
        event = pl.lit(len(events) if handler else None, pl.Int64)
        bar = pl.lit(None, pl.Int64)
        if handler and handler.parameters:
            event = pl.int_range(len(events), len(events) + len(fields))
            given = {"text": texts.gather(fields["index"]), "rule": repeat(rule.name)}
            columns = [
                fields[name] if name in rule.groups else given.get(name, repeat(None)) for name in handler.parameters
            ]
            values = (column.to_list() if isinstance(column, pl.Series) else column for column in columns)
            events += zip(repeat(handler, len(fields)), zip(*values, strict=False), strict=False)
        elif handler:
            events.append((handler, ()))
        if rule.name == "progress_frame":
            frame_values, bar = bulk.frame_values(fields), pl.int_range(pl.len())
        acts, starts = bool(handler and handler.method), bool(handler and handler.starts_runs)
        found.append(fields.select("index", rule=pl.lit(rule.name), event=event, bar=bar, acts=acts, starts=starts))
    schema = {
        "index": pl.UInt32,
        "rule": pl.String,
        "event": pl.Int64,
        "bar": pl.Int64,
        "acts": pl.Boolean,
        "starts": pl.Boolean,
    }
    of_text = (
        pl.DataFrame({"blank": texts == ""})
        .with_row_index()
        .join(pl.concat([pl.DataFrame(schema=schema), *found]), on="index", how="left", maintain_order="left")
        .with_columns(rule=pl.when("blank").then(pl.lit("blank")).otherwise("rule"))
        .drop("index", "blank")
    )
    frame = frame.hstack(of_text[places])
    if frame["record"].is_not_null().any():
        frame = _with_records(frame, messages, events)
    return frame, events, frame_values


def _with_records(frame: pl.DataFrame, messages: Messages, events: list[Event]) -> pl.DataFrame:
    record, first = pl.col("record"), len(events)
    for item in messages.records:
        handler = handler_for(item.rule, None)
        assert handler is not None
        events.append((handler, (item.values,)))
    names = dict(enumerate(item.rule for item in messages.records)) | {-1: "json"}
    is_json = record.is_not_null()
    return frame.with_columns(
        rule=pl.when(is_json).then(record.replace_strict(names, default=None)).otherwise("rule"),
        event=pl.when(is_json).then(record + first).otherwise("event"),
        **{name: pl.when(is_json).then(record >= 0).otherwise(name) for name in ("acts", "starts")},
    )


def in_order(frame: pl.DataFrame, events: list[Event]) -> Iterator[tuple[int, int, int, datetime | None, Event]]:
    """The events that a method takes, and each stream's first known line, which opens its run."""
    wanted = frame.select("key", "place", "line_no", "logged_at", "event", "acts", "starts").filter(
        pl.col("acts") | pl.col("starts")
    )
    wanted = wanted.filter(pl.col("acts") | pl.when("starts").then("key").is_first_distinct())
    keys, places, lines, times, numbers = (wanted.to_series(column).to_list() for column in range(5))
    return zip(keys, places, lines, times, map(events.__getitem__, numbers), strict=True)
