"""`logscope run` is not in the program's way, and its log alone tells how the program ended."""

import os
import signal
import subprocess
import sys

import duckdb
import pytest

import logscope
from tests.helpers import COMMAND, contents, parsed, rows, run_process, sample, wait_until

ENDING = "SELECT outcome, exit_status, category FROM runs LEFT JOIN (FROM findings WHERE is_root) USING (run_id)"
COUNTS_SIGNALS = """
import signal, time
seen = []
signal.signal(signal.SIGTERM, lambda *_: seen.append(1))
print("up", flush=True)
while not seen: time.sleep(0.01)
time.sleep(0.5)
print(len(seen))
"""


@pytest.fixture
def under(db, tmp_path):
    return ["run", "--db", db.path, "--log", tmp_path / "a.log", "--"]


def test_streams_input_and_status_pass_through_and_the_file_alone_gives_the_rows(db, under, tmp_path):
    script = "cat; printf 'half'; echo oops >&2; exit 3"
    env = os.environ | {"VLLM_API_KEY": "hunter22", "OLLAMA_DEBUG": "1", "OTHER": "hunter22"}
    done = run_process(*under, "sh", "-c", script, "--api-key", "hunter22", input="in\n", env=env)
    assert (done.returncode, done.stdout) == (3, "in\nhalf") and done.stderr.startswith("oops\n")
    assert "FAILED" in done.stderr and rows(db, ENDING) == [("failed", 3, "other")]
    text = (tmp_path / "a.log").read_text()
    assert "hunter22" not in text and "environment: OLLAMA_DEBUG=1" in text and "Z half\n" in text
    (other := logscope.open(tmp_path / "other.duckdb")).ingest(tmp_path / "a.log")
    other.reparse()
    assert contents(other) == contents(db)


def test_a_terminal_stays_one_and_the_log_goes_to_the_state_folder(db, tmp_path):
    screen, terminal = os.openpty()
    command = [*COMMAND, "run", "--db", db.path, "--", "sh", "-c", "test -t 1 && ! test -t 2"]
    env = os.environ | {"XDG_STATE_HOME": str(tmp_path)}
    done = subprocess.run(command, stdout=terminal, stderr=subprocess.PIPE, text=True, env=env)
    (log,) = (tmp_path / "logscope").iterdir()
    assert (done.returncode, done.stderr) == (0, f"logscope: the log is {log}\n")
    assert rows(db, ENDING) == [("succeeded", 0, None)]
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_program_once(under, spawn, send):
    process = spawn(*COMMAND, *under, sys.executable, "-c", COUNTS_SIGNALS, stdout=subprocess.PIPE, process_group=0)
    assert process.stdout.readline() == b"up\n"
    wait_until(under[4].exists)
    send(process.pid, signal.SIGTERM)
    assert (process.communicate()[0], process.returncode) == (b"1\n", 0)


def test_a_command_that_cannot_start(under, write):
    missing, plain = run_process(*under, "no-such-program"), run_process(*under, write("text"))
    assert (missing.returncode, plain.returncode) == (127, 126)
    assert "command not found" in missing.stderr and "Permission denied" in plain.stderr


def test_a_full_disk_does_not_stop_the_program(db):
    done = run_process("run", "--db", db.path, "--log", "/dev/full", "--", "seq", "100000")
    assert (done.returncode, done.stdout.count("\n")) == (0, 100_000) and "No space left" in done.stderr


@pytest.mark.heavy
def test_a_locked_database_does_not_hold_the_program_or_the_explanation(db, under):
    db.ingest()
    with duckdb.connect(db.path):
        done = run_process(*under, "sh", "-c", "echo out; kill -SEGV $$")
    assert (done.returncode, done.stdout) == (139, "out\n")
    assert "database is busy" in done.stderr and "memory fault" in done.stderr


def captured(command, body, ending):
    own = "2026-03-10T09:00:00.000Z logscope run: {}\n".format
    return (
        own(f"command: {command}")
        + own("version: version: 7423 (abcdef1)")
        + body
        + own(f"{ending}; peak memory 9 MiB")
    )


UP = "srv load_model: loading model 'm.gguf'\nmain: model loaded\nmain: server is listening on http://127.0.0.1:1\n"


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("ended by signal 11", ("failed", 139, "crash", False)),
        ("ended by signal 9", ("failed", 137, "oom", True)),
        ("ended by signal 9, 1 killed for memory", ("failed", 137, "oom", False)),
        ("ended by signal 9, 0 killed for memory", ("failed", 137, "crash", False)),
        ("ended by signal 15", ("succeeded", 143)),
        ("exited with status 0", ("succeeded", 0)),
    ],
)
def test_how_it_ended(ending, expected):
    tables = parsed(captured("llama-server -m m.gguf", UP, ending) * 2)
    causes = tables["findings"].filter("is_root")["category", "inferred"].rows() or [(), ()]
    assert [
        run + cause for run, cause in zip(tables["runs"]["outcome", "exit_status"].rows(), causes, strict=True)
    ] == [expected] * 2


def test_settings_that_the_log_does_not_print_are_the_commands():
    command = "/bin/llama-server -m m.gguf --ctx-size=512 -fa -t 3 -ctk q8_0 -ngl 99 -b 0"
    config = parsed(captured(command, "llama threadpool init, n_threads = 3\n" + UP, "exited with status 0"))[
        "llama_configs"
    ]
    columns = ("build", "n_ctx", "flash_attn", "n_threads", "type_k", "gpu_layers", "n_batch")
    assert config[columns].rows() == [(7423, 512, True, 3, "q8_0", None, None)]


@pytest.mark.parametrize("command", [["explain", "-"], ["ingest", "-"]])
def test_a_pipe_is_kept_at_ctrl_c(db, spawn, command):
    process = spawn(*COMMAND, *command, "--db", db.path, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdin.write((sample("b9222-cli-oom.log") + "\n" * 200_000).encode())  # more than the pipe holds
    process.stdin.flush()
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=120) == 0 and b"failed" in process.stdout.read().lower()
    assert rows(db, "SELECT outcome FROM runs") == [("failed",)]
