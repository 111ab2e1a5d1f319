"""What the watcher's steps have changed in the database."""

import json
import os
from collections.abc import Collection, Sequence
from dataclasses import fields, replace

from logscope.alerts.storms import COPY_S, UNFINISHED_S, Alert, Sighting
from logscope.ingest.summary import IngestSummary
from logscope.sources.files import expanded, printable
from logscope.store.reader import Reader
from logscope.store.schema import OWN_IDS, QUIET_S
from logscope.tables.core import Finding

_WANTED = "source_id IN (SELECT unnest($1::VARCHAR[]))"


def versions(reader: Reader, paths: Sequence[str]) -> dict[str, str]:
    """The hash of each source at or under the paths. Another watcher may share the database."""
    query = """SELECT source_id, sha256 FROM sources SEMI JOIN (SELECT unnest($1::VARCHAR[]) AS given)
        ON path = given OR starts_with(path, rtrim(given, '/') || '/') OR starts_with(path, given || '!/')"""
    labels = [printable(os.path.abspath(path)) for given in paths for path in expanded(given)]
    return dict(reader.tuples(query, [labels]))


def sightings(reader: Reader, source_ids: Collection[str], runs: str = "unique_runs") -> list[Sighting]:
    """Of a run's findings with one fingerprint, only the most severe, then the first."""
    columns = ", ".join(f'f."{column.name}"' for column in fields(Finding))
    query = f"""SELECT source_id, coalesce(own_id, run_id), s.path, parts, f.line_no, name, note,
            CASE WHEN f.rule = 'never_ready' AND run_id NOT IN (SELECT run_id FROM never_ready) THEN {QUIET_S}
                WHEN f.rule = 'never_ready' AND epoch(now()) - epoch(modified_at) < {COPY_S} THEN {COPY_S}
                WHEN severity = 'warning' AND f.rule LIKE 'unfinished%' THEN {UNFINISHED_S} ELSE 0 END::DOUBLE,
            {columns}
        FROM findings f JOIN {runs} USING (run_id) JOIN sources s USING (source_id)
        LEFT JOIN ({OWN_IDS}) USING (run_id) LEFT JOIN known_failures USING (fingerprint)
        WHERE {_WANTED} AND severity <> 'note'
        QUALIFY row_number() OVER (PARTITION BY run_id, fingerprint ORDER BY severity, f.line_no) = 1
        ORDER BY s.path, f.line_no"""
    found = []
    for source_id, owner, path, parts, line_no, name, note, quiet_s, *values in reader.tuples(
        query, [list(source_ids)]
    ):
        file, line = _in_its_file(path, parts, line_no)
        alert = Alert(*values, path=file, file_line_no=line, name=name, note=note)
        found.append(Sighting(alert, source_id, owner, quiet_s))
    return found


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
