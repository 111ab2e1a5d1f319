"""A line counts once, whatever rotation, copying and compression do to its file."""

import gzip
import re
import shutil
import subprocess

import pytest

import logscope
from logscope import batch
from logscope.ingest.watch import Watcher
from tests.helpers import contents, rows, run, sample
from tests.programs import logrotate

LINES = sample("b9222-server-parallel.log").splitlines(keepends=True)
BUSY = [number for number, line in enumerate(LINES) if re.search(r"task \d", line)]
START, MODEL = "".join(LINES[: BUSY[0]]), "smollm2-135m-Q8_0"


def requests(minute):
    """The recorded six, served again at a later minute of the server's clock."""
    text = re.sub(r"(?m)^0\.", f"{minute}.", "".join(LINES[BUSY[0] : BUSY[-1] + 1]))
    return re.sub(r"task (\d+)", lambda found: f"task {minute * 100 + int(found[1])}", text)


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def counted(db):
    """The runs' models and the number of timing blocks: as stored, and as the views count them."""
    stored = rows(db, "SELECT list(model), (SELECT count(*) FROM timings) FROM runs")
    assert stored == rows(db, "SELECT list(model), (SELECT count(*) FROM speeds) FROM unique_runs")
    return stored[0]


def text_of(db):
    return rows(db, "SELECT string_agg(text || chr(10), '' ORDER BY line_no) FROM lines")[0][0]


@pytest.fixture
def log(write):
    return write(START + requests(1), "logs/s.log")


@pytest.fixture
def step(request, db, log, monkeypatch):
    """Brings the database up to date, in one of four ways."""
    db.ingest()
    if request.param == "resumed":
        monkeypatch.setattr(batch, "LEAST_FIRST_SLICE", 1000)
    watcher = Watcher(db.path, [str(log if request.param == "watch the file" else log.parent)], "polars")
    yield watcher.poll if "watch" in request.param else lambda: db.ingest(log.parent)
    watcher.close()


@pytest.mark.parametrize("step", ["ingest", "watch the file"], indirect=True)
def test_a_file_that_grew_and_was_renamed_keeps_its_run(db, log, step):
    step()
    before = rows(db, "SELECT run_id FROM runs")
    append(log, requests(2))
    log.rename(log.with_name("s.log.1"))
    step()
    assert (counted(db), rows(db, "SELECT run_id FROM runs")) == (([MODEL], 12), before)


@pytest.mark.parametrize(
    ("step", "options"),
    [
        ("resumed", "create\ncompress\ndelaycompress"),
        ("watch the file", "create"),
        ("ingest", "copytruncate"),
        ("watch", "copytruncate\ncompress"),
    ],
    indirect=["step"],
)
@pytest.mark.heavy
def test_the_real_logrotate(db, log, step, tmp_path, options):
    """It keeps two old files, so the server's start is soon in the database alone."""
    (config := tmp_path / "logrotate.conf").write_text(f"{log} {{\nrotate 2\n{options}\n}}\n")
    config.chmod(0o644)
    written = log.read_text()
    for minute in (2, 4, 6):
        step()
        append(log, requests(minute))
        subprocess.run([logrotate(), "--force", "--state", tmp_path / "state", config], check=True)
        if minute == 4:
            step()
        append(log, requests(minute + 1))
        written += requests(minute) + requests(minute + 1)
    assert step().errors == []
    assert (counted(db), text_of(db)) == (([MODEL], 42), written)
    assert db.ingest(log.parent).files == 0


@pytest.mark.parametrize("step", ["watch"], indirect=True)
def test_copytruncate_seen_at_each_of_its_moments(db, log, step):
    step()
    append(log, requests(2))
    step()
    copy = log.with_name("s.log.1")
    for size in (5000, None):
        copy.write_bytes(log.read_bytes()[:size])
        step()
    hole = "\0" * log.stat().st_size  # left by a writer that does not append
    for text in ("", hole + requests(3)):
        log.write_text(text)
        step()
    assert (counted(db), text_of(db)) == (([MODEL], 18), START + requests(1) + requests(2) + requests(3))


def test_rotated_files_are_one_log_also_when_cut_in_mid_line_and_read_in_any_order(db, write, caplog):
    text = START + requests(1) + requests(2) + requests(3)
    cuts = [match.start() + 30 for match in re.finditer("prompt eval time", text)][3::6]
    write(gzip.compress(text[: cuts[0]].encode()), "logs/s.log-20261223.gz")
    write(text[cuts[0] : cuts[1]], "logs/s.log-20261224")
    live = write(text[cuts[1] :], "logs/s.log")
    db.ingest(live)
    assert "s.log-20261223.gz from line 1, s.log-20261224 from line" in db.ingest(live.parent).notices[0]
    assert (counted(db), text_of(db)) == (([MODEL], 18), text)
    before = contents(db)
    db.reparse()
    assert contents(db) == before
    db.explain(live)
    assert "its lines are counted on" in caplog.text


