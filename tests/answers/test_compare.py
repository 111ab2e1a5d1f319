import json
import re

import pytest

import logscope
from logscope.runs.comparison import change
from logscope.runs.stats import Sample
from tests.helpers import SAMPLES, run, sample

OK = sample("b9222-cli-ok.log")


def bench(*rows):
    """Each row is its samples, and its settings."""
    tests = [
        {
            "build_commit": "abc1234",
            "n_prompt": 0,
            "n_gen": 8,
            "avg_ts": sum(rates) / len(rates),
            "samples_ts": rates,
            **own,
        }
        for rates, own in rows
    ]
    return json.dumps(tests, indent=1)


@pytest.fixture
def compared(db, write):
    def compared(a, b):
        paths = write(a, "a"), write(b, "b")
        db.ingest(paths)  # as one batch
        return db.compare(*db.sql("SELECT run_id FROM runs JOIN sources USING (source_id) ORDER BY path")["run_id"])

    return compared


@pytest.mark.parametrize(
    ("b", "margin", "verdict"),
    [
        (104.9, None, "no_change"),
        (105.1, None, "inconclusive"),
        (134.9, None, "inconclusive"),
        (135.1, None, "slower"),
        (74.1, None, "inconclusive"),
        (74.0, None, "faster"),
        (106, 5.9, "slower"),
        (106, 6.1, "inconclusive"),
        (101, 34.9, "no_change"),
        (101, 35.1, "inconclusive"),
        (100, 99, "no_change"),
    ],
)
def test_the_limits_of_noise(b, margin, verdict):
    assert [found.verdict for found in change("stage", "s", Sample(100), Sample(b), margin)] == [verdict]


def test_the_gate_lets_the_noise_of_single_runs_and_the_load_time_pass(db, write):
    a, noisy, slow = (write(OK.replace("1683.50", ms), ms) for ms in ("1683.50", "2050.00", "2600.00"))
    cold = write(re.sub(r"load time = *[\d.]+", "load time = 90000.00", OK), "cold")
    db.ingest(a, noisy, slow, cold)
    statuses = [run("compare", a, b, "--fail-if-slower", 5, "--db", db.path).returncode for b in (noisy, slow, cold)]
    assert statuses == [0, 1, 0] and db.compare(a, cold).changes[0].verdict == "slower"


def test_large_noise_is_not_no_change(compared):
    a = bench(*(([21.0, 24.8], {"poll": n}) for n in range(3)))
    b = bench(*((rates, {"poll": n}) for n, rates in enumerate(([9.9, 15.9], [19.0, 26.0], [21.0, 24.8]))))
    assert [found.verdict for found in compared(a, b).changes] == ["inconclusive", "inconclusive", "no_change"]


def test_bench_rows_match_whatever_folder_and_label_the_model_has(compared):
    def rows(folder, label):
        models = (("x.gguf", "Q4_0"), ("y.gguf", "Q8_0"))
        return (
            ([10, 10.1], {"model_filename": folder + name, "model_type": f"{label} {kind}"}) for name, kind in models
        )

    comparison = compared(bench(*rows("/a/", "llama ?B")), bench(*rows("C:\\b\\", "llama 256M")))
    assert [found.name for found in comparison.changes] == [f"tg8, model_filename={n}.gguf" for n in "xy"]
    assert comparison.only_in_a == comparison.only_in_b == []


def test_models_of_one_name_in_two_folders_stay_apart(compared):
    def rows(root):
        return (([rate, rate + 0.1], {"model_filename": f"{root}/{rate}b/model.gguf"}) for rate in (7, 13))

    changes = compared(bench(*rows("/a")), bench(*rows("/b"))).changes
    assert [(found.a, found.b) for found in changes] == [(7.05, 7.05), (13.05, 13.05)]


def test_a_compared_row_is_not_only_in_one_run(compared):
    a = bench(([10, 10.1], {"n_threads": 1, "poll": 0}), ([20, 20.1], {"n_threads": 2, "poll": 50}))
    comparison = compared(a, bench(([10, 10.1], {"n_threads": 1})))
    assert [found.name for found in comparison.changes] == ["tg8, n_threads=1"]
    assert (comparison.only_in_a, comparison.only_in_b) == (["tg8, n_threads=2, poll=50"], [])


def server(times):
    return "".join(
        f"slot print_timing: id 0 | task {task} |\nprompt eval time = 50.00 ms / {task + 5} tokens\n"
        f"eval time = {ms:.2f} ms / 64 tokens\ntotal time = {ms + 50:.2f} ms\n"
        for task, ms in enumerate(times)
    )


