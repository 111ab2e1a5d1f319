"""What the pages show, without Streamlit."""

import json
import re
from datetime import date, datetime, timedelta
from itertools import pairwise

import polars as pl
import pytest

from logscope.answers.pages import downsampling, editor, figures, fleet, one_run, serving
from logscope.answers.pages.fleet import Filters
from logscope.store.reader import reading
from tests.helpers import LOGS, id_of, sample

FAILED = "submission-scorer-failed.txt"


@pytest.fixture
def reader(samples):
    with reading(samples.path) as reader:
        yield reader


def test_filters(samples, reader):
    assert fleet.totals(reader, Filters()).runs == len(samples.runs())
    assert fleet.totals(reader, Filters(kind="pipeline"))[:4] == (3, 1, 0, 3)
    day = Filters(first_day=date(2025, 2, 27), last_day=date(2025, 2, 27))
    assert fleet.runs(reader, day)["file", "root_cause"].rows() == [
        (FAILED, "stage error in OfflineFamilyFriendlyScorer")
    ]
    assert fleet.runs(reader, Filters(kind="logits", outcome="failed")).is_empty()
    assert "b9222-bench.md" in fleet.runs(reader, Filters(model="llama 256M Q4_K - Medium"))["file"]


def test_a_trend_has_every_period_also_those_with_no_run(reader):
    chosen = Filters(kind="pipeline")
    periods = fleet.totals(reader, chosen).periods
    assert periods.unit == "week" and {b - a for a, b in pairwise(periods.starts)} == {timedelta(days=7)}
    trend = fleet.trend(reader, chosen, periods)
    assert [(len(runs), sum(runs)) for runs in trend.values()] == [(len(periods.starts), n) for n in (1, 0, 2)]


def test_stages_count_every_attempt(reader):
    stages = fleet.stages(reader, Filters(), fleet.totals(reader, Filters()).periods)
    expected = reader.tuples("SELECT stage, attempts, failed_attempts, p50_s FROM stage_stats ORDER BY 1")
    assert sorted(stages["stage", "attempts", "failed", "median_s"].rows()) == expected
    assert stages["stage", "failed"].row(0) == ("OfflineFamilyFriendlyScorer", 3)
    assert fleet.runs(reader, Filters(), stage="MKMLDeployer")["stage_s"].is_sorted(descending=True)


def test_a_group_of_failures_leads_to_its_runs(reader):
    groups = fleet.failure_groups(reader, Filters(), fleet.totals(reader, Filters()).periods)
    expected = reader.tuples("SELECT fingerprint, runs FROM failure_groups ORDER BY 1")
    assert sorted(groups["fingerprint", "runs"].rows()) == expected
    largest = groups.row(0, named=True)
    members = fleet.runs(reader, Filters(), group=largest["fingerprint"])
    assert len(members) == largest["runs"] > 1 and largest["run_id"] in members["run_id"]
    assert fleet.failing_services(reader).row(0)[:2] == ("other-base_20001_v4", 3)


def test_choosing_a_run(samples, reader):
    failed = id_of(samples, FAILED)
    caption = {failed: f"example-chat_10001_v18  ·  failed  ·  {FAILED}:1"}
    assert one_run.choices(reader, " scorer-FAILED  example ") == (caption, 1)
    assert (one_run.caption(reader, failed), one_run.caption(reader, "gone")) == (caption, {})
    like, total = one_run.choices(reader, "", like=failed)
    assert "submission-" in next(iter(like.values())) and list(like)[-1] == failed and total == len(samples.runs())


def test_runs_of_equal_names_are_told_apart(db, write):
    log = sample("b9222-cli-missing-model.log")
    db.ingest(write(log, "monday/x/run.log"), write(log, "tuesday/x/run.log"), write(log, "own.log"))
    db.ingest(write(f"another start\n{log}", "own.log"))
    with reading(db.path) as reader:
        captions = list(one_run.choices(reader, "")[0].values())
    assert len(set(captions)) == 4
    assert sorted(re.search(r"(\S+):\d", text)[1] for text in captions) == [
        "monday/x/run.log", "own.log", "own.log", "tuesday/x/run.log"
    ]  # fmt: skip


