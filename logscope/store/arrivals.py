"""Date the logs that have no stamps by when a watcher saw their lines arrive."""

import duckdb

_WANTED = "source_id IN (SELECT unnest($1::VARCHAR[]))"


def add(connection: duckdb.DuckDBPyConnection, lines_before: dict[str, int]) -> None:
    """The lines that each source has beyond this many have just arrived."""
    connection.execute(
        """INSERT INTO arrivals SELECT source_id, greatest(before, seen) + 1 AS first, line_count, modified_at
        FROM sources JOIN (SELECT unnest($1::VARCHAR[]) AS source_id, unnest($2::BIGINT[]) AS before) USING (source_id)
        LEFT JOIN (SELECT source_id, max(last_line_no) AS seen FROM arrivals GROUP BY 1) USING (source_id)
        WHERE last_logged_at IS NULL AND first <= line_count
            AND source_id NOT IN (SELECT source_id FROM runs WHERE started_at IS NOT NULL AND NOT date_inferred)""",
        [list(lines_before), list(lines_before.values())],
    )
    apply(connection, list(lines_before))


def apply(connection: duckdb.DuckDBPyConnection, source_ids: list[str]) -> None:
    """Only lines and runs get these dates. They are too coarse to time anything by."""
    query = f"SELECT DISTINCT source_id FROM arrivals WHERE {_WANTED}"
    if not (arrived := [source_id for (source_id,) in connection.execute(query, [source_ids]).fetchall()]):
        return
    connection.execute(
        f"""UPDATE lines SET logged_at = arrived_at FROM (
            SELECT source_id, line_no, arrived_at
            FROM (SELECT source_id, line_no FROM lines WHERE {_WANTED} AND logged_at IS NULL) l
            ASOF JOIN (SELECT *, first_line_no AS line_no FROM arrivals WHERE {_WANTED}) a USING (source_id, line_no)
            WHERE line_no <= last_line_no
        ) found WHERE (lines.source_id, lines.line_no) = (found.source_id, found.line_no)""",
        [arrived],
    )
    connection.execute(
        f"""UPDATE runs SET started_at = first, date_inferred = true
        FROM (SELECT run_id, min(logged_at) AS first FROM lines WHERE {_WANTED} GROUP BY 1) found
        WHERE runs.run_id = found.run_id AND started_at IS NULL AND first IS NOT NULL""",
        [arrived],
    )
