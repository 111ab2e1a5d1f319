"""Real servers under mixed traffic. What the client saw is the truth."""

from dataclasses import astuple

import psutil
import pytest

from tests.helpers import rows, wait_until
from tests.models import smol_gguf
from tests.runs import traffic

pytestmark = pytest.mark.heavy


def stored(db, log, columns):
    assert db.ingest(log).errors == []
    return rows(db, f"SELECT {columns} FROM requests ORDER BY line_no")


def assert_same_requests(db, log, seen, *, end_token=0):
    """`end_token` is for a server that does not tell its client of the token that ended the text."""
    found = stored(db, log, "outcome, coalesce(status, 200), input_tokens, output_tokens")[: len(seen)]
    assert [row[:2] for row in found] == [astuple(request)[:2] for request in seen]
    tokens = sorted(row[2:] for row in found if row[0] == "ok")
    truth = sorted(astuple(request)[2:4] for request in seen if request.outcome == "ok")
    assert [inputs for inputs, _ in tokens] == [inputs for inputs, _ in truth]
    assert all(0 <= ours[1] - theirs[1] <= end_token for ours, theirs in zip(tokens, truth, strict=True))


def test_a_server_that_is_killed_in_mid_request_and_started_again(db, tmp_path):
    log = tmp_path / "server.log"
    with traffic.llama_server(log) as server:
        seen = traffic.mixed_traffic(server)
        streams = [server.stream("/v1/completions", traffic.completion(tokens=400)) for _ in range(2)]
        wait_until(lambda: log.read_text().count("processing task") == 12)
    for stream in streams:
        stream.close()
    assert_same_requests(db, log, seen)
    assert stored(db, log, "outcome")[len(seen) :] == [("unfinished",)] * 2
    (answer,) = db.explain(log)
    assert answer.outcome == "incomplete" and answer.traffic.wait is None
    assert "unfinished_requests" in [point.kind for point in answer.problems]

    with traffic.llama_server(log) as server:
        server.stop()
    db.ingest(log)
    died, restarted = db.explain(log)
    assert (died.outcome, died.root_cause.inferred, restarted.outcome) == ("failed", True, "succeeded")


@pytest.mark.parametrize(
    ("build", "options"), [(9222, ()), (5649, ("--log-prefix", "--log-timestamps", "--no-context-shift"))]
)
def test_a_verbose_server_shows_the_wait(db, tmp_path, build, options):
    log = tmp_path / "server.log"
    with traffic.llama_server(log, "-v", *options, build=build) as server:
        seen = traffic.mixed_traffic(server)
        server.stop()
    assert_same_requests(db, log, seen)
    found = stored(db, log, "input_tokens, output_tokens, queue_ms, total_ms, outcome")
    client_ms = {astuple(request)[2:4]: request.seconds * 1000 for request in seen if request.outcome == "ok"}
    assert all(row[3] <= client_ms[row[:2]] for row in found if row[4] == "ok")
    # Five came at once to two slots, so the last waited for at least two others.
    burst = [row for row in found if row[0] == 5]
    assert max(row[2] for row in burst) > min(row[3] - row[2] for row in burst)
    assert db.explain(log)[0].outcome == "succeeded"


def test_the_server_of_llama_cpp_python(db, tmp_path):
    log = tmp_path / "server.log"
    with traffic.python_server(log) as server:
        seen = traffic.mixed_traffic(server)
        server.stop()
    assert_same_requests(db, log, seen, end_token=1)


def test_ollama(db, tmp_path):
    log = tmp_path / "server.log"
    with traffic.ollama(log) as server:
        seen = traffic.ollama_traffic(server)
    assert sorted(stored(db, log, "status")) == sorted((request.status,) for request in seen)
    assert 0 < stored(db, log, "total_ms")[0][0] <= seen[0].seconds * 1000
    assert any("stream" in limit for limit in db.explain(log)[0].traffic.not_shown)


def kill_oldest_child(server):
    child = min(psutil.Process(server.process.pid).children(), key=psutil.Process.create_time)
    child.kill()


def test_a_router_whose_instance_is_killed(db, tmp_path):
    log, models = tmp_path / "server.log", tmp_path / "models"
    models.mkdir()
    for name in ("alpha", "beta"):
        (models / f"{name}.gguf").symlink_to(smol_gguf("Q8_0"))
    with traffic.router(log, models) as server:
        names = ("alpha", "beta", "alpha")
        seen = [server.ask("/v1/completions", traffic.completion(tokens=3 + n) | {"model": names[n]}) for n in range(3)]
        kill_oldest_child(server)
        wait_until(lambda: "name=alpha exited" in log.read_text())
        server.stop()
    db.ingest(log)
    query = "SELECT model, outcome, parent_run_id IS NULL FROM runs ORDER BY line_no"
    assert rows(db, query) == [(None, "succeeded", True), ("alpha", "failed", False), ("beta", "succeeded", False)]
    query = "SELECT model, output_tokens FROM requests q JOIN runs USING (run_id) ORDER BY q.line_no"
    assert rows(db, query) == [(name, request.output_tokens) for name, request in zip(names, seen, strict=True)]


def test_a_server_that_sleeps(db, tmp_path):
    log, seen = tmp_path / "server.log", []
    with traffic.llama_server(log, "--sleep-idle-seconds", 1) as server:
        for naps, path in enumerate(("/v1/completions", "/tokenize", "/v1/completions"), 1):
            wait_until(lambda naps=naps: log.read_text().count("server is entering sleeping") == naps)
            seen.append(server.ask(path, traffic.completion() | {"content": "a"}))
        server.stop()
    assert_same_requests(db, log, seen[::2])
    assert rows(db, "SELECT outcome FROM runs") == [("succeeded",)]


def test_ollama_with_two_models_and_a_kill(db, tmp_path):
    log = tmp_path / "server.log"
    with traffic.ollama(log, small="Q4_K_M") as server:

        def ask(model):
            return server.ask("/v1/completions", traffic.completion() | {"model": model})

        seen = [ask(model) for model in ("small", "smol", "small")]
        kill_oldest_child(server)
        seen += [ask("small")]
    db.ingest(log)
    query = "SELECT file_type, outcome FROM runs r JOIN llama_configs USING (run_id) ORDER BY r.line_no, file_type"
    small = "Q4_K - Medium"
    assert rows(db, query) == [(small, "failed"), (None, "succeeded"), ("Q8_0", "succeeded"), (small, "succeeded")]
    query = "SELECT file_type FROM requests q JOIN llama_configs USING (run_id) ORDER BY q.line_no"
    assert rows(db, query) == [(small,), (None,), (None,), (None,)]
    died, *_ = found = db.explain(log)
    assert died.root_cause.kind == "crash"
    assert [host.traffic.requests for host in found if host.engines] == [len(seen)]