@pytest.mark.parametrize("step", ["resumed", "watch the file"], indirect=True)
def test_a_late_write_to_a_rotated_file_goes_to_its_place(db, log, step):
    step()
    rotated = log.rename(log.with_name("s.log.1"))
    log.write_text(requests(3))
    step()
    append(rotated, requests(2))
    step()
    assert text_of(db) == START + requests(1) + requests(2) + requests(3)


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("s.log.1", START + requests(7)),
        ("s.log.1", requests(1)),
        ("s.log.2", requests(7)),
        ("t.log", requests(7)),
        ("s.log.1", "error: invalid argument: --nope\n"),
    ],
    ids=["a new start", "the clock steps back", "a file is missing", "another name", "a start that failed"],
)
def test_files_that_do_not_show_that_they_belong_together_stay_apart(db, write, older, newer):
    db.ingest(write(START + requests(5), older), write(newer, "s.log"))
    assert rows(db, "SELECT count(*), count(parts) FROM sources JOIN runs USING (source_id)") == [(2, 0)]


@pytest.mark.parametrize(("pid", "runs"), [(8, [(MODEL, "failed")]), (9, [(MODEL, "succeeded"), (None, "failed")])])
def test_a_crash_right_after_rotation_is_the_servers_if_the_process_id_is(db, write, pid, runs):
    older = "".join(f"Dec 20 07:01:35 box llama[8]: {line}\n" for line in (START + requests(1)).splitlines())
    db.ingest(write(older, "s.log.1"), write(f"Dec 20 07:09:00 box llama[{pid}]: CUDA error: out of memory\n", "s.log"))
    assert rows(db, "SELECT model, outcome FROM runs ORDER BY model") == runs


@pytest.mark.parametrize("order", [1, -1])
def test_copies_and_shorter_versions_count_once_in_either_order(db, write, order):
    short, long = START + requests(1), START + requests(1) + requests(2)
    versions = [
        write(short[:-200], "a.txt"),
        write(gzip.compress(short.encode()), "b.gz"),
        write(long, "c"),
        write(long, "d"),
    ]
    for path in versions[::order]:
        db.ingest(path)
    assert rows(db, "SELECT count(*), (SELECT count(*) FROM speeds) FROM unique_runs") == [(1, 12)]
    db.ingest(write(START + requests(1)[:-900] + requests(3), "e"))  # goes another way
    assert rows(db, "SELECT count(*) FROM unique_runs") == [(2,)]


def test_no_view_counts_a_copy_and_a_copy_is_still_explained_in_full(db, write):
    def in_views():
        names = rows(db, "SELECT view_name FROM duckdb_views() WHERE NOT internal AND view_name <> 'run_setups'")
        return {name: len(rows(db, f"FROM {name}")) for (name,) in names}

    texts = [sample("vllm-server-traffic.log"), START + requests(1), sample("b5649-cli-oom.log") * 3]
    originals = [write(text, f"a/{number}.log") for number, text in enumerate(texts)]
    db.ingest(originals)
    before = in_views()
    copies = [write(text, f"b/{number}.log") for number, text in enumerate(texts)]
    db.ingest(copies)
    assert in_views() == before and all(before[name] for name in ("request_errors", "request_steps", "crash_loops"))
    for original, copy in zip(originals, copies, strict=True):
        said = [run("explain", path, "--db", db.path).stdout for path in (original, copy)]
        assert said[0].count("\n") == said[1].count("\n")


def test_a_whole_last_line_is_not_the_start_of_another(db, write):
    db.ingest(write(START + "exit 1\n", "a"), write(START + "exit 137\n", "b"))
    assert rows(db, "SELECT count(contained_in) FROM sources") == [(0,)]


def test_a_shorter_version_counts_again_once_the_longer_is_forgotten(db, write):
    db.ingest(write(START + requests(1), "a"), longer := write(START + requests(1) + requests(2), "b"))
    db.forget(longer)
    assert rows(db, "SELECT count(*) FROM speeds") == [(6,)]


def test_a_copy_of_one_rotated_file_counts_once(db, log, tmp_path):
    log.rename(log.with_name("s.log.1"))
    log.write_text(requests(2))
    db.ingest(log.parent, shutil.copy(log, tmp_path / "copy.txt"))
    assert rows(db, "SELECT count(*) FROM speeds") == [(12,)]


def test_a_watched_file_that_is_moved_out_of_sight_is_read_to_its_end(db, log, tmp_path):
    db.ingest()
    watcher = Watcher(db.path, [str(log.parent)], "polars")
    watcher.poll()
    append(log.rename(tmp_path / "elsewhere"), requests(2))
    watcher.poll()
    watcher.close()
    assert counted(logscope.open(db.path)) == ([MODEL], 12)


def test_two_starts_that_die_before_naming_a_model_are_not_joined(db, write):
    start = "INFO {} 14:10:13 [__init__.py:241] Automatically detected platform cuda.\nImportError: no module\n"
    db.ingest(write(start.format("08-20"), "vllm.log.1"), write(start.format("08-27"), "vllm.log"))
    assert db.sql("SELECT outcome FROM runs").rows() == [("failed",), ("failed",)]
