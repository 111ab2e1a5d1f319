"""Turn stamps into UTC: give a year and a zone to those that have none."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby

import polars as pl

from logscope.parse import zones
from logscope.parse.prefixes import NO_YEAR, NO_ZONE_SHIFT
from logscope.tables.core import Source

_TIMES = ("logged_at", "outer_at")
_EARLIEST_DATE = datetime(1990, 1, 1)  # `outer_at` holds a time since boot as one in 1970
_FULL_DATE = pl.coalesce(pl.when(pl.col(name) >= _EARLIEST_DATE).then(name) for name in _TIMES)
_LARGEST_OFFSET = timedelta(hours=14)
_SPAN = pl.Duration("us")
_HALF_HOUR, _QUARTER_HOUR_US = timedelta(minutes=30), 900_000_000
# Two machines' clocks differ, and a file grows while it is read.
_SLACK = timedelta(minutes=5)
# Many programs write Z wherever they run, so only Ollama's shows the zone of its machine.
_OWN_OFFSET = r"^time=\S+(Z) |^\D{0,5}[0-9/-]{10}[T ][0-9:.,]{8,} ?([+-][0-9]{2}:?[0-9]{2})"


class OtherZone(Exception):
    """A later slice shows that the earlier ones were read in the wrong zone. `source` has the right one."""

    def __init__(self, source: Source) -> None:
        self.source = source


@dataclass
class Dating:
    """What one slice of a source tells the next about its dates."""

    last_full: datetime | None = None  # the last stamp that had a year
    last: datetime | None = None  # the last stamp, in UTC
    offset: timedelta | None = None  # as the log last showed it


def in_utc(
    frame: pl.DataFrame, texts: pl.Series, sources: Sequence[Source], states: Sequence[Dating], usual: tuple[str, str]
) -> pl.DataFrame:
    """Also notes in each source its zone and its last date.

    `texts` are the lines, by `row`. `usual` is the user's zone or else this machine's, and which of the two it is.
    """
    is_dated = frame["logged_at"].is_not_null()
    if not is_dated.any():
        return frame
    at, is_local = pl.col(_TIMES), pl.col(_TIMES) < datetime(1000, 1, 1)
    is_uptime = frame["outer_at"].is_between(datetime(1970, 1, 1), _EARLIEST_DATE).fill_null(False)
    rows = frame.select("chunk", "row", "logged_at", outer_at=pl.when(~is_uptime).then("outer_at")).filter(is_dated)
    rows = rows.with_columns(pl.col("outer_at").fill_null(pl.col("logged_at"))).with_columns(
        pl.when(is_local & (at > datetime(NO_YEAR + 1, 1, 1))).then(at + NO_ZONE_SHIFT).otherwise(at),
        is_local.name.suffix("_is_local"),
    )
    rows = _with_zones(_with_years(rows, sources, states), texts, sources, states, usual)
    ends = rows.group_by("chunk").agg(last=pl.last("outer_at"), latest=pl.max("logged_at"))
    for chunk, last, latest in ends.iter_rows():
        states[chunk].last = last
        sources[chunk].last_logged_at = max(latest, sources[chunk].last_logged_at or latest)
    logged, outer = (frame[name].clone().scatter(is_dated.arg_true(), rows[name]) for name in _TIMES)
    return frame.with_columns(logged, frame["outer_at"].zip_with(is_uptime | frame["outer_at"].is_null(), outer))


def _of_chunks(rows: pl.DataFrame, values: Sequence[object], dtype: pl.DataType) -> pl.Series:
    return pl.Series(values, dtype=dtype).gather(rows["chunk"])


def _with_years(rows: pl.DataFrame, sources: Sequence[Source], states: Sequence[Dating]) -> pl.DataFrame:
    """A stamp with no year gets the one that puts it nearest to the log's last full date, or else to its next.

    In a log with no full date, it gets the latest year that does not put it after the file's own date.
    """
    at, no_year = pl.col(_TIMES), datetime(NO_YEAR + 1, 1, 1)
    earlier = _of_chunks(rows, [state.last_full for state in states], pl.Datetime("us"))
    for chunk, last in rows.group_by("chunk").agg(_FULL_DATE.drop_nulls().last()).iter_rows():
        states[chunk].last_full = last or states[chunk].last_full
        sources[chunk].is_year_guessed |= states[chunk].last_full is None
    if not any((rows[name] < no_year).any() for name in _TIMES):
        return rows
    ends = [(source.guessed_end or source.modified_at or datetime.now()) + timedelta(days=1) for source in sources]
    near = pl.coalesce(_FULL_DATE.forward_fill().over("chunk"), earlier, _FULL_DATE.backward_fill().over("chunk"))
    limits = pl.coalesce(near + timedelta(days=183), _of_chunks(rows, ends, pl.Datetime("us")))
    limit = pl.lit(rows.select(limits).to_series())
    is_later = at.dt.month().cast(pl.Int32) * 100 + at.dt.day() > limit.dt.month().cast(pl.Int32) * 100 + limit.dt.day()
    moved = at.dt.offset_by((limit.dt.year() - NO_YEAR - is_later.cast(pl.Int32)).cast(pl.String) + "y")
    return rows.with_columns(pl.when(at < no_year).then(moved).otherwise(at))


def _gap(later: pl.Expr, earlier: pl.Expr) -> pl.Expr:
    """The offset between two stamps of one line. NULL if they are not the same moment in two zones."""
    gap = later - earlier
    offset = ((gap.dt.total_microseconds() / _QUARTER_HOUR_US).round().cast(pl.Int64) * _QUARTER_HOUR_US).cast(_SPAN)
    return pl.when(offset.abs() <= _LARGEST_OFFSET, (gap - offset).abs() <= _SLACK).then(offset)


def _with_zones(
    rows: pl.DataFrame, texts: pl.Series, sources: Sequence[Source], states: Sequence[Dating], usual: tuple[str, str]
) -> pl.DataFrame:
    """The zone is that of each line's outermost stamp. One inside it is the same moment, whatever its own zone."""
    inner, outer = pl.col("logged_at"), pl.col("outer_at")
    is_inner_local, is_outer_local = pl.col("logged_at_is_local"), pl.col("outer_at_is_local")
    rows = _with_shown_offsets(rows, texts, states)
    has_zone = _of_chunks(rows, [source.zone is not None for source in sources], pl.Boolean())
    local = rows.filter(is_inner_local | is_outer_local | has_zone)
    if local.is_empty():
        return rows
    facts = local.group_by("chunk").agg(pl.col("shown").drop_nulls().first(), outer.filter(is_outer_local).max())
    known = {chunk: sources[chunk].zone or usual[0] for chunk in facts["chunk"]}
    facts = facts.with_columns(in_zone=_converted(facts["outer_at"], facts["chunk"].replace_strict(known)))
    for chunk, shown, latest, in_zone in facts.iter_rows():
        _choose_zone(sources[chunk], usual, shown, latest, in_zone)
    zone = _of_chunks(rows, [source.zone or "UTC" for source in sources], pl.String())
    is_given = _of_chunks(rows, [source.zone_from == "option" for source in sources], pl.Boolean())
    by_zone = {name: _in_order(rows, name, zone, states) for name in _TIMES}
    shown = pl.when(~is_given).then("shown")
    outer = pl.when(is_outer_local).then(pl.coalesce(outer - shown, by_zone["outer_at"])).otherwise(outer)
    aligned = pl.when(is_outer_local | ~is_given).then(inner - _gap(inner, outer))
    inner = pl.when(is_inner_local).then(pl.coalesce(aligned, inner - shown, by_zone["logged_at"])).otherwise(inner)
    return rows.with_columns(logged_at=inner, outer_at=outer)


