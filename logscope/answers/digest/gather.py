"""Put a digest together."""

from datetime import datetime

import polars as pl

from logscope.answers.digest import window as windows
from logscope.answers.digest.failures import failure_items
from logscope.answers.digest.items import CHANGES, Digest, Item
from logscope.answers.digest.speeds import speed_items
from logscope.store.reader import Reader


def digest(reader: Reader, since: datetime | None, until: datetime | None) -> Digest:
    stored, failures = (reader.select(query, timeout_s=3600) for query in (windows.RUNS, windows.FAILURES))
    runs = stored.drop_nulls("started_at")
    if runs.is_empty():
        return Digest(since=None, until=None, undated_runs=stored.height)
    newest = runs.select(pl.max("started_at")).item()
    window = windows.choose(since, until, windows.latest(runs, failures))
    sides = windows.on_each_side(runs, window)
    now, earlier = sides.filter(is_now=True), sides.filter(is_now=False)
    items = [*failure_items(reader, sides, failures, window), *speed_items(reader, runs, window)]
    return Digest(
        since=window.since,
        until=window.until,
        runs=now.height,
        failed=now.filter(outcome="failed").height,
        never_ready=now.filter("never_ready").height,
        earlier_runs=earlier.height,
        earlier_failed=earlier.filter(pl.col("ended_at") < window.first, outcome="failed").height,
        undated_runs=stored.height - runs.height,
        newest_run_at=newest,
        items=sorted(items, key=_priority),
    )


def _priority(item: Item) -> tuple[int, bool, float, str]:
    """By the kind of change; then what nobody has noted comes first, and what touches the most runs."""
    if item.unit == "share":
        weight = item.runs or item.before
    else:
        weight = item.runs * (max(item.now, item.before) / min(item.now, item.before) - 1)
    return CHANGES.index(item.change), item.note is not None, -weight, item.subject
