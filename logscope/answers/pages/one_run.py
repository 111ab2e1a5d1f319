"""Choosing a run, and reading its log, checks and replays."""

import polars as pl

from logscope.store.reader import Reader

_MATCHING = "FROM lines WHERE source_id = $1 AND contains(lower(text), lower($2))"


def choices(reader: Reader, words: str, wanted: str = "", like: str = "") -> dict[str, str]:
    """Captions by id: `wanted` first, then the runs that resemble `like`, or without it the failed ones."""
    query = """SELECT run_id, concat_ws('  ·  ', name, outcome, parse_filename(path) || ':' || line_no)
        FROM runs JOIN sources USING (source_id)
        WHERE contains(lower(concat_ws(' ', name, model, path, run_id)), lower($1))
        ORDER BY run_id = $2 DESC, run_id = $3, name = (SELECT name FROM runs WHERE run_id = $3) DESC NULLS LAST,
            kind = (SELECT kind FROM runs WHERE run_id = $3) DESC NULLS LAST, (outcome = 'failed') = ($3 = '') DESC,
            started_at DESC NULLS LAST, path, line_no LIMIT 200"""
    return dict(reader.tuples(query, [words, wanted, like]))


def first_to_show(reader: Reader, run_ids: list[str]) -> str:
    query = "SELECT run_id FROM runs WHERE run_id IN (SELECT unnest(?)) ORDER BY outcome = 'failed' DESC, line_no"
    return str(reader.select(query, [run_ids], limit=1).item())


def source(reader: Reader, run_id: str) -> tuple[str, int]:
    """Its id and its number of lines."""
    query = "SELECT source_id, line_count FROM runs JOIN sources USING (source_id) WHERE run_id = ?"
    return reader.tuples(query, [run_id])[0]


def count_lines(reader: Reader, source_id: str, words: str) -> int:
    return int(reader.select(f"SELECT count(*) {_MATCHING}", [source_id, words]).item())


def lines(reader: Reader, source_id: str, words: str, skip: int, count: int) -> list[tuple[int, str]]:
    """A page of the lines that hold `words`. With no words it is found by number, which reads no other text."""
    window = "ORDER BY line_no LIMIT $4 OFFSET $3" if words else "AND line_no BETWEEN $3 + 1 AND $3 + $4 ORDER BY 1"
    return reader.tuples(f"SELECT line_no, left(text, 2000) {_MATCHING} {window}", [source_id, words, skip, count])


def checks(reader: Reader, run_id: str) -> pl.DataFrame:
    query = """SELECT verdict, replace(name, '_', ' ') AS figure, logged, derived, line_no FROM checks WHERE run_id = ?
        ORDER BY verdict = 'mismatch' DESC, line_no LIMIT 500"""
    return reader.select(query, [run_id])


def stage_names(reader: Reader, run_id: str) -> list[str]:
    query = "SELECT name FROM stages WHERE run_id = ? GROUP BY 1 ORDER BY min(line_no)"
    return [name for (name,) in reader.tuples(query, [run_id])]


def replays(reader: Reader, run_id: str) -> pl.DataFrame:
    query = "SELECT replayed_at, verdict, result FROM replays WHERE run_id = ? ORDER BY replayed_at DESC LIMIT 10"
    return reader.select(query, [run_id])


def replays_of_others(reader: Reader, run_id: str) -> pl.DataFrame:
    query = """SELECT run_id, name AS run, replace(verdict, '_', ' ') AS verdict, mode, device, replayed_at
        FROM replays JOIN runs USING (run_id) WHERE run_id <> ? ORDER BY replayed_at DESC LIMIT 100"""
    return reader.select(query, [run_id])