def _with_shown_offsets(rows: pl.DataFrame, texts: pl.Series, states: Sequence[Dating]) -> pl.DataFrame:
    """Adds `shown`: the offset that the log last showed, or else shows next.

    A line shows it by one stamp with a zone and one without, or by a stamp with an offset of its own.
    """
    is_local, is_inner_local = rows["outer_at_is_local"], rows["logged_at_is_local"]
    # Reading every line's text is slow, so only those beside a stamp with no zone are read, and each chunk's last.
    is_beside = is_local.shift(1, fill_value=False) | is_local.shift(-1, fill_value=False)
    places = (~is_local & (is_beside | rows["chunk"].is_last_distinct())).arg_true()
    found = texts.gather(rows["row"].gather(places)).str.extract_groups(_OWN_OFFSET).struct.unnest()
    names = found["1"].replace("Z", "UTC").fill_null(found["2"])
    offsets = names.replace_strict({n: zones.offset_of(n) for n in names.drop_nulls().unique()}, default=None)
    own = pl.Series(dtype=_SPAN).extend_constant(None, len(rows)).scatter(places, offsets.cast(_SPAN))
    gap = _gap(pl.col("outer_at"), pl.col("logged_at"))
    paired = pl.when(is_local != is_inner_local).then(pl.when(is_local).then(gap).otherwise(-gap))
    rows = rows.with_columns(shown=pl.coalesce(paired, own))
    earlier, shown = _of_chunks(rows, [state.offset for state in states], _SPAN), pl.col("shown")
    for chunk, offset in rows.drop_nulls("shown").group_by("chunk").agg(shown.last()).iter_rows():
        states[chunk].offset = offset
    if not (is_local | is_inner_local).any():
        return rows
    filled = pl.coalesce(shown.forward_fill().over("chunk"), earlier, shown.backward_fill().over("chunk"))
    return rows.with_columns(shown=filled)


