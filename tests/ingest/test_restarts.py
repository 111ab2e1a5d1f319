"""Under systemd each start is a stream. Those that are dead are closed on the way, and no row shows it."""

import pytest

import logscope
from logscope import batch
from logscope.runs.assemble import STARTS_UNTIL_DEAD
from logscope.sources import content, saved_state
from tests.helpers import contents, rows
from tests.sources.test_rotation import START, requests

LOADING = "".join(START.splitlines(keepends=True)[:8])
LIVES = (
    LOADING,
    START + requests(1)[:700].rpartition("\n")[0],
    LOADING + "CUDA error: out of memory",
    "Running pipeline stage A",
)


def under_systemd(pid, text):
    return "".join(f"Dec 20 07:01:35 box llama[{pid}]: {line}\n" for line in text.splitlines())


def starts(first, count):
    return "".join(under_systemd(pid, LIVES[pid % len(LIVES)]) for pid in range(first, first + count))


def open_streams(db):
    ((saved,),) = rows(db, "SELECT state FROM logscope_resume_points")
    return list(saved_state.loads(saved)[0].streams)


@pytest.fixture(autouse=True)
def small_files_are_sliced(monkeypatch):
    monkeypatch.setattr(batch, "LEAST_FIRST_SLICE", 500)


def after_each(db, write, texts):
    """Ingests the log as it grows, and holds that against one ingest of the whole."""
    for count in range(1, len(texts) + 1):
        summary = db.ingest(path := write("".join(texts[:count])))
    with logscope.open(":memory:") as whole:
        assert (summary, contents(db)) == (whole.ingest(path), contents(whole))


def test_only_the_last_starts_stay_open(db, write):
    after_each(db, write, [starts(100, 5), starts(105, 40), starts(145, 1), starts(146, 20)])
    assert len(open_streams(db)) == STARTS_UNTIL_DEAD
    died = rows(db, "SELECT stream FROM runs JOIN findings USING (run_id) WHERE rule = 'died_silently'")
    assert len({f"/{stream}" for (stream,) in died} - set(open_streams(db))) > 10


@pytest.mark.parametrize(("later", "is_open"), [(15, True), (16, False)])
def test_a_process_is_closed_after_16_later_starts(db, write, later, is_open):
    first = under_systemd(8, START)
    db.ingest(write(first))
    db.ingest(write(first + "".join(under_systemd(100 + number, LOADING) for number in range(later))))
    assert ("/llama[8]" in open_streams(db)) is is_open


IDLE = [under_systemd(8, START), starts(100, 30), under_systemd(8, requests(1)), starts(130, 1)]
ITS_TIMINGS = "SELECT count(*) FROM runs JOIN timings USING (run_id) WHERE stream LIKE '%[8]' AND model IS NOT NULL"


def test_a_server_that_was_only_idle_stays_one_run_through_appends(db, write):
    after_each(db, write, IDLE)
    assert rows(db, ITS_TIMINGS) == [(6,)]
    assert len(open_streams(db)) == STARTS_UNTIL_DEAD + 1


def test_a_server_that_was_only_idle_stays_one_run_through_slices(db, write, monkeypatch):
    with logscope.open(":memory:") as whole:
        once = whole.ingest(path := write("".join(IDLE)))
        monkeypatch.setattr(content, "BATCH_BYTES", len(IDLE[0] + IDLE[1]) // 2 - 50)
        monkeypatch.setattr(content, "SHARED_LINES", 0)
        assert (db.ingest(path), contents(db)) == (once, contents(whole))
    assert rows(db, ITS_TIMINGS) == [(6,)]
