"""The Python API as a notebook uses it."""

import os
import shutil

import polars as pl
import pytest

import logscope
from tests.helpers import SAMPLES, rows


def test_a_database_in_memory_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = logscope.open(":memory:"), logscope.open(":memory:")
    first.ingest(SAMPLES / "b9222-bench.md")
    assert (len(first.runs()), len(second.runs())) == (1, 0)
    folders = [os.path.dirname(database.path) for database in (first, second)]
    del first
    with second:
        pass
    assert (list(tmp_path.iterdir()), list(filter(os.path.exists, folders))) == ([], [])


def test_home_and_patterns_are_expanded(tmp_path, monkeypatch, write):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("logs/a/x.log", "logs/b/y.log", "logs/b/z.txt", "logs/[ab].log"):
        shutil.copy(SAMPLES / "b5649-cli-oom.log", write("", name))
    database = logscope.open("~/my.duckdb")
    assert (database.ingest("~/logs/*/*.log").files, (tmp_path / "my.duckdb").exists()) == (2, True)
    assert [os.path.basename(found.path) for found in database.explain("~/logs/[ab].log")] == ["[ab].log"]
    assert len(database.explain("~/logs/**/*.log")) == 3
    assert "No such file" in database.ingest("~/logs/*.none").errors[0]


def test_sql_joins_the_callers_frames_and_still_opens_no_file(samples):
    costs = {"costs": pl.DataFrame({"kind": ["pipeline"], "cost": [2]})}
    query = "SELECT sum(a.cost * b.cost) FROM runs JOIN costs a USING (kind) JOIN costs b USING (kind)"
    assert samples.sql(query, frames=costs).item() == 4 * len(samples.runs(kind="pipeline"))
    for wrong in (f"FROM costs, read_text('{SAMPLES}/README.md')", "DELETE FROM costs"):
        with pytest.raises(logscope.LogscopeError):
            samples.sql(wrong, frames=costs)
    with pytest.raises(logscope.LogscopeError, match="costs does not exist"):
        rows(samples, "FROM costs")
    with pytest.raises(logscope.LogscopeError, match="has a table named Runs"):
        samples.sql("FROM runs", frames={"Runs": costs["costs"]})


def test_answers_display_as_sentences(samples):
    (explanation,) = samples.explain(SAMPLES / "b5649-cli-oom.log")
    assert str(explanation).startswith("FAILED  smollm2") and "\nRoot cause: out of memory" in str(explanation)
    assert "\ntg8" in str(samples.compare(SAMPLES / "b5649-bench.json", SAMPLES / "b9222-bench.json"))
    assert " UTC: " in str(samples.digest())
