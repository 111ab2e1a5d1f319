"""Every command on vLLM's and SGLang's logs."""

import pytest

from logscope.alerts import watching
from logscope.alerts.storms import LONGEST_SETTLE_S
from logscope.ingest.watch import Watcher
from tests.helpers import SAMPLES, run, sample

VLLM, SGLANG = "vllm-server-traffic.log", "sglang-pool-exhausted.log"


def test_explain_says_where_the_start_went_and_where_it_failed(samples):
    (served,), (failed,) = (samples.explain(SAMPLES / name) for name in (VLLM, "vllm-weights-too-big.log"))
    assert "Start-up 190 s: launch 20.0 s, load_model 42.0 s (download 10.5 s" in served.summary
    assert "up to 24 running, 18 waiting" in served.summary
    assert "It failed in load_model." in failed.summary and failed.root_cause.kind == "oom"


@pytest.mark.parametrize(("name", "kept"), [(VLLM, "version: 0.9.0.1"), (SGLANG, "#token: 27525,")])
def test_a_report_masks_keys_and_keeps_figures(db, write, name, kept):
    text = sample(name).replace("0.19.1", "0.9.0.1")
    (arguments,) = (line for line in text.splitlines() if "api_key" in line)
    # An exception may quote the arguments, which makes them evidence.
    log = write(f"{text}{text.splitlines()[0]}\nTypeError: refused {arguments[arguments.index('args') :]}\n")
    printed = run("report", log, "--all", "--db", db.path).stdout
    assert "api_key" in printed and "not-a-real-key" not in printed and kept in printed


def compared(db, write, name, *changes):
    text = sample(name)
    for before, after in changes:
        text = text.replace(before, after)
    return db.compare(write(sample(name), "a.log"), write(text, "b.log"))


def test_the_gate_fails_on_speed_and_compiling_but_not_on_the_disk(db, write):
    changes = [("throughput: 70", "throughput: 50"), ("throughput: 69", "throughput: 49"), ("104.00", "160.00")]
    comparison = compared(db, write, VLLM, *changes, ("42.000000", "90.000000"), ("seqs': 32", "seqs': 64"))
    assert ("max_running", "32", "64") in [(s.name, s.a, s.b) for s in comparison.settings]
    assert "load_model" in [change.name for change in comparison.changes if change.verdict == "slower"]
    assert [c.name for c in comparison.regressions(10)] == ["generation with 24 running", "init_engine / compile"]


def test_benchmarks_are_compared_under_the_same_load_whatever_the_engine(db, write):
    comparison = compared(db, write, "vllm-bench-serve.log", ("41.20", "90.00"), ("57.14", "57.00"))
    assert [c.name for c in comparison.regressions(10)] == ["first token, 20 x 64 tokens at 4/s 4 at once"]
    other = sample("sglang-bench-serving.log").replace("inf ", "4.0 ").replace("  8  ", "  4  ").replace("=16", "=20")
    assert db.compare(
        write(sample("vllm-bench-serve.log"), "a.log"),
        write(other.replace(" 16 ", " 20 ").replace("1024", "1280"), "c.log"),
    ).changes


def test_the_digest_sees_a_version_that_generates_more_slowly(db, write):
    def day(number, rate):
        text = sample(VLLM).replace("03-10", f"03-{number}").replace("throughput: 70", f"throughput: {rate}")
        return text.replace("throughput: 69", f"throughput: {rate - 1}")

    for number in range(24):
        text = day(10 + number // 12, 70 if number < 12 else 35).replace("T09:", f"T{number % 12:02}:")
        write(text.replace(" 09:", f" {number % 12:02}:"), f"logs/{number}.log")
    db.ingest(write("", "logs/none").parent)
    slower = [item for item in db.digest(since="2026-03-11").items if item.change == "slower"]
    assert [(item.subject, item.unit) for item in slower] == [("Qwen/Qwen3-32B", "tokens/s")]
    assert db.sql("SELECT DISTINCT build FROM run_setups").rows() == [("0.19.1",)]


def test_a_start_is_unusually_slow_only_beside_the_same_model(db, write):
    slow = sample(VLLM).replace("42.000000", "400.000000")
    logs = [write(f"{sample(VLLM)}{number}\n", f"{number}.log") for number in range(12)]
    same, other = write(slow, "same.log"), write(slow.replace("Qwen3-32B", "Large"), "other.log")
    db.ingest(*logs, same, other)
    assert ["slow_stage" in {point.kind for point in db.explain(log)[0].findings} for log in (same, other)] == [
        True,
        False,
    ]


def test_metrics_hold_phases_requests_and_load(samples):
    printed = run("metrics", "--db", samples.path).stdout
    assert 'logscope_stage_duration_seconds_sum{family="vllm",stage="init_engine"} 124.0' in printed
    assert 'logscope_requests_total{family="vllm",outcome="refused"} 1.0' in printed
    assert 'logscope_kv_cache_usage_ratio_bucket{family="sglang",le="0.95"} 0.0' in printed
    assert 'logscope_waiting_requests_sum{family="sglang"} 22.0' in printed


def test_a_watched_crash_is_told_once(db, tmp_path, monkeypatch):
    clock, log = [0.0], tmp_path / "logs/server.log"
    monkeypatch.setattr(watching, "monotonic", lambda: clock[0])
    log.parent.mkdir()
    db.ingest()
    watcher, alerter = Watcher(db.path, [str(log.parent)], "polars"), watching.Alerter(db.path, [str(log.parent)])
    lines, told = sample("vllm-weights-too-big.log").splitlines(keepends=True), []
    for end in (3, 8, 13, len(lines)):
        log.write_text("".join(lines[:end]))
        alerter.after(watcher.poll())
        clock[0] += LONGEST_SETTLE_S
        alerter.tell_due(told.append)
    watcher.close()
    assert [alert.kind for alert in told] == ["oom"]
