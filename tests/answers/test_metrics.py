"""What `metrics` prints."""

import socket

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.helpers import free_port, rows, run


def samples_of(database):
    text = run("metrics", "--db", database.path).stdout
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def total(found, name, **labels):
    return sum(s.value for s in found if s.name == f"logscope_{name}" and labels.items() <= s.labels.items())


def test_runs_failures_and_stages_are_those_of_the_tables(samples):
    found = samples_of(samples)
    assert all(sample.name.startswith("logscope_") for sample in found)
    for outcome, count in rows(samples, "SELECT outcome, count(*) FROM unique_runs GROUP BY 1"):
        assert total(found, "runs", outcome=outcome) == count
    ((ooms,),) = rows(samples, "SELECT sum(occurrences) FROM failure_groups WHERE kind = 'oom'")
    assert total(found, "failures", kind="oom") == ooms > 0
    deployer = [s for (s,) in rows(samples, "SELECT duration_s FROM stages WHERE name = 'MKMLDeployer'")]
    assert total(found, "stage_duration_seconds_sum", stage="MKMLDeployer") == pytest.approx(sum(deployer))
    for bound in ("180.0", "600.0", "+Inf"):
        in_bucket = sum(seconds <= float(bound) for seconds in deployer)
        assert total(found, "stage_duration_seconds_bucket", stage="MKMLDeployer", le=bound) == in_bucket


def test_requests_tokens_and_latencies_are_those_of_the_table(samples):
    found = samples_of(samples)
    outcomes = dict(rows(samples, "SELECT outcome, count(*) FROM requests WHERE outcome <> 'unfinished' GROUP BY 1"))
    assert {outcome: total(found, "requests_total", outcome=outcome) for outcome in outcomes} == outcomes
    assert {"ok", "refused"} <= outcomes.keys()
    answered = samples.sql("FROM requests WHERE outcome = 'ok'")
    for kind in ("input", "cached", "output"):
        assert total(found, "tokens_total", type=kind) == answered[f"{kind}_tokens"].sum()
    for name, column in (("duration", "total_ms"), ("prompt", "prompt_ms")):
        times = answered[column].drop_nulls() / 1000
        assert total(found, f"request_{name}_seconds_count") == len(times) > 0
        assert total(found, f"request_{name}_seconds_sum") == pytest.approx(times.sum())
        assert total(found, f"request_{name}_seconds_bucket", le="2.5") == (times <= 2.5).sum()
    assert total(found, "request_queue_seconds_count") == answered["queue_ms"].count()


def test_labels_stay_bounded_and_no_stage_is_lost(db, write):
    names = [f"Stage{number}" for number in range(100)]
    db.ingest(write("".join(f"Running pipeline stage {n}\nPipeline stage {n} completed in 2s\n" for n in names)))
    counts = [sample for sample in samples_of(db) if sample.name == "logscope_stage_duration_seconds_count"]
    assert (len(counts), sum(sample.value for sample in counts)) == (30 + 1, 100)


def test_an_empty_database_a_missing_one_and_a_port_in_use(db):
    assert "no database here yet" in run("metrics", "--db", db.path).stderr
    db.ingest()
    assert {sample.value for sample in samples_of(db)} == {0}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run("metrics", "--port", taken.getsockname()[1], "--db", db.path)
    assert result.returncode == 1 and "Address already in use" in result.stderr


def test_a_counter_does_not_fall_when_a_later_line_takes_an_answer_back(db, write):
    log = (
        "INFO 03-10 09:00:00 [api_server.py:1] vLLM API server version 0.11.0\nINFO: Application startup complete.\n"
        "INFO 03-10 09:00:08 [async_llm.py:1] Added request chatcmpl-1.\n"
        'INFO: 10.0.0.4:1 - "POST /v1/chat/completions HTTP/1.1" 200 OK\n'
    )
    db.ingest(write(log))
    db.ingest(write(log + "INFO 03-10 09:00:09 [async_llm.py:1] Aborted request chatcmpl-1.\n"))
    assert db.sql("SELECT outcome FROM requests").rows() == [("cancelled",)]
    assert 'logscope_requests_total{family="vllm",outcome="ok"} 1.0' in db.metrics()
    db.reparse()
    assert 'logscope_requests_total{family="vllm",outcome="ok"} 0.0' in db.metrics()


def test_the_port_is_served_before_the_first_ingest(db):
    def scrape(url):
        assert "logscope_runs" not in httpx.get(url).raise_for_status().text
        db.ingest()
        assert "logscope_runs" in httpx.get(url).text
        raise KeyboardInterrupt

    db.metrics(port=free_port(), on_ready=scrape)
