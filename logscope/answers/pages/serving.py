"""The rows behind the charts of a server's run."""

import heapq
from datetime import datetime
from typing import Any, NamedTuple

import polars as pl

from logscope.answers.traffic import OUTCOMES
from logscope.store.reader import Reader

_MOST_STRETCHES = 500
_BY_LINE = "Line of the log (it gives no time for these)"


class Requests(NamedTuple):
    rows: pl.DataFrame  # in order; `begin` and `end` place each on the axis
    axis: str  # what those two are


def requests(reader: Reader, run_id: str) -> Requests:
    """Placed by date, else by the run's clock, else by line. An unfinished request runs to the end of the last."""
    query = """SELECT outcome, status, error, slot, started_at, input_tokens, output_tokens, line_no, end_line_no,
            total_ms / 1000 AS latency_s, queue_ms / 1000 AS queued_s, total_has_wait, full_ms,
            coalesce(start_s, end_s - total_ms / 1000, end_s) AS from_s,
            coalesce(end_s, start_s + total_ms / 1000) AS to_s
        FROM requests WHERE run_id = ? ORDER BY from_s, line_no"""
    rows = reader.select(query, [run_id]).rechunk().with_row_index("request", offset=1)
    has_clock = rows["from_s"].count() > 0
    begin, end = (pl.col("from_s"), pl.col("to_s")) if has_clock else (pl.col("line_no"), pl.col("end_line_no"))
    is_open = (pl.col("outcome") == "unfinished") & begin.is_not_null()
    end = pl.coalesce(pl.when(is_open).then(pl.coalesce(end, begin).max()), end, begin)
    served = pl.when(has_clock).then((begin + pl.col("queued_s")).clip(upper_bound=end)).fill_null(begin)
    full_s = pl.when(has_clock, pl.col("full_ms") > 0).then(pl.col("full_ms") / 1000)
    places = {"begin": begin, "served": served, "end": end, "full_until": served + full_s}
    if dated := _dated_moment(reader, run_id, rows):
        date, seconds = dated
        places = {name: date + pl.duration(milliseconds=1000 * (place - seconds)) for name, place in places.items()}
    axis = "Time" if dated else "Time on the run's clock (s)" if has_clock else _BY_LINE
    return Requests(rows.with_columns(**places), axis)


def _dated_moment(reader: Reader, run_id: str, rows: pl.DataFrame) -> tuple[datetime, float] | None:
    """One moment as a date and on the run's clock: a request's start, or else the line of its answer."""
    for date, seconds in rows["started_at", "from_s"].drop_nulls().head(1).iter_rows():
        return date, seconds
    query = "SELECT logged_at FROM lines WHERE run_id = ? AND line_no = ? AND logged_at IS NOT NULL"
    for line_no, seconds in rows.select(pl.coalesce("end_line_no", "line_no"), "to_s").drop_nulls().head(1).iter_rows():
        for (date,) in reader.tuples(query, [run_id, line_no]):
            return date, seconds
    return None


def has_whole_seconds(rows: pl.DataFrame) -> bool:
    """Whether requests that are timed exactly end on a clock that ticks once a second, as Ollama's do."""
    ends = rows["to_s"].filter(rows["latency_s"] > 0).drop_nulls()
    return len(ends) > 1 and bool((((ends - ends[0]) * 1000).round() % 1000 == 0).all())


def with_lanes(rows: pl.DataFrame, *, by_outcome: bool = False) -> pl.DataFrame:
    """A request's lane is its slot. Those with no slot get as many lanes as keep them from hiding each other.

    `by_outcome` gives each outcome but ok one lane of its own, below those.
    """
    busy: list[tuple[Any, int]] = []
    free: list[int] = []
    lanes = []
    for slot, outcome, start, end in rows["slot", "outcome", "begin", "end"].iter_rows():
        if by_outcome and outcome != "ok":
            lanes.append((outcome.capitalize(), [2, OUTCOMES.index(outcome)]))
        elif slot is None:
            while busy and busy[0][0] <= start:
                heapq.heappush(free, heapq.heappop(busy)[1])
            lane = heapq.heappop(free) if free else len(busy) + 1
            heapq.heappush(busy, (end, lane))
            lanes.append(("No slot" if lane == 1 else f"No slot ({lane})", [1, lane]))
        else:
            lanes.append((f"Slot {slot}", [0, slot]))
    return rows.hstack(pl.DataFrame(lanes, {"lane": pl.String, "lane_order": pl.List(pl.Int64)}, orient="row"))


def in_flight(rows: pl.DataFrame) -> pl.DataFrame:
    """How many of the requests are under way from each moment on."""
    is_open = pl.col("outcome") == "unfinished"
    lasting = rows["outcome", "begin", "end"].filter((pl.col("end") > pl.col("begin")) | is_open).drop_nulls("begin")
    begun = lasting.select(place="begin", change=pl.lit(1))
    ended = lasting.select(place="end", change=pl.when(is_open).then(0).otherwise(-1))
    changes = begun.sort("place").merge_sorted(ended.sort("place"), "place")
    counts = changes.select("place", in_flight=pl.col("change").cum_sum())
    return counts.filter(pl.col("place").ne_missing(pl.col("place").shift(-1)))


def saturated(rows: pl.DataFrame) -> pl.DataFrame:
    """The stretches in which all slots were busy. Those too close for a chart to part them are one.

    `share` is how much of a stretch was busy.
    """
    spans = rows.select(begin="served", end="full_until").drop_nulls().sort("begin")
    least_gap = (pl.col("end").max() - pl.col("begin").min()) / _MOST_STRETCHES
    is_new = (pl.col("begin") - pl.col("end").shift() > least_gap).fill_null(True)
    share = (pl.col("end") - pl.col("begin")).sum() / (pl.max("end") - pl.min("begin"))
    stretches = spans.group_by(stretch=is_new.cum_sum()).agg(pl.min("begin"), pl.max("end"), share=share)
    return stretches.drop("stretch").sort("begin")


def load(reader: Reader, run_id: str) -> tuple[pl.DataFrame, str]:
    """A row for each figure of each load sample, and what its `place` is."""
    query = """SELECT logged_at, line_no, engine, running, waiting, 100 * kv_used AS "KV cache in use",
            100 * cache_hit_rate AS "cache hits", prompt_tokens_per_s AS prompt, output_tokens_per_s AS output
        FROM load_samples WHERE run_id = ? ORDER BY line_no"""
    samples = reader.select(query, [run_id])
    place, axis = ("logged_at", "Time") if samples["logged_at"].count() else ("line_no", _BY_LINE)
    figures = samples.unpivot(index=["logged_at", "line_no", "engine"], variable_name="figure").drop_nulls("value")
    named = pl.concat_str("figure", "engine", separator=", engine ", ignore_nulls=True)
    series = named if samples["engine"].drop_nulls().n_unique() > 1 else pl.col("figure")
    return figures.select("figure", "value", "line_no", series=series, place=place), axis
