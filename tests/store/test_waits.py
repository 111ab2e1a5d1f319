"""No wait is silent, readers do not wait for each other, and Ctrl-C stops an ingest."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import logscope
from logscope.store import connect
from logscope.store.reader import reading
from tests.helpers import COMMAND, SAMPLES, rows, run, wait_until

HOLDER = "import duckdb, sys; c = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"


@pytest.fixture
def held(db, spawn):
    db.ingest()
    holder = spawn(sys.executable, "-c", HOLDER, db.path, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    holder.stdout.readline()
    return holder


def test_a_database_that_another_program_holds_is_named_and_waited_for(db, held, caplog):
    with ThreadPoolExecutor(1) as thread:
        runs = thread.submit(db.runs)
        wait_until(lambda: f"(PID {held.pid}); waiting" in caplog.text)
        held.stdin.close()
        assert runs.result().is_empty()


def test_ctrl_c_stops_an_ingest_that_waits(db, held, spawn):
    process = spawn(*COMMAND, "ingest", SAMPLES, "--db", db.path, stderr=subprocess.PIPE, text=True)
    assert "is held by" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert (process.wait(60), process.stderr.read().strip()) == (130, "")


@pytest.mark.parametrize("instead", [None, RuntimeError("Query interrupted")])
def test_an_interrupt_that_a_library_swallows_still_stops_the_ingest(db, instead):
    def progress(*_):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            if instead:
                raise instead from None

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        db.ingest(SAMPLES / "b9222-bench.md", progress=progress)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_a_reader_does_not_wait_for_another_and_a_writer_waits_for_both(db, caplog):
    db.ingest()
    is_reading, may_end = threading.Event(), threading.Event()

    def read_slowly():
        with reading(db.path):
            is_reading.set()
            may_end.wait()

    with ThreadPoolExecutor(3) as threads:
        threads.submit(read_slowly)
        is_reading.wait()
        try:
            writer = threads.submit(db.ingest, SAMPLES / "b9222-bench.md")
            wait_until(lambda: "in use by another thread" in caplog.text)
            assert threads.submit(rows, db, "SELECT count(*) FROM runs").result(60) == [(0,)]
            with pytest.raises(logscope.LogscopeError, match="disabled"):
                db.sql(f"FROM read_text('{SAMPLES}/README.md')")
        finally:
            may_end.set()
    assert writer.result().runs == 1


@pytest.mark.parametrize("command", ["ingest", "explain"])
def test_a_folders_name_is_no_database_file(tmp_path, command):
    done = run(command, SAMPLES / "b9222-bench.md", "--db", f"{tmp_path}/newdir/")
    assert (done.returncode, "names a folder" in done.stderr, list(tmp_path.iterdir())) == (1, True, [])


def test_the_wait_for_another_program_has_an_end(db, held, monkeypatch):
    monkeypatch.setattr(connect, "LOCK_WAIT_S", 0)
    with pytest.raises(logscope.LogscopeError, match="another program has held it for 0 s"):
        db.runs()
