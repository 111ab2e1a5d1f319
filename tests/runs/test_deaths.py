"""How a server's run ends: in mid-request, by a restart, by a supervisor's word, or again and again."""

import json

import pytest

from tests.helpers import parsed, rows, run
from tests.runs.logs import LOADING, READY, STOPPING, launch, served

WORKING = READY + served(0, 2)
BUSY = WORKING + launch(20)
KILLED = "llama.service: Main process exited, code=killed, status=9/KILL\nllama.service: Failed with result 'signal'.\n"
STARTED = "Started llama.service - llama.cpp.\n"


def behind(prefix, text):
    return "".join(f"{prefix}{line}\n" for line in text.splitlines())


def journal(process, text):
    return behind(f"2026-03-09T09:00:00+0000 box {process}: ", text)


def systemd(text):
    return journal("systemd[1]", text)


def told(text):
    """Each run's outcome, with its root cause or else its warning of unfinished requests."""
    tables = parsed(text)
    findings = tables["findings"].sort("is_root").iter_rows(named=True)
    said = {f["run_id"]: f["rule"] for f in findings if f["is_root"] or f["kind"] == "unfinished_requests"}
    runs = tables["runs"].sort("line_no").select("run_id", "outcome").rows()
    return [f"{outcome} {said.get(run_id, '')}".strip() for run_id, outcome in runs]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (WORKING, ["succeeded"]),
        (BUSY, ["incomplete unfinished_requests"]),
        (BUSY + STOPPING, ["succeeded unfinished_requests"]),
        (BUSY + served(40, 9), ["succeeded"]),
        (BUSY + "0.09.000.000 I srv update_slots: all slots are idle\n", ["succeeded"]),
        (BUSY + WORKING, ["failed died_silently", "succeeded"]),
        (LOADING + WORKING, ["failed died_silently", "succeeded"]),
        (WORKING + WORKING, ["succeeded", "succeeded"]),
        (BUSY + STOPPING + WORKING, ["succeeded unfinished_requests", "succeeded"]),
        (BUSY + "CUDA error: out of memory\n" + WORKING, ["failed oom_abort", "succeeded"]),
        (BUSY + "$ ./llama-server -m m.gguf\n" + WORKING, ["incomplete unfinished_requests", "succeeded"]),
        (f"```\n{LOADING}```\n```\n{WORKING}```\n", ["incomplete", "succeeded"]),
    ],
    ids=range(12),
)
def test_a_restart_shows_a_death_only_where_work_was_under_way(text, expected):
    assert told(text) == expected


def test_a_death_that_is_inferred_says_so_and_cites_the_restart():
    (finding,) = parsed(BUSY + WORKING)["findings"].filter(is_root=True).iter_rows(named=True)
    lines = BUSY.count("\n")
    assert (finding["kind"], finding["inferred"], finding["evidence"]) == ("crash", True, [lines, lines + 1])


