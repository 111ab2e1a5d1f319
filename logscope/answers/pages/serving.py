"""The rows behind the charts of a server's run."""

import heapq

import polars as pl

from logscope.store.reader import Reader


def requests(reader: Reader, run_id: str) -> pl.DataFrame:
    """In order. Where the log gives one end of a request, or neither, `from_s` and `to_s` say what is known.

    An unfinished request runs to the last time that any request has.
    """
    query = """SELECT row_number() OVER (ORDER BY from_s, line_no) AS request, * FROM (
            SELECT outcome, status, error, slot, started_at, total_ms / 1000 AS latency_s, queue_ms / 1000 AS queued_s,
                input_tokens, output_tokens, line_no,
                coalesce(start_s, end_s - total_ms / 1000, end_s) AS from_s,
                coalesce(
                    end_s,
                    start_s + total_ms / 1000,
                    if(outcome = 'unfinished' AND start_s IS NOT NULL, max(coalesce(end_s, start_s)) OVER (), start_s)
                ) AS to_s
            FROM requests WHERE run_id = ?
        ) ORDER BY request"""
    return reader.select(query, [run_id])


def with_lanes(rows: pl.DataFrame) -> pl.DataFrame:
    """A request's lane is its slot. Those with no slot get as many lanes as keep them from hiding each other."""
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    lanes = []
    for slot, start, end in rows["slot", "from_s", "to_s"].iter_rows():
        if slot is None:
            while busy and busy[0][0] <= start:
                heapq.heappush(free, heapq.heappop(busy)[1])
            lane = heapq.heappop(free) if free else len(busy) + 1
            heapq.heappush(busy, (end, lane))
            lanes.append("No slot" if lane == 1 else f"No slot ({lane})")
        else:
            lanes.append(f"Slot {slot}")
    return rows.with_columns(lane=pl.Series(lanes, dtype=pl.String))


def in_flight(rows: pl.DataFrame) -> pl.DataFrame:
    """How many of the requests are under way from each moment on."""
    lasting = rows.filter(pl.col("to_s") > pl.col("from_s"))
    begun = lasting.select(time_s="from_s", change=pl.lit(1))
    ended = lasting.select(time_s="to_s", change=pl.when(pl.col("outcome") == "unfinished").then(0).otherwise(-1))
    changes = pl.concat([begun, ended]).group_by("time_s").sum().sort("time_s")
    return changes.select("time_s", in_flight=pl.col("change").cum_sum())
