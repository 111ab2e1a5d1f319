"""Every stored time is UTC, whatever the stamps leave out."""

import os
import time
from datetime import UTC, datetime, timedelta

import pytest

import logscope
from logscope.ingest.watch import Watcher
from logscope.sources import content
from tests.helpers import contents, rows, run, sample

VLLM = "INFO {} [api_server.py:1] vLLM API server version 0.11.0\nERROR {} [core.py:1] RuntimeError: no\n"
TIMES = "SELECT logged_at FROM lines WHERE logged_at IS NOT NULL ORDER BY line_no"


@pytest.fixture
def machine():
    def move_to(zone):
        os.environ["TZ"] = zone
        time.tzset()

    yield move_to
    move_to("UTC")


@pytest.fixture
def written(write):
    def written(text, at="2026-12-01 12:00", name="test.log"):
        seconds = datetime.fromisoformat(at).replace(tzinfo=UTC).timestamp()
        os.utime(path := write(text, name), (seconds, seconds))
        return path

    return written


def stamped(*stamps):
    return "".join(f"{stamp} main: step\n" for stamp in stamps)


def times(db):
    return [f"{at:%H:%M}" for (at,) in rows(db, TIMES)]


OLLAMA = 'time=2026-11-20T10:00:00.000{} level=INFO source=routes.go:1 msg="Listening on :11434"\n'
GIN = '[GIN] 2026/11/20 - 10:05:00 | 200 | 1s | 127.0.0.1 | POST "/api/chat"\n'
# The text, and its times in UTC on a machine in Los Angeles.
ZONES = {
    "this machine's": (stamped("2026-11-20 10:00:00"), ["18:00"]),
    "its own": (stamped("2026-11-20T10:00:00+01:00"), ["09:00"]),
    "an offset on another line": (GIN + OLLAMA.format("+05:30") + GIN, ["04:35", "04:30", "04:35"]),
    "Ollama in UTC": (OLLAMA.format("Z") + GIN, ["10:00", "10:05"]),
    "a Z that says nothing": (stamped("2026-11-20T18:00:00Z", "2026-11-20 10:01:00"), ["18:00", "18:01"]),
    "inside Docker's stamp": ("2026-11-20T09:00:00.1Z INFO 11-20 10:00:00 [a.py:1] step\n", ["09:00"]),
    "a container under the journal": ("Nov 20 02:00:00 gpu1 vllm[7]: INFO 11-20 10:00:00 [a.py:1] step\n", ["10:00"]),
    "it would be after the file": (stamped("2026-12-01 11:50:00"), ["11:50"]),
    "so would UTC": (stamped("2026-12-01 20:50:00"), ["11:50"]),
    "the clocks go forward": (stamped("2026-03-08 01:59:00", "2026-03-08 03:01:00"), ["09:59", "10:01"]),
    "the clocks go back": (stamped("2026-11-01 01:59:00", "2026-11-01 01:01:00"), ["08:59", "09:01"]),
    "into the hour that repeats": (stamped("2026-11-01 00:59:00", "2026-11-01 01:01:00"), ["07:59", "08:01"]),
    "out of it": (stamped("2026-11-01 01:59:00", "2026-11-01 02:01:00"), ["09:59", "10:01"]),
}


@pytest.mark.parametrize("name", ZONES)
def test_the_zone_of_a_stamp(db, written, machine, name):
    machine("America/Los_Angeles")
    db.ingest(written(ZONES[name][0]))
    assert times(db) == ZONES[name][1]
    machine("Asia/Tokyo")
    db.reparse()
    assert times(db) == ZONES[name][1]


def test_the_users_zone_wins_and_corrects_what_is_stored(db, written):
    db.ingest(log := written(stamped("2026-11-20 10:00:00")))
    assert run("ingest", log, "--tz", "Europe/Berlin", "--db", db.path).returncode == 0
    db.reparse()
    assert (times(db), rows(db, "SELECT zone, zone_from FROM sources")) == (["09:00"], [("Europe/Berlin", "option")])
    db.reparse(tz="-03:00")
    assert times(db) == ["13:00"]
    with pytest.raises(logscope.LogscopeError, match="'Mars' is no time zone"):
        db.ingest(log, tz="Mars")


def test_a_late_line_that_shows_the_zone_corrects_the_earlier_slices(db, written, machine, monkeypatch):
    machine("America/Los_Angeles")
    for limit in ("BATCH_BYTES", "SHARED_BYTES", "_BLOCK_BYTES"):
        monkeypatch.setattr(content, limit, 300_000)
    db.ingest(written(stamped(*["2026-11-20 10:00:00"] * 25_000, "2026-12-01 11:50:00")))
    assert set(times(db)) == {"10:00", "11:50"}


@pytest.mark.parametrize(
    ("name", "neighbour", "year"),
    [("a/b.log", None, 2026), ("2025-10/b.log", None, 2025), ("ci-2024/b.log", None, 2024), ("a/b.log", "a/c", 2025)],
)
def test_a_guessed_year_follows_the_path_and_the_neighbours(db, written, name, neighbour, year):
    db.ingest(written(VLLM.format("10-05 09:00:00", "10-05 09:00:01"), name=name))
    if neighbour:
        db.ingest(written(stamped("2025-10-09 10:00:00"), name=neighbour))
    db.reparse()
    assert rows(db, "SELECT year(started_at), date_inferred FROM runs WHERE kind = 'vllm'") == [(year, True)]


def test_a_guessed_year_does_not_set_the_digests_window(db, written):
    dated = written("2026-03-02 10:00:00 " + VLLM.format("03-02 10:00:00", "03-02 10:00:00"), name="x/y/dated.log")
    db.ingest(dated, written(VLLM.format("10-05 09:00:00", "10-05 09:00:01"), name="other/z/bare.log"))
    assert db.digest().until == datetime(2026, 3, 2, 10)
    assert rows(db, "SELECT month(started_at), date_inferred FROM runs ORDER BY 1") == [(3, False), (10, True)]


def test_lines_that_arrive_under_a_watch_get_that_time(db, write, tmp_path):
    lines = sample("b9222-cli-default-oom.log").splitlines(keepends=True)
    write("".join(lines), "logs/earlier.log")
    db.ingest()
    (watcher := Watcher(db.path, [str(tmp_path / "logs")], "polars")).poll()
    for end in (3, len(lines)):
        write("job 2\n" + "".join(lines[:end]), "logs/live.log")
        watcher.poll()
    watcher.close()
    earlier, (started_at, is_inferred) = rows(db, "SELECT started_at, date_inferred FROM unique_runs ORDER BY path")
    assert earlier == (None, False) and is_inferred
    assert datetime.now(UTC).replace(tzinfo=None) - started_at < timedelta(minutes=5)
    assert db.digest(since="1h").failed == 1
    before = contents(db)
    db.reparse()
    assert contents(db) == before
