"""What explain, report and the views say of a server's requests."""

import json
from statistics import quantiles

import pytest

import logscope
from tests.helpers import ROOT, id_of, parsed, rows, run
from tests.runs.logs import READY, launch, release, served, stamp, timings

LOG = ROOT / "tests/runs/recorded/server-default.log"
SEEN = json.loads(LOG.with_suffix(".client.json").read_text())


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    database = logscope.open(tmp_path_factory.mktemp("traffic") / "traffic.duckdb")
    database.ingest(LOG)
    return database


def test_the_figures_are_the_clients(killed):
    (answer,) = killed.explain(LOG)
    traffic, figures = answer.traffic, [request["timings"] for request in SEEN if "timings" in request]
    assert answer.outcome == "incomplete"
    assert traffic.outcomes == {"ok": 19, "refused": 2, "failed": 1, "cancelled": 1, "unfinished": 2}
    # The client kept no timings of the request with the bad grammar: 1 token in 227.53 ms.
    prompts = [227.53, *(each["prompt_ms"] for each in figures)]
    assert traffic.prompt.p95_ms == pytest.approx(quantiles(prompts, n=20, method="inclusive")[-1], abs=0.01)
    assert traffic.input_tokens == 1 + sum(each["prompt_n"] + each["cache_n"] for each in figures)
    assert traffic.cache_hit_rate == pytest.approx(sum(each["cache_n"] for each in figures) / traffic.input_tokens)
    assert traffic.slowest[0].total_ms == pytest.approx(
        max(request["total_s"] for request in SEEN[14:]) * 1000, rel=0.1
    )
    assert "processing task" in LOG.read_text().splitlines()[traffic.slowest[0].line_no - 1]
    assert (traffic.wait, traffic.total_has_wait, traffic.truncated) == (None, False, 1)
    assert traffic.full_s == pytest.approx(25, abs=0.1)


def test_the_steps_add_up_to_the_whole(killed):
    sums = "SELECT sum(requests), sum(ok), sum(full_s), sum(output_tokens_per_s * step_s) FROM request_steps"
    assert rows(killed, sums)[0] == pytest.approx(
        rows(killed, "SELECT requests, ok, full_s, output_tokens FROM request_stats")[0]
    )
    assert rows(killed, "SELECT DISTINCT step_s FROM request_steps") == [(10,)]
    assert not rows(killed, "FROM request_steps WHERE full_s > step_s")


def test_explain_and_report_say_what_happened_and_what_the_log_cannot_show(killed):
    for printed in (run("explain", LOG, "--all", "--db", killed.path).stdout, killed.report(LOG)):
        for words in (
            "25 requests: 19 ok, 2 refused, 1 failed, 1 cancelled, 2 unfinished.",
            "refused 401  line 337  Invalid API Key",
            "24.6 s  lines 392 to 396",
            "Every 10 s:",
            "The log does not show the wait for a slot",
            "saturated",
            "The log stops with 2 requests in flight",
        ):
            assert words in printed
    (answer,) = json.loads(run("explain", LOG, "--db", killed.path, "--format", "json").stdout)
    assert answer["traffic"]["reasons"][0]["status"] == 400


def test_a_run_with_no_requests_has_no_traffic_summary(samples):
    assert samples.explain(id_of(samples, "b9222-cli-ok.log"))[0].traffic is None


def test_a_long_log_gets_long_steps_with_dates(db, write):
    days = (
        f"2026-03-{day:02d}T09:00:00Z {line}\n"
        for day in range(1, 29)
        for line in served(day, day * 86400).splitlines()
    )
    db.ingest(path := write("".join(days)))
    steps = db.explain(path)[0].traffic.steps
    assert {step.step_s for step in steps} == {3 * 86400} and sum(step.requests for step in steps) == 28
    assert f"{steps[1].started_at:%m-%d}" == "03-03"


def test_absurd_times_break_nothing(db, write):
    gin = '[GIN] 2026/03/09 - 09:00:00 | 200 | {} | 127.0.0.1 | POST "/api/chat"\n'
    endless = launch(0) + timings(0).replace("1000.00", "1e300").replace("750.00", "1e300") + release(0)
    texts = (
        gin.format("999999999999999h") * 12,
        READY + endless + "".join(served(n * 20, 9 - n) for n in range(1, 9)) * 2,
    )
    paths = [write(text, f"{number}.log") for number, text in enumerate(texts)]
    assert db.ingest(paths).errors == []
    assert all(" requests: " in db.report(path) for path in paths)


def in_turn(slots, tasks, *, gap=0.001, before=""):
    """Each slot takes its next task of five seconds after `gap`."""
    events = []
    for number, task in enumerate(tasks):
        slot = number % slots
        at = 10 + number // slots * (5 + gap) + slot * 0.5
        events += [
            (at, launch(task, at, slot)),
            (at + 5, timings(task, at + 5, slot, 5000) + release(task, at + 5, slot)),
        ]
    text = READY.replace("n_slots = 2", f"n_slots = {slots}") + before + "".join(lines for _, lines in sorted(events))
    return parsed(text)["findings"].filter(kind="saturated")["message"].to_list()


def test_slots_that_are_never_free_are_saturated():
    (message,) = in_turn(2, range(0, 200, 20))
    assert "does not show how long" in message
    assert not in_turn(2, range(0, 200, 20), gap=1)
    assert not in_turn(2, range(0, 60, 20))


def test_one_client_that_keeps_one_slot_busy_is_no_saturation():
    assert not in_turn(1, range(0, 170, 17))
    assert in_turn(1, range(10)), "ids this close were given out while the first task ran"


def test_a_verbose_log_gives_the_wait():
    posted = "".join(f"{stamp(10)} D que post: new task, id = {task}/1, front = 0\n" for task in range(5))
    assert "waited up to 20.0 s" in in_turn(1, range(5), before=posted)[0]
