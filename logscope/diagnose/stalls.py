"""Stalls in progress bars, found over a whole batch of frames at once."""

import polars as pl

from logscope.diagnose.findings import Found, Rule
from logscope.tables.core import Finding

STALL = Rule(
    "stall",
    "stall",
    "warning",
    "A progress bar stood still: a gap over 5 s longer than its last rate explains, and 5 times as long.",
)
_SHORTEST_S = 5
_LEAST_FACTOR = 5
# A model's shards differ in size, so a shorter gap between two of them is only a note.
_SHORTEST_BETWEEN_SHARDS_S = 60
# These bars count requests or kernels, which take very different times and read nothing.
_UNEVEN_WORK = r"(?i)captur|compil|tuning|warm|prompts|requests|conversations"


def stalls(frames: pl.DataFrame) -> list[Finding]:
    """`frames` are in log order. A stall is reported at the frame that ends it."""
    before = pl.col("line_no", "done", "elapsed_s", "rate_per_s").shift().over("run_id", "label")
    gap = pl.col("elapsed_s") - pl.col("elapsed_s_before")
    expected = (pl.col("done") - pl.col("done_before")) / pl.col("rate_per_s_before")
    is_even = (~pl.col("label").str.contains(_UNEVEN_WORK)).fill_null(pl.col("stage").is_not_null())
    found = frames.with_columns(before.name.suffix("_before")).filter(
        is_even, expected >= 0, gap - expected > _SHORTEST_S, gap > _LEAST_FACTOR * expected
    )
    columns = ("run_id", "line_no", "line_no_before", "stage", "label", "done_before", "done", "total")
    return [
        STALL.finding(
            run_id,
            Found(
                line,
                f"{label or 'Progress'} stalled for about {seconds:.0f} s between {start:,} and {end:,} of "
                f"{total or 0:,}.",
                "Look at what is read or written there: a shard's end, a very large tensor, or slow storage.",
                [line_before],
                subject=stage,
                scope="stage" if stage else None,
                severity="note" if "shards" in (label or "") and seconds < _SHORTEST_BETWEEN_SHARDS_S else None,
            ),
        )
        for run_id, line, line_before, stage, label, start, end, total, seconds in found.select(*columns, gap).rows()
    ]