FIRST, SECOND = "llama-server[812]", "llama-server[990]"
SUPERVISED = {
    "a new process id": (journal(FIRST, BUSY) + journal(SECOND, WORKING), ["failed died_silently", "succeeded"]),
    "two at once": (
        journal(FIRST, READY) + journal(SECOND, WORKING) + journal(FIRST, launch(0)) + systemd(KILLED),
        ["incomplete unfinished_requests", "succeeded", "failed oom_killed"],
    ),
    "systemd": (
        journal(FIRST, WORKING) + systemd(KILLED + STARTED) + journal(SECOND, WORKING),
        ["failed oom_killed", "succeeded"],
    ),
    "a unit of another name": (journal("bash[7]", BUSY) + systemd(KILLED), ["failed oom_killed"]),
    "another unit": (
        systemd(STARTED) + journal(FIRST, WORKING) + systemd(KILLED.replace("llama", "cron")),
        ["succeeded", "failed oom_killed"],
    ),
    "a start that printed nothing": (
        journal(FIRST, WORKING) + systemd(STARTED + "llama.service: Main process exited, code=exited, status=203/EXEC"),
        ["succeeded", "failed exit_status"],
    ),
    "a stop that took too long": (
        journal(FIRST, BUSY) + systemd("Stopping llama.service - llama.cpp...\n" + KILLED) + journal(SECOND, WORKING),
        ["succeeded unfinished_requests", "succeeded"],
    ),
    "the kernel": (
        journal(FIRST, BUSY) + journal("kernel", "Out of memory: Killed process 812 (llama-server) total-vm:1kB"),
        ["failed oom_killed"],
    ),
    "compose": (
        behind("llama-1 | ", BUSY) + behind("web-1 | ", WORKING) + "llama-1 exited with code 139\n",
        ["failed segfault", "succeeded"],
    ),
    "compose, stopped": (behind("llama-1 | ", WORKING) + "llama-1 exited with code 0\n", ["succeeded"]),
    "kubernetes": (
        behind("[pod/llama-0/server] ", BUSY)
        + behind("[pod/llama-1/server] ", WORKING)
        + "llama-0 0/1 OOMKilled 1 5m\n",
        ["failed oom_killed", "succeeded"],
    ),
    "kubectl describe": (BUSY + "Last State: Terminated\nReason: OOMKilled\nExit Code: 137\n", ["failed oom_killed"]),
}


@pytest.mark.parametrize("name", SUPERVISED)
def test_a_supervisors_line_belongs_to_the_process_that_it_names(name):
    text, expected = SUPERVISED[name]
    assert told(text) == expected


def test_ollama_may_load_another_model_while_one_works():
    def line(message):
        return f"time=2026-03-09T09:00:00.000Z level=INFO source=server.go:1 msg={message}\n"

    load = line('"starting llama-server" cmd="llama-server --model /m"') + line('"llama-server started in 1 seconds"')
    assert told(load + launch(0) + load) == ["succeeded"] * 3  # the host and its two engines
    restart = line('"server config" env="map[OLLAMA_DEBUG:INFO]"')
    assert told(load + launch(0) + restart + load) == ["failed died_silently", "succeeded"]


def test_an_excerpt_from_the_middle_of_a_slow_request():
    lead = "slot print_timing: id 0 | task 7 |"
    assert told("slot update_slots: id 0 | task 7 | n_tokens = 98304, memory_seq_rm [98304, end)\n") == [
        "incomplete unfinished_requests"
    ]
    found = parsed(f"{lead} prompt processing, n_tokens = 153600, progress = 0.74, t = 365.31 s / 420.46 tokens\n")
    (message,) = found["findings"].filter(kind="slow_requests")["message"]
    assert "6 min 5 s and was still 74% through its prompt" in message


def test_a_crash_loop_is_one_answer_with_a_count(db, write):
    starts = [systemd(STARTED) + journal(f"llama-server[{pid}]", LOADING) + systemd(KILLED) for pid in range(100, 400)]
    path = write("".join(starts))
    db.ingest(path)
    (answer,) = db.explain(path)
    assert (answer.outcome, answer.crash_loop.starts, answer.root_cause.occurrences) == ("failed", 300, 300)
    assert rows(db, "SELECT count(*), count(DISTINCT first_run_id) FROM crash_loops") == [(300, 1)]
    printed = run("explain", path, "--db", db.path).stdout
    assert "started and failed like this 300 times" in printed and printed.count("\n") < 20
    assert "300 times" in db.report(path)
    assert (
        json.loads(run("explain", path, "--db", db.path, "--format", "json").stdout)[0]["crash_loop"]["starts"] == 300
    )


def test_a_start_that_works_ends_a_loop(db, write):
    path = write(BUSY * 4 + WORKING + BUSY * 2 + WORKING)
    db.ingest(path)
    assert [(answer.outcome, answer.starts) for answer in db.explain(path)] == [
        ("failed", 4),
        *[("failed", 1)] * 2,
        *[("succeeded", 1)] * 2,
    ]
    assert run("explain", path, "--db", db.path).stdout.startswith("8 runs: 6 failed, 2 succeeded.")
