"""What became of logs that were just added."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from logscope.answers.explain import status_of
from logscope.store.reader import Reader


@dataclass(frozen=True)
class Added:
    """A run, or a file or archive member that has none."""

    file: str
    result: str  # stored, duplicate, joined, no run or refused
    why: str | None = None
    run_id: str | None = None
    run: str | None = None
    outcome: str | None = None
    status: str | None = None  # as `explain` words it


def source_ids(reader: Reader) -> set[str]:
    return {source_id for (source_id,) in reader.tuples("SELECT source_id FROM sources")}


def of_sources(reader: Reader, met: Sequence[str], earlier: Collection[str]) -> list[Added]:
    """`met` are the sources that an ingest met, in order, and `earlier` those that were stored before it."""
    query = """WITH met AS (SELECT unnest($1::VARCHAR[]) AS source_id, generate_subscripts($1::VARCHAR[], 1) AS place),
        twins AS (
            SELECT place, min(other.path) AS same_bytes
            FROM met JOIN sources own USING (source_id) JOIN sources other USING (sha256)
            WHERE other.source_id <> own.source_id
                AND (other.source_id IN (SELECT unnest($2::VARCHAR[])) OR list_position($1, other.source_id) < place)
            GROUP BY place
        ), roots AS (SELECT run_id, scope FROM findings WHERE is_root)
        SELECT source_id, place > list_position($1, source_id), path, line_count, notice, same_bytes,
            (sha256, line_no) IN (SELECT (sha256, line_no) FROM unique_runs JOIN sources USING (source_id)),
            scope, run_id, name, outcome
        FROM met JOIN sources USING (source_id) LEFT JOIN twins USING (place) LEFT JOIN runs USING (source_id)
        LEFT JOIN roots USING (run_id) ORDER BY place, line_no"""
    rows = []
    for row in reader.tuples(query, [met, list(earlier)]):
        source_id, is_repeat, path, lines, notice, same_bytes, counts, scope, run_id, name, outcome = row
        if run_id is None:
            result = "no run"
            why = "It is stored, but holds no run of a known program and no error." if lines else "It is empty."
        elif is_repeat or source_id in earlier:
            result, why = "duplicate", "It was already stored."
        elif same_bytes:
            result, why = "duplicate", f"It has the same bytes as {same_bytes}, and counts once."
        elif not counts:
            result, why = "duplicate", "Another stored log has this run too, and it counts once."
        else:
            result, why = "stored", ""
        said = " ".join(filter(None, (why, notice))) or None
        rows.append(Added(path, result, said, run_id, name, outcome, outcome and status_of(outcome, scope)))
    return rows