def test_paging_and_searching_a_log(samples, reader):
    source_id, count = one_run.source(reader, id_of(samples, FAILED))
    assert (count, one_run.count_lines(reader, source_id, "PERCENTILE")) == (233, 12)
    pages = [one_run.lines(reader, source_id, "", skip, 4) for skip in (-2, 2, 230)]
    assert [[number for number, _ in page] for page in pages] == [[1, 2], [3, 4, 5, 6], [231, 232, 233]]
    assert ["percentile" in text for _, text in one_run.lines(reader, source_id, "PERCENTILE", 10, 4)] == [True, True]


def test_the_figures_of_a_submission(samples, reader):
    run_id = id_of(samples, FAILED)
    waterfall = figures.waterfall(reader, run_id)
    assert waterfall["name"].to_list()[:4] == ["MKMLizer", "↳ download", "↳ quantize", "↳ in no logged step"]
    assert waterfall["start_s"].to_list()[:5] == pytest.approx([0, 0, 96.788, 152.074, 185.69])
    assert waterfall["caption", "duration_s"].row(-1) == ("duration unknown, failed, 2 retries", None)
    assert one_run.stage_names(reader, run_id)[:2] == ["MKMLizer", "MKMLTemplater"]
    assert figures.loading(reader, run_id)["line_no", "stall"].drop_nulls().row(-1) == (143, "stall of 7 s")
    assert figures.stress(reader, run_id)["line_no"].to_list() == [164, 165, 166, 167, 168]
    assert ("submission_id", "example-chat_10001_v18") in figures.settings(reader, run_id, "submissions").rows()
    assert set(figures.checks(reader, run_id)["verdict"]) == {"ok"}
    curve = figures.latency_curve(reader, id_of(samples, "submission-scorer-interrupted.txt"))
    assert curve.row(0) == (1, "Mean", pytest.approx(1.908343))


def test_the_figures_of_engines(samples, reader):
    run_id = id_of(samples, "b5649-cli-ok.log")
    phases = dict(figures.phases(reader, run_id).rows())
    assert phases == pytest.approx({"Load": 0.25711, "Prompt": 0.23713, "Generation": 1.5375})
    assert ("CPU, kv", 11.25) in figures.memory(reader, run_id).rows()
    assert figures.waterfall(reader, run_id).is_empty() and figures.bench(reader, run_id).is_empty()
    requests = figures.timed_requests(reader, id_of(samples, "b9222-server-parallel.log"))
    assert requests["depth"].to_list() == [9, 14, 18, 25, 25, 30]
    assert figures.bench(reader, id_of(samples, "b9222-bench.md")).row(0) == ("pp16", "n_threads 1", 11.4, 1.19, 3)
    top = figures.top_tokens(reader, id_of(samples, "logits-reference.txt"), "decode_logits")
    assert len(top) > 10 and top["logit"].is_sorted(descending=True)


@pytest.mark.parametrize("place", [0, 1, 2501, 4998, 4999])
def test_thinning_keeps_an_outlier_and_a_rare_outcome_wherever_they_are(place):
    rows = pl.DataFrame({"n": range(5000)}).with_columns(
        latency=pl.when(pl.col("n") == place).then(95).otherwise(pl.col("n") % 7),
        has_failed=pl.col("n").is_in([3, 10, 17]),
    )
    kept, caption = downsampling.thinned(rows, "latency", 200, within="has_failed")
    assert (kept["latency"].max(), kept["has_failed"].sum()) == (95, 3) and kept["n"].is_sorted()
    assert len(kept) <= 200 and caption.startswith(f"{len(kept)} of 5,000")
    assert downsampling.thinned(rows, "latency", 5000).caption is None


