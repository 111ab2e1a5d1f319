import os
import sys

import pytest

from logscope.replay import cache, supervise
from logscope.replay.judge import judge, timing
from logscope.replay.plans import Plan
from logscope.replay.request import NotReplayable
from logscope.replay.results import Evidence, Timed

STEADY = [98, 100, 101, 99, 103]


@pytest.mark.parametrize(
    ("name", "logged", "samples", "verdict"),
    [
        ("eval_ms", 120, STEADY, "confirmed"),
        ("eval_ms", 300, STEADY, "faster"),
        ("eval_ms", 33, STEADY, "slower"),
        ("tokens_per_s", 33, STEADY, "faster"),
        ("eval_ms", 145, STEADY, "inconclusive"),
        ("eval_ms", 100, [20, 100, 400, 90, 600], "inconclusive"),
        ("eval_ms", 170, [100], "inconclusive"),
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
