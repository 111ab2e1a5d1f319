import gzip
import io
import os
import random
import resource
import zipfile

import pytest

from logscope.sources import archives, content, files
from tests.helpers import SAMPLES, contents, rows, run_process
from tests.parse.test_as_saved import tarred, zipped

GOOD = SAMPLES / "b5649-cli-ok.log"
NOISE = random.Random(0).randbytes(4000)


def nested(data, times):
    for _ in range(times):
        data = zipped(data)
    return data


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: NOISE, "a binary file"),
        (lambda: b"GGUF\3\0\0\0", "a binary file"),
        (lambda: gzip.compress(GOOD.read_bytes())[:-200], "damaged or cut short"),
        (lambda: tarred(GOOD.read_bytes())[:-8] + bytes(8), "CRC check failed"),
        (lambda: zipped(b"text").replace(b"PK\1\2\x14\3\x14", b"PK\1\2\x14\3\xff"), "zip file version"),
        (lambda: b"x" * (18 << 20), "a line is longer than 16 MiB"),
        (lambda: gzip.compress(b"line\n" * (20 << 20)), "unpacks to over 500 times"),
        (lambda: nested(b"text", 6), "nested more than 4 deep"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_refused_by_name_and_the_rest_is_stored(db, write, make, cause):
    summary = db.ingest(write(make(), "bad.log"), GOOD)
    assert len(summary.errors) == 1 and "bad.log" in summary.errors[0] and cause in summary.errors[0]
    assert rows(db, "SELECT path FROM sources") == [(str(GOOD),)]


def test_a_crash_loop_that_packs_thousands_of_times_is_within_the_limits(write):
    loop = GOOD.read_bytes() * 10_000
    path = write(archives.zstd.compress(loop))
    sizes = [
        content.measure(member, ()).size for member in archives.members(files.find_logs("", [str(path)], [])[0], print)
    ]
    assert sizes == [len(loop)] and len(loop) > max(5000 * path.stat().st_size, archives.ALWAYS_UNPACKED_BYTES // 16)


@pytest.mark.parametrize("pack", [gzip.compress, archives.zstd.compress], ids=["gz", "zst"])
def test_a_bomb_of_40_gb_is_refused_under_a_cap_on_memory_and_time(db, write, pack):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    done = run_process("ingest", write(pack(b"aaaaaaa\n" * (5 << 20)) * 1000), "--db", db.path, preexec_fn=cap)
    assert done.returncode == 1 and "unpacks to over 500 times" in done.stderr


def test_a_zip_that_declares_a_bomb_is_refused_before_any_member_is_parsed(db, write, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_UNPACKED_BYTES", 1 << 20)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(20):
            archive.writestr(f"{number}.log", b"a" * 900_000)
    summary = db.ingest(write(buffer.getvalue()))
    assert summary.files == 0 and "unpacks to over" in summary.errors[0]


def test_a_zip_member_with_no_name(db, write):
    """Found by fuzzing."""
    assert db.ingest(write(zipped(GOOD.read_bytes(), "Qname").replace(b"Qname", b"\0name"))).runs == 1


def test_a_damaged_member_spoils_no_other(db, write):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in (
            ("a.gz", gzip.compress(GOOD.read_bytes())[:-200]),
            ("b.gz", b"\x1f\x8b"),
            ("c.log", GOOD.read_bytes()),
        ):
            archive.writestr(name, data)
    summary = db.ingest(write(buffer.getvalue(), "logs.zip"))
    assert (summary.runs, [error.split(":")[0][-6:] for error in summary.errors]) == (1, ["!/a.gz", "!/b.gz"])


def test_binary_files_in_a_folder_are_counted_and_unknown_text_is_kept(db, write, tmp_path):
    write(NOISE, "model.bin")
    write("hello 1\nhello 22\nbye\n", os.fsdecode(b"n\xf6tes.txt"))
    summary = db.ingest(tmp_path)  # which also holds the database
    assert (summary.errors, summary.skipped_binary, summary.unrecognised_lines, len(summary.notices)) == ([], 1, 3, 1)
    assert db.unparsed()["count", "shape"].rows() == [(2, "hello <n>"), (1, "bye")]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "\n",
        "{\n" * 5000,
        '{"a":' * 100_000 + "\n",
        '{"log": "\\ud800"}\n',
        '{"avg_ts": [], "n_gen": 1e400}\n',
        "0 requests",
    ],
    ids=range(7),
)
def test_odd_text_is_stored_whole(db, write, text):
    assert db.ingest(write(text)).errors == []
    assert [line for (line,) in rows(db, "SELECT text FROM lines ORDER BY line_no")] == text.splitlines()


def test_ingesting_twice_changes_nothing(db, write):
    path = write(GOOD.read_bytes())
    db.ingest(path, path)
    before = contents(db)
    assert db.ingest(path).unchanged == 1
    os.utime(path)
    assert (db.ingest(path).unchanged, contents(db)) == (1, before)
