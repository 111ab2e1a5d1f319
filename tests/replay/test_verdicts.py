import math
import os
import sys
from itertools import cycle

import pytest

import logscope
from logscope.replay import cache, session, supervise
from logscope.replay.engine import Budget, Engine
from logscope.replay.judge import is_clear, judge, timing
from logscope.replay.llamacpp import evidence as llama
from logscope.replay.llamacpp import logits, plans
from logscope.replay.machine import CpuUse, Machine
from logscope.replay.pipeline.evidence import cause_of, of_run
from logscope.replay.pipeline.plans import Done, Job, Measured, PipelinePlan, Platform, Point, Serving
from logscope.replay.plans import Plan
from logscope.replay.request import NotReplayable, Request
from logscope.replay.results import Evidence, Timed
from tests.helpers import wait_until
from tests.replay.recording import is_gone

STEADY = [98, 100, 101, 99, 103]
NOISY = [85, 100, 115, 90, 112, 100, 80, 120]


@pytest.mark.parametrize(
    ("name", "logged", "samples", "verdict"),
    [
        ("eval_ms", 120, STEADY, "confirmed"),
        ("eval_ms", 300, STEADY, "faster"),
        ("eval_ms", 33, STEADY, "slower"),
        ("tokens_per_s", 33, STEADY, "faster"),
        ("eval_ms", 150, STEADY, "faster"),
        ("eval_ms", 127, STEADY, "inconclusive"),
        ("eval_ms", 135, NOISY, "confirmed"),
        ("eval_ms", 150, NOISY, "inconclusive"),
        ("eval_ms", 100, [20, 100, 400, 90, 600], "inconclusive"),
        ("eval_ms", 168, [100], "inconclusive"),
        ("eval_ms", 170, [100], "faster"),
    ],
)
def test_a_timing_verdict(name, logged, samples, verdict):
    assert timing(Timed(name, logged, samples)).verdict == verdict


@pytest.mark.parametrize(
    ("logged", "verdict"), [(124.9, "confirmed"), (125.1, "faster"), (80.1, "confirmed"), (79.9, "slower")]
)
def test_the_least_tolerance(logged, verdict):
    assert timing(Timed("eval_ms", logged, [100] * 5)).verdict == verdict


@pytest.mark.parametrize(("tolerance", "verdict"), [(1.44, "confirmed"), (1.46, "inconclusive")])
def test_noise_beyond_the_most_tolerance_confirms_nothing(tolerance, verdict):
    step = tolerance ** (1 / (4.303 * math.sqrt(4 / 3)))  # Student's prediction interval for three values
    measure = timing(Timed("eval_ms", 100, [100 / step, 100, 100 * step]))
    assert (measure.tolerance, measure.verdict) == (pytest.approx(tolerance), verdict)


@pytest.mark.parametrize(("samples", "asked", "repeats"), [([100], None, 5), ([100], 2, 2), ([87, 100, 115], None, 15)])
def test_a_timing_is_repeated_5_times_and_up_to_15(samples, asked, repeats):
    times, logged = cycle(samples), 100 if len(samples) == 1 else 126

    def measure(*_):
        return Evidence(timings=[Timed("eval_ms", logged, [next(times)], decides=True)])

    engine, plan = Engine(kinds=(), load=None, plan=None, measure=measure), Plan(mode="model", device="cpu")
    assert session._repeated(engine, plan, None, asked, Budget.of(600)).repeats == repeats


def verdict_of(*timings, **more):
    return judge(Plan(mode="model", device="cpu"), Evidence(timings=list(timings), **more))


def test_mixed_or_incomparable_measures_claim_nothing():
    fast, slow = (Timed("eval_ms", logged, STEADY, decides=True) for logged in (300, 30))
    assert verdict_of(fast, slow).verdict == "inconclusive"
    other = verdict_of(Timed("eval_ms", 100, STEADY, decides=True, comparable=False), differences=["other CPU"])
    assert other.verdict == "not_comparable" and "other CPU" in other.reason


def test_the_tolerance_follows_the_noise_and_is_printed():
    steady, noisy = (Timed("eval_ms", 100, samples, decides=True) for samples in (STEADY, NOISY))
    assert timing(steady).tolerance == 1.25 < timing(noisy).tolerance
    assert f"tolerance of ×{timing(noisy).tolerance:.2f} after 8 repeats" in verdict_of(noisy).reason


def test_repeats_go_on_only_while_they_can_settle_the_verdict():
    evidence = Evidence(timings=[Timed("eval_ms", 150, [100], decides=True)])
    assert not is_clear(evidence)
    evidence.add(Evidence(timings=[Timed("eval_ms", 150, STEADY), Timed("eval_ms", 70, [1])]))
    assert is_clear(evidence) and evidence.timings[0].samples == [100, *STEADY]


