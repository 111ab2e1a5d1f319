"""A start that neither becomes ready nor fails."""

import os
import time

import pytest

from tests.helpers import parsed_together, rows
from tests.runs.logs import LOADING

SGLANG = "[2025-12-06 08:58:38] server_args=ServerArgs(model_path='m', tp_size=2)\n"
CAPTURE = SGLANG + "[2025-12-06 09:00:26 TP1] Capture cuda graph begin. This can take up to several minutes.\n"
LOCK = "[aiter] waiting for baton release at /root/.aiter/build/lock_norm\n"
BUILD = "[aiter] start build [norm] under /root/.aiter/build\n"
LEAKED = (
    "/lib/tracker.py:224: UserWarning: leaked objects\n  warnings.warn('resource_tracker: There appear to be %d '\n"
)
VLLM = "INFO 12-06 09:00:00 [api_server.py:1] vLLM API server version 0.11.0\n"
# A log, its phase, and words of its message and of its advice.
CASES = {
    "a stale lock": (CAPTURE + LOCK, "graph_capture", "a build lock", "delete /root/.aiter/build/lock_norm"),
    "a build": (CAPTURE + BUILD + LOCK, "graph_capture", "a kernel build", "more time"),
    "a finished build": (
        CAPTURE + BUILD + "[aiter] finish build [norm], cost 9s\n",
        "graph_capture",
        "silent",
        "py-spy",
    ),
    "a peer": (SGLANG + "[2025-12-06 08:59:00 TP0] Init torch distributed begin.\n", "distributed", "node", "NCCL"),
    "a download": (VLLM + "m.safetensors: 1%|▏ | 147M/9.98G [00:00<00:50, 194MB/s]\n", "launch", "download", "proxy"),
    "a stop": (CAPTURE + "[2025-12-06 09:08:54] SIGTERM received. Draining\n", "graph_capture", "stopped", "limit"),
    "llama-server": (LOADING, "load_model", "silent", "dmesg"),
}


@pytest.fixture(scope="module")
def found():
    return parsed_together({name: case[0] for name, case in CASES.items()})


@pytest.mark.parametrize("name", CASES)
def test_it_says_where_it_stood_and_what_for(found, name):
    _, phase, words, advice = CASES[name]
    (warning,) = found(name)["findings"].to_dicts()
    assert (warning["kind"], warning["severity"], warning["subject"]) == ("never_ready", "warning", phase)
    assert words in warning["message"] and advice in warning["advice"]


def test_it_is_counted_beside_failures(db, write):
    (explanation,) = db.explain(write(CAPTURE + LOCK + LEAKED))
    assert (explanation.status, explanation.last_line.line_no) == ("never ready", 3)
    assert rows(db, "SELECT kind, runs FROM failure_groups") == [("never_ready", 1)]
    assert rows(db, "SELECT stage, failed_attempts FROM stage_stats WHERE never_ready = 1") == [("graph_capture", 0)]
    digest = db.digest()
    assert (digest.failed, digest.never_ready, [item.change for item in digest.items]) == (0, 1, ["new_failure"])
    assert 'logscope_never_ready{family="sglang"} 1.0' in db.metrics()


def test_it_is_not_counted_while_the_log_may_grow(db, write):
    old = write(LOADING + "\n", "old.log")
    os.utime(old, (time.time() - 400,) * 2)
    db.ingest(old, write(LOADING, "new.log"))
    assert rows(db, "SELECT parse_filename(path) FROM never_ready JOIN unique_runs USING (run_id)") == [("old.log",)]


def test_a_run_that_stops_in_mid_work_has_a_next_step(db, write):
    assert "dmesg" in db.explain(write("Running pipeline stage Build\n"))[0].next_step