def test_pairs_show_what_pooling_hides(compared):
    times = [500, 9000, 1200, 15000, 3000, 7000]
    faster = [ms - 200 - n for n, ms in enumerate(times)]
    found = next(c for c in compared(server(times), server(faster)).changes if c.name == "generation")
    assert (found.verdict, found.note) == ("faster", "paired; B is faster in 6 of 6")


def test_bench_rows_are_matched_by_their_settings_and_noise_is_inconclusive(compared):
    a = bench(
        ([10, 10.1, 9.9], {"n_threads": 1}), ([20, 26, 14], {"n_threads": 2}), ([40, 40.1, 39.9], {"n_threads": 4})
    )
    b = bench(([17, 23, 11], {"n_threads": 2}), ([20, 20.1, 19.9], {"n_threads": 4}), ([5, 5, 5], {"n_threads": 8}))
    comparison = compared(a, b)
    assert [(c.name, c.verdict) for c in comparison.changes] == [
        ("tg8, n_threads=2", "inconclusive"),
        ("tg8, n_threads=4", "slower"),
    ]
    assert comparison.changes[1].low < 100 < comparison.changes[1].high
    assert (len(comparison.regressions(50)), len(comparison.regressions(150))) == (1, 0)


def test_what_only_one_run_timed_is_listed(compared):
    text = sample("submission-scorer-failed.txt")
    comparison = compared(text, text[: text.index("Inference service")])
    assert (comparison.only_in_a[:2], comparison.only_in_b) == (["MKMLDeployer", "StressChecker"], [])


def test_settings_that_differ_and_runs_with_nothing_in_common(samples):
    failed, interrupted = SAMPLES / "submission-scorer-failed.txt", SAMPLES / "submission-scorer-interrupted.txt"
    assert ("max_input_tokens", "768", "1024") in [
        (s.name, s.a, s.b) for s in samples.compare(failed, interrupted).settings
    ]
    with pytest.raises(logscope.LogscopeError, match="in common"):
        samples.compare(failed, SAMPLES / "b5649-cli-ok.log")


DEPLOY = sample("submission-scorer-interrupted.txt")


def test_the_gate_judges_a_curve_as_one_and_weighs_a_stage_by_its_cost(compared):
    slower = re.sub(r"(?<='latency_mean': )[\d.]+", lambda found: str(1.3 * float(found[0])), DEPLOY)
    assert [found.name for found in compared(DEPLOY, slower).regressions(10)] == ["latency curve"]


def test_a_change_that_costs_nothing_passes_the_gate(compared):
    comparison = compared(DEPLOY, re.sub(r"(?<=MKMLTemplater completed in )[\d.]+", "0.90", DEPLOY))
    assert "slower" in [found.verdict for found in comparison.changes] and not comparison.regressions(5)


def stress(*answers):
    lines = (
        f"Received healthy response to inference request in {seconds}s\n"
        if seconds
        else "Received unhealthy response to inference request!\n"
        for seconds in answers
    )
    return f"Running pipeline stage StressChecker\n{''.join(lines)}Pipeline stage StressChecker completed in 20s\n"


def test_requests_with_no_answer_are_not_dropped(compared):
    (found,) = compared(stress(3, 3.1, 3.2, 3.1, 3), stress(2, 2.1, None, None, None)).regressions(50)
    assert (found.name, found.note) == ("stress request", "3 of B's 5 got no answer")


def test_an_interval_ends_at_no_time_at_all():
    assert next(change("request", "s", Sample(10), Sample(2), 30)).low == -100


def test_benchmarks_of_two_models_differ_in_the_model(compared):
    a, b = (
        f"| model | backend | test | t/s |\n| {name} | CPU | tg8 | 10.0 ± 0.1 |\n"
        for name in ("a 1B Q4_0", "b 7B Q8_0")
    )
    assert (setting := compared(a, b).settings[0]).name == "model" and setting.b == "b 7B Q8_0"


def test_a_failed_run_beside_a_good_one_shows_the_culprit_first(samples):
    comparison = samples.compare(SAMPLES / "b9222-cli-ok.log", SAMPLES / "b9222-cli-oom.log")
    assert comparison.settings[0].name == "n_ctx" and list(comparison.root_causes) == ["B"]


def test_ollamas_requests_are_compared(compared):
    def log(seconds):
        return "".join(
            f'[GIN] 2026/03/01 - 10:{n:02}:00 | 200 | {seconds + n / 100}s | 127.0.0.1 | POST "/api/chat"\n'
            for n in range(5)
        )

    assert [(found.name, found.verdict) for found in compared(log(2), log(3)).changes] == [("whole request", "slower")]


def test_across_builds_it_gives_the_command_that_settles_it(samples):
    comparison = samples.compare(SAMPLES / "b5649-bench.json", SAMPLES / "b9222-bench.json")
    assert f"logscope tune {comparison.a.run_id} --llama-cpp" in str(comparison)
