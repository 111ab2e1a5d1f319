"""The race on simulated times, then `tune` on real builds. How often it is right on real times is in benchmarks/."""

import json
import math
import random
import shlex
from itertools import cycle

import pytest

import logscope
from logscope.replay import race
from logscope.replay.engine import Budget
from tests.helpers import SAMPLES, run
from tests.replay.recording import completion, folder, output_of


def raced(means, seed=0, noise=0.1):
    """The first is the baseline."""
    chance = random.Random(seed)
    random.seed(seed)
    baseline, *runners = (race.Runner(str(m), lambda _, m=m: m * chance.lognormvariate(0, noise)) for m in means)
    race.pick(baseline, runners, Budget.of(100))
    return race.confirm(baseline, runners, Budget.of(100)), runners


def test_the_best_of_many_equals_is_seldom_named():
    assert sum(raced([1] * 9, seed)[0] is not None for seed in range(200)) <= 10


def test_an_equal_is_seldom_called_slower():
    assert sum(raced([1, 1], seed)[1][0].verdict == "slower" for seed in range(400)) <= 20


def test_cheap_rounds_find_a_gain_in_heavy_noise():
    assert sum(raced([1, 0.55], seed, noise=0.3)[0] is not None for seed in range(200)) >= 190


def test_a_real_gain_is_found_and_a_clear_loser_stops_early():
    winner, (fast, same, slow) = raced([1, 0.6, 1, 3])
    assert winner is fast and fast.interval[0] < 0.6 < fast.interval[1]
    assert slow.verdict == "slower" and slow.interval[0] > 1 and len(slow.logs) <= 3 < len(same.logs)


def test_a_gain_that_is_gone_in_the_fresh_rounds_names_no_winner():
    times = iter([0.5, 0.51, 0.52, *[1.0, 1.01] * 6])
    baseline, lucky = race.Runner("baseline", lambda _: 1.0), race.Runner("lucky", lambda _: next(times))
    race.pick(baseline, [lucky], Budget.of(100))
    assert lucky.is_clearly_faster and lucky.verdict != "faster"
    assert race.confirm(baseline, [lucky], Budget.of(100)) is None


@pytest.mark.parametrize(
    ("ratios", "verdict"),
    [
        ([0.969] * 3, "faster"),
        ([0.971] * 3, "no_change"),
        ([0.5] * 2, "inconclusive"),
        ([0.5, 0.9, 1.2], "inconclusive"),
        ([1.049] * 3, "no_change"),
        ([1.051] * 3, "slower"),
        ([1.035, 1.055, 1.035, 1.055] * 2, "slower"),
        ([1.025, 1.055, 1.015, 1.055] * 2, "inconclusive"),
    ],
)
def test_the_limits_of_a_trials_verdict(ratios, verdict):
    assert race.Runner("", None, [math.log(ratio) for ratio in ratios], is_fresh=True).verdict == verdict


def test_a_race_has_at_most_6_rounds_and_then_at_most_12():
    times = cycle([0.5, 1.5])
    baseline, unsteady = race.Runner("baseline", lambda _: 1.0), race.Runner("unsteady", lambda _: next(times))
    race.pick(baseline, [unsteady], Budget.of(100))
    assert len(unsteady.logs) == 6
    race.confirm(baseline, [unsteady], Budget.of(100))
    assert len(unsteady.logs) == 12


def test_no_winner_is_named_without_time_for_fresh_rounds():
    baseline, fast = race.Runner("baseline", lambda _: 1.0), race.Runner("fast", lambda _: 0.5)
    race.pick(baseline, [fast], Budget.of(100))
    baseline.took_s = 60
    assert race.confirm(baseline, [fast], Budget.of(100)) is None and fast.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("log", "arguments", "words"),
    [
        ("submission-scorer-failed.txt", (), "tune is for llama.cpp runs"),
        ("b9222-cli-oom.log", (), "needs timed work"),
        ("b9222-cli-ok.log", ("--try", "threads=1"), "--try threads: no such setting"),
        ("b9222-cli-ok.log", ("--try", "n_ctx=32,000"), "commas part the values"),
        ("b9222-cli-ok.log", ("--try", f"seed={','.join(map(str, range(40)))}"), "the most is 32"),
    ],
)
def test_what_cannot_be_tuned_says_why(samples, log, arguments, words):
    done = run("tune", SAMPLES / log, *arguments, "--db", samples.path)
    assert done.returncode and words in done.stderr


@pytest.mark.parametrize("wrong", ["n_ctx", "n_ctx=32,000"])
def test_a_malformed_try_is_wrong_usage(samples, wrong):
    assert run("tune", SAMPLES / "b9222-cli-ok.log", "--try", wrong, "--db", samples.path).returncode == 2


@pytest.mark.heavy
def test_the_winners_command_runs(db, write, tiny_model):
    """Reading a prompt token by token is many times slower, which no noise can hide."""
    log = write(completion(tiny_model, build=5649, prompt=200, answer=2))
    options = ("--model", tiny_model, "--llama-cpp", folder(5649), "--set", "n_ubatch=1", "--db", db.path)
    done = run("tune", log, "--try", "n_ubatch=256", "--try", "type_v=f16,q8_0", *options, "--format", "json")
    result = json.loads(done.stdout)
    winner, broken = result["trials"]
    assert result["best"] == winner["settings"] == {"n_ubatch": 256, "type_v": "f16"}
    assert winner["low"] < winner["ratio"] < winner["high"] < 1 and "output" in winner["changes_output"]
    assert broken["verdict"] == "failed" and "flash attention" in broken["error"]
    assert "Fresh round 1" in done.stderr
    assert "n_ubatch      = 256" in output_of(*shlex.split(result["command"]), "-p", "the", "-n", 1, "-no-cnv")


@pytest.mark.heavy
def test_builds_against_each_other(db, write, tiny_model):
    builds = ("--llama-cpp", folder(5649), "--llama-cpp", folder())
    done = run("tune", write(completion(tiny_model)), "--model", tiny_model, *builds, "--budget", 5, "--db", db.path)
    assert f"llama_cpp={folder()} " in done.stdout and "95% interval" in done.stdout
    assert f"{folder(5649)}/llama-cli, version" in done.stdout and "can change the output" in done.stdout


@pytest.mark.heavy
def test_with_nothing_named_it_tries_what_can_matter(db, write, tiny_model):
    log = write(completion(tiny_model, build=5649, prompt=200))
    result = db.tune(log, model=tiny_model, llama_cpp=folder(5649), budget=1)
    tried = [trial.settings for trial in result.trials]
    assert {"n_ubatch": 128} in tried and {"flash_attn": True} in tried
    assert {"type_k": "q8_0", "type_v": "q8_0", "flash_attn": True} in tried
    assert not any("gpu_layers" in own or own.get("n_threads") == 1 or own.get("n_ubatch") == 2048 for own in tried)
    assert result.best is None and "budget" in result.reason


@pytest.mark.heavy
def test_settings_that_do_not_run_cannot_be_the_baseline(db, write, tiny_model):
    log = write(completion(tiny_model, build=5649))
    with pytest.raises(logscope.LogscopeError, match="changed settings do not run here"):
        db.tune(log, model=tiny_model, tries={"seed": [1]}, settings={"type_v": "q8_0"})
