"""What many tests need."""

import io
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import polars as pl

from logscope import cli
from logscope.batch import Chunk, Options, ParserState, parse
from logscope.families import TABLES
from logscope.store.reader import reading
from logscope.tables.core import Source

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "sample_logs"
LOGS = sorted(path for path in SAMPLES.iterdir() if path.name != "README.md")
COMMAND = [sys.executable, "-m", "logscope"]


def sample(name):
    return (SAMPLES / name).read_text("utf-8")


def rows(database, query, *parameters):
    return database.sql(query, parameters).rows()


def id_of(database, name):
    query = "SELECT run_id FROM runs JOIN sources USING (source_id) WHERE parse_filename(path) = ? ORDER BY line_no"
    return rows(database, query, name)[0][0]


def run(*arguments, input="", cwd=".", env=None, text=True):
    """The command in this process, with the options and result of `subprocess.run`."""
    stdin, stdout, stderr = (io.TextIOWrapper(io.BytesIO(data), "utf-8") for data in (input.encode(), b"", b""))
    environment = mock.patch.dict(os.environ, env or {}, clear=env is not None)
    with mock.patch("sys.stdin", stdin), redirect_stdout(stdout), redirect_stderr(stderr), chdir(cwd), environment:
        status = cli.run([str(word) for word in arguments])
    printed = [stream.detach().getvalue() for stream in (stdout, stderr)]
    return subprocess.CompletedProcess(arguments, status, *(data.decode() if text else data for data in printed))


def run_process(*arguments, **options):
    """For tests of the process itself: its signals, limits, pipes and imports."""
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def parsed_together(logs):
    """Parse texts by name in one batch, which costs little more than one of them. Gives each name's tables."""
    tables = parse([Chunk(ParserState(Source(name, name, 0)), text) for name, text in logs.items()], Options())
    tables = {name: tables.get(name, pl.DataFrame(schema=table.schema)) for name, table in TABLES.items()}

    def of(log):
        own = pl.col("run_id").is_in(tables["runs"].filter(source_id=log)["run_id"].implode())
        return {
            name: rows.filter(pl.col("source_id") == log if "source_id" in rows else own)
            for name, rows in tables.items()
            if "source_id" in rows or "run_id" in rows
        }

    return of


def parsed(text):
    """Every table of one log, without a database."""
    return parsed_together({"test.log": text})("test.log")


def contents(database, without=(), skip=()):
    """Every table's rows in a fixed order, for comparing two databases."""
    found = {}
    with reading(database.path) as reader:
        for name in TABLES.keys() - set(skip):
            frame = reader.select(f"FROM {name}").drop("file_stamp", "modified_at", *without, strict=False)
            found[name] = sorted(json.dumps(row, default=str) for row in frame.rows())
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
