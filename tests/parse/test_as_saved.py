"""The same log gives the same rows, however it was captured and saved."""

import gzip
import io
import json
import os
import random
import re
import tarfile
import zipfile
from datetime import datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import logscope
from logscope.sources.archives import zstd
from tests.helpers import LOGS, parsed, rows, run, sample

NAMES = [
    "submission-scorer-failed.txt",
    "llamacpp-main-empty-output.txt",
    "b9222-server-parallel.log",
    "b9222-bench.json",
    "b9222-bench.csv",
    "b9222-bench.md",
    "b5649-cli-oom.log",
    "logits-reference.txt",
]
PLACES = (
    "run_id",
    "source_id",
    "line_no",
    "end_line_no",
    "evidence",
    "logged_at",
    "started_at",
    "date_inferred",
    "stream",
)


def each(form):
    return lambda text: "".join(form.replace("{}", line) + "\n" for line in text.splitlines())


PREFIXES = {
    "journald": each("Dec 24 07:01:35 box llama[812]: {}"),
    "journald iso": each("2026-12-24T07:01:35+0000 box llama[812]: {}"),
    "syslog": each("<30>Jan  2 07:01:35 box llama: {}"),
    "compose": each("llama-1  | {}"),
    "kubectl": each("[pod/llama-0/server] 2026-12-24T07:01:35.123456789Z {}"),
    "github": each("2026-12-24T07:01:35.1234567Z {}"),
    "github cli": each("build\tRun it\t2026-12-24T07:01:35.1234567Z {}"),
    "docker json": lambda text: "".join(
        json.dumps({"log": line + "\n", "stream": "stderr", "time": "2026-12-24T07:01:35.1Z"}) + "\n"
        for line in text.splitlines()
    ),
    "quote": each("> {}"),
    "localai": each("1:59PM DBG GRPC(granite-127.0.0.1:36571): stderr {}"),
    "podman": each("[llama] | {}"),
    "journald full": each("Thu 2026-12-24 07:01:35 CET box llama.service[812]: {}"),
    "journald delta": each("[    5.037000 <    0.037000 >] box llama[812]: {}"),
    "journald unix": each("1797750095.037000 box llama[812]: {}"),
    "journald without hosts": each("Dec 24 07:01:35 llama[812]: {}"),
    "grafana": each("1797750095037\t2026-12-20T07:01:35.037Z\t{}"),
    "logcli": each('2026-12-24T07:01:35+01:00 {app="llama", stream="stderr"} {}'),
    "aws logs tail": each("2026-12-24T07:01:35.123000+00:00 ecs/llama/0f3a {}"),
}
FORMS = PREFIXES | {
    "github job with a colon": each("CI / test: cpu (3.11)\tUNKNOWN STEP\t2026-12-24T07:01:35.1234567Z {}"),
    "colours": each("\x1b[32m{}\x1b[0m"),
    "colours spelt out": each("^[[32m{}#033[0m\ufffd[K"),
    "colours of tput": each("\x1b(B\x1b[m{}"),
    "a colour with no escape": each("[0m{}"),
    "trailing spaces": each("{}  \t"),
    "blank lines": each("{}\n"),
    "collapsed": lambda text: re.sub(" +", " ", text),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "fenced in a report": lambda text: f"It says: out of memory?\n\n```text\n{text}\n```\nThanks\n",
    "crlf": lambda text: text.replace("\n", "\r\n"),
}


def figures(tables):
    kept = {name: frame for name, frame in tables.items() if name not in ("lines", "sources", "replays")}
    return {name: sorted(map(repr, frame.drop(PLACES, strict=False).rows())) for name, frame in kept.items()}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_on_every_kind_of_log(form):
    text = "\n".join(sample(name) for name in NAMES) + "\n"
    assert figures(parsed(FORMS[form](text))) == figures(parsed(text))


@given(st.sampled_from(NAMES), st.lists(st.sampled_from(sorted(PREFIXES)), min_size=2, max_size=3, unique=True))
def test_stacked_prefixes(name, forms):
    wrapped = text = sample(name) + "\n"
    for form in forms:
        wrapped = PREFIXES[form](wrapped)
    assert figures(parsed(wrapped)) == figures(parsed(text))


def test_decimal_commas():
    text = sample("b5649-cli-ok.log")
    commas = re.sub(r"(\d)\.(\d\d) (ms|MiB|tokens|M$)", r"\1,\2 \3", text, flags=re.MULTILINE)
    assert commas != text and figures(parsed(commas)) == figures(parsed(text))


def zipped(data, name="logs/a.log"):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, data)
    return buffer.getvalue()


