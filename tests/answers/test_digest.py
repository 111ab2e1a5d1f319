"""The digest finds what was planted in a week of logs, once, and nothing else."""

import json
import random
from datetime import datetime, timedelta

import pytest

import logscope
from logscope.answers.digest.shares import Count, Past, Setup, Slice
from tests.helpers import rows, run, sample
from tests.week import GPUS, MODELS, SCORER, START, TIMEOUT, llama_cli, write_week

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {} in /home/jdoe/{}."


def changes(digest):
    return [
        (item.change, item.within) if item.unit == "share" else (item.change, item.subject, item.within)
        for item in digest.items
        if item.change != "steady_failure"
    ]


@pytest.fixture
def digest_of(db, tmp_path):
    def digest_of(plant, seed=0, **options):
        write_week(tmp_path / "week", seed, plant, **{"runs": 420} | options)
        db.ingest(tmp_path / "week")
        return db.digest()

    return digest_of


@pytest.fixture(scope="module")
def bad_day(tmp_path_factory):
    def plant(run):
        if run.is_last_day and run.gpu == GPUS[2] and run.rng.random() < 0.5:
            run.job_error = OOM.format(run.rng.choice(["1.25 GiB", "320.00 MiB"]), run.number)
        if run.is_last_day and run.model == MODELS[1]:
            run.slowdown = 1.5

    folder = tmp_path_factory.mktemp("bad_day")
    planned = write_week(folder / "week", 1, plant)
    (folder / "week/undated.log").write_text("Running pipeline stage A\nclean up pipeline due to error=Oops('x')\n")
    database = logscope.open(folder / "week.duckdb")
    database.ingest(folder / "week")
    return database, planned


def test_a_new_failure_and_a_slower_stage_are_found_once_with_their_places(bad_day):
    database, planned = bad_day
    digest = database.digest()
    assert changes(digest) == [("new_failure", {"gpu": GPUS[2]}), ("slower", "MKMLDeployer", {"model": MODELS[1]})]
    new, slower, *steady = digest.items
    assert new.runs == sum(run.job_error is not None for run in planned)
    assert (slower.before, slower.now) == (pytest.approx(270, rel=0.05), pytest.approx(405, rel=0.05))
    assert "step service_ready" in slower.message
    assert [(item.change, item.within) for item in steady] == [("steady_failure", {})] * 2
    assert (digest.until, digest.until - digest.since) == (planned[-1].at, timedelta(hours=24))
    assert (digest.runs, digest.undated_runs) == (sum(run.at > digest.since for run in planned), 1)
    assert database.explain(new.example_run_id)[0].root_cause.fingerprint == new.subject
    assert database.explain(slower.example_run_id)[0].model == MODELS[1]


@pytest.mark.parametrize("day", [4, 5, 6, 7])
def test_the_calm_days_before_it_hold_no_change(bad_day, day):
    digest = bad_day[0].digest(until=f"2026-03-0{day + 1}")
    assert (changes(digest), digest.runs) == ([], 100)


def test_text_json_markdown_and_the_gate(bad_day):
    db = ("--db", bad_day[0].path)
    text = run("digest", *db).stdout
    assert len(text.splitlines()) <= 24 and text.index("NEW FAILURE") < text.index("SLOWER") < text.index("STEADY")
    assert "1 run with no date" in text
    item = json.loads(run("digest", *db, "--format", "json").stdout)["items"][0]
    assert item.keys() >= {"change", "subject", "message", "runs", "before", "now", "within", "note", "example_run_id"}
    note = run("digest", *db, "--format", "markdown").stdout
    assert item["example_run_id"] in note and "CUDA out of memory" in note and "jdoe" not in note
    assert "jdoe" in run("digest", *db, "--format", "markdown", "--no-mask").stdout
    gates = ("faster,slower", "rising_failure", "slow")
    assert [run("digest", *db, "--fail-on", gate).returncode for gate in gates] == [1, 0, 2]


