"""Stalls in progress bars, found over a whole batch of frames at once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import polars as pl

from logscope.diagnose.findings import Found, Rule
from logscope.tables.core import Finding, Loss, Run, Stage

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


_ADVICE = "Look at what is read or written there: a shard's end, a very large tensor, or slow storage."


def stalls(frames: pl.DataFrame) -> Iterator[tuple[Finding, Loss]]:
    """`frames` are in log order. A stall is reported at the frame that ends it."""
    before = pl.col("line_no", "done", "elapsed_s", "rate_per_s").shift().over("run_id", "label")
    gap = pl.col("elapsed_s") - pl.col("elapsed_s_before")
    expected = (pl.col("done") - pl.col("done_before")) / pl.col("rate_per_s_before")
    is_even = (~pl.col("label").str.contains(_UNEVEN_WORK)).fill_null(pl.col("stage").is_not_null())
    found = frames.with_columns(before.name.suffix("_before")).filter(
        is_even, expected >= 0, gap - expected > _SHORTEST_S, gap > _LEAST_FACTOR * expected
    )
    columns = ("run_id", "line_no", "line_no_before", "stage", "label", "done_before", "done", "total")
    rows = found.select(*columns, gap, expected.alias("expected")).rows()
    for run_id, line, line_before, stage, label, start, end, total, seconds, expected_s in rows:
        bar, tenths = label or "Progress", round(10 * end / total) if total else 0
        stall = Found(
            line,
            f"{bar} stalled for about {seconds:.0f} s between {start:,} and {end:,} of {total or 0:,}.",
            _ADVICE,
            [line_before],
            subject=stage,
            signature=f"{stage} {tenths}",  # its place
            scope="stage" if stage else None,
            severity="note" if "shards" in bar and seconds < _SHORTEST_BETWEEN_SHARDS_S else None,
        )
        reason = f"A progress bar{f' in {stage}' if stage else ''} stalled at about {10 * tenths}%."
        yield (
            STALL.finding(run_id, stall),
            Loss(run_id, line, "stall", round(seconds - expected_s, 3), True, reason, _ADVICE),
        )


def settled(waiting: list[Loss], runs: Sequence[Run], stages: Sequence[Stage]) -> tuple[list[Loss], list[Loss]]:
    """The stalls that the closed `runs` lost, and those of runs that are still open.

    One in a run that failed, or in a stage that was retried, is within a loss that is counted already.
    """
    outcomes, whole = {run.run_id: run.outcome for run in runs}, defaultdict(list)
    for stage in stages:
        if stage.duration_s and not stage.retries and outcomes.get(stage.run_id) != "failed":
            whole[stage.run_id].append(range(stage.line_no, (stage.end_line_no or 0) + 1))
    lost = [loss for loss in waiting if any(loss.line_no in lines for lines in whole.get(loss.run_id, ()))]
    return lost, [loss for loss in waiting if loss.run_id not in outcomes]