def tarred(data):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        info = tarfile.TarInfo("../a.log")
        info.size = len(data)
        archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def test_encodings_and_archives(db, write, tmp_path):
    text = sample("b9222-bench.md") + sample("b9222-server-parallel.log")
    data = text.encode()
    saved = {name: text.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")}
    saved |= {"nul": b"\0" * 5000 + data.replace(b"\n", b"\n\0"), "gz": gzip.compress(data), "zst": zstd.compress(data)}
    saved |= {"zip": zipped(data), "tgz": tarred(data), "nested": zipped(gzip.compress(data))}
    assert db.ingest([write(content, f"in/{name}") for name, content in saved.items()]).files == len(saved)
    assert run("ingest", "-", "--db", db.path, input=text).returncode == 0
    per_source = rows(db, "SELECT string_agg(text || chr(10), '' ORDER BY line_no) FROM lines GROUP BY source_id")
    assert per_source == [(text,)] * (len(saved) + 1)
    assert rows(db, "SELECT count(*) FROM timings") == [(6 * (len(saved) + 1),)]
    assert not (tmp_path / "a.log").exists()


def test_stray_bytes_spoil_nothing_else(db, write):
    db.ingest(write(b"caf\xe9 \x81\xff\n" + sample("submission-scorer-failed.txt").encode()))
    assert rows(db, "SELECT text FROM lines WHERE line_no = 1") == [("caf� ��",)]
    assert rows(db, "SELECT count(*) FROM progress_frames") == [(92,)]


def test_another_encoding_is_named_once_and_then_remembered(db, write):
    path = write("模型加载失败\n".encode("gbk"))
    db.ingest(path)
    assert run("ingest", path, "--encoding", "GBK", "--db", db.path).returncode == 0
    db.ingest(write("模型加载失败\n内存不足\n".encode("gbk")))
    assert rows(db, "SELECT text FROM lines ORDER BY line_no") == [("模型加载失败",), ("内存不足",)]
    for name in ("klingon", "base64"):
        assert f"{name}: no such encoding" in run("ingest", path, "--encoding", name, "--db", db.path).stderr


def test_a_prefixes_time_and_level_are_kept(db, write):
    path = write("Dec 31 23:00:00 box x[1]: 0.01.500.000 W load: a\n2026-01-02T03:04:05+02:00 [ERROR] b\n")
    os.utime(path, (datetime(2026, 1, 5).timestamp(),) * 2)
    db.ingest(path)
    assert rows(db, "SELECT logged_at, level, clock_s FROM lines ORDER BY line_no") == [
        (datetime(2025, 12, 31, 21), "WARNING", 1.5),
        (datetime(2026, 1, 2, 1, 4, 5), "ERROR", None),
    ]


def test_a_stamp_with_no_year_takes_it_from_the_logs_other_dates():
    text = "Dec 31 23:59:58 box x[1]: a\n2023-12-31 23:59:59 b\nJan  1 00:00:01 box x[1]: c\n"
    assert parsed(text)["lines"]["logged_at"].dt.year().to_list() == [2023, 2023, 2024]


def test_interleaved_services_stay_separate():
    a, b = (sample(name).splitlines() for name in ("b5649-cli-ok.log", "b5649-cli-oom.log"))
    text = "".join(f"a-1 | {x}\nb-1 | {y}\n" for x, y in zip(a, b + [""] * len(a), strict=False))
    assert sorted(parsed(text)["runs"]["stream", "outcome"].rows()) == [("a-1", "succeeded"), ("b-1", "failed")]


@pytest.mark.parametrize(
    "path", [path for path in LOGS[::3] if "b9222-cli" not in path.name], ids=lambda path: path.name
)
def test_a_cut_at_any_byte_never_makes_a_figure_up(path, tmp_path):
    """Not on logs with a trial load, whose own figures rightly stand until the real load begins."""
    data, chance = path.read_bytes(), random.Random(1)
    in_numbers = [found.start() + 1 for found in re.finditer(rb"\d(?=[\d.])", data)]
    cuts = {*chance.sample(range(len(data)), 15), *chance.sample(in_numbers, min(40, len(in_numbers))), len(data)}
    for cut in cuts:
        (tmp_path / f"{cut}.log").write_bytes(data[:cut] + b"\n" * (cut == len(data)))
    database = logscope.open(tmp_path / "cuts.duckdb")
    assert database.ingest([tmp_path / f"{cut}.log" for cut in cuts]).files == len(cuts)
    for table in (
        "timings",
        "steps",
        "stress_requests",
        "progress_frames",
        "bench_results",
        "submissions",
        "llama_configs",
    ):
        found = database.sql(
            f"SELECT t.*, parse_filename(path) AS file FROM {table} t JOIN runs USING (run_id) "
            "JOIN sources USING (source_id)"
        )
        whole = found.filter(file=f"{len(data)}.log")
        # A cut may rightly leave fewer requests in flight, or fewer GPUs.
        for column in found.select(pl.selectors.numeric()).drop("concurrency", "gpu_free_mib", strict=False):
            assert set(column.drop_nulls()) <= set(whole[column.name]), (table, column.name)
