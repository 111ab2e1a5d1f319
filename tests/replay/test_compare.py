import json

import pytest

from tests.helpers import run, sample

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


@pytest.mark.parametrize(
    ("ms", "verdict", "status"), [("1700.00", "no_change", 0), ("2050.00", "inconclusive", 0), ("2600.00", "slower", 1)]
)
def test_two_single_runs_have_the_noise_of_single_runs(db, write, ms, verdict, status):
    a, b = write(OK, "a"), write(OK.replace("1683.50", ms), "b")
    assert {change.name: change.verdict for change in db.compare(a, b).changes}["generation"] == verdict
    assert run("compare", a, b, "--fail-if-slower", 5, "--db", db.path).returncode == status


@pytest.mark.parametrize("rates", [[9.9, 15.9], [19.0, 26.0]])
def test_large_noise_is_not_no_change(db, write, rates):
    a, b = write(bench(([21.0, 24.8], {})), "a"), write(bench((rates, {})), "b")
    assert [change.verdict for change in db.compare(a, b).changes] == ["inconclusive"]
    assert [change.verdict for change in db.compare(a, a).changes] == ["no_change"]


def test_bench_rows_match_whatever_folder_and_label_the_model_has(db, write):
    def rows(folder, label):
        models = (("x.gguf", "Q4_0"), ("y.gguf", "Q8_0"))
        return (
            ([10, 10.1], {"model_filename": folder + name, "model_type": f"{label} {kind}"}) for name, kind in models
        )

    a, b = write(bench(*rows("/a/", "llama ?B")), "a"), write(bench(*rows("C:\\b\\", "llama 256M")), "b")
    comparison = db.compare(a, b)
    assert [change.name for change in comparison.changes] == [f"tg8, model_filename={n}.gguf" for n in "xy"]
    assert comparison.only_in_a == comparison.only_in_b == []


def test_models_of_one_name_in_two_folders_stay_apart(db, write):
    def rows(root):
        return (([rate, rate + 0.1], {"model_filename": f"{root}/{rate}b/model.gguf"}) for rate in (7, 13))

    changes = db.compare(write(bench(*rows("/a")), "a"), write(bench(*rows("/b")), "b")).changes
    assert [(change.a, change.b) for change in changes] == [(7.05, 7.05), (13.05, 13.05)]


def test_a_compared_row_is_not_only_in_one_run(db, write):
    a = bench(([10, 10.1], {"n_threads": 1, "poll": 0}), ([20, 20.1], {"n_threads": 2, "poll": 50}))
    comparison = db.compare(write(a, "a"), write(bench(([10, 10.1], {"n_threads": 1})), "b"))
    assert [change.name for change in comparison.changes] == ["tg8, n_threads=1"]
    assert (comparison.only_in_a, comparison.only_in_b) == (["tg8, n_threads=2, poll=50"], [])