def test_a_parquet_folder_gives_the_same_digest(bad_day, tmp_path):
    bad_day[0].export(tmp_path / "export")
    assert logscope.open(tmp_path / "export").digest() == bad_day[0].digest()


def test_windows_that_hold_nothing_or_everything(bad_day, db, write):
    database = bad_day[0]
    assert (
        "no runs. The newest began at 2026-03-08" in run("digest", "--since", "yesterday", "--db", database.path).stdout
    )
    whole = database.digest(since="2026-01-01")
    assert (whole.runs, {item.change for item in whole.items}) == (700, {"new_failure"})
    with pytest.raises(logscope.LogscopeError, match="not before until"):
        database.digest(since="2026-03-05", until="2026-03-04")
    db.ingest(write("Running pipeline stage A\n"))
    assert "No stored run has a date" in run("digest", "--db", db.path).stdout


def test_a_slowdown_in_a_random_third_does_not_vanish(digest_of):
    def plant(run):
        if run.is_last_day and run.number % 3 == 0:
            run.slowdown = 1.6

    digest = digest_of(plant)
    assert changes(digest) == [("slower", "MKMLDeployer", {})]
    assert digest.items[0].now == pytest.approx(270 * 1.6, rel=0.08)


def test_more_work_on_a_slow_gpu_is_no_change_and_neither_is_its_absent_failure(digest_of):
    def plant(run):
        if run.is_last_day:
            run.gpu = GPUS[0]
        run.slowdown = 2 if run.gpu == GPUS[0] else 1
        if run.gpu == GPUS[1] and run.rng.random() < 0.5:
            run.job_error = OOM.format("1 GiB", 1)

    assert changes(digest_of(plant)) == []


def test_rising_stopped_and_faster(digest_of):
    def plant(run):
        if not run.is_last_day and run.rng.random() < 0.15:
            run.job_error = OOM.format("1 GiB", 1)
        if run.is_last_day and run.gpu == GPUS[1] and run.rng.random() < 0.7:
            run.deploy_error = TIMEOUT
        if run.is_last_day and run.gpu == GPUS[0]:
            run.slowdown = 0.5

    assert changes(digest_of(plant)) == [
        ("rising_failure", {"gpu": GPUS[1]}),
        ("stopped_failure", {}),
        ("faster", "MKMLDeployer", {"gpu": GPUS[0]}),
    ]


def test_a_stage_that_no_run_reaches_has_not_stopped_failing(digest_of, db):
    def plant(run):
        run.job_error = OOM.format("1 GiB", 1) if run.is_last_day else None

    assert changes(digest_of(plant)) == [("new_failure", {})]
    assert rows(db, "SELECT runs > 20 FROM failure_groups WHERE stage = ?", SCORER) == [(True,)]


def test_a_fleet_in_which_every_model_is_new(digest_of):
    def plant(run):
        run.model = f"example/model-{run.number}"
        run.slowdown = 1.6 if run.is_last_day and run.gpu == GPUS[1] else 1

    assert changes(digest_of(plant)) == [("slower", "MKMLDeployer", {"gpu": GPUS[1]})]


def test_a_failure_does_not_rise_because_each_day_has_new_models(digest_of):
    def plant(run):
        run.model = f"example/model-{run.number // 3}"

    assert changes(digest_of(plant, runs=1050)) == []


@pytest.mark.parametrize("share", [0.5, 1])
def test_a_token_rate_that_fell_with_a_new_build(digest_of, share):
    def plant(run):
        if run.is_last_day and run.rng.random() < share:
            run.build, run.slowdown = "5700 (bbbbbbb)", 1.6

    digest = digest_of(plant, runs=175, write=llama_cli)
    assert changes(digest) == [("slower", "smollm2-135m-Q4_K_M", {"build": "bbbbbbb"})]
    assert (digest.items[0].unit, digest.items[0].now) == ("tokens/s", pytest.approx(12.5, rel=0.1))


