"""Keep replays with their runs. A run's id comes from its first line, and newer rules may move that line."""

import duckdb


def add(connection: duckdb.DuckDBPyConnection) -> None:
    """Link each new replay to the middle line of its run, which stays in the run when either end moves."""
    connection.execute("""
        UPDATE replays SET source_id = middle.source_id, line_no = middle.line_no FROM (
            SELECT run_id, any_value(r.source_id) AS source_id,
                coalesce(quantile_disc(l.line_no, 0.5) FILTER (rule <> 'blank'), min(r.line_no)) AS line_no
            FROM runs r LEFT JOIN lines l USING (run_id)
            WHERE run_id IN (SELECT run_id FROM replays WHERE line_no IS NULL) GROUP BY run_id
        ) middle WHERE replays.run_id = middle.run_id AND replays.line_no IS NULL""")


def follow(connection: duckdb.DuckDBPyConnection) -> None:
    """Move each replay whose run is gone to the run that now holds its line, else to the nearest run."""
    if connection.execute("SELECT 1 FROM replays ANTI JOIN runs USING (run_id) LIMIT 1").fetchall():
        connection.execute("""
            UPDATE replays SET run_id = found.run_id FROM (
                SELECT replay_id, arg_min(l.run_id, (abs(l.line_no - lost.line_no), l.line_no)) AS run_id
                FROM (FROM replays ANTI JOIN runs USING (run_id)) lost JOIN lines l USING (source_id)
                WHERE l.run_id IS NOT NULL GROUP BY replay_id
            ) found WHERE replays.replay_id = found.replay_id""")
