"""The limits that docs/storage.md and docs/formats.md give, from both sides."""

import io
import zipfile

import pytest

from logscope.ingest import watch
from logscope.sources import archives, files
from logscope.sources.survey import Survey
from tests.helpers import rows, sample
from tests.parse.test_as_saved import zipped

MIB = 1 << 20
LINE = "srv update_slots: all slots are idle".ljust(1023) + "\n"


def surveyed(path, measured=None):
    """The logs that would be parsed, and the refusals."""
    logs = []
    survey = Survey({}, lambda log, _: logs.append(log), measured=measured)
    survey.look_at(str(path), files.find_logs("", [str(path)], []))
    return logs, survey.errors


@pytest.mark.parametrize(("size", "is_refused"), [(16 * MIB, False), (16 * MIB + 1, True)])
def test_a_line_may_have_16_mib(write, size, is_refused):
    assert bool(surveyed(write(b"x" * size))[1]) is is_refused


@pytest.mark.parametrize(("depth", "is_refused"), [(4, False), (5, True)])
def test_archives_may_be_nested_four_deep(write, depth, is_refused):
    data = b"text\n"
    for _ in range(depth):
        data = zipped(data)
    assert bool(surveyed(write(data))[1]) is is_refused


@pytest.mark.parametrize(("count", "is_refused"), [(3, False), (4, True)])
def test_an_archive_may_hold_only_so_many_files(write, monkeypatch, count, is_refused):
    monkeypatch.setattr(archives, "MAX_MEMBERS", 3)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for number in range(count):
            archive.writestr(f"{number}.log", "text\n")
    logs, errors = surveyed(write(buffer.getvalue()))
    assert (len(logs), bool(errors)) == (3, is_refused)


@pytest.mark.parametrize(("measured", "size"), [(None, 12 * MIB), ({}, MIB)], ids=["ingest", "watch"])
def test_a_file_is_kept_from_its_one_reading_up_to_the_size_that_is_sliced(write, measured, size):
    text = LINE * (size // len(LINE))
    ((small,), _), ((large,), _) = surveyed(write(text, "a"), measured), surveyed(write(text + "\n", "b"), measured)
    assert (small.pieces[0].content.whole, large.pieces[0].content.whole) == (text.encode(), None)


@pytest.mark.parametrize(("kib", "points"), [(255, 0), (256, 1)])
def test_a_file_that_has_grown_gets_a_resume_point_from_256_kib(db, write, kib, points):
    db.ingest(write(LINE))
    db.ingest(write(LINE * kib))
    assert rows(db, "SELECT count(*) FROM logscope_resume_points") == [(points,)]


def test_a_shorter_version_is_looked_for_from_256_bytes(db, write):
    text = sample("b5649-cli-ok.log").encode()
    db.ingest(write(text[:255], "a"), write(text[:256], "b"), write(text, "c"))
    assert rows(db, "SELECT size_bytes FROM sources WHERE contained_in IS NOT NULL") == [(256,)]


@pytest.mark.parametrize(("sharing", "is_found"), [(16, True), (17, False)])
def test_a_shorter_version_is_looked_for_among_16_logs_with_its_start(db, write, sharing, is_found):
    db.ingest(write(LINE, "short"), *(write(f"{LINE}{number}\n", f"long{number}") for number in range(sharing - 1)))
    assert rows(db, "SELECT count(contained_in) FROM sources") == [(int(is_found),)]


def test_a_watcher_holds_128_files_and_lets_a_moved_one_go_after_60_quiet_seconds(db, write, tmp_path, monkeypatch):
    db.ingest()
    paths, now = [write(f"line {number}\n", f"logs/{number:03}.log") for number in range(129)], 0
    monkeypatch.setattr(watch, "monotonic", lambda: now)
    watcher, held = watch.Watcher(db.path, [str(tmp_path / "logs")], "polars"), []
    watcher.poll()
    paths[-1].rename(tmp_path / "elsewhere")
    for now in (60, 61):  # noqa: B007 - the clock reads it
        watcher.poll()
        held.append(len(watcher.held))
    watcher.close()
    assert held == [128, 127]
