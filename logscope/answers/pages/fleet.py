"""Questions about many runs. A submission id, or a copy of the same bytes, counts once."""

from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

import polars as pl

from logscope.answers import profile
from logscope.store.reader import Reader
from logscope.store.schema import IS_COUNTED

OUTCOMES = ("failed", "incomplete", "succeeded")
_MOST_PERIODS = 62
_LEAST_TO_TRIM = 10
# Each unit's length in days, and how a period of it is written.
_UNITS = {
    "hour": (1 / 24, "%Y-%m-%d %H:00"),
    "day": (1, "%Y-%m-%d"),
    "week": (7, "%Y-%m-%d"),
    "month": (30, "%Y-%m"),
    "year": (365, "%Y"),
    "century": (36500, "%Y"),
}
_CHOSEN = """WITH chosen AS (
    SELECT u.* REPLACE (model_name AS model), gpu FROM unique_runs u JOIN run_setups USING (run_id)
    WHERE kind = coalesce($1, kind) AND outcome = coalesce($2, outcome)
        AND ($3::VARCHAR IS NULL OR $3 IN (u.model, model_name)
            OR run_id IN (SELECT run_id FROM bench_results WHERE model = $3))
        AND ($4::VARCHAR IS NULL OR gpu = $4)
        AND ($5::DATE IS NULL OR started_at >= $5) AND ($6::DATE IS NULL OR started_at::DATE <= $6)
)"""


class Filters(NamedTuple):
    """The parameters of `_CHOSEN`. None lets every run through."""

    kind: str | None = None
    outcome: str | None = None
    model: str | None = None
    gpu: str | None = None
    first_day: date | None = None
    last_day: date | None = None


class Periods(NamedTuple):
    """Every hour, day, week, month or year up to the last dated run's, also those with no run."""

    unit: str
    starts: tuple[datetime, ...]

    @property
    def names(self) -> list[str]:
        return [start.strftime(_UNITS[self.unit][1]) for start in self.starts]

    def spread(self, values: list[dict[str, Any]] | None, key: str) -> list[float | None]:
        """The `key` of each period's item, or None."""
        found = {item["period"]: item[key] for item in values or ()}
        return [found.get(start) for start in self.starts]


class Totals(NamedTuple):
    runs: int
    failed: int
    incomplete: int
    in_trends: int
    periods: Periods


def has_runs(reader: Reader) -> bool:
    return bool(reader.tuples("SELECT 1 FROM runs LIMIT 1"))


def setups(reader: Reader) -> tuple[list[str], list[str]]:
    """All models and all GPUs, the commonest first."""
    frame = reader.select("SELECT model_name, gpu FROM run_setups ORDER BY ALL")
    models, gpus = (column.drop_nulls().value_counts(sort=True)[column.name].to_list() for column in frame)
    return models, gpus


def newest_day(reader: Reader) -> date | None:
    day: date | None = reader.select("SELECT max(started_at)::DATE FROM runs").item()
    return day


def totals(reader: Reader, filters: Filters) -> Totals:
    found = reader.select(f"{_CHOSEN} SELECT outcome, started_at FROM chosen", filters)
    runs, failed, incomplete = len(found), len(found.filter(outcome="failed")), len(found.filter(outcome="incomplete"))
    dates = _without_stragglers(found["started_at"].drop_nulls().sort())
    if dates.is_empty():
        return Totals(runs, failed, incomplete, 0, Periods("day", ()))
    first, last = dates[0], dates[-1]
    days = (last - first).total_seconds() / 86400
    unit = next((unit for unit, (length, _) in _UNITS.items() if days < length * _MOST_PERIODS), "century")
    query = f"FROM generate_series(date_trunc('{unit}', $1::TIMESTAMP)::TIMESTAMP, $2::TIMESTAMP, INTERVAL 1 {unit})"
    starts = tuple(start for (start,) in reader.tuples(query, [first, last]))
    return Totals(runs, failed, incomplete, len(dates), Periods(unit, starts))


