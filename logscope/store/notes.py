"""Keep notes with their failures. A note is linked to a line, since better rules may change fingerprints."""

import duckdb

_LOOSE = "FROM notes ANTI JOIN findings USING (run_id, line_no, fingerprint)"


def follow(connection: duckdb.DuckDBPyConnection) -> None:
    """Move each note whose finding is gone to what its line shows now, else to another member of its group.

    A note with neither keeps its fingerprint, and is shown again when that failure returns.
    """
    if not connection.execute(f"{_LOOSE} LIMIT 1").fetchall():
        return
    connection.execute(f"""
        WITH candidates AS (
            SELECT note_id, f.run_id, f.line_no, r.source_id, f.fingerprint, f.severity,
                r.source_id = n.source_id AND (f.line_no = n.line_no OR n.line_no IN f.evidence) AS shows_line,
                f.fingerprint = n.fingerprint AS is_same, f.line_no = n.line_no AS is_at_line
            FROM ({_LOOSE}) n, findings f JOIN runs r USING (run_id)
            WHERE f.severity <> 'note' AND (r.source_id = n.source_id OR f.fingerprint = n.fingerprint)
        ), found AS (
            FROM candidates WHERE is_same OR (shows_line AND (severity = 'failure' OR is_at_line))
            QUALIFY row_number() OVER (
                PARTITION BY note_id ORDER BY shows_line DESC, is_same DESC, severity, is_at_line DESC, run_id, line_no
            ) = 1
        )
        UPDATE notes SET run_id = found.run_id, line_no = found.line_no, source_id = found.source_id,
            fingerprint = found.fingerprint
        FROM found WHERE notes.note_id = found.note_id""")