def test_a_server_that_began_last_week_can_fail_today(db, write):
    log = (
        "2026-03-01T10:00:00Z build: 5649 (aaaaaaa) with cc for x86_64-linux-gnu\n"
        "2026-03-01T10:00:01Z main: server is listening on http://127.0.0.1:8080 - starting the main loop\n"
        "2026-03-08T10:00:00Z CUDA error: out of memory\n"
    )
    db.ingest(write(log))
    digest = db.digest()
    assert (changes(digest), digest.runs, digest.until) == ([("new_failure", {})], 1, datetime(2026, 3, 8, 10))


def test_a_servers_failure_that_goes_on_is_steady(db, write):
    lines = ["2026-03-01T10:00:00Z main: server is listening on http://127.0.0.1:8080 - starting the main loop"]
    for day in range(1, 9):
        lines += [
            f"2026-03-0{day}T11:00:00Z srv    send_error: task id = {day}, error: Prompt contains invalid tokens",
            f"2026-03-0{day}T12:00:00Z srv  log_server_r: request: POST /completion 127.0.0.1 200",
        ]
    db.ingest(write("\n".join(lines)))
    assert [(item.change, item.runs) for item in db.digest().items] == [("steady_failure", 1)]


def test_one_server_that_ran_all_week_became_slower(db, write):
    load = next(line for line in sample("b5649-cli-ok.log").splitlines() if "loaded meta data" in line)
    rng, lines = random.Random(0), [f"{START.isoformat()}Z {load}"]
    for task in range(7 * 48):
        ms = 3200 * rng.lognormvariate(0, 0.05) * (1.5 if task >= 6 * 48 else 1)
        block = (
            f"slot print_timing: id 0 | task {task} |",
            "prompt eval time = 50.00 ms / 20 tokens ( 2.50 ms per token, 400.00 tokens per second)",
            f"eval time = {ms:.2f} ms / 64 tokens ( {ms / 64:.2f} ms per token, {64_000 / ms:.2f} tokens per second)",
            f"total time = {ms + 50:.2f} ms",
        )
        lines += [f"{(START + timedelta(minutes=30 * task)).isoformat()}Z {line}" for line in block]
    db.ingest(write("\n".join(lines)))
    (item,) = db.digest().items
    assert (item.change, item.runs, item.now) == ("slower", 1, pytest.approx(20 / 1.5, rel=0.05))
    assert "24 of 24 hours of 1 run" in item.message
    assert db.digest(until="2026-03-08").items == []


def test_many_failures_still_fit_a_screen(db, write):
    head = "submission_id: s{0}\ntimestamp: 2026-01-01T00:00:00+00:00\nRunning pipeline stage S{0}\n"
    db.ingest([write(head.format(n) + "clean up pipeline due to error=Oops('x')\n", f"{n}.log") for n in range(30)])
    text = run("digest", "--db", db.path).stdout
    assert len(text.splitlines()) <= 24 and f"new failure ({30 - text.count('NEW FAILURE')})" in text
    assert run("digest", "--all", "--db", db.path).stdout.count("NEW FAILURE") == 30


def test_the_chance_is_that_of_dealing_the_hits_out_at_random():
    a, b = Setup("a", None, None), Setup("b", None, None)
    now, before = {a: Count(3, 5), b: Count(2, 4)}, {a: Count(2, 10), b: Count(4, 12)}
    rng, hands = random.Random(0), [([1] * 5 + [0] * 10, 5), ([1] * 6 + [0] * 10, 4)]
    dealt = [sum(sum(rng.sample(cards, count)) for cards, count in hands) for _ in range(20_000)]
    assert Slice(now, Past(before)).chance == pytest.approx(sum(hits >= 5 for hits in dealt) / 20_000, abs=0.01)