def test_repeats_go_on_where_only_a_wide_tolerance_makes_the_times_agree():
    samples = [88, 112, 100, 90, 110]
    few, many = (Evidence(timings=[Timed("eval_ms", 135, samples * n, decides=True)]) for n in (1, 3))
    assert timing(few.timings[0]).verdict == "confirmed" and not is_clear(few)
    assert timing(many.timings[0]).verdict == "faster" and is_clear(many)


def test_one_stray_row_or_phase_gives_no_direction():
    agrees, stray = (Timed("eval_ms", logged, STEADY, decides=True) for logged in (100, 300))
    assert verdict_of(agrees, agrees, agrees, stray).verdict == "inconclusive"
    assert "prompt_ms is faster" in verdict_of(agrees, Timed("prompt_ms", 300, STEADY, can_veto=True)).reason


@pytest.mark.parametrize(("agreeing", "verdict"), [(2, "faster"), (3, "inconclusive")])
def test_a_direction_takes_half_of_the_rows(agreeing, verdict):
    agrees, fast = (Timed("eval_ms", logged, STEADY, decides=True) for logged in (100, 300))
    assert verdict_of(fast, fast, *[agrees] * agreeing).verdict == verdict


@pytest.mark.parametrize(("prompt_ms", "verdict"), [(99, "confirmed"), (101, "inconclusive")])
def test_a_phase_with_a_tenth_of_the_time_must_agree(prompt_ms, verdict):
    item = plans.Item(name="a", prompt_tokens=5, logged=plans.Figures(prompt_ms=prompt_ms, eval_ms=1000 - prompt_ms))
    evidence = llama.of_items([item], plans.Measured({"a": plans.Figures(prompt_ms=10, eval_ms=900)}))
    assert judge(Plan(mode="model", device="cpu"), evidence).verdict == verdict


def test_a_doubt_or_a_busy_machine_rules_out_what_it_could_cause():
    slow, fast = (Timed("eval_ms", logged, STEADY, decides=True) for logged in (30, 300))
    assert [verdict_of(timed, was_crowded=True).verdict for timed in (slow, fast)] == ["inconclusive", "faster"]
    doubted = judge(Plan(mode="model", device="cpu", doubts=["other threads"]), Evidence(timings=[fast]))
    assert (doubted.verdict, doubted.caveats) == (
        "inconclusive",
        ["other threads"],
    ) and "other threads" in doubted.reason
    assert "0.33 times the log's" in doubted.summary and str(doubted).count("other threads") == 1


@pytest.mark.parametrize(
    ("is_virtual", "logged", "is_told"), [(True, 179, True), (True, 181, False), (False, 150, False)]
)
def test_a_small_difference_on_a_virtual_machine_may_be_its_drift(is_virtual, logged, is_told):
    plan = Plan(mode="model", device="cpu", machine=Machine("Linux", None, 2, None, is_virtual=is_virtual))
    result = judge(plan, Evidence(timings=[Timed("eval_ms", logged, STEADY, decides=True)]))
    assert (result.verdict, "drifts by" in result.reason) == ("inconclusive" if is_told else "faster", is_told)


@pytest.mark.parametrize(
    ("idle", "own", "is_crowded"), [(0, 7900, True), (0, 8100, False), (950, 1000, True), (1050, 1000, False)]
)
def test_a_machine_is_busy_when_others_use_it_and_nothing_is_spare(idle, own, is_crowded):
    now = CpuUse.now()
    assert CpuUse(now.whole - 10_000, now.idle - idle, now.own - own).was_crowded() == is_crowded


@pytest.mark.parametrize(
    ("a", "b", "is_same"),
    [
        ("KeyError('rope_scaling')", "KeyError: 'rope_scaling'", True),
        ("RuntimeError: shape 3 is invalid", "RuntimeError: no kernel image", False),
        ("CUDA error: out of memory", "RuntimeError: DefaultCPUAllocator: can't allocate memory", False),
        (
            "DeploymentError('Timeout to start the service')",
            "2 requests failed: ReadTimeout: timed out",
            True,
        ),
        ("ReadTimeout: timed out", "IndexError: index out of range in self", False),
    ],
)
def test_what_counts_as_a_stages_same_cause(a, b, is_same):
    assert (cause_of(a) == cause_of(b)) == is_same


