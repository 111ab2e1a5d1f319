"""Who printed this line: hosts and their engines, workers in a journal, and replicas in an export."""

import json

from tests.helpers import parsed, rows
from tests.runs.logs import LOADING, READY, ROUTER, instance, launch, served


def exited(name, status):
    return f"0.09.000.000 I srv operator(): instance name={name} exited with status {status}\n"


def outcomes(tables):
    """Each run's model and outcome, and whether it has a host."""
    runs = tables["runs"].sort("line_no", "parent_run_id")
    return [(model, outcome, bool(host)) for model, outcome, host in runs["model", "outcome", "parent_run_id"].rows()]


def test_an_instance_that_dies_fails_and_its_router_does_not():
    log = ROUTER + instance("a", 4001, READY + launch(0)) + instance("b", 4002, READY) + exited("b", 0) + exited("a", 1)
    tables = parsed(log)
    assert outcomes(tables) == [(None, "succeeded", False), ("a", "failed", True), ("b", "succeeded", True)]
    assert tables["findings"].filter(severity="failure")["kind", "line_no"].rows() == [("crash", log.count("\n"))]


def test_an_instance_that_only_measures_has_succeeded():
    measured = LOADING + "0.00.900.000 I srv server_run_m: memory measured for model name=a at n_ctx=512 (min)\n"
    assert outcomes(parsed(ROUTER + instance("a", 4001, measured)))[1] == ("a", "succeeded", True)


def test_localai_reports_the_failed_load_of_its_engine():
    engine = "12:31PM DBG GRPC(m-127.0.0.1:46589): stderr srv load_model: failed to load model, '/models/m.gguf'\n"
    tables = parsed(engine + '12:31PM ERR Failed to load model m with backend llama-cpp error="rpc error"\n')
    assert outcomes(tables) == [("m", "failed", False)]
    assert tables["findings"]["evidence"].to_list() == [[1, 2]]


def test_a_server_that_sleeps_is_one_run():
    wake = "1.00.000.000 I srv handle_sleep: server is exiting sleeping state\n" + "".join(READY.splitlines(True)[1:3])
    assert outcomes(parsed(READY + wake + wake + served(0, 70))) == [("m", "succeeded", False)]


def ollama(second, message, level="INFO"):
    return f"time=2026-12-20T09:00:{second:02}.000Z level={level} source=server.go:1 msg={message}\n"


def load(second, model, count, free="22.0 GiB"):
    return (
        ollama(second, f'"starting runner" cmd="ollama runner --model /m/{model}.gguf --port 4000"')
        + ollama(second, f'"system memory" total="23.5 GiB" free="{free}" free_swap="0 B"')
        + ollama(second, '"model weights" device=CPU size="900.0 MiB"')
        + ollama(second, '"llama runner started in 0.88 seconds"')
        + ollama(second, f'"loaded runners" count={count}')
    )


def answer(second, took="1s"):
    return f'[GIN] 2026/12/20 - 09:00:{second:02} | 200 | {took} | 127.0.0.1 | POST "/api/chat"\n'


KILLED = ollama(30, '"llama runner process no longer running" sys=9 string="signal: killed"', "WARN")
TWO = load(1, "a", 1) + answer(3) + load(5, "b", 2) + answer(7) + answer(20, "9s")


def requests_by_model(tables):
    return tables["requests"].join(tables["runs"], on="run_id").sort("line_no")["model"].to_list()


def test_with_two_models_loaded_a_request_is_the_hosts():
    assert requests_by_model(parsed(TWO + load(25, "c", 1) + answer(27))) == ["a", None, None, "c"]


def test_a_death_is_that_of_the_model_which_is_loaded_again():
    tables = parsed(TWO + KILLED + load(31, "a", 2))
    assert [row[:2] for row in outcomes(tables)[1:]] == [("a", "failed"), ("b", "succeeded"), ("a", "succeeded")]
    assert tables["findings"].filter(severity="failure")["kind"].to_list() == ["crash"]


def test_a_kill_is_for_memory_where_little_was_free():
    assert parsed(load(1, "a", 1, free="1.5 GiB") + KILLED)["findings"]["kind"].to_list() == ["oom"]


def test_a_death_that_nothing_places_fails_no_run():
    tables = parsed(TWO + KILLED)
    assert set(tables["runs"]["outcome"]) == {"succeeded"}
    assert "does not show which" in tables["findings"].filter(severity="failure")["message"].item()


def test_the_host_gives_the_view_of_the_whole_file(db, write):
    (host,) = (found for found in db.explain(write(TWO + load(25, "c", 1) + answer(27, "2s"))) if found.engines)
    assert (host.engines, host.traffic.requests, host.traffic.slowest[0].total_ms) == (3, 4, 9000)
    assert rows(db, "SELECT sum(requests) FROM request_stats") == [(4,)]


def test_two_servers_that_start_into_one_log_are_no_crash():
    tables = parsed(LOADING + READY + READY.splitlines(True)[-1])
    assert set(tables["runs"]["outcome"]) == {"succeeded"}
    assert tables["findings"]["rule"].to_list() == ["shared_log"]


def test_work_after_a_start_that_gave_up_is_another_servers():
    tables = parsed(LOADING + "0.00.900.000 E main: exiting due to model loading error\n" + served(0, 5))
    assert [outcome for _, outcome, _ in outcomes(tables)] == ["failed", "succeeded"]


def sglang_start(pid):
    lines = [
        (pid, "[2026-12-20 09:00:00] server_args=ServerArgs(model_path='m', tp_size=2)"),
        (pid + 1, "a worker's first line has no tag"),
        (pid + 1, "[2026-12-20 09:00:10 TP0] Load weight begin. avail mem=77.61 GB"),
        (pid + 2, "[2026-12-20 09:00:20 TP1] Load weight end. type=Llama, avail mem=69.98 GB, mem usage=7.63 GB."),
        (pid, "[2026-12-20 09:00:32] INFO: Application startup complete."),
        (pid, "[2026-12-20 09:00:36] The server is fired up and ready to roll!"),
    ]
    return "".join(f"Dec 20 09:00:00 box python3[{own}]: {text}\n" for own, text in lines)


def test_workers_in_a_journal_are_part_of_their_server():
    stranger = "Dec 20 09:05:00 box python3[150]: ValueError: a script's own\n"
    runs = parsed(sglang_start(100) + stranger + sglang_start(200))["runs"].sort("line_no")
    assert runs["stream", "kind", "outcome"].rows() == [
        ("python3[100]", "sglang", "succeeded"),
        ("python3[150]", "other", "failed"),
        ("python3[200]", "sglang", "succeeded"),
    ]


def test_replicas_in_an_export_stay_apart():
    lines = list(enumerate(READY.splitlines()))
    for label in ("k8s_pod_name", "service_instance_id", "filename"):
        values = [[str(1797757200_000_000_000 + n * 10**9), line] for n, line in lines]
        loki = [{"stream": {"service_name": "llama", label: name}, "values": values} for name in "ab"]
        assert parsed(json.dumps({"data": {"result": loki}}))["runs"]["outcome"].to_list() == ["succeeded"] * 2
    datadog = [
        {"timestamp": f"2026-12-20T09:00:0{n}Z", "host": "node", "tags": [f"pod_name:{name}"], "message": line}
        for n, line in lines
        for name in "ab"
    ]
    assert sorted(parsed(json.dumps({"data": datadog}))["runs"]["stream"]) == ["node/a", "node/b"]
