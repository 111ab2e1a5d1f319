"""What the pages show, without Streamlit."""

from datetime import date

import pytest

from logscope.answers.pages import editor, figures, fleet, one_run
from logscope.answers.pages.fleet import Filters
from logscope.store.reader import reading
from tests.helpers import LOGS, id_of

FAILED = "submission-scorer-failed.txt"


@pytest.fixture
def reader(samples):
    with reading(samples.path) as reader:
        yield reader


def test_filters(reader):
    assert fleet.totals(reader, Filters())["runs"].item() == len(LOGS)
    assert fleet.totals(reader, Filters(kind="pipeline")).row(0)[:4] == (3, 1, 0, 3)
    day = Filters(first_day=date(2025, 2, 27), last_day=date(2025, 2, 27))
    assert fleet.runs(reader, day)["file", "root_cause"].rows() == [(FAILED, "stage error")]
    assert fleet.trend(reader, day, "day").rows() == [("2025-02-27", "failed", 1)]
    assert fleet.trend(reader, day, "month").rows() == [("2025-02", "failed", 1)]
    assert fleet.runs(reader, Filters(kind="logits", outcome="failed")).is_empty()


def test_a_stage_or_a_model_leads_to_its_runs(reader):
    stages = fleet.stage_durations(reader, Filters(outcome="failed"))
    assert stages["stage", "attempts", "median_s"].row(0) == ("MKMLDeployer", 1, 273.43)
    assert fleet.runs(reader, Filters(), stage="MKMLDeployer")["kind"].to_list() == ["pipeline"] * 2
    speeds = fleet.speeds(reader, Filters())
    assert speeds["eval_tokens_per_s"].is_sorted(descending=True) and speeds["model"][0] in fleet.models(reader)
    assert "b9222-bench.md" in fleet.runs(reader, Filters(), model="llama 256M Q4_K - Medium")["file"]


def test_a_group_of_failures_leads_to_its_runs(reader):
    kind, runs, _, example, fingerprint = fleet.commonest_failures(reader, Filters()).row(0)
    members = fleet.runs_that_failed_with(reader, fingerprint)
    assert (kind, runs, len(members)) == ("oom", 3, 3) and example in members["run_id"]
    smallest = fleet.failure_groups(reader, "")["fingerprint"][-1]
    assert fleet.failure_groups(reader, smallest)["fingerprint"][0] == smallest
    assert fleet.failing_services(reader).row(0)[:2] == ("other-base_20001_v4", 3)


def test_choosing_a_run(samples, reader):
    failed, ok = id_of(samples, FAILED), id_of(samples, "b5649-cli-ok.log")
    assert one_run.choices(reader, "SCORER-FAILED") == {failed: f"example-chat_10001_v18  ·  failed  ·  {FAILED}:1"}
    assert next(iter(one_run.choices(reader, "", wanted=ok))) == ok
    like = one_run.choices(reader, "", like=failed)
    assert "submission-" in next(iter(like.values())) and list(like)[-1] == failed
    assert one_run.first_to_show(reader, [ok, failed]) == failed


def test_paging_and_searching_a_log(samples, reader):
    source_id, count = one_run.source(reader, id_of(samples, FAILED))
    assert (count, one_run.count_lines(reader, source_id, "PERCENTILE")) == (233, 12)
    pages = [one_run.lines(reader, source_id, "", skip, 4) for skip in (-2, 2, 230)]
    assert [[number for number, _ in page] for page in pages] == [[1, 2], [3, 4, 5, 6], [231, 232, 233]]
    assert ["percentile" in text for _, text in one_run.lines(reader, source_id, "PERCENTILE", 10, 4)] == [True, True]


def test_the_figures_of_a_submission(samples, reader):
    run_id = id_of(samples, FAILED)
    waterfall = figures.waterfall(reader, run_id)
    assert waterfall["row"].to_list()[:4] == ["MKMLizer", "↳ download", "↳ quantize", "↳ in no logged step"]
    assert waterfall["start_s"].to_list()[:5] == pytest.approx([0, 0, 96.788, 152.074, 185.69])
    assert waterfall["caption", "is_timed"].row(-1) == ("duration unknown, failed, 2 retries", False)
    assert one_run.stage_names(reader, run_id)[:2] == ["MKMLizer", "MKMLTemplater"]
    assert figures.loading(reader, run_id)["line_no", "stall"].drop_nulls().row(-1) == (143, "stall of 7 s")
    assert figures.stress(reader, run_id)["line_no"].to_list() == [164, 165, 166, 167, 168]
    assert ("submission_id", "example-chat_10001_v18") in figures.settings(reader, run_id, "submissions").rows()
    assert set(one_run.checks(reader, run_id)["verdict"]) == {"ok"}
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
    assert len(top) == 10 and top["logit"].is_sorted(descending=True)


def test_many_requests_are_thinned_evenly(samples, reader, monkeypatch):
    monkeypatch.setattr(figures, "MOST_POINTS", 4)
    assert figures.timed_requests(reader, id_of(samples, "b9222-server-parallel.log"))["request"].to_list() == [1, 3, 5]


@pytest.mark.heavy
def test_every_sample_has_a_plan_or_a_reason(samples):
    for log in LOGS:
        assert samples.plan(id_of(samples, log.name)).keys() & {"cost", "not_replayable"}


def test_the_schema_and_the_examples(reader):
    comments = editor.comments(reader)
    assert comments["runs"] and comments["stage_stats"] and "logscope_format" not in comments
    assert editor.columns(reader, "runs").row(0)[:2] == ("run_id", "varchar")
    assert all(len(reader.select(query)) for query in editor.EXAMPLES.values())
