"""A batch's messages become events for the families' open runs."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import repeat

import polars as pl

from logscope.families import FAMILIES
from logscope.parse import bulk
from logscope.parse.engines import Engine
from logscope.parse.errors import PLACE, Errors
from logscope.parse.reading import Match, Reading, Texts
from logscope.parse.records.unwrap import Record
from logscope.parse.routing import route
from logscope.runs.assemble import Event, Placed, Stream
from logscope.runs.family import line_grammars

_NUMBERS = {family.kind: number for number, family in enumerate(FAMILIES)}
# JSON that holds no log text is searched for errors only where it is an answer's body or has an error's level.
_FAILED_JSON = r'(?i)^\{("error"|.*"(level|severity)": ?"(error|fatal|critical)")'
_CATCH_ALLS = {name for family in FAMILIES for name in family.catch_alls}


class Events:
    """`own` has the `row`, `rule` and `note` of each line that a user's rule makes a finding of."""

    def __init__(
        self, frame: pl.DataFrame, records: list[Record], streams: list[Stream], engine: Engine, own: pl.DataFrame
    ) -> None:
        texts, message = Texts(frame["message"]), pl.col("message")
        is_text = frame["record"].is_null() & (frame["message"] != "")
        self._lines = Reading(texts, is_text, line_grammars, engine)
        self._add_records(frame, records)
        self._own, is_own = own, frame["row"].is_in(own["row"].implode())
        is_body = frame.select((pl.col("record") == -1) & message.str.contains(_FAILED_JSON)).to_series()
        may_fail = (is_text | is_body.fill_null(False)) & ~self._lines.marked("harmless") & ~is_own
        self._errors = Errors(texts, may_fail, frame["level"], engine)
        readings = (self._lines, self._errors.shapes, self._errors.causes)
        carried = pl.Series([s.current and _NUMBERS[s.current.run.kind] for s in streams], dtype=pl.Int64)
        is_error = self._errors.is_error() | is_own
        routes = route(
            frame.select(
                "key",
                "line_no",
                opens=pl.coalesce(reading.trait(_opened, pl.Int64) for reading in readings),
                suggests=pl.coalesce(reading.trait(_suggested, pl.Int64) for reading in readings),
                is_error=is_error,
                carried=carried.gather(frame["key"]),
            ),
            fallback=len(FAMILIES) - 1,
        )
        waits = frame.select(pl.any_horizontal(is_error, *(r.trait(_needs_family, pl.Boolean) for r in readings)))
        # The first line whose run a later slice must decide.
        self.undecided_row: int | None = frame["row"].filter(routes["is_undecided"] & waits.to_series()).first()  # type: ignore[assignment]
        self._family = routes["family"]
        for reading in readings:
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
        line = self._lines.trait(lambda match: match.rule, pl.String)
        exact = self._lines.trait(lambda match: None if match.grammar in _CATCH_ALLS else match.rule, pl.String)
        cause, shape = self._errors.rules()
        other = pl.when(pl.col("record") == -1).then(pl.lit("json")).when(pl.col("message") == "").then(pl.lit("blank"))
        return frame.select(
            rule=pl.coalesce(*(r.head(len(frame)) for r in (cause, exact, shape, line)), other)
        ).to_series()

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
        places = frame.select(*PLACE, "row", "level", "message", family=self._family.head(len(frame)))
        # LM Studio puts a message's date on a line of its own above it.
        above = (
            pl.when((pl.col("message") == "") & (pl.col("key") == pl.col("key").shift(-1))).then("logged_at").shift()
        )
        places = places.with_columns(pl.col("logged_at").fill_null(above))
        # A line's error comes first, so that what else the line says can answer it.
        wanted = pl.concat(
            [
                self._errors.wanted(places, events),
                _own_wanted(self._own, places, events),
                *(_wanted(reading, places, events) for reading in (self._errors.shapes, self._lines)),
            ]
        )
        wanted = wanted.sort("place", maintain_order=True)
        keys, messages, lines, positions, times, clocks, numbers = (column.to_list() for column in wanted)
        return zip(keys, messages, lines, positions, times, clocks, map(events.__getitem__, numbers), strict=True)


def _opened(match: Match) -> int | None:
    return match.owners[0] if "opener" in match.marks else None


def _suggested(match: Match) -> int | None:
    return match.owners[0] if "suggests" in match.marks else None


def _needs_family(match: Match) -> bool:
    return "waits" in match.marks or len(match.owners) < len(FAMILIES)


def _own_wanted(own: pl.DataFrame, places: pl.DataFrame, events: list[Event]) -> pl.DataFrame:
    hits = (
        places.drop_nulls("family").join(own, on="row").sort("place").unique("row", keep="first", maintain_order=True)
    )
    first = len(events)
    for number, *arguments in hits.select("family", "rule", "note", "message").iter_rows():
        events.append((FAMILIES[number], FAMILIES[number].run.on_own_rule, tuple(arguments), True))
    return hits.select(*PLACE, first=pl.int_range(first, len(events)))


def _wanted(reading: Reading, places: pl.DataFrame, events: list[Event]) -> pl.DataFrame:
    """The messages that a handler takes, and those that begin a run. Adds their events to `events`."""
    hits = places.select(
        *PLACE, "family", match=reading.match.head(len(places)), offset=reading.offset.head(len(places))
    )
    hits = hits.drop_nulls(["family", "match"])
    kinds = []
    for family_number, number in hits.select("family", "match").unique().rows():
        family, match = FAMILIES[family_number], reading.matches[number]
        handler, may_begin = family.handlers.get(match.rule), bool(match.marks & {"opener", "suggests", "waits"})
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
        .select(*PLACE, pl.col("first") + pl.col("step") * pl.col("offset"))
    )
