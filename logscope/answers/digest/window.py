"""The digest's window, and the runs on either side of its start."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from logscope.answers.digest.shares import LEAST_RUNS
from logscope.answers.times import utc_now
from logscope.errors import LogscopeError
from logscope.store.schema import IS_COUNTED, IS_YEAR_DOUBTFUL

_USUAL_LENGTH = timedelta(hours=24)
_TICK = timedelta(microseconds=1)
RUNS = f"""SELECT run_id, kind, outcome, started_at, greatest(started_at, last_line_at) AS ended_at, gpu, s.model,
        build, run_id IN (SELECT run_id FROM never_ready) AS never_ready,
        date_inferred AND source_id IN (SELECT source_id FROM sources WHERE {IS_YEAR_DOUBTFUL}) AS is_doubtful
    FROM unique_runs JOIN run_setups s USING (run_id) LEFT JOIN (
        SELECT run_id, max(logged_at) AS last_line_at FROM lines WHERE logged_at IS NOT NULL GROUP BY run_id
    ) USING (run_id)"""
# A server that began last week can fail today, or go on failing. The evidence holds the lines of its repeats.
FAILURES = f"""WITH seen AS (
        SELECT *, unnest(if(occurrences > 1 AND scope <> 'stage', evidence, [line_no])) AS seen_line_no
        FROM findings f WHERE {IS_COUNTED}
    )
    SELECT f.run_id, fingerprint, f.line_no, greatest(started_at, logged_at) AS at, message, note,
        category, f.kind AS finding_kind, if(scope = 'stage', subject, NULL) AS stage
    FROM seen f JOIN unique_runs r USING (run_id) LEFT JOIN known_failures USING (fingerprint)
    LEFT JOIN (FROM lines WHERE logged_at IS NOT NULL) l ON l.source_id = r.source_id AND l.line_no = seen_line_no
    WHERE started_at IS NOT NULL"""


@dataclass(frozen=True)
class Window:
    since: datetime
    until: datetime
    first: datetime  # the first and last moment inside it
    last: datetime

    def sides(self, frame: pl.DataFrame, time: str) -> pl.DataFrame:
        """The rows up to the window's end, with `is_now` for those inside it."""
        return frame.filter(pl.col(time) <= self.last).with_columns(is_now=pl.col(time) >= self.first)


def latest(runs: pl.DataFrame, failures: pl.DataFrame) -> datetime:
    """The newest run's start; or a later failure, or the last line of a server that has run for over a day.

    A run whose year is only a guess counts only where there is no other.
    """
    if not runs["is_doubtful"].all():
        runs = runs.filter(~pl.col("is_doubtful"))
        failures = failures.join(runs, on="run_id", how="semi")
    long_lived = runs.filter(pl.col("ended_at") - pl.col("started_at") > _USUAL_LENGTH)
    moment: datetime = pl.concat([runs["started_at"], failures["at"], long_lived["ended_at"]]).sort()[-1]
    return moment


def choose(since: datetime | None, until: datetime | None, newest: datetime) -> Window:
    """A given `since` is inside the window and a given `until` is not, so that days follow each other."""
    if since and until and since >= until:
        raise LogscopeError(f"since, {since:%Y-%m-%d %H:%M}, is not before until, {until:%Y-%m-%d %H:%M}")
    if until:
        since = since or max(until, datetime.min + _USUAL_LENGTH) - _USUAL_LENGTH
        return Window(since, until, first=since, last=max(until, datetime.min + _TICK) - _TICK)
    if since:
        until = newest if newest >= since else max(since, utc_now())
        return Window(since, until, first=since, last=until)
    since = max(newest, datetime.min + _USUAL_LENGTH) - _USUAL_LENGTH
    return Window(since, newest, first=since + _TICK, last=newest)


def on_each_side(runs: pl.DataFrame, window: Window) -> pl.DataFrame:
    """A run that began before the window and went on inside it is listed on both sides."""
    began = window.sides(runs, "started_at")
    went_on = began.filter(~pl.col("is_now"), pl.col("ended_at") >= window.first)
    return pl.concat([began, went_on.with_columns(is_now=True)])


def common_model(*group: str) -> pl.Expr:
    """Models that ran only once or twice count as one, as most of a pipeline's do."""
    most = pl.max_horizontal(pl.col("is_now").sum(), (~pl.col("is_now")).sum())
    return pl.when(most.over("model", *group) >= LEAST_RUNS).then("model")
