"""Keep replays and tunings with their runs. A run's id comes from its first line, which newer rules may move."""

import duckdb

# The tables, and their keys.
KEYS = {"replays": "replay_id", "tunings": "tuning_id"}


def add(connection: duckdb.DuckDBPyConnection, table: str) -> None:
    """Link each new row to the middle line of its run, which stays in the run when either end moves."""
    connection.execute(f"""
        UPDATE {table} t SET source_id = middle.source_id, line_no = middle.line_no FROM (
            SELECT run_id, any_value(r.source_id) AS source_id,
                coalesce(quantile_disc(l.line_no, 0.5) FILTER (rule <> 'blank'), min(r.line_no)) AS line_no
            FROM runs r LEFT JOIN lines l USING (run_id)
            WHERE run_id IN (SELECT run_id FROM {table} WHERE line_no IS NULL) GROUP BY run_id
        ) middle WHERE t.run_id = middle.run_id AND t.line_no IS NULL""")


def follow(connection: duckdb.DuckDBPyConnection) -> None:
    """Move each row whose run is gone to the run that now holds its line, else to the nearest run."""
    for table, key in KEYS.items():
        if connection.execute(f"SELECT 1 FROM {table} ANTI JOIN runs USING (run_id) LIMIT 1").fetchall():
            connection.execute(f"""
                UPDATE {table} t SET run_id = found.run_id FROM (
                    SELECT {key}, arg_min(l.run_id, (abs(l.line_no - lost.line_no), l.line_no)) AS run_id
                    FROM (FROM {table} ANTI JOIN runs USING (run_id)) lost JOIN lines l USING (source_id)
                    WHERE l.run_id IS NOT NULL GROUP BY {key}
                ) found WHERE t.{key} = found.{key}""")
