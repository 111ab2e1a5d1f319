"""Reading ahead changes no row, and parsed runs are freed."""

import io
import pickle
import subprocess
import sys

import pytest

import logscope
from logscope import batch
from logscope.batch import Options
from logscope.ingest.workers import SmallFile, _received
from logscope.sources import content
from logscope.tables.core import Source
from tests.helpers import contents, sample

SERVER = sample("b9222-server-parallel.log")
OPEN_JSON = '{\n  "entries": [\n' + '    "loading",\n' * 2000 + '    "done"\n  ]\n}\n'


@pytest.mark.parametrize("text", [SERVER * 8, SERVER * 3 + OPEN_JSON + SERVER * 3], ids=["lines", "json across slices"])
def test_two_jobs_read_ahead_and_store_the_rows_of_one(db, write, monkeypatch, text):
    monkeypatch.setattr(batch, "LEAST_FIRST_SLICE", 500)
    monkeypatch.setattr(content, "BATCH_BYTES", 20_000)
    monkeypatch.setattr(content, "SHARED_LINES", 0)
    used, parse = [], batch._read

    def noted(chunks, options):
        messages = parse(chunks, options)
        used.append(bool(chunks[0].ahead) and messages is chunks[0].ahead.messages)
        return messages

    monkeypatch.setattr(batch, "_read", noted)
    with logscope.open(":memory:") as alone:
        alone.ingest(path := write(text), jobs=1)
        assert not any(used)
        db.ingest(path, jobs=2)
        assert any(used)
        assert contents(db) == contents(alone)


# Serves batches as a worker does, and ends with the number of runs that are left as its status.
COUNTING_WORKER = """
import gc, os
from logscope.ingest import workers
from logscope.runs.open_run import OpenRun
leave = os._exit
os._exit = lambda _: leave(sum(issubclass(type(thing), OpenRun) for thing in gc.get_objects()))
workers._serve()
"""


def test_a_worker_frees_the_runs_of_each_batch():
    given = pickle.dumps(([SmallFile(Source("s", "test.log", 0), SERVER.encode(), "utf_8")], Options()))
    worker = subprocess.run([sys.executable, "-c", COUNTING_WORKER], input=given * 2, capture_output=True, check=False)
    assert (worker.returncode, worker.stderr) == (0, b"")
    answers = io.BytesIO(worker.stdout)
    assert [len(_received(answers)["runs"]) for _ in range(2)] == [1, 1]
