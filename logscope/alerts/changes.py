"""What the watcher's steps have changed in the database, and what has been told of it."""

import json
import os
from collections.abc import Collection, Sequence
from dataclasses import fields, replace
from typing import NamedTuple

from logscope.alerts.storms import COPY_S, UNFINISHED_S, Alert, Sighting
from logscope.ingest.summary import IngestSummary
from logscope.sources import rotation
from logscope.sources.files import expanded, printable
from logscope.store.reader import Reader
from logscope.store.schema import OWN_IDS, QUIET_S
from logscope.store.writer import Writer
from logscope.tables.core import Finding

_WANTED = "source_id IN (SELECT unnest($1::VARCHAR[]))"
# What was told of each of the findings `found`. Newer rules can change a fingerprint, and a copy of a log has other
# run ids, so a finding is also known by its line.
_TOLD = """SELECT run_id, fingerprint, min(severity) AS told_severity, max(occurrences) AS told_occurrences FROM (
        SELECT run_id, fingerprint, t.severity, t.occurrences FROM found JOIN logscope_told t USING (owner, fingerprint)
        UNION ALL
        SELECT run_id, f.fingerprint, t.severity, t.occurrences
        FROM (FROM found JOIN sources USING (source_id)) f
        JOIN (FROM logscope_told JOIN sources USING (source_id)) t USING (line_no, severity)
        WHERE (f.kind = t.kind OR (severity = 'failure' AND f.source_id = t.source_id))
            AND (f.sha256 = t.sha256 OR f.contained_in = t.source_id OR t.contained_in = f.source_id)
    ) GROUP BY ALL"""


class Version(NamedTuple):
    sha256: str
    contained_in: str | None


def labels_of(paths: Sequence[str]) -> list[str]:
    return [printable(os.path.abspath(path)) for given in paths for path in expanded(given)]


def versions(reader: Reader, labels: Sequence[str]) -> dict[str, Version]:
    """Of each source at or under the paths, or rotated from one. Another watcher may share the database."""
    query = """SELECT source_id, sha256, contained_in FROM sources SEMI JOIN (SELECT unnest($1::VARCHAR[]) AS given)
        ON given IN (path, regexp_replace(path, $2, ''))
            OR starts_with(path, rtrim(given, '/') || '/') OR starts_with(path, given || '!/')
        ORDER BY path, generation"""
    return {source_id: Version(*rest) for source_id, *rest in reader.tuples(query, [labels, rotation.SUFFIX])}


def sightings(reader: Reader, source_ids: Collection[str]) -> list[Sighting]:
    """Of a run's findings with one fingerprint, only the most severe, then the first."""
    columns = ", ".join(f'f."{column.name}"' for column in fields(Finding))
    query = f"""WITH found AS (
            SELECT f.*, source_id, coalesce(own_id, run_id) AS owner, name
            FROM findings f JOIN runs USING (run_id) LEFT JOIN ({OWN_IDS}) USING (run_id)
            ANTI JOIN usual_stalls USING (run_id, fingerprint) WHERE {_WANTED} AND severity <> 'note'
            QUALIFY row_number() OVER (PARTITION BY run_id, fingerprint ORDER BY severity, f.line_no) = 1
        )
        SELECT source_id, owner, path, parts, name, note, size_bytes, told_severity, told_occurrences,
            CASE WHEN f.rule = 'never_ready' AND run_id NOT IN (SELECT run_id FROM never_ready) THEN {QUIET_S}
                WHEN f.rule = 'never_ready' AND epoch(now()) - epoch(modified_at) < {COPY_S} THEN {COPY_S}
                WHEN severity = 'warning' AND f.rule LIKE 'unfinished%' THEN {UNFINISHED_S} ELSE 0 END::DOUBLE,
            {columns}
        FROM found f JOIN sources USING (source_id) LEFT JOIN known_failures USING (fingerprint)
        LEFT JOIN ({_TOLD}) USING (run_id, fingerprint) ORDER BY path, f.line_no"""
    found = []
    for row in reader.tuples(query, [list(source_ids)]):
        source_id, owner, path, parts, name, note, size, severity, occurrences, quiet_s, run_id, line_no, *rest = row
        file, line = _in_its_file(path, parts, line_no)
        alert = Alert(run_id, line_no, *rest, path=file, file_line_no=line, name=name, note=note)
        found.append(Sighting(alert, source_id, owner, quiet_s, size, severity and (severity, occurrences)))
    return found


def record(writer: Writer, told: Sequence[Sighting]) -> None:
    rows = [
        (s.source_id, f.line_no, s.owner, f.fingerprint, f.kind, f.severity, f.occurrences)
        for s in told
        for f in [s.finding]
    ]
    if rows:
        columns = [list(column) for column in zip(*rows, strict=True)]
        writer.execute(f"INSERT INTO logscope_told SELECT {', '.join(['unnest(?)'] * len(columns))}", columns)


def _in_its_file(path: str, parts: str | None, line_no: int) -> tuple[str, int]:
    """A rotated log's lines are numbered through all its files."""
    for part in reversed(json.loads(parts or "[]")):
        if part["first_line_no"] <= line_no:
            return part["path"], line_no - part["first_line_no"] + 1
    return path, line_no


def recounted(reader: Reader, summary: IngestSummary, source_ids: Collection[str]) -> IngestSummary:
    """With the counts of these sources as they stand, as one ingest of them would give."""
    query = f"""SELECT * FROM
        (SELECT count(*), coalesce(sum(line_count), 0), coalesce(sum(unrecognised_lines), 0)
            FROM sources WHERE {_WANTED}),
        (SELECT count(*), count(*) FILTER (outcome = 'failed') FROM runs WHERE {_WANTED})"""
    ((files, lines, unrecognised, runs, failed),) = reader.tuples(query, [list(source_ids)])
    return replace(summary, files=files, lines=lines, unrecognised_lines=unrecognised, runs=runs, failed_runs=failed)
