"""Counts of requests and tokens that never fall, though a later line may turn an answered request into a failed one."""

import duckdb

OUTCOMES = ("ok", "refused", "failed", "cancelled")
TOKENS = ("input", "cached", "output")
_SUMS = [f"count(*) FILTER (requests.outcome = '{name}') AS {name}" for name in OUTCOMES]
_SUMS += [f"sum({name}_tokens) FILTER (requests.outcome = 'ok')::BIGINT AS {name}" for name in TOKENS]


def _counts(runs: str) -> str:
    return f"""FROM (
        SELECT source_id, kind AS family, {", ".join(_SUMS)} FROM requests JOIN {runs} USING (run_id) GROUP BY ALL
    ) UNPIVOT (count FOR counter IN ({", ".join(OUTCOMES + TOKENS)}))"""


TOTALS = f"""SELECT family, counter, sum(count) FROM (
        SELECT source_id, family, counter, max(count) AS count FROM (
            {_counts("unique_runs")} UNION ALL BY NAME FROM logscope_peaks SEMI JOIN unique_runs USING (source_id)
        ) GROUP BY ALL
    ) GROUP BY ALL ORDER BY ALL"""
Counts = dict[tuple[str, str, str], int]


def of_sources(connection: duckdb.DuckDBPyConnection, source_ids: list[str]) -> Counts:
    query = _counts("(FROM runs WHERE source_id IN (SELECT unnest($1::VARCHAR[])))")
    rows = connection.execute(f"SELECT source_id, family, counter, count {query}", [source_ids]).fetchall()
    return {(source_id, family, counter): count for source_id, family, counter, count in rows}


def keep_peaks(connection: duckdb.DuckDBPyConnection, before: Counts) -> None:
    now = of_sources(connection, list({source_id for source_id, *_ in before}))
    if fallen := [[*key, count] for key, count in before.items() if now.get(key, 0) < count]:
        connection.executemany("INSERT INTO logscope_peaks VALUES (?, ?, ?, ?)", fallen)
