"""Listings, and finding the runs that a user means."""

from datetime import date
from difflib import get_close_matches

import polars as pl

from logscope.errors import LogscopeError
from logscope.runs.summaries import WANTED
from logscope.store.reader import Reader

_MOST_CANDIDATES = 10
# The runs $2 and their engines. Copies count once, unless only copies are asked for.
WITH_ENGINES = """WITH asked AS (
        FROM runs WHERE run_id IN (SELECT unnest($2)) OR parent_run_id IN (SELECT unnest($2))
    ), once AS (FROM asked SEMI JOIN unique_runs USING (run_id))
    FROM once UNION ALL FROM asked WHERE NOT EXISTS (FROM once)"""


def runs(reader: Reader, outcome: str | None, kind: str | None, since: date | None) -> pl.DataFrame:
    query = """SELECT run_id, kind, name, runs.model, outcome, started_at, cause, category, stage, fingerprint, gpu,
            path, line_no
        FROM runs JOIN sources USING (source_id) JOIN run_setups USING (run_id) LEFT JOIN (
            SELECT run_id, kind AS cause, category, if(scope = 'stage', subject, NULL) AS stage, fingerprint
            FROM findings WHERE is_root
        ) USING (run_id)
        WHERE outcome = coalesce($1, outcome) AND kind = coalesce($2, kind)
            AND ($3::TIMESTAMP IS NULL OR started_at >= $3)
        ORDER BY started_at DESC NULLS LAST, path, generation, line_no"""
    return reader.select(query, [outcome, kind, since])


def tables(reader: Reader, name: str | None) -> pl.DataFrame:
    listed = reader.select("""FROM (
        SELECT table_name AS name, 'table' AS type, comment AS meaning FROM duckdb_tables()
        UNION ALL SELECT view_name, 'view', comment FROM duckdb_views() WHERE NOT internal
    ) WHERE NOT starts_with(name, 'logscope_') ORDER BY type, name""")
    if name is None:
        return listed
    if name.lower() not in listed["name"]:
        close = get_close_matches(name.lower(), listed["name"].to_list())
        raise LogscopeError(f"{name}: no such table or view; try {', '.join(close) or '`logscope tables`'}")
    query = """SELECT column_name AS name, data_type AS type, comment AS meaning FROM duckdb_columns()
        WHERE table_name = lower(?) AND NOT internal ORDER BY column_index"""
    return reader.select(query, [name])


def by_sources(reader: Reader, source_ids: list[str]) -> list[str]:
    query = "SELECT run_id FROM runs WHERE source_id IN (SELECT unnest(?::VARCHAR[])) ORDER BY source_id, line_no"
    return [run_id for (run_id,) in reader.tuples(query, [source_ids])]


def without_hosts(reader: Reader, run_ids: list[str]) -> list[str]:
    hosts = {host for (host,) in reader.tuples(f"SELECT parent_run_id FROM runs WHERE {WANTED}", [run_ids])}
    return [run_id for run_id in run_ids if run_id not in hosts]


def latest_sources(reader: Reader, path: str) -> list[str]:
    """Of a stored path, or of those under it."""
    query = """SELECT arg_max(source_id, generation) FROM sources
        WHERE path = $1 OR starts_with(path, $1 || '/') OR starts_with(path, $1 || '!/') GROUP BY path"""
    return [source_id for (source_id,) in reader.tuples(query, [path])]


def by_id_or_name(reader: Reader, run: str) -> list[str]:
    found = reader.tuples("SELECT run_id FROM runs WHERE name = ?", [run])
    found = found or reader.tuples("SELECT run_id FROM runs WHERE starts_with(run_id, $1) AND $1 <> ''", [run])
    return [run_id for (run_id,) in found]


def one_source(reader: Reader, name: str, path: str) -> str:
    """The id of the source that `name` is or that holds its runs. `path` is the name as an absolute path."""
    query = "SELECT source_id FROM sources WHERE path IN ($1, $2) OR source_id = $2 ORDER BY generation DESC"
    if sources := reader.tuples(query, [path, name]):
        return str(sources[0][0])
    run_ids = by_id_or_name(reader, name)
    query = f"SELECT DISTINCT source_id FROM runs WHERE {WANTED}"
    if len(sources := reader.tuples(query, [run_ids])) != 1:
        raise ambiguous(reader, name, run_ids) if run_ids else unknown(reader, name)
    return str(sources[0][0])


def beginning(reader: Reader, source_ids: list[str], lines: int) -> tuple[int, list[str]]:
    """How many lines these sources have, and the text of their first ones."""
    wanted = "source_id IN (SELECT unnest($1))"
    ((count,),) = reader.tuples(f"SELECT sum(line_count) FROM sources WHERE {wanted}", [source_ids])
    query = f"""SELECT text FROM lines WHERE {wanted} AND line_no <= $2 AND rule IS DISTINCT FROM 'blank'
        ORDER BY source_id, line_no LIMIT $2"""
    return count, [text for (text,) in reader.tuples(query, [source_ids, lines])]


def unknown(reader: Reader, run: str) -> LogscopeError:
    query = (
        "SELECT run_id FROM runs ORDER BY contains(lower(name), lower($1)) DESC, "
        "jaro_winkler_similarity(name, $1) DESC, run_id LIMIT 5"
    )
    closest = [run_id for (run_id,) in reader.tuples(query, [run])]
    return LogscopeError(
        f"{run}: no such run or file." + (f" The closest runs:\n{_listed(reader, closest)}" if closest else "")
    )


def ambiguous(reader: Reader, run: str, run_ids: list[str]) -> LogscopeError:
    more = f"\n  and {len(run_ids) - _MOST_CANDIDATES:,} more" if len(run_ids) > _MOST_CANDIDATES else ""
    return LogscopeError(
        f"{run} matches {len(run_ids):,} runs; give one's id:\n{_listed(reader, run_ids[:_MOST_CANDIDATES])}{more}"
    )


def _listed(reader: Reader, run_ids: list[str]) -> str:
    query = """SELECT run_id, outcome, name, path, line_no FROM runs JOIN sources USING (source_id)
        WHERE run_id IN (SELECT unnest($1)) ORDER BY list_position($1, run_id)"""
    return "\n".join("  {}  {:<10}  {}  {}:{}".format(*row) for row in reader.tuples(query, [run_ids]))
