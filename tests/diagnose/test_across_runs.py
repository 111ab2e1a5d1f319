"""Views, explain, compare and report."""

import json

import pytest

import logscope
from logscope.answers.mask import masked
from tests.helpers import SAMPLES, rows, sample


def submission(name, seconds, error=None):
    ending = f"clean up pipeline due to error={error}" if error else f"Pipeline stage Build completed in {seconds}s"
    return (
        f"submission_id: {name}\ntimestamp: 2026-01-{seconds % 28 + 1:02d}T00:00:00+00:00\n"
        f"Running pipeline stage Build\n{ending}\n"
    )


def server(times):
    return "".join(
        f"slot print_timing: id 0 | task {task} |\nprompt eval time = 50.00 ms / {task + 5} tokens\n"
        f"eval time = {ms:.2f} ms / 64 tokens\ntotal time = {ms + 50:.2f} ms\n"
        for task, ms in enumerate(times)
    )


def bench(*results):
    return "".join(
        json.dumps(
            {
                "model_type": "m",
                "n_threads": threads,
                "n_prompt": 0,
                "n_gen": 8,
                "avg_ts": sum(rates) / 3,
                "samples_ts": rates,
            }
        )
        + "\n"
        for threads, rates in results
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


def test_explain_puts_failures_first_and_knows_an_unusually_slow_stage(db, write, tmp_path):
    for n, seconds in enumerate([10, 11, 12, 10, 11, 12, 90]):
        write(submission(f"s{n}", seconds), f"logs/{n}.log")
    write(submission("broken", 1, "Oops('x')"), "logs/9.log")
    first, *others = db.explain(tmp_path / "logs")
    assert (first.name, [(line.line_no, line.text) for line in first.root_cause.evidence]) == (
        "broken",
        [(4, "clean up pipeline due to error=Oops('x')")],
    )
    assert {e.name: [point.kind for point in e.findings] for e in others if e.findings} == {"s6": ["slow_stage"]}


def test_an_unknown_or_ambiguous_run_lists_candidates(samples):
    with pytest.raises(logscope.LogscopeError, match=r"(?s)no such run.*example-chat_10001_v18"):
        samples.explain("example-chat")
    with pytest.raises(logscope.LogscopeError, match=r"(?s)matches 3 runs.*b5649-server-parallel"):
        samples.explain("smollm2-135m-Q8_0")


def test_pairs_show_what_pooling_hides(db, write):
    times = [500, 9000, 1200, 15000, 3000, 7000]
    faster = [ms - 200 - n for n, ms in enumerate(times)]
    change = next(
        c for c in db.compare(write(server(times), "a"), write(server(faster), "b")).changes if c.name == "generation"
    )
    assert (change.verdict, change.note) == ("faster", "paired; B is faster in 6 of 6")


def test_bench_rows_are_matched_by_their_settings_and_noise_is_inconclusive(db, write):
    a = write(bench((1, [10, 10.1, 9.9]), (2, [20, 26, 14]), (4, [40, 40.1, 39.9])), "a")
    b = write(bench((2, [17, 23, 11]), (4, [20, 20.1, 19.9]), (8, [5, 5, 5])), "b")
    comparison = db.compare(a, b)
    assert [(c.name, c.verdict) for c in comparison.changes] == [
        ("tg8, n_threads=2", "inconclusive"),
        ("tg8, n_threads=4", "slower"),
    ]
    assert comparison.changes[1].low < 100 < comparison.changes[1].high
    assert (len(comparison.regressions(50)), len(comparison.regressions(150))) == (1, 0)


def test_what_only_one_run_timed_is_listed(db, write):
    text = sample("submission-scorer-failed.txt")
    comparison = db.compare(write(text, "a"), write(text[: text.index("Inference service")], "b"))
    assert (comparison.only_in_a[:2], comparison.only_in_b) == (["MKMLDeployer", "StressChecker"], [])


def test_settings_that_differ_and_runs_with_nothing_in_common(samples):
    failed, interrupted = SAMPLES / "submission-scorer-failed.txt", SAMPLES / "submission-scorer-interrupted.txt"
    assert ("max_input_tokens", "768", "1024") in [
        (s.name, s.a, s.b) for s in samples.compare(failed, interrupted).settings
    ]
    with pytest.raises(logscope.LogscopeError, match="in common"):
        samples.compare(failed, SAMPLES / "b5649-cli-ok.log")


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("open /home/jdoe/m.gguf, owned by jdoe", "jdoe"),
        (r"open C:\Users\Jay Doe\m.gguf", "Doe"),
        ("HTTPConnectionPool(host='gpu7', port=80)", "gpu7"),
        ("see https://models.example.com/x", "models.example"),
        ("Dec 25 07:01:35 rack12 ollama[1]: failed", "rack12"),
        ("from 192.0.2.10 and 2001:db8::1", "192.0.2"),
        ("from 2001:db8::1", "db8"),
        ("login using token=abcdef and with password: hunter2", "abcdef"),
        ("AWS_SECRET_ACCESS_KEY=abcdef", "abcdef"),
        ("GET https://a.example.com/x?sig=abcdef", "abcdef"),
        ("no route to svc.cluster.local.", "cluster"),
        ("no route to gpu7.acme.se:8080", "acme"),
        ("denied for arn:aws:iam::123456789012:user/x", "123456"),
        ("llama-server --api-key hunter2", "hunter2"),
        ("HF_TOKEN=abc123 Authorization: Bearer xyz789", "xyz789"),
        ("Account ID: 12345678-1234-1234-1234-123456789abc", "1234"),
        ('./main -p "my diary" -n 5', "diary"),
        ("./main -p my diary -n 5", "diary"),
    ],
)
def test_masking(text, secret):
    assert secret not in masked(text)


def test_masking_leaves_figures_alone():
    text = "0.00.350.480 E alloc: failed to allocate 21976.88 MB for 691 tokens, BOS token = 1, version 14.3.0"
    assert masked(text) == text


def test_a_report_hides_the_prompt_and_keeps_log_text_inside_its_fence(db, write):
    log = SAMPLES / "llamacpp-main-empty-output.txt"
    assert "Large Language" not in db.report(log) and "Large Language" in db.report(log, mask=False)
    report = db.report(write(submission("x", 1, "Oops('```` ![i](x) \x1b]0;title\x07')")))
    assert "`````text" in report and "\x1b" not in report
