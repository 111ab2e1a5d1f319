"""Views, explain and report."""

import pytest

import logscope
from tests.helpers import SAMPLES, rows, sample


def submission(name, seconds, error=None):
    ending = f"clean up pipeline due to error={error}" if error else f"Pipeline stage Build completed in {seconds}s"
    return (
        f"submission_id: {name}\ntimestamp: 2026-01-{seconds % 28 + 1:02d}T00:00:00+00:00\n"
        f"Running pipeline stage Build\n{ending}\n"
    )


def test_views_count_a_submission_or_a_copy_once(db, write):
    texts = [submission("a", 10), submission("a", 10) + "\n", submission("b", 20), *[sample("b5649-cli-ok.log")] * 2]
    db.ingest([write(text, f"{n}.log") for n, text in enumerate(texts)])
    assert rows(db, "SELECT stage, runs, p50_s, p90_s, failure_rate FROM stage_stats") == [("Build", 2, 15, 19, 0)]
    assert rows(db, "SELECT runs, device, eval_tokens_per_s FROM token_rates") == [(1, "CPU", 20.16)]


def test_fingerprints_ignore_names_paths_and_numbers(db, write):
    errors = [
        "Timeout('my-model-v1 at /srv/a took 12 s')",
        "Timeout('other_v22 at /opt/b/c took 7 s')",
        "Timeout('no worker is free')",
    ]
    db.ingest([write(submission(f"s{n}", n, error), f"{n}.log") for n, error in enumerate(errors)])
    assert rows(db, "SELECT runs, day(first_seen), day(last_seen) FROM failure_groups ORDER BY runs") == [
        (1, 3, 3),
        (2, 1, 2),
    ]


def test_failing_services(samples):
    assert rows(samples, "SELECT submission_id, reports FROM failing_services ORDER BY reports DESC")[0] == (
        "other-base_20001_v4",
        3,
    )


def test_explain_puts_failures_first(db, write, tmp_path):
    write(submission("fine", 10), "logs/1.log")
    write(submission("broken", 1, "Oops('x')"), "logs/9.log")
    first, _ = db.explain(tmp_path / "logs")
    assert (first.name, [(line.line_no, line.text) for line in first.root_cause.evidence]) == (
        "broken",
        [(4, "clean up pipeline due to error=Oops('x')")],
    )


def test_a_stage_is_unusually_slow_at_twice_the_median_of_five_others(db, write, tmp_path):
    seconds = {"Over": [20.1, *[10] * 5], "Under": [19.9, *[10] * 5], "Rare": [90, *[10] * 4]}
    stage = "Running pipeline stage {0}\nPipeline stage {0} completed in {1}s\n"
    for n in range(6):
        stages = (stage.format(name, times[n]) for name, times in seconds.items() if n < len(times))
        write(f"submission_id: s{n}\n{''.join(stages)}", f"logs/{n}.log")
    found = [(e.name, point.kind, point.stage) for e in db.explain(tmp_path / "logs") for point in e.findings]
    assert found == [("s0", "slow_stage", "Over")]


def test_an_unknown_or_ambiguous_run_lists_candidates(samples):
    with pytest.raises(logscope.LogscopeError, match=r"(?s)no such run.*example-chat_10001_v18"):
        samples.explain("example-chat")
    with pytest.raises(logscope.LogscopeError, match=r"(?s)matches 3 runs.*b5649-server-parallel"):
        samples.explain("smollm2-135m-Q8_0")


def test_a_report_hides_the_prompt_and_keeps_log_text_inside_its_fence(samples, db, write):
    log = SAMPLES / "llamacpp-main-empty-output.txt"
    assert "Large Language" not in samples.report(log) and "Large Language" in samples.report(log, mask=False)
    report = db.report(write(submission("x", 1, "Oops('```` ![i](x) \x1b]0;title\x07')")))
    assert "`````text" in report and "\x1b" not in report
