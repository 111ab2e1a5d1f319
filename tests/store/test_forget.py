"""Forgetting says what will go, gives the disk back, and loses nothing else."""

import os
import signal
import sys

import pytest

import logscope
from tests.helpers import contents, rows, run, run_process, sample

FAILED = (
    "submission_id: {}\ntimestamp: {}T00:00:00+00:00\nRunning pipeline stage A\nclean up pipeline due to error=E()\n"
)


def names(db):
    return sorted(name for (name,) in rows(db, "SELECT parse_filename(path) FROM sources"))


@pytest.fixture
def folder(db, write):
    write(FAILED.format("old", "2025-01-01"), "logs/old.txt")
    write(FAILED.format("new", "2026-06-01"), "logs/new.txt")
    write(FAILED.format("first", "2025-01-01") + FAILED.format("last", "2026-06-01"), "logs/both.txt")
    os.utime(undated := write(sample("b9222-cli-ok.log"), "logs/sub/undated.log"), (1.7e9, 1.7e9))
    db.ingest(undated.parent.parent)
    return undated.parent.parent


@pytest.mark.parametrize("form", [["first"], ["logs/sub"], ["--before", "2026-01-01"]])
def test_more_than_the_run_named_needs_a_yes(db, folder, form):
    refused = run("forget", *form, "--db", db.path, cwd=folder.parent)
    assert (refused.returncode, len(names(db))) == (1, 4)
    assert "To forget: " in refused.stderr and "--yes" in refused.stderr
    assert run("forget", *form, "--yes", "--db", db.path, cwd=folder.parent).returncode == 0
    assert len(names(db)) < 4


def test_a_log_of_one_run_goes_at_once(db, folder):
    assert "1 log of 0.0 MB, with 1 run and 0 replays" in run("forget", "old", "--db", db.path).stderr
    with pytest.raises(logscope.LogscopeError, match="yes=True"):
        db.forget("first", yes=False)


@pytest.mark.parametrize(("answer", "left"), [(b"y\n", 3), (b"n\n", 4)])
def test_a_terminal_is_asked(db, folder, answer, left):
    keyboard, terminal = os.openpty()
    os.write(keyboard, answer)
    assert "Forget all of that?" in run_process("forget", "first", "--db", db.path, stdin=terminal).stderr
    assert len(names(db)) == left
    os.close(keyboard)
    os.close(terminal)


def test_what_is_forgotten_by_age_does_not_come_back_and_notes_stay(db, folder):
    db.note("old", "known")
    db.forget(before="2026-01-01")
    assert db.ingest(folder).files == 0 and names(db) == ["both.txt", "new.txt"]
    assert db.notes()["note"].to_list() == ["known"]
    (folder / "sub/undated.log").touch()  # the same words with no dates, written now, are another run's
    assert db.ingest(folder).files == db.ingest(folder / "old.txt").files == 1


def test_the_file_shrinks_and_keeps_its_comments_and_mode(db, write):
    comments = "SELECT table_name, column_name, comment FROM duckdb_columns() WHERE NOT internal ORDER BY ALL"
    db.ingest(write(sample("b9222-cli-ok.log")), large := write(os.urandom(6_000_000).hex("\n", 50), "large.log"))
    os.chmod(db.path, 0o600)
    size, described = os.path.getsize(db.path), rows(db, comments)
    db.reparse()
    assert os.path.getsize(db.path) <= size
    db.forget(large)
    assert os.path.getsize(db.path) < size - 5_000_000
    assert (rows(db, comments), os.stat(db.path).st_mode & 0o777) == (described, 0o600)


@pytest.mark.parametrize("step", ["shutil.copymode", "logscope.store.schema.create_views"])
def test_a_kill_in_the_middle_loses_nothing_else(db, folder, spawn, tmp_path, step):
    script = f"import logscope.store.schema, os, shutil; {step} = lambda *_: os.kill(os.getpid(), 9)\n"
    assert spawn(sys.executable, "-c", f"{script}logscope.open({db.path!r}).forget('old')").wait() == -signal.SIGKILL
    (folder / "old.txt").unlink()
    (other := logscope.open(tmp_path / "other.duckdb")).ingest(folder)
    assert contents(db) == contents(other)
    db.reparse()
    assert not list(tmp_path.glob("*.compact*"))
