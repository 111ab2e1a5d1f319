"""Real servers under `logscope run`."""

import os
import signal
import subprocess

import httpx
import psutil
import pytest

from tests.helpers import COMMAND, free_port, rows, wait_until
from tests.models import smol_gguf
from tests.programs import program_folder

pytestmark = pytest.mark.heavy
ENDINGS = """SELECT outcome, exit_status, category FROM runs LEFT JOIN (FROM findings WHERE is_root) USING (run_id)
    WHERE exit_status IS NOT NULL ORDER BY runs.line_no"""


@pytest.fixture
def start(db, tmp_path, spawn):
    def start(program, *options, before=()):
        port, log = free_port(), tmp_path / "server.log"
        command = [program_folder("ollama") / "ollama", "serve"]
        if program == "llama-server":
            command = [program_folder("llama.cpp") / program, "-m", smol_gguf("Q8_0"), "--port", port, *options]
        env = os.environ | {"HOME": str(tmp_path), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
        begun = log.read_text().lower().count("listening on") if log.exists() else 0
        process = spawn(
            *before, *COMMAND, "run", "--db", db.path, "--log", log, "--", *command, env=env, stderr=subprocess.DEVNULL
        )
        wait_until(
            lambda: (
                process.poll() is not None or (log.exists() and log.read_text().lower().count("listening on") > begun)
            )
        )
        if process.poll() is None:
            assert httpx.get(f"http://127.0.0.1:{port}/v1/models").is_success
        return process

    return start


@pytest.mark.parametrize("program", ["llama-server", "ollama"])
def test_a_segfault_a_kill_and_an_orderly_stop_with_restarts_between(db, start, program):
    for number in (signal.SIGSEGV, signal.SIGKILL):
        process = start(program, "-c", 512)
        next(child for child in psutil.Process(process.pid).children() if child.name() == program).send_signal(number)
        assert process.wait() != 0
    start(program, "-c", 512).terminate()
    wait_until(lambda: len(rows(db, ENDINGS)) == 3)
    crashed, killed, stopped = rows(db, ENDINGS)
    assert (crashed[0], killed[:2], stopped) == ("failed", ("failed", 137), ("succeeded", 0, None))
    assert crashed[2] == "crash" and rows(db, "SELECT min(peak_rss_mib) > 10, count(started_at) FROM runs") == [
        (True, 3)
    ]
    assert rows(db, "SELECT count(*) FROM captured_facts WHERE name = 'probe_ms'") == [(3,)]


def test_a_memory_cap(db, start):
    process = start("llama-server", "-c", 400_000, before=["prlimit", "--data=4000000000"])
    status = process.wait()
    assert rows(db, ENDINGS) == [("failed", status, "oom")]
    assert rows(db, "SELECT value FROM captured_facts WHERE name = 'data_limit_mib'") == [("3814",)]
