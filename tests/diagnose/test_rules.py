"""Each rule gives its verdict, the same in every family, and each distance matters on both of its sides."""

import pytest

from logscope.diagnose.rules import RULES
from logscope.families import FAMILIES
from tests.helpers import parsed_together
from tests.runs.logs import LOADING, READY, launch, served

TRACEBACK = "Traceback (most recent call last):\n  File \"a.py\", line 1, in <module>\n    work()\nKeyError: 'flux'\n"
ERROR, COMPLAINT = "ERROR: flux misaligned\n", "init: failed to align the flux\n"
UP, STOP = "Server started\n", "Shutting down\n"
VLLM = "INFO 03-10 09:00:00 [api_server.py:1] vLLM API server version 0.11.0\n"
SGLANG = "[2026-03-10 09:00:00] server_args=ServerArgs(model_path='m', tp_size=2)\n"
STARTS = {"other": "", "llamacpp": LOADING, "vllm": VLLM, "sglang": SGLANG, "pipeline": "Running pipeline stage A\n"}
BODY = '{"error":{"code":500,"message":"flux"}}\n'
OOM = "CUDA error: out of memory\n"


def http(status, path="/v1/completions", method="POST"):
    return f'INFO: 10.0.0.4:1 - "{method} {path} HTTP/1.1" {status} X\n'


def filler(count):
    return "".join(f"step {n} of the work\n" for n in range(count))


# A log, its first run's rule, and the severity and scope of each finding about an error.
CASES = {
    "lasting_damage": (READY + "vk::Queue::submit: ErrorDeviceLost\n" + served(0, 2), "lasting_damage", ["failure"]),
    "exited": ("$ ollama run a\n>>> Hi\nError: flux\n$ ollama run a\n>>> Hi\n>>> /bye\n", "exited", ["failure"]),
    "died": (UP + "Segmentation fault\n" + filler(500), "died", ["failure"]),
    "an exception, far": (TRACEBACK + filler(200), "uncaught_exception", ["failure"]),
    "an exception, too far": (TRACEBACK + filler(201), "error_open", ["failure"]),
    "an exception after success": (UP + TRACEBACK + filler(26), "error_open", ["failure"]),
    "last words": (ERROR + filler(25), "last_words", ["failure"]),
    "not last words": (ERROR + filler(26), "error_open", ["failure"]),
    "blank lines are no distance": (ERROR + filler(25) + "\n" * 99, "last_words", ["failure"]),
    "last complaint": (COMPLAINT + filler(4), "last_complaint", ["failure"]),
    "not the last complaint": (COMPLAINT + filler(5), "no_end", ["warning"]),
    "a late complaint": (UP + COMPLAINT + filler(5), "finished", ["note"]),
    "one incident": (ERROR + filler(11) + "Error: other flux\n", "last_words", ["failure"]),
    "two incidents": (ERROR + filler(12) + "Error: other flux\n", "last_words", ["failure", "failure"]),
    "failed later": (ERROR + filler(30) + "Error: other flux\n", "last_words", ["warning", "failure"]),
    "shutdown noise": (VLLM + STOP + filler(39) + ERROR, "stopped", ["warning"]),
    "long after a shutdown": (VLLM + STOP + filler(40) + ERROR, "last_words", ["failure"]),
    "a fault in a shutdown": (UP + STOP + "Segmentation fault\n", "died", ["failure"]),
    "an error's HTTP line": (http(200) + BODY + filler(199) + http(500), "finished", ["failure request"]),
    "another request's": (http(200) + BODY + filler(200) + http(500), "finished", ["failure request"] * 2),
    "every request": (UP + http(500), "all_requests_failed", ["failure request"]),
    "outlived": (http(200) + OOM + http(200) * 5, "finished", ["failure request"]),
    "answers under way": (http(200) + OOM + http(200) * 4, "died", ["failure"]),
    "a health check after an error": (UP + ERROR + http(200, "/health", "GET"), "finished", ["note"]),
    "a health check after an exception": (UP + TRACEBACK + http(200, "/health", "GET"), "last_words", ["failure"]),
    "restarted": (READY + launch(0) + READY, "restarted", ["failure"]),
    "retry_open": (ERROR + "retrying in 1s\n", "retry_open", ["warning"]),
    "under_way": (READY + launch(0), "under_way", ["warning request"]),
    "a stage": (STARTS["pipeline"] + TRACEBACK, "stage_failed", ["failure stage"]),
    "a benchmark": (
        VLLM + "============ Serving Benchmark Result ============\nSuccessful requests: 0\n",
        "benchmark_failed",
        ["failure request"],
    ),
}
GAPS = (0, 20, 30, 200, 201)


@pytest.fixture(scope="module")
def tables():
    logs = {name: text for name, (text, *_) in CASES.items()}
    logs |= {f"{kind} {gap}": start + TRACEBACK + filler(gap) for kind, start in STARTS.items() for gap in GAPS}
    return parsed_together(logs)


@pytest.mark.parametrize("name", CASES)
def test_the_first_rule_that_fits_decides(tables, name):
    _, rule, expected = CASES[name]
    run = tables(name)["runs"].sort("line_no").row(0, named=True)
    findings = tables(name)["findings"].filter(run_id=run["run_id"]).sort("line_no")
    found = [f"{f['severity']} {f['scope']}".removesuffix(" process") for f in findings.iter_rows(named=True)]
    outcomes = {r.name: r.outcome for r in (*RULES, *(own for family in FAMILIES for own in family.run.own_rules))}
    assert (run["decided_by"], run["outcome"]) == (rule, outcomes[rule])
    assert found == (expected or ["note"])  # a stop has a note of its own


@pytest.mark.parametrize("gap", GAPS)
def test_a_traceback_gets_one_verdict_in_every_family(tables, gap):
    outcome = "failed" if gap <= 200 else "incomplete"
    for kind in STARTS:
        assert tables(f"{kind} {gap}")["runs"]["kind", "outcome"].rows() == [(kind, outcome)]


def test_every_rule_with_an_outcome_has_a_case():
    tried = {rule for _, rule, _ in CASES.values()} | {"user_rule"}  # which has a file of its own
    assert {rule.name for rule in RULES if rule.outcome} <= tried
