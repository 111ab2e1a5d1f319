import os
import sys

import pytest

import logscope
from logscope.replay import cache, supervise
from logscope.replay.judge import is_clear, judge, timing
from logscope.replay.machine import CpuUse, Machine
from logscope.replay.pipeline.evidence import cause_of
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


def test_a_doubt_or_a_busy_machine_rules_out_what_it_could_cause():
    slow, fast = (Timed("eval_ms", logged, STEADY, decides=True) for logged in (30, 300))
    assert [verdict_of(timed, was_crowded=True).verdict for timed in (slow, fast)] == ["inconclusive", "faster"]
    doubted = judge(Plan(mode="model", device="cpu", doubts=["other threads"]), Evidence(timings=[fast]))
    assert (doubted.verdict, doubted.caveats) == (
        "inconclusive",
        ["other threads"],
    ) and "other threads" in doubted.reason


@pytest.mark.parametrize(
    ("is_virtual", "logged", "is_told"), [(True, 150, True), (True, 300, False), (False, 150, False)]
)
def test_a_small_difference_on_a_virtual_machine_may_be_its_drift(is_virtual, logged, is_told):
    plan = Plan(mode="model", device="cpu", machine=Machine("Linux", None, 2, None, is_virtual=is_virtual))
    result = judge(plan, Evidence(timings=[Timed("eval_ms", logged, STEADY, decides=True)]))
    assert (result.verdict, "virtual machine" in result.reason) == ("faster", is_told)


@pytest.mark.parametrize(("idle", "own", "is_crowded"), [(0, 5000, True), (0, 9900, False), (4000, 1000, False)])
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