def _without_stragglers(dates: pl.Series) -> pl.Series:
    """A few runs from long before the others would squeeze all the others into one period."""
    if len(dates) < _LEAST_TO_TRIM:
        return dates
    bulk = dates[len(dates) // 4]
    return dates.filter(bulk - dates <= max(2 * (dates[-1] - bulk), timedelta(days=1)))


def tallies(reader: Reader, filters: Filters) -> pl.DataFrame:
    """What each run adds to the Overview's large figures."""
    query = f"""{_CHOSEN} SELECT started_at, 1 AS runs, (outcome = 'failed')::INT AS failed,
            (run_id IN (SELECT run_id FROM never_ready))::INT AS never_ready, seconds, lost
        FROM chosen {profile.JOIN_TIMES}"""
    return reader.select(query, filters)


def time_spent(reader: Reader, filters: Filters) -> profile.Profile:
    return profile.profile(reader, f"{_CHOSEN} FROM chosen", list(filters))


def throughputs(reader: Reader, filters: Filters) -> pl.DataFrame:
    """As `gpu_throughput`, but only as far as half of a GPU's curves reach. The commonest size is first."""
    query = f"""{_CHOSEN}, curves AS (
            SELECT s.*, unnest(range(ceil(10 * least(from_s, 60))::INT, ceil(10 * least(to_s, 60))::INT)) / 10 AS at_s
            FROM latency_segments s SEMI JOIN chosen USING (run_id)
        )
        SELECT coalesce(gpu, 'not logged') AS gpu, coalesce(size, 'not logged') AS size, at_s AS latency_s,
            median(throughput + slope * (at_s - from_s)) AS throughput, count(*) AS curves
        FROM curves GROUP BY curves.gpu, curves.size, at_s
        QUALIFY 2 * count(*) >= max(count(*)) OVER (PARTITION BY curves.gpu, curves.size)"""
    return reader.select(query, filters).sort(-pl.col("curves").sum().over("size"), "size", "gpu", "latency_s")


def _period(periods: Periods) -> str:
    return f"date_trunc('{periods.unit}', started_at)::TIMESTAMP AS period"


def stages(reader: Reader, filters: Filters, periods: Periods) -> pl.DataFrame:
    """Every attempt counts, though only one that ends well logs a duration. The stage that fails most is first."""
    query = f"""{_CHOSEN}, attempts AS MATERIALIZED (
            SELECT s.name AS stage, s.outcome = 'failed' AS has_failed, duration_s, {_period(periods)}
            FROM stages s JOIN chosen USING (run_id)
        ), trends AS (
            SELECT stage, list({{period: period, median_s: median_s, failed: failed}}) AS trend FROM (
                SELECT stage, period, median(duration_s) AS median_s, count(*) FILTER (has_failed) AS failed
                FROM attempts GROUP BY ALL
            ) GROUP BY stage
        )
        FROM (
            SELECT stage, count(*) AS attempts, count(*) FILTER (has_failed) AS failed, count(duration_s) AS timed,
                min(duration_s) AS least_s, quantile_cont(duration_s, 0.1) AS p10_s, median(duration_s) AS median_s,
                quantile_cont(duration_s, 0.9) AS p90_s, max(duration_s) AS most_s
            FROM attempts GROUP BY stage
        ) JOIN trends USING (stage) ORDER BY failed DESC, median_s DESC NULLS LAST, stage"""
    return reader.select(query, filters)


def speeds(reader: Reader, filters: Filters) -> pl.DataFrame:
    """The fastest first."""
    query = f"""{_CHOSEN}
        SELECT concat_ws(' · ', coalesce(s.model, 'unnamed model'), model_file, 'build ' || build, device) AS setup,
            any_value(s.model) AS model, median(eval_tokens_per_s) AS eval_tokens_per_s
        FROM speeds s SEMI JOIN chosen USING (run_id) WHERE $3 IS NULL OR s.model = $3
        GROUP BY 1 HAVING count(eval_tokens_per_s) > 0 ORDER BY 3 DESC, 1"""
    return reader.select(query, filters)


def runs(reader: Reader, filters: Filters, stage: str | None = None, group: str | None = None) -> pl.DataFrame:
    """Failed runs first. With a `stage`, those that have it: where it failed, then the slowest first."""
    query = f"""{_CHOSEN}, staged AS (
            SELECT run_id, bool_or(outcome = 'failed') AS has_failed, max(duration_s) AS stage_s
            FROM stages WHERE name = $7 GROUP BY 1
        ), roots AS (
            SELECT run_id, concat_ws(' in ', replace(kind, '_', ' '),
                CASE scope WHEN 'stage' THEN subject WHEN 'request' THEN 'a request' END) AS root_cause
            FROM findings WHERE is_root
            UNION ALL SELECT run_id, 'never ready in ' || phase FROM never_ready
            WHERE run_id NOT IN (SELECT run_id FROM findings WHERE is_root)
        )
        SELECT run_id, name, outcome, root_cause, stage_s, kind, started_at, parse_filename(path) AS file
        FROM chosen LEFT JOIN staged USING (run_id) LEFT JOIN roots USING (run_id)
        WHERE ($7::VARCHAR IS NULL OR has_failed IS NOT NULL) AND ($8::VARCHAR IS NULL
            OR run_id IN (SELECT run_id FROM findings f WHERE fingerprint = $8 AND {IS_COUNTED}))
        ORDER BY has_failed DESC, stage_s DESC NULLS LAST, outcome = 'failed' DESC, started_at DESC NULLS LAST,
            path, line_no"""
    frame = reader.select(query, [*filters, stage, group])
    return frame if stage else frame.drop("stage_s")


def trend(reader: Reader, filters: Filters, periods: Periods) -> dict[str, list[int]]:
    """For each outcome, its runs in every period."""
    query = f"{_CHOSEN} SELECT outcome, {_period(periods)}, count(*) FROM chosen GROUP BY ALL"
    counts = {(outcome, period): runs for outcome, period, runs in reader.tuples(query, filters)}
    return {outcome: [counts.get((outcome, start), 0) for start in periods.starts] for outcome in OUTCOMES}


def failure_groups(reader: Reader, filters: Filters, periods: Periods) -> pl.DataFrame:
    """The largest first. `message` and `advice` are the example's; `messages` and `advices` count the wordings."""
    query = f"""{_CHOSEN}, members AS MATERIALIZED (
            SELECT f.*, started_at, model, gpu, {_period(periods)}
            FROM findings f JOIN chosen USING (run_id) WHERE {IS_COUNTED}
        ), trends AS (
            SELECT fingerprint, list({{period: period, runs: runs}}) AS trend
            FROM (SELECT fingerprint, period, count(DISTINCT run_id) AS runs FROM members GROUP BY ALL) GROUP BY 1
        ), places AS (
            SELECT fingerprint, list({{name: name, runs: runs}} ORDER BY runs DESC, name) FILTER (is_gpu) AS gpus,
                list({{name: name, runs: runs}} ORDER BY runs DESC, name) FILTER (NOT is_gpu) AS models
            FROM (
                SELECT fingerprint, false AS is_gpu, model AS name, count(DISTINCT run_id) AS runs
                FROM members GROUP BY ALL
                UNION ALL SELECT fingerprint, true, gpu, count(DISTINCT run_id) FROM members GROUP BY ALL
            ) GROUP BY 1
        )
        FROM (
            SELECT fingerprint, any_value(kind) AS kind, count(DISTINCT run_id) AS runs,
                count(DISTINCT run_id) FILTER (started_at IS NOT NULL) AS dated, min(started_at) AS first_seen,
                max(started_at) AS last_seen,
                count(DISTINCT message) AS messages, count(DISTINCT [advice]) AS advices,
                unnest(arg_max(
                    {{run_id: run_id, line_no: line_no, message: message, advice: advice}},
                    (coalesce(started_at, '-infinity'), run_id, -line_no)
                ))
            FROM members GROUP BY fingerprint
        ) JOIN trends USING (fingerprint) JOIN places USING (fingerprint) LEFT JOIN known_failures USING (fingerprint)
        ORDER BY runs DESC, kind, fingerprint"""
    return reader.select(query, filters)


def failing_services(reader: Reader) -> pl.DataFrame:
    query = """SELECT submission_id AS submission, reports, reporting_runs, last_seen FROM failing_services
        ORDER BY reports DESC, 1"""
    return reader.select(query)