def test_thinning_says_how_many_of_each_outcome_there_are():
    rows = pl.DataFrame({"latency": range(1000), "outcome": ["ok"] * 990 + ["failed"] * 10})
    assert downsampling.thinned(rows, "latency", 40, within="outcome").caption.endswith(
        "(20 of 990 ok; 10 of 10 failed)."
    )


def test_extremes_keep_both_ends_of_each_kind_in_their_order():
    rows = pl.DataFrame(
        {"value": [5, None, 9, 1, 7, float("nan"), 3, 40, 50, 60], "kind": [*"aaaaaaabbb"]}, strict=False
    )
    assert downsampling.extremes(rows, "value", 3).rows["value"].to_list() == [1, 50, 60]
    kept, caption = downsampling.extremes(rows, "value", 4, within="kind")
    assert kept["value"].to_list() == [9, 1, 40, 60] and caption.startswith("4 of 10")
    assert downsampling.extremes(rows, "value", 10).caption is None
    each_its_own = pl.DataFrame({"value": [5, 6, 7, 99], "kind": [*"abcd"]})
    assert downsampling.extremes(each_its_own, "value", 2, within="kind").rows["value"].to_list() == [5, 99]


@pytest.mark.heavy
def test_every_sample_has_a_plan_or_a_reason(samples):
    for log in LOGS:
        assert samples.plan(id_of(samples, log.name)).keys() & {"tokens", "not_replayable"}


def test_the_schema_and_the_examples(reader):
    comments = editor.comments(reader)
    assert comments["runs"] and comments["stage_stats"] and "logscope_format" not in comments
    assert editor.columns(reader, "runs").row(0)[:2] == ("run_id", "varchar")
    assert all(len(reader.select(query)) for query in editor.EXAMPLES.values())


def test_every_column_of_a_view_has_a_meaning_too(reader):
    columns = [(name, *row) for name in editor.comments(reader) for row in editor.columns(reader, name).rows()]
    assert [(name, column) for name, column, _, meaning in columns if not meaning] == []


def test_requests_lie_on_the_clock_or_else_on_the_lines(samples, reader):
    timed, clock = serving.requests(reader, id_of(samples, "b9222-server-parallel.log"))
    assert "clock" in clock and (timed["end"] - timed["begin"]).to_list() == pytest.approx(
        timed["latency_s"].to_list(), abs=0.01
    )
    untimed, lines = serving.requests(reader, id_of(samples, "b5649-server-parallel.log"))
    assert "no time" in lines and (untimed["end"] > untimed["begin"]).all()
    for rows in (timed, untimed):
        load = serving.in_flight(rows)["in_flight"]
        assert (load.max(), load[-1]) == (rows["slot"].n_unique(), 0)


def test_answers_with_no_start_lie_on_the_same_dates_as_the_load(samples, reader):
    run_id = id_of(samples, "vllm-server-traffic.log")
    requests, axis = serving.requests(reader, run_id)
    assert axis == serving.load(reader, run_id)[1] == "Time"
    assert requests.filter(outcome="refused")["end"].item() == datetime(2026, 3, 10, 9, 5, 35)


def test_a_clock_of_whole_seconds_is_told_from_a_fine_one(samples, reader):
    logs = ("ollama-0.24-traffic.log", "b9222-server-parallel.log", "vllm-server-traffic.log")
    found = [serving.has_whole_seconds(serving.requests(reader, id_of(samples, log)).rows) for log in logs]
    assert found == [True, False, False]


def test_a_bar_whose_label_changes_is_one_bar(db):
    frame = "Capturing batches (bs={0} avail_mem=5{0}.00 GB):  {0}0%|###  | {0}/10 [00:0{0}<00:09,  1.00it/s]\n"
    opening = "".join(sample("sglang-pool-exhausted.log").splitlines(keepends=True)[:3])
    (run_id,) = db.ingest_bytes("sglang.log", (opening + "".join(map(frame.format, (1, 2, 3)))).encode())
    with reading(db.path) as reader:
        drawn = figures.loading(reader, run_id)
    assert drawn["bar", "bars", "percent_done"].rows() == [("Capturing batches", 1, n) for n in (10, 20, 30)]


