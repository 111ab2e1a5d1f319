"""Find the failure that a user means, and keep a note on it."""

import uuid

import polars as pl

from logscope.answers.times import utc_now
from logscope.errors import LogscopeError
from logscope.runs.summaries import WANTED
from logscope.store.reader import Reader
from logscope.store.records import Transaction
from logscope.store.writer import writing
from logscope.tables.core import Note
from logscope.tables.define import TABLE_OF

SHORTEST_PREFIX = 6


def by_fingerprint(reader: Reader, given: str) -> str | None:
    """The whole fingerprint of a failure, warning or note, from its first characters."""
    query = """SELECT fingerprint FROM findings WHERE severity <> 'note' AND starts_with(fingerprint, $1)
        UNION SELECT fingerprint FROM notes WHERE starts_with(fingerprint, $1) ORDER BY 1"""
    found = [fingerprint for (fingerprint,) in reader.tuples(query, [given])] if len(given) >= SHORTEST_PREFIX else []
    if len(found) > 1:
        raise LogscopeError(f"{given} begins several fingerprints: {', '.join(found)}")
    return found[0] if found else None


def runs_of(reader: Reader, fingerprint: str) -> list[str]:
    query = "SELECT DISTINCT run_id FROM findings SEMI JOIN unique_runs USING (run_id) WHERE fingerprint = ?"
    if run_ids := [run_id for (run_id,) in reader.tuples(query, [fingerprint])]:
        return run_ids
    raise LogscopeError(f"{fingerprint}: only a note, or a shorter copy of a run, has this fingerprint")


def root_of(reader: Reader, given: str, run_ids: list[str]) -> str:
    """The fingerprint of these runs' root cause."""
    query = f"""SELECT fingerprint, min(kind), min(message) FROM findings WHERE {WANTED} AND is_root
        GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 10"""
    found = reader.tuples(query, [run_ids])
    if not found:
        raise LogscopeError(f"{given} has no failure to put a note on")
    if len(found) > 1:
        listed = "\n".join(f"  {fingerprint}  {kind}  {message[:80]}" for fingerprint, kind, message in found)
        raise LogscopeError(f"{given} holds several failures; give one's fingerprint:\n{listed}")
    return str(found[0][0])


def new_note(reader: Reader, fingerprint: str, text: str, run_ids: list[str]) -> Note:
    """A note linked to one of `run_ids` if possible, so that it stays with that run if the group is split."""
    query = f"""SELECT run_id, line_no, source_id FROM (
            SELECT run_id, f.line_no, source_id, fingerprint FROM findings f JOIN runs USING (run_id)
            UNION ALL SELECT run_id, line_no, source_id, fingerprint FROM notes
        ) WHERE fingerprint = $2 ORDER BY {WANTED} DESC, run_id, line_no LIMIT 1"""
    ((run_id, line_no, source_id),) = reader.tuples(query, [run_ids, fingerprint])
    return Note(
        run_id=run_id,
        line_no=line_no,
        note_id=uuid.uuid4().hex[:16],
        source_id=source_id,
        fingerprint=fingerprint,
        text=text,
        noted_at=utc_now(),
    )


def replace(database: str, fingerprint: str, rows: list[Note]) -> None:
    earlier = {"notes": pl.DataFrame({"fingerprint": [fingerprint]})}
    with writing(database) as writer:
        writer.write(Transaction([], iter([{"notes": TABLE_OF[Note].frame(rows)}]), earlier))


def listed(reader: Reader) -> pl.DataFrame:
    query = """SELECT fingerprint, note, date_trunc('second', noted_at) AS noted_at, kind, coalesce(runs, 0) AS runs
        FROM known_failures LEFT JOIN (
            SELECT fingerprint, min(kind) AS kind, count(DISTINCT run_id) AS runs
            FROM findings SEMI JOIN unique_runs USING (run_id) GROUP BY 1
        ) USING (fingerprint) ORDER BY known_failures.noted_at DESC"""
    return reader.select(query)
