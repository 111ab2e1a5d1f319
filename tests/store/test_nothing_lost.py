"""Real processes that are killed, run out of disk, or meet each other."""

import os
import resource
import shutil
import signal
import subprocess
import sys
import time
import weakref
from contextlib import suppress

import polars as pl
import psutil
import pytest

import logscope
from logscope.store.records import Transaction
from logscope.store.writer import writing
from tests.helpers import contents, rows, sample, wait_until

# The real command, with batches so small that a small fleet takes many transactions.
INGEST = [
    sys.executable,
    "-c",
    "from logscope.sources import content; content.BATCH_BYTES = content.SHARED_BYTES = 400_000\n"
    "content._BLOCK_BYTES = 100_000\n"
    "from logscope.cli import main; main()",
    "ingest",
]
IN_WORKERS = ["--jobs", "2"]
BROKEN_SOURCES = """SELECT source_id FROM sources
    FULL JOIN (SELECT source_id, count(*) AS stored FROM lines GROUP BY 1) USING (source_id)
    FULL JOIN (SELECT DISTINCT source_id, true AS has_run FROM runs) USING (source_id)
    WHERE stored IS DISTINCT FROM line_count OR has_run IS NULL
    UNION ALL SELECT run_id FROM checks ANTI JOIN runs USING (run_id)"""


@pytest.fixture(scope="module")
def logs(fleet, tmp_path_factory):
    large = tmp_path_factory.mktemp("large") / "server.log"
    large.write_text(sample("b9222-server-parallel.log") * 120)
    return [large, fleet]


@pytest.fixture(scope="module")
def finished(logs, tmp_path_factory):
    database, started = logscope.open(tmp_path_factory.mktemp("finished") / "x.duckdb"), time.monotonic()
    subprocess.run([*INGEST, *logs, "--db", database.path], check=True)
    return time.monotonic() - started, contents(database)


def test_sigkill_at_many_points(db, logs, finished, spawn):
    seconds, expected = finished
    counts = []
    for share in (0.3, 0.4, 0.45, 0.5, 0.6):  # each goes on from what the last has stored
        process = spawn(*INGEST, *logs, *(IN_WORKERS if share > 0.4 else ()), "--db", db.path)
        time.sleep(seconds * share)
        process.kill()
        process.wait()
        if os.path.exists(db.path):
            assert rows(db, BROKEN_SOURCES) == []
            counts += rows(db, "SELECT count(*) FROM sources")[0]
    assert counts == sorted(counts)
    db.ingest(logs)
    assert contents(db) == expected


@pytest.mark.parametrize("room", [200_000, 3_000_000])
def test_a_full_disk(db, logs, finished, room):
    """The kernel refuses to let a file grow past a size, which needs no privilege to set up."""
    full = subprocess.run(
        [*INGEST, *logs, "--db", db.path],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert (
        full.returncode == 1
        and "test.duckdb" in full.stderr
        and "File too large" in full.stderr
        and "Traceback" not in full.stderr
    )
    assert not os.path.exists(db.path) or rows(db, BROKEN_SOURCES) == []
    db.ingest(logs)
    assert contents(db) == finished[1]


def test_two_ingests_at_once_beside_a_reader(db, logs, finished, spawn):
    processes = [spawn(*INGEST, *order, "--db", db.path) for order in (logs, logs[::-1])]
    while any(process.poll() is None for process in processes):
        assert not os.path.exists(db.path) or rows(db, BROKEN_SOURCES) == []
        time.sleep(0.1)
    assert [process.returncode for process in processes] == [0, 0]
    assert contents(db) == finished[1]


def workers_of(process):
    return wait_until(lambda: len(found := psutil.Process(process.pid).children()) == 2 and found)


def test_workers_give_the_same_rows_and_the_loss_of_one_is_named(db, logs, finished, spawn):
    process = spawn(*INGEST, *logs, *IN_WORKERS, "--db", db.path, stderr=subprocess.PIPE, text=True)
    workers_of(process)[0].kill()
    assert "a parsing process ended with status -9" in process.communicate()[1] and process.returncode == 1
    assert rows(db, BROKEN_SOURCES) == []
    subprocess.run([*INGEST, *logs, *IN_WORKERS, "--db", db.path], check=True)
    assert contents(db) == finished[1]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_the_command(db, fleet, spawn, stop):
    process = spawn(*INGEST, fleet, *IN_WORKERS, "--db", db.path)
    workers = workers_of(process)
    process.send_signal(stop)
    assert process.wait() in (130, -signal.SIGKILL)

    def has_ended(worker):
        with suppress(psutil.NoSuchProcess):
            return worker.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(lambda: all(map(has_ended, workers)))


def test_two_pipes_at_once(db, spawn):
    db.ingest()
    processes = [spawn(*INGEST, "-", "--db", db.path, stdin=subprocess.PIPE) for _ in range(2)]
    # More than a pipe holds, so each is reading, and has seen the empty database, before either ends.
    for number, process in enumerate(processes):
        process.stdin.write(f"line {number}\n".encode() * 30_000)
    for process in processes:
        process.communicate()
    assert rows(db, "SELECT count(*), sum(line_count) FROM sources") == [(2, 60_000)]


def test_a_part_counts_only_once_it_is_complete(samples, tmp_path):
    samples.export(tmp_path / "out")
    shutil.copy(next((tmp_path / "out/runs").iterdir()), tmp_path / "out/runs/unfinished-0-00000.parquet")
    assert len(logscope.open(tmp_path / "out").runs()) == len(samples.runs())


def test_a_long_transaction_lets_go_of_the_batches_it_has_written(db):
    given, alive = [], []

    def batches():
        for number in range(8):
            frame = pl.DataFrame({"line_no": [number]})
            given.append(weakref.ref(frame))
            alive.append(sum(reference() is not None for reference in given))
            yield {"lines": frame}

    db.ingest()
    with writing(db.path) as writer:
        writer.write(Transaction([], batches()))
    assert max(alive) <= 4 and rows(db, "SELECT count(*) FROM lines") == [(8,)]