@pytest.mark.parametrize(
    ("job", "done", "verdict"),
    [
        ({"kind": "stress", "is_unanswered": True}, Done(error="ReadTimeout: timed out"), "reproduced"),
        ({"kind": "stress", "is_unanswered": True}, Done(error="KeyError: 'a'"), "inconclusive"),
        ({"kind": "command"}, Done([1], "no score", exit_status=125), "reproduced"),
        ({"kind": "command"}, Done([1], "no score", exit_status=126), "inconclusive"),
        ({"kind": "command"}, Done([1], "no score", exit_status=-6), "inconclusive"),
        ({"kind": "command"}, Done([1], "cannot allocate memory", exit_status=1), "inconclusive"),
    ],
)
def test_whether_a_stage_failed_as_it_did(job, done, verdict):
    assert of_pipeline(Job(name="Stage", error="Oops('')", **job), done).outcomes[0].verdict == verdict


def of_pipeline(job, done):
    plan = PipelinePlan(mode="twin", device="cpu", repeats=1, jobs=[job], logged=Platform({}, None, Serving()))
    return of_run(plan, Measured({job.name: done}))


@pytest.mark.parametrize(("seconds", "verdict"), [(2.99, "confirmed"), (3.01, "mismatch")])
def test_a_curves_shape_agrees_within_a_factor_of_one_and_a_half(seconds, verdict):
    job = Job(name="curve", kind="curve", error=None, points=[Point(1, 1, None), Point(8, 2, None)])
    assert of_pipeline(job, Done({"1": [1], "8": [seconds]})).facts[0].verdict == verdict


@pytest.mark.parametrize(("is_estimate", "high"), [(False, 100), (True, 115)])
def test_an_estimates_interval_is_wider_by_15_percent(is_estimate, high):
    job = Job(name="Stage", kind="deploy", error=None, steps={"service_ready": 100})
    assert timing(of_pipeline(job, Done([100] * 3, is_estimate=is_estimate)).timings[0]).high == pytest.approx(high)


@pytest.mark.parametrize(("error", "verdict"), [(0.99e-3, "confirmed"), (1.01e-3, "mismatch")])
def test_logits_agree_up_to_an_error_of_a_thousandth(error, verdict):
    assert logits._compared("logits", [1, 0], [1, math.sqrt(error)])[1].verdict == verdict


def test_settings_are_read_as_people_write_them():
    kinds = {"n_ctx": int, "flash_attn": bool, "temp": float}
    changes = Request(settings={"n_ctx": "32,000", "flash_attn": "off", "temp": "0.5"}).changes(kinds)
    assert changes == {"n_ctx": 32000, "flash_attn": False, "temp": 0.5}
    for key, value in (("n_ctx", "32,0"), ("n_ctx", "1.5"), ("flash_attn", "maybe")):
        with pytest.raises(logscope.LogscopeError, match=f"--set {key}: .* it takes"):
            Request(settings={key: value}).changes(kinds)


def test_a_process_and_its_child_are_stopped_where_there_are_no_process_groups(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "killpg")
    code = "import subprocess; child = subprocess.Popen(['sleep', '60']); print(child.pid, flush=True); child.wait()"
    ending = supervise.run([sys.executable, "-c", code], tmp_path, 2)
    wait_until(lambda: is_gone(int(ending.out)), 10)
    assert ending.stopped_for == "time"


@pytest.mark.parametrize(
    ("code", "seconds", "trouble"),
    [
        ("import time; time.sleep(60)", 0.5, "budget"),
        ("import time; x = b'x' * (400 << 20); time.sleep(60)", 50, "out of memory"),
        ("import os; os.kill(os.getpid(), 11)", 50, "Segmentation fault"),
    ],
)
def test_a_hang_a_glutton_and_a_crash_are_results(tmp_path, code, seconds, trouble):
    assert trouble in supervise.run([sys.executable, "-c", code], tmp_path, seconds, 200).trouble


def test_the_cache_evicts_the_least_recently_used_and_refuses_what_cannot_fit(tmp_path, monkeypatch):
    monkeypatch.setenv("LOGSCOPE_CACHE", str(tmp_path))
    monkeypatch.setenv("LOGSCOPE_CACHE_GB", "0.0000025")
    for age, key in enumerate("ab"):
        os.utime(cache.ensure(key, 1000, lambda path: path.write_bytes(bytes(1000))), (age, age))
    cache.ensure("a", 1000, lambda _: pytest.fail("a cached twin was written again"))
    cache.ensure("c", 1000, lambda path: path.write_bytes(bytes(1000)))
    assert sorted(tmp_path.iterdir()) == [cache.twin_path("a"), cache.twin_path("c")]
    with pytest.raises(NotReplayable, match="cap"):
        cache.ensure("d", 3000, lambda path: path.touch())
    assert (cache.clear(), list(tmp_path.iterdir())) == (2000, [])
