"""Slices, growth, overwriting, users' grammars, reparse and forget."""

import pytest

import logscope
from logscope import batch
from logscope.sources import content
from tests.families.test_pipeline import platform_json
from tests.helpers import LOGS, SAMPLES, contents, rows, sample

MIXED = "\n".join([*(path.read_text() for path in LOGS[::2]), platform_json(1), sample("submission-scorer-failed.txt")])


@pytest.mark.parametrize("batch_bytes", [7_919, 50_021])
def test_the_rows_do_not_depend_on_where_batches_are_cut(db, write, tmp_path, monkeypatch, batch_bytes):
    path = write(MIXED)
    db.ingest(path)
    monkeypatch.setattr(content, "BATCH_BYTES", batch_bytes)
    monkeypatch.setattr(content, "SHARED_BYTES", 0)
    monkeypatch.setattr(batch, "LEAST_FIRST_SLICE", 0)
    monkeypatch.setattr(content, "_BLOCK_BYTES", 1024)
    sliced = logscope.open(tmp_path / "sliced.duckdb")
    sliced.ingest(path)
    assert contents(sliced) == contents(db)
    if batch_bytes > 50_000:
        sliced.reparse()
        assert contents(sliced) == contents(db)


def test_a_grown_file_is_extended_and_an_overwritten_one_is_kept(db, write):
    text = sample("b5649-cli-ok.log")
    db.ingest(write(text[:5000]))
    ((run_id, outcome),) = rows(db, "SELECT run_id, outcome FROM runs")
    db.ingest(write(text))
    assert (outcome, rows(db, "SELECT run_id, outcome FROM runs")) == ("incomplete", [(run_id, "succeeded")])
    path = write(sample("b5649-cli-oom.log"))
    assert db.explain(path)[0].outcome == "failed"
    assert rows(db, "SELECT generation, outcome FROM runs JOIN sources USING (source_id) ORDER BY 1") == [
        (0, "succeeded"),
        (1, "failed"),
    ]


def test_the_lark_engine_gives_the_same_tables(db, tmp_path):
    log, other = SAMPLES / "submission-stress-retries.txt", logscope.open(tmp_path / "lark.duckdb")
    db.ingest(log)
    other.ingest(log, engine="lark")
    assert contents(other) == contents(db)


def test_a_users_grammar_applies_to_old_and_new_logs_and_survives_reparse(db, write):
    db.ingest(write("Running pipeline stage A\nweb-1 | cache  warmed in 1.5 s\n"))
    grammar = write('warmed: "cache warmed in" seconds "s"\nseconds: NUMBER\n', "my.lark")
    db.ingest(write("cache warmed in 2 s\n", "b.log"), grammars=[grammar])
    grammar.unlink()
    db.ingest(write("cache warmed in 4 s\n", "c.log"))
    db.reparse()
    assert rows(db, "SELECT rule, sum((fields ->> 'seconds')::DOUBLE) FROM custom_events GROUP BY 1") == [
        ("warmed", 7.5)
    ]
    assert db.unparsed().is_empty()


def test_adding_a_grammar_tells_what_each_rule_matched(db, write):
    db.ingest(write("cache warmed\n", "a.log"))
    grammar = write('warmed: "cache warmed"\ncooled: "cache cooled"\n', "my.lark")
    assert (
        db.ingest(write("x\ncache warmed\n"), grammars=[grammar]).notices[0]
        == "lines matched by my.lark: warmed 2, cooled 0"
    )


def test_a_file_with_no_run_and_no_error_is_shown(db, write):
    path = write("\nshopping list\n\x1b[31m" + "eggs " * 50 + "\nmilk\nbread\n")
    (notice,) = db.ingest(path).notices
    assert "its 5 lines hold no run of a known program and no error\n  | shopping list\n" in notice
    assert notice.endswith("…\n  | milk") and "\x1b" not in notice
    assert db.explain(path) == []


def test_reparse_keeps_everything_without_the_files_and_forget_removes_one_source(db, write):
    paths = [write(sample(name), name) for name in ("submission-scorer-failed.txt", "b9222-bench.json")] + [
        write("", "empty"),
        write("n = 1", "cut"),
    ]
    db.ingest(paths[1:])
    without_first = contents(db)
    replayed = db.replay(paths[0])
    before = contents(db)
    for path in paths:
        path.unlink()
    assert db.reparse().runs == 2
    assert contents(db) == before and before["replays"]
    assert db.forget(replayed.run_id[:8]) == str(paths[0])
    assert contents(db) == without_first
