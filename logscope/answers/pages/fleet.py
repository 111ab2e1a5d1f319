"""Questions about many runs. A submission id, or a copy of the same bytes, counts once."""

from datetime import date
from typing import NamedTuple

import polars as pl

from logscope.store.reader import Reader

MOST_RUNS = 200
MOST_GROUPS = 30
_CHOSEN = """WITH chosen AS (
    SELECT * FROM unique_runs
    WHERE kind = coalesce($1, kind) AND outcome = coalesce($2, outcome) AND ($3::VARCHAR IS NULL OR model = $3)
        AND ($4::DATE IS NULL OR started_at >= $4) AND ($5::DATE IS NULL OR started_at::DATE <= $5)
)"""
_RUN_COLUMNS = """r.run_id, r.name, r.kind, r.outcome, r.started_at, parse_filename(path) AS file,
    (SELECT replace(f.kind, '_', ' ') FROM findings f WHERE f.run_id = r.run_id AND is_root) AS root_cause"""


class Filters(NamedTuple):
    """The parameters of `_CHOSEN`. None lets every run through."""

    kind: str | None = None
    outcome: str | None = None
    model: str | None = None
    first_day: date | None = None
    last_day: date | None = None


def has_runs(reader: Reader) -> bool:
    return bool(reader.tuples("SELECT 1 FROM runs LIMIT 1"))


def models(reader: Reader) -> list[str]:
    query = "SELECT model FROM runs WHERE model IS NOT NULL GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 500"
    return [model for (model,) in reader.tuples(query)]


def totals(reader: Reader, filters: Filters) -> pl.DataFrame:
    query = f"""{_CHOSEN} SELECT count(*) AS runs, count(*) FILTER (outcome = 'failed') AS failed,
        count(*) FILTER (outcome = 'incomplete') AS incomplete, count(started_at) AS dated,
        date_diff('day', min(started_at), max(started_at)) AS span_days FROM chosen"""
    return reader.select(query, filters)


def commonest_failures(reader: Reader, filters: Filters) -> pl.DataFrame:
    query = f"""{_CHOSEN} SELECT any_value(f.kind) AS kind, count(DISTINCT run_id) AS runs,
            arg_min(message, run_id) AS message, min(run_id) AS example, fingerprint
        FROM findings f SEMI JOIN chosen USING (run_id) WHERE severity = 'failure'
        GROUP BY fingerprint ORDER BY runs DESC, 1 LIMIT 5"""
    return reader.select(query, filters)


def stage_durations(reader: Reader, filters: Filters) -> pl.DataFrame:
    """None is under 0.01 s, so that all fit on a log scale."""
    query = f"""{_CHOSEN} SELECT s.name AS stage, count(*) AS attempts, min(d) AS least_s,
            quantile_cont(d, 0.1) AS p10_s, median(d) AS median_s, quantile_cont(d, 0.9) AS p90_s, max(d) AS most_s
        FROM (SELECT *, greatest(duration_s, 0.01) AS d FROM stages WHERE duration_s IS NOT NULL) s
        SEMI JOIN chosen USING (run_id) GROUP BY 1 ORDER BY median_s DESC LIMIT 40"""
    return reader.select(query, filters)


def speeds(reader: Reader, filters: Filters) -> pl.DataFrame:
    """The setups that were measured most often, the fastest first."""
    query = f"""{_CHOSEN}
        SELECT concat_ws(' · ', coalesce(s.model, 'unnamed model'), 'build ' || build, device) AS setup,
            any_value(s.model) AS model, count(*) AS measurements,
            median(eval_tokens_per_s) AS eval_tokens_per_s, median(prompt_tokens_per_s) AS prompt_tokens_per_s
        FROM speeds s SEMI JOIN chosen USING (run_id)
        GROUP BY 1 HAVING count(eval_tokens_per_s) > 0 ORDER BY measurements DESC LIMIT 15"""
    return reader.select(query, filters).sort("eval_tokens_per_s", descending=True)


def runs(reader: Reader, filters: Filters, stage: str | None = None, model: str | None = None) -> pl.DataFrame:
    """Failed runs first; with a `stage`, those that have it, the slowest first. `model` also finds bench rows."""
    query = f"""{_CHOSEN}, slowest AS (SELECT run_id, max(duration_s) AS seconds FROM stages WHERE name = $6 GROUP BY 1)
        SELECT {_RUN_COLUMNS} FROM chosen r LEFT JOIN slowest USING (run_id)
        WHERE ($6::VARCHAR IS NULL OR slowest.run_id IS NOT NULL)
            AND ($7::VARCHAR IS NULL OR model = $7 OR r.run_id IN (SELECT run_id FROM bench_results WHERE model = $7))
        ORDER BY seconds DESC NULLS LAST, outcome = 'failed' DESC, started_at DESC NULLS LAST, path LIMIT {MOST_RUNS}"""
    return reader.select(query, [*filters, stage, model])


def trend(reader: Reader, filters: Filters, unit: str) -> pl.DataFrame:
    """Runs of each outcome in each `day` or `month` that has any."""
    query = f"""{_CHOSEN}, dated AS (SELECT strftime(started_at, '{"%Y-%m" if unit == "month" else "%Y-%m-%d"}')
            AS period, outcome FROM chosen WHERE started_at IS NOT NULL)
        SELECT period, o.outcome, count(*) FILTER (dated.outcome = o.outcome) AS runs
        FROM dated, (SELECT DISTINCT outcome FROM dated) o GROUP BY ALL"""
    return reader.select(query, filters)


def failure_groups(reader: Reader, first: str) -> pl.DataFrame:
    """The group with the fingerprint `first`, then the largest."""
    query = "FROM failure_groups ORDER BY fingerprint = ? DESC, runs DESC, kind, fingerprint"
    return reader.select(query, [first], MOST_GROUPS)


def runs_that_failed_with(reader: Reader, fingerprint: str) -> pl.DataFrame:
    query = f"""SELECT {_RUN_COLUMNS} FROM unique_runs r
        WHERE run_id IN (SELECT run_id FROM findings WHERE fingerprint = ? AND severity = 'failure')
        ORDER BY started_at DESC NULLS LAST, path LIMIT {MOST_RUNS}"""
    return reader.select(query, [fingerprint])


def failing_services(reader: Reader) -> pl.DataFrame:
    query = """SELECT submission_id AS submission, reports, reporting_runs, last_seen FROM failing_services
        ORDER BY reports DESC LIMIT 50"""
    return reader.select(query)
