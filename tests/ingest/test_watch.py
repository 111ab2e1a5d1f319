import os
import signal
import subprocess
from pathlib import Path

import pytest

import logscope
from logscope.ingest.watch import Watcher
from logscope.store import writer
from tests.families.test_pipeline import platform_json
from tests.helpers import COMMAND, contents, rows, sample, wait_until


@pytest.fixture
def watcher(db, tmp_path):
    (tmp_path / "logs").mkdir()
    db.ingest()
    watcher = Watcher(db.path, [str(tmp_path / "logs")], "polars")
    yield watcher
    watcher.close()


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


@pytest.mark.parametrize(
    "text",
    [sample("submission-scorer-failed.txt"), sample("b9222-server-parallel.log"), platform_json(1)],
    ids=range(3),
)
def test_following_a_file_ends_like_one_ingest(db, watcher, tmp_path, text):
    data, path = text.encode(), tmp_path / "logs" / "a.log"
    step = len(data) // 7 + 1  # falls inside lines, numbers and characters
    for start in range(0, len(data), step):
        append(path, data[start : start + step])
        assert watcher.poll().errors == []
    whole = logscope.open(tmp_path / "whole.duckdb")
    whole.ingest(path)
    arrived = {"without": ("logged_at", "started_at", "date_inferred"), "skip": ["arrivals"]}
    assert contents(db, **arrived) == contents(whole, **arrived)


def test_only_what_is_new_is_read(db, watcher, write):
    path = write("srv update_slots: all slots are idle\n" * 30_000, "logs/a.log")
    watcher.poll()
    with path.open("r+b") as file:  # a change in the middle, which only a second reading would meet
        file.seek(100_000)
        file.write(b"XXXX")
    append(path, b"srv log_server_r: request: GET /new 127.0.0.1 200\n")
    assert watcher.poll().lines == 30_001
    assert rows(db, "SELECT path FROM http_requests") == [("/new",)]
    assert rows(db, "SELECT count(*) FROM lines WHERE text LIKE '%XXXX%'") == [(0,)]


def test_rotation_and_overwriting_lose_nothing(db, watcher, write):
    ok, oom, bench = (sample(name).encode() for name in ("b5649-cli-ok.log", "b5649-cli-oom.log", "b9222-bench.md"))
    path = write(ok[:1000], "logs/a.log")
    watcher.poll()
    append(path, ok[1000:2000])
    watcher.poll()
    append(path, ok[2000:3000])
    rotated = path.rename(path.with_name("a.log.1"))
    write(oom[:500], "logs/a.log")
    watcher.poll()
    append(rotated, ok[3000:])  # the writer has not reopened its log yet
    append(path, oom[500:])
    watcher.poll()
    write(bench, "logs/a.log")
    watcher.poll()
    assert rows(db, "SELECT sum(size_bytes) FROM sources") == [(len(ok + oom + bench),)]
    assert rows(db, "SELECT count(*) FROM unique_runs") == [(3,)]


def test_an_overwrite_of_the_same_size_is_noticed(db, watcher, write):
    text = "srv update_slots: all slots are idle\n" * 10_000
    write(text + "a\n" + text, "logs/a.log")
    watcher.poll()
    write(text + "b\n" + text, "logs/a.log")
    watcher.poll()
    assert rows(db, "SELECT text FROM lines WHERE line_no = 10001 ORDER BY 1") == [("a",), ("b",)]


def test_the_command_updates_a_run_in_place_and_stops_on_ctrl_c(db, write, spawn):
    db.ingest()
    path = write("Running pipeline stage A\n")
    process = spawn(*COMMAND, "ingest", "--watch", path, "--db", db.path, stdout=subprocess.PIPE, text=True)
    ((run_id,),) = wait_until(lambda: rows(db, "SELECT run_id FROM runs WHERE outcome = 'incomplete'"))
    append(path, b"Pipeline stage A completed in 1.5s\n")
    wait_until(lambda: rows(db, "SELECT run_id, outcome FROM runs") == [(run_id, "succeeded")])
    process.send_signal(signal.SIGINT)
    assert "1 run" in process.communicate()[0] and process.returncode == 0


def test_small_appends_stay_in_a_short_write_ahead_log_that_readers_see(db, watcher, write, monkeypatch):
    path, wal = write("Running pipeline stage A\n", "logs/a.log"), Path(f"{db.path}.wal")
    os.utime(db.path, (0, 0))
    watcher.poll()
    assert wal.exists() and os.path.getmtime(db.path) > 0 and rows(db, "SELECT count(*) FROM lines") == [(1,)]
    with monkeypatch.context() as patch:
        patch.setattr(writer, "MOST_WAL_BYTES", wal.stat().st_size)
        append(path, b"second\n")
        watcher.poll()
    assert not wal.exists()
    append(path, b"third\n")
    watcher.poll()
    watcher.close()
    assert not wal.exists() and rows(db, "SELECT count(*) FROM lines") == [(3,)]
