"""A batch's messages become events for the families' open runs."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import repeat

import polars as pl

from logscope.families import FAMILIES
from logscope.ingest import bulk
from logscope.ingest.reading import Match, Reading
from logscope.match.engines import Engine
from logscope.records.unwrap import Record
from logscope.runs.assemble import Event, Placed, Stream
from logscope.runs.family import error_grammars, line_grammars
from logscope.runs.routing import route

_NUMBERS = {family.kind: number for number, family in enumerate(FAMILIES)}


class Events:
    """Each message is read twice, for what it says and for an error, so that no rule can hide one."""

    def __init__(self, frame: pl.DataFrame, records: list[Record], streams: list[Stream], engine: Engine) -> None:
        text = pl.when(pl.col("record").is_null(), pl.col("message") != "").then("message")
        texts = frame.select(text).to_series()
        self._lines = Reading(texts, line_grammars, engine)
        self._add_records(frame, records)
        self._errors = Reading(texts.set(self._lines.marked("harmless"), None), error_grammars, engine)
        opens = [r.trait(_opened, pl.Int64) for r in (self._lines, self._errors)]
        carried = pl.Series([s.current and _NUMBERS[s.current.run.kind] for s in streams], dtype=pl.Int64)
        routes = route(
            frame.select(
                "key",
                "line_no",
                opens=opens[0].fill_null(opens[1]),
                is_error=False,
                carried=carried.gather(frame["key"]),
            ),
            fallback=len(FAMILIES) - 1,
        )
        is_known = self._errors.match.is_not_null() | self._lines.trait(_needs_family, pl.Boolean).fill_null(False)
        # The first line whose run a later slice must decide.
        self.undecided_row: int | None = frame["row"].filter(routes["is_undecided"] & is_known).first()  # type: ignore[assignment]
        self._family = routes["family"]
        for reading in (self._lines, self._errors):
            reading.keep_to(self._family)

    def _add_records(self, frame: pl.DataFrame, records: list[Record]) -> None:
        by_rule = defaultdict(list)
        for place, number in frame.filter(pl.col("record") >= 0).select("place", "record").iter_rows():
            by_rule[records[number].rule].append((place, records[number].values))
        for rule, found in by_rule.items():
            owners = tuple(number for number, family in enumerate(FAMILIES) if rule in family.records.values())
            match = Match(rule, frozenset({"opener"}), owners, len(found), {"values": [values for _, values in found]})
            self._lines.add(match, [place for place, _ in found])

    def rules(self, frame: pl.DataFrame) -> pl.Series:
        """Each message's rule, as `lines.rule` shows it."""
        error, line = (
            r.trait(lambda match: match.rule, pl.String).head(len(frame)) for r in (self._errors, self._lines)
        )
        other = pl.when(pl.col("record") == -1).then(pl.lit("json")).when(pl.col("message") == "").then(pl.lit("blank"))
        return frame.select(rule=pl.coalesce(error, line, other)).to_series()

    def progress_frames(self, frame: pl.DataFrame) -> pl.DataFrame | None:
        """Bars are too many for Python, so they stay in Polars."""
        for number, match in enumerate(self._lines.matches):
            if match.rule == "progress_frame" and isinstance(match.fields, pl.DataFrame):
                is_bar = (self._lines.match.head(len(frame)) == number) & frame["run_id"].is_not_null()
                values = bulk.frame_values(match.fields)[self._lines.offset.head(len(frame)).filter(is_bar)]
                return frame.select("run_id", "line_no", "stage").filter(is_bar).hstack(values)
        return None

    def in_order(self, frame: pl.DataFrame) -> Iterator[Placed]:
        """`frame` may be only the start of the batch, where its end is held back."""
        events: list[Event] = []
        places = frame.select("key", "place", "line_no", "position", "logged_at", family=self._family.head(len(frame)))
        wanted = pl.concat(_wanted(reading, places, events) for reading in (self._lines, self._errors))
        wanted = wanted.sort("place", maintain_order=True)
        keys, messages, lines, positions, times, numbers = (column.to_list() for column in wanted)
        return zip(keys, messages, lines, positions, times, map(events.__getitem__, numbers), strict=True)


def _opened(match: Match) -> int | None:
    return match.owners[0] if "opener" in match.marks else None


def _needs_family(match: Match) -> bool:
    return "waits" in match.marks or len(match.owners) < len(FAMILIES)


def _wanted(reading: Reading, places: pl.DataFrame, events: list[Event]) -> pl.DataFrame:
    """The messages that a handler takes, and those that begin a run. Adds their events to `events`."""
    hits = places.with_columns(match=reading.match.head(len(places)), offset=reading.offset.head(len(places)))
    hits = hits.drop_nulls(["family", "match"])
    kinds = []
    for family_number, number in hits.select("family", "match").unique().rows():
        family, match = FAMILIES[family_number], reading.matches[number]
        handler, may_begin = family.handlers.get(match.rule), bool(match.marks & {"opener", "waits"})
        if not (handler or may_begin):
            continue
        has_arguments = bool(handler and handler.parameters)
        kinds.append((family_number, number, len(events), int(has_arguments), bool(handler), may_begin))
        if handler and has_arguments:
            arguments = zip(
                *(match.column(name, default) for name, default in handler.parameters.items()), strict=False
            )
            events += zip(repeat(family, match.count), repeat(handler.method), arguments, repeat(may_begin))
        else:
            events.append((family, handler.method if handler else None, (), may_begin))
    schema = {"family": pl.Int64, "match": pl.UInt32, "first": pl.Int64, "step": pl.Int64}
    table = pl.DataFrame(kinds, schema=schema | {"acts": pl.Boolean, "may_begin": pl.Boolean}, orient="row")
    beginning = pl.when("may_begin").then("family")
    changes_family = beginning.ne_missing(beginning.forward_fill().shift().over("key"))
    return (
        hits.join(table, on=["family", "match"], maintain_order="left")
        .filter(pl.col("acts") | changes_family)
        .select("key", "place", "line_no", "position", "logged_at", pl.col("first") + pl.col("step") * pl.col("offset"))
    )