def _choose_zone(
    source: Source, usual: tuple[str, str], shown: timedelta | None, latest: datetime | None, in_zone: datetime | None
) -> None:
    """`latest` is the latest stamp as written, and `in_zone` that in UTC, by the source's zone or else the usual."""
    before = source.zone
    zone, origin = (before, source.zone_from) if before else usual
    if origin in ("option", "log"):
        pass
    elif shown is not None:
        zone, origin = zones.named(shown), "log"
    elif latest and in_zone and source.modified_at and in_zone > source.modified_at + _SLACK:
        # UTC, or else the nearest zone east of it in which the file's date is not too early.
        least = max(0, -((source.modified_at + _SLACK - latest) // _HALF_HOUR)) * _HALF_HOUR
        if least <= _LARGEST_OFFSET:
            zone, origin = zones.named(least), "file date"
    source.zone, source.zone_from = zone, origin
    if source.line_count and before not in (None, zone):
        raise OtherZone(source)


def _converted(times: pl.Series, zone: pl.Series, *, second_time: bool = False) -> pl.Series:
    for name in zone.unique():
        times = zones.to_utc(times, name, second_time=second_time).zip_with(zone == name, times)
    return times


def _in_order(rows: pl.DataFrame, column: str, zone: pl.Series, states: Sequence[Dating]) -> pl.Series:
    """A column's stamps in UTC. In the hour that the clocks repeat, each is read so that time goes on with no leap."""
    first, second = (_converted(rows[column], zone, second_time=again) for again in (False, True))
    chunks, times = rows["chunk"], first.clone()
    for _, run in groupby(enumerate((first != second).arg_true()), lambda pair: (pair[1] - pair[0], chunks[pair[1]])):
        places = [place for _, place in run]
        start, end, chunk = places[0], places[-1], chunks[places[0]]
        before = first[start - 1] if start and chunks[start - 1] == chunk else states[chunk].last
        after = first[end + 1] if end + 1 < len(rows) and chunks[end + 1] == chunk else None
        read, last = [], before or first[start]
        for place in places:
            read.append(last := first[place] if first[place] > last - _HALF_HOUR else second[place])
        if after and last == first[end] and (not before or after - second[end] < first[start] - before):
            read = second.gather(places).to_list()
        times.scatter(places, pl.Series(read, dtype=times.dtype))
    return times
