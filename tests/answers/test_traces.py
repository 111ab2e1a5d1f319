"""`export --otlp`, against a receiver that decodes the protocol's own messages."""

import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from tests.helpers import LOGS, SAMPLES, free_port, rows, run, sample


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/v1/traces":
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.server.spans += [span for scope in resource.scope_spans for span in scope.spans]
        self.send_response(200 if self.path == "/v1/traces" else 404)
        self.end_headers()
        self.wfile.write(self.server.answer)

    def log_message(self, *_):
        pass


@pytest.fixture
def collector():
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.spans, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.answer = b""
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def attributes(holder):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}


def seconds(span):
    return (span.end_time_unix_nano - span.start_time_unix_nano) / 1e9


def named(spans, name):
    return [span for span in spans if span.name == name]


def test_a_submission_is_one_trace_with_its_stages_laid_end_to_end(db, collector):
    db.ingest(SAMPLES / "submission-scorer-failed.txt")
    result = run("export", "--otlp", collector.url, "--db", db.path)
    spans = collector.spans
    assert (result.returncode, result.stderr) == (0, f"Sent {len(spans)} spans.\n")
    (root,) = named(spans, "pipeline run")
    assert root.start_time_unix_nano == datetime(2025, 2, 27, 0, 33, 5, tzinfo=UTC).timestamp() * 1e9
    stages = [span for span in spans if span.parent_span_id == root.span_id]
    assert [(s.name, s.status.code == Status.STATUS_CODE_ERROR) for s in stages] == rows(
        db, "SELECT name, outcome = 'failed' FROM stages ORDER BY line_no"
    )
    assert [s.start_time_unix_nano for s in stages[1:]] == [s.end_time_unix_nano for s in stages[:-1]]
    assert all(attributes(span)["logscope.times_inferred"] for span in spans)
    (job,), (download,), (quantize,) = (named(spans, name) for name in ("job", "download", "quantize"))
    assert (job.parent_span_id, download.parent_span_id) == (stages[0].span_id, job.span_id)
    assert (seconds(stages[0]), seconds(download)) == (185.69, 96.788)
    assert quantize.start_time_unix_nano == download.end_time_unix_nano
    assert "DeploymentChecksError" in root.status.message and "DeploymentChecksError" in stages[-1].status.message
    assert [(attributes(event)["logscope.fingerprint"],) for event in root.events] == rows(
        db, "SELECT fingerprint FROM failure_groups"
    )


def test_requests_are_spans_with_their_times_tokens_and_errors(db, write, collector):
    refusal = (
        "1.00.000.000 E srv    send_error: task id = 999, error: request (1500 tokens) exceeds the available context "
        "size (1024 tokens), try increasing it\n"
    )
    log = sample("b9222-server-parallel.log")
    end = log.index("\n", log.rindex("stop processing")) + 1
    db.ingest(write(log[:end] + refusal))
    db.export(otlp=collector.url)
    *answered, refused = named(collector.spans, "request")
    stored = rows(db, "SELECT input_tokens, output_tokens, start_s, end_s FROM requests ORDER BY line_no")[:-1]
    assert len(answered) > 1
    for span, (input_tokens, output_tokens, start_s, end_s) in zip(answered, stored, strict=True):
        found = attributes(span)
        assert (found["gen_ai.usage.input_tokens"], found["gen_ai.usage.output_tokens"]) == (
            input_tokens,
            output_tokens,
        )
        assert (span.start_time_unix_nano - answered[0].start_time_unix_nano) / 1e9 == pytest.approx(
            start_s - stored[0][2], abs=1e-5
        )
        assert seconds(span) == pytest.approx(end_s - start_s, abs=1e-5)
        assert (found["logscope.times_inferred"], found["logscope.date_inferred"], span.status.code) == (False, True, 0)
    assert (refused.status.code, attributes(refused)["http.response.status_code"]) == (Status.STATUS_CODE_UNSET, 400)
    assert attributes(refused)["logscope.outcome"] == "refused"


def test_logged_times_are_kept(db, write, collector):
    db.ingest(
        write(
            "2026-01-01T10:00:00Z Running pipeline stage A\n2026-01-01T10:00:05Z Pipeline stage A completed in 5s\n"
            "2026-01-01T10:01:00Z Running pipeline stage B\n"
            "2026-01-01T10:01:30Z clean up pipeline due to error=Oops('x')\n"
        )
    )
    db.export(otlp=collector.url)
    root, _, second = collector.spans
    assert (seconds(root), seconds(second), second.start_time_unix_nano - root.start_time_unix_nano) == (90, 30, 60e9)
    assert not any(attributes(span)["logscope.times_inferred"] for span in collector.spans)


def test_every_span_lies_in_its_run_and_a_second_sending_is_the_same(samples, collector):
    count = samples.export(otlp=f"{collector.url}/v1/traces")
    first = {(span.trace_id, span.span_id): span for span in collector.spans}
    roots = {span.trace_id: span for span in collector.spans if not span.parent_span_id}
    assert len(first) == count and len(roots) == rows(samples, "SELECT count(*) FROM unique_runs")[0][0] > len(LOGS) / 2
    for span in collector.spans:
        root = roots[span.trace_id]
        assert span is root or (span.trace_id, span.parent_span_id) in first
        assert 0 < root.start_time_unix_nano <= span.start_time_unix_nano <= span.end_time_unix_nano
        assert span.end_time_unix_nano <= root.end_time_unix_nano
    samples.export(otlp=collector.url)
    assert {(span.trace_id, span.span_id): span for span in collector.spans[count:]} == first


def test_since_leaves_out_older_runs(db, collector):
    db.ingest(SAMPLES / "submission-scorer-failed.txt", SAMPLES / "b5649-cli-ok.log")
    assert db.export(otlp=collector.url, since="yesterday") == 0
    db.export(otlp=collector.url, since="2025-01-01")
    assert len({span.trace_id for span in collector.spans}) == 1


def test_a_collector_that_is_down_or_refuses_is_a_clear_error(samples, collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.5")
    causes = {f"http://127.0.0.1:{free_port()}": "is down", f"{collector.url}/wrong": "404", "4318": "not a collector"}
    for url, cause in causes.items():
        result = run("export", "--otlp", url, "--db", samples.path)
        assert result.returncode == 1 and url in result.stderr and cause in result.stderr
    assert run("export", "--db", samples.path).returncode == 2


def test_spans_that_the_collector_rejects_are_an_error(db, collector):
    partial = {"rejected_spans": 3, "error_message": "too old"}
    collector.answer = ExportTraceServiceResponse(partial_success=partial).SerializeToString()
    db.ingest(SAMPLES / "submission-scorer-failed.txt")
    result = run("export", "--otlp", collector.url, "--db", db.path)
    assert result.returncode == 1 and "rejected 3 spans" in result.stderr and "too old" in result.stderr


@pytest.mark.parametrize("options", [[], ["--no-mask"]])
def test_traces_hide_secrets_and_keep_paths(db, collector, write, options):
    db.ingest(write("Running pipeline stage A\nclean up pipeline due to error=Oops('/home/jdoe/m DB_PASS=hunter22')\n"))
    run("export", "--otlp", collector.url, *options, "--db", db.path)
    assert "/home/jdoe/m" in str(collector.spans) and ("hunter22" in str(collector.spans)) == bool(options)
