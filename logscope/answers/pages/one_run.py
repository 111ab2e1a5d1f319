"""Choosing a run, and reading its log, checks and replays."""

from collections import Counter
from typing import Any

import polars as pl

from logscope.store.reader import Reader

MOST_CHOICES = 200
LONGEST_LINE = 10_000
_NAMING = "run_id, name, outcome, path, line_no"
_MATCHING = "FROM lines WHERE source_id = $1 AND contains(lower(text), lower($2))"
# Runs whose logs give the work: a model's shape, unless it failed on a GPU; or a whole submission's requests.
_REPLAYABLE = """SELECT run_id FROM llama_configs JOIN runs USING (run_id)
    WHERE n_layer > 0 AND (outcome = 'succeeded' OR gpu IS NULL)
        AND run_id IN (SELECT run_id FROM timings UNION ALL SELECT run_id FROM findings WHERE fix IS NOT NULL)
    UNION ALL SELECT run_id FROM stress_requests JOIN runs USING (run_id) WHERE outcome = 'succeeded'"""


def choices(reader: Reader, words: str, like: str = "", *, to_replay: bool = False) -> tuple[dict[str, str], int]:
    """Captions by id of the first runs that match all `words`, and how many match.

    First come those that resemble the run `like`, or without it the failed ones. Before all, if the choice is
    `to_replay`, come those that can be replayed.
    """
    first = f"run_id IN ({_REPLAYABLE}) DESC," if to_replay else ""
    query = f"""WITH liked AS (SELECT min(name) AS its_name, min(kind) AS its_kind FROM runs WHERE run_id = $2)
        SELECT {_NAMING}, count(*) OVER () FROM runs JOIN sources USING (source_id), liked
        WHERE len(list_filter(
            $1::VARCHAR[], lambda word: NOT contains(lower(concat_ws(' ', name, model, path, run_id, outcome)), word)
        )) = 0
        ORDER BY {first} run_id = $2, name = its_name DESC NULLS LAST, kind = its_kind DESC NULLS LAST,
            (outcome = 'failed') = ($2 = '') DESC, started_at DESC NULLS LAST, path, line_no LIMIT {MOST_CHOICES}"""
    found = reader.tuples(query, [words.lower().split(), like])
    return _captions([row[:-1] for row in found]), found[0][-1] if found else 0


def caption(reader: Reader, run_id: str) -> dict[str, str]:
    """As in `choices`; empty for an unknown run."""
    query = f"SELECT {_NAMING} FROM runs JOIN sources USING (source_id) WHERE run_id = ?"
    return _captions(reader.tuples(query, [run_id]))


def _captions(runs: list[tuple[Any, ...]]) -> dict[str, str]:
    """A file is named with as many of its folders as tell it from the others; one path's versions, by the run's id."""
    paths = {path: path.split("/") for _, _, _, path, _ in runs}
    endings = Counter("/".join(parts[-n:]) for parts in paths.values() for n in range(1, len(parts) + 1))
    captions = {}
    for run_id, name, outcome, path, line_no in runs:
        longer = ("/".join(paths[path][-n:]) for n in range(1, len(paths[path]) + 1))
        file = next((ending for ending in longer if endings[ending] == 1), path)
        captions[run_id] = f"{name}  ·  {outcome}  ·  {file}:{line_no}"
    repeats = Counter(captions.values())
    return {key: f"{text}  ·  {key[:8]}" if repeats[text] > 1 else text for key, text in captions.items()}


def name_and_kind(reader: Reader, run_id: str) -> tuple[str, str]:
    return reader.tuples("SELECT name, kind FROM runs WHERE run_id = ?", [run_id])[0]


def source(reader: Reader, run_id: str) -> tuple[str, int]:
    """Its id and its number of lines."""
    query = "SELECT source_id, line_count FROM runs JOIN sources USING (source_id) WHERE run_id = ?"
    return reader.tuples(query, [run_id])[0]


def count_lines(reader: Reader, source_id: str, words: str) -> int:
    return int(reader.select(f"SELECT count(*) {_MATCHING}", [source_id, words]).item())


def lines(reader: Reader, source_id: str, words: str, skip: int, count: int) -> list[tuple[int, str]]:
    """A page of the lines that hold `words`. With no words it is found by number, which reads no other text."""
    window = "ORDER BY line_no LIMIT $4 OFFSET $3" if words else "AND line_no BETWEEN $3 + 1 AND $3 + $4 ORDER BY 1"
    text = f"""if(len(text) <= {LONGEST_LINE}, text,
        format('{{}}… ({LONGEST_LINE:,} of {{:,}} characters)', left(text, {LONGEST_LINE}), len(text)))"""
    return reader.tuples(f"SELECT line_no, {text} {_MATCHING} {window}", [source_id, words, skip, count])


def has_timed_work(reader: Reader, run_id: str) -> bool:
    query = "SELECT 1 FROM timings WHERE run_id = $1 UNION ALL SELECT 1 FROM bench_results WHERE run_id = $1 LIMIT 1"
    return bool(reader.tuples(query, [run_id]))


def has_requests(reader: Reader, run_id: str) -> bool:
    return bool(reader.tuples("SELECT 1 FROM requests WHERE run_id = ? LIMIT 1", [run_id]))


def ending(reader: Reader, run_id: str) -> tuple[int | None, float | None]:
    """The exit status and the peak of memory, which only `logscope run` logs."""
    return reader.tuples("SELECT exit_status, peak_rss_mib FROM runs WHERE run_id = ?", [run_id])[0]


def stage_names(reader: Reader, run_id: str) -> list[str]:
    query = "SELECT name FROM stages WHERE run_id = ? GROUP BY 1 ORDER BY min(line_no)"
    return [name for (name,) in reader.tuples(query, [run_id])]


def experiments(reader: Reader) -> pl.DataFrame:
    """All replays, tunings and bisections, the newest first. A replay has the stages that it ran."""
    query = """SELECT e.*, name AS run, parse_filename(path) AS file FROM (
            SELECT replay_id, run_id, replayed_at, 'replay' AS kind, result,
                nullif(array_to_string(plan ->> '$.jobs[*].name', ', '), '') AS stage,
                (plan ->> '$.failure') IS NOT NULL AS had_failed, plan ->> '$.differs_by' AS differs_by
            FROM replays UNION ALL BY NAME
            SELECT tuning_id AS replay_id, run_id, tuned_at AS replayed_at, kind, result FROM tunings
        ) e JOIN runs USING (run_id) JOIN sources s ON s.source_id = runs.source_id ORDER BY replayed_at DESC"""
    return reader.select(query)