def test_requests_with_no_slot_do_not_hide_each_other():
    rows = pl.DataFrame({"slot": [None, None, 3, None], "begin": [0, 1, 2, 5], "end": [9, 4, 3, 6]})
    rows = rows.with_columns(outcome=pl.Series(["failed", "ok", "ok", "ok"]))
    apart = serving.with_lanes(rows, by_outcome=True).sort("lane_order")
    assert apart["lane"].to_list() == ["Slot 3", "No slot", "No slot", "Failed"]
    assert serving.with_lanes(rows)["lane"].to_list() == ["No slot", "No slot (2)", "Slot 3", "No slot (2)"]


def test_a_few_old_runs_do_not_squeeze_a_weeks_trend(db, write):
    days = [f"2026-03-0{1 + n % 7}" for n in range(35)] + ["2024-01-05"] * 5
    header = "submission_id: s_v{}\ntimestamp: {}T12:00:00+00:00\nRunning pipeline stage A\n"
    db.ingest(write(header.format(n, day), f"{n}.log") for n, day in enumerate(days))
    with reading(db.path) as reader:
        totals = fleet.totals(reader, Filters())
    assert (totals.runs, totals.in_trends, totals.periods.unit, len(totals.periods.starts)) == (40, 35, "day", 7)


def test_one_model_under_three_paths_is_one_entry(db):
    paths = ("Qwen/Qwen3-32B", "/models/Qwen3-32B/", "/hub/models--Qwen--Qwen3-32B/snapshots/abc123")
    for number, path in enumerate(paths):
        db.ingest_bytes(f"{number}.log", re.sub(r"[\w/]*Qwen3-32B", path, sample("vllm-server-traffic.log")).encode())
    with reading(db.path) as reader:
        assert fleet.setups(reader)[0] == ["Qwen3-32B"]
        assert [fleet.totals(reader, Filters(model=model)).runs for model in ("Qwen3-32B", paths[1])] == [3, 1]
    assert [(group.name, group.runs) for group in db.profile(by="model").groups] == [("Qwen3-32B", 3)]


def test_two_model_files_of_one_type_stay_apart(db):
    row = next(row for row in json.loads(sample("b9222-bench.json")) if row["n_gen"])
    both = [row | {"model_filename": name, "avg_ts": speed} for name, speed in (("a.gguf", 10.0), ("b.gguf", 30.0))]
    (run_id,) = db.ingest_bytes("bench.json", json.dumps(both, indent=2).encode())
    with reading(db.path) as reader:
        assert figures.bench(reader, run_id)["setting"].to_list() == ["a.gguf", "b.gguf"]
        assert fleet.speeds(reader, Filters())["eval_tokens_per_s"].to_list() == [30, 10]


def test_the_stretches_with_all_slots_busy():
    rows = pl.DataFrame({"served": [0.0, 10, 500, 501, 990], "full_until": [5.0, None, 500.5, 502, 1000]})
    assert serving.saturated(rows).rows() == [(0, 5, 1), (500, 502, 0.75), (990, 1000, 1)]


def test_throughput_by_gpu_agrees_with_its_view(reader):
    drawn = fleet.throughputs(reader, Filters())
    view = reader.tuples("SELECT gpu, latency_s, throughput FROM gpu_throughput ORDER BY ALL")
    assert sorted(drawn["gpu", "latency_s", "throughput"].rows()) == view != []


@pytest.mark.heavy
def test_replay_opens_on_a_run_that_can_be_replayed(db):
    db.ingest(log for log in LOGS if log.name.startswith(("vllm", "submission", "b9222-cli-missing", "b9222-cli-ok")))
    with reading(db.path) as reader:
        first = next(iter(one_run.choices(reader, "", to_replay=True)[0]))
    assert "not_replayable" not in db.plan(first)
