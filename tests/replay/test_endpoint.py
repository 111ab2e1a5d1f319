"""Against llama-cpp-python's server and Ollama, and a stand-in for what neither does on demand."""

import json
import os
import re
import shutil
import subprocess
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import logscope
from logscope.replay import endpoint
from logscope.replay.endpoint import Batch, Call, Target
from logscope.replay.engine import Budget
from tests.helpers import SAMPLES, free_port, is_listening, sample, wait_until
from tests.models import smol_gguf
from tests.programs import program_folder
from tests.replay.recording import by_name, folder, scaled
from tests.runs.logs import READY, served

OK, TOO_LONG = SAMPLES / "b5649-cli-ok.log", SAMPLES / "b9222-cli-prompt-too-long.log"


class StandIn(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(200, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.bodies.append(body)
        usage = {"prompt_tokens": len(body["prompt"].split()), "completion_tokens": body["max_tokens"]}
        self.reply(*(self.server.rule(body) or (200, {"choices": [{}], "usage": usage})))

    def reply(self, status, data):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(data).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def db(samples, tmp_path):
    """A copy of the samples, so that each is parsed once."""
    return logscope.open(shutil.copy(samples.path, tmp_path))


@pytest.fixture
def stand_in():
    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        server.models, server.bodies, server.rule = ["only"], [], lambda _: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_the_model_is_the_named_one_else_the_logged_one_and_never_just_the_first(db, stand_in):
    stand_in.models = ["first", "smollm2-135m-Q4_K_M:latest", "named"]
    for model, sent in (("named", "named"), (None, stand_in.models[1])):
        db.replay(OK, endpoint=stand_in.url, model=model, repeats=1)
        assert stand_in.bodies[-1]["model"] == sent
    stand_in.models = ["first", "second"]
    for model in ("named", None):
        with pytest.raises(logscope.LogscopeError, match="name one with --model: first, second"):
            db.replay(OK, endpoint=stand_in.url, model=model)


def test_only_the_keys_that_a_server_rejects_are_left_out(db, stand_in):
    stand_in.rule = lambda body: (400, {"error": "unknown field"}) if "cache_prompt" in body else None
    result = db.replay(OK, endpoint=stand_in.url, repeats=1)
    assert by_name(result)["eval_tokens"].verdict == "confirmed" and stand_in.bodies[-1]["ignore_eos"]
    assert "Left out, as the server rejects it: cache_prompt." in result.notes


@pytest.mark.parametrize(
    ("status", "error", "verdict"),
    [(500, "context deadline exceeded", "inconclusive"), (400, "maximum context length is 256 tokens", "reproduced")],
)
def test_only_an_overflow_reproduces_an_overflow(db, stand_in, status, error, verdict):
    stand_in.rule = lambda body: (status, {"error": error}) if len(body["prompt"]) > 500 else None
    assert db.replay(TOO_LONG, endpoint=stand_in.url).verdict == verdict


def test_a_logged_total_that_holds_a_wait_is_not_what_is_compared(db, write, stand_in):
    log = write(re.sub(r"total time = *[\d.]+", "total time = 99000.00", sample(OK.name)))
    assert round(by_name(db.replay(log, endpoint=stand_in.url, repeats=1))["total_ms"].logged) == 1775


def test_a_served_model_of_another_quantisation_gives_no_timing_verdict(db, stand_in):
    stand_in.models = ["smollm2:135m-q8_0"]
    result = db.replay(OK, endpoint=stand_in.url)
    assert result.verdict == "inconclusive" and "quantisation Q4_K_M, and this model's is Q8_0" in result.reason


def test_prefixes_are_shared_within_a_slot(stand_in):
    calls = [Call(50, 2, slot=0), Call(40, 2, slot=1), Call(5, 2, slot=0, cached_tokens=30)]
    endpoint.send(
        Target(stand_in.url, 60), [Batch("all", [*calls, Call(3, 2, slot=1, cached_tokens=45)])], Budget.of(60)
    )
    _, first, other, sharing, primer, longer = (body["prompt"].split() for body in stand_in.bodies)
    assert (len(sharing), sharing[:30]) == (35, first[:30]) and sharing[30] != first[30]
    assert (len(primer), primer[:40], len(longer), longer[:45]) == (45, other, 48, primer)


def test_requests_overlap_as_they_did(stand_in):
    """Those that ran together are answered only once both are here, and the others must come alone."""
    pair, flying, most = threading.Barrier(2, timeout=30), set(), {}

    def rule(body):
        flying.add(name := body["max_tokens"])
        if name in (13, 14):
            pair.wait()
        most[name] = len(flying)
        if name in (13, 14):
            pair.wait()
        flying.remove(name)

    stand_in.rule = rule
    calls = [Call(5, name, size) for name, size in ((11, 1), (12, 1), (13, 2), (14, 2), (15, 1))]
    endpoint.send(Target(stand_in.url, 60), [Batch("all", calls)], Budget.of(60))
    assert most == {1: 1, 11: 1, 12: 1, 13: 2, 14: 2, 15: 1}


BENCHMARK = """============ Serving Benchmark Result ============
Successful requests:                     6
Maximum request concurrency:             3
Benchmark duration (s):                  200.00
Total input tokens:                      240
Total generated tokens:                  30
Request throughput (req/s):              0.03
Output token throughput (tok/s):         0.15
==================================================
"""


def test_a_benchmarks_load_is_sent_three_at_a_time(db, write, stand_in):
    three = threading.Barrier(3, timeout=30)
    stand_in.rule = lambda body: body["max_tokens"] == 5 and three.wait() is None
    result = db.replay(write(BENCHMARK), endpoint=stand_in.url, repeats=1)
    assert [(len(body["prompt"].split()), body["max_tokens"]) for body in stand_in.bodies[1:]] == [(40, 5)] * 6
    assert result.verdict == "faster" and "taken on trust" in result.reason
    stand_in.rule = lambda body: (503, {}) if body["max_tokens"] == 5 else None
    assert "6 requests of 6 failed" in db.replay(write(BENCHMARK), endpoint=stand_in.url).reason


def test_a_part_of_a_benchmark_or_its_set_pace_proves_no_speed(db, write, stand_in):
    part = db.replay(write(BENCHMARK), endpoint=stand_in.url, repeats=1, budget=130)
    assert part.verdict == "inconclusive" and "only 3 of the 6 requests fit" in part.reason
    paced = BENCHMARK.replace("200.00", "0.55").replace(
        "Benchmark dur", "Request rate configured (RPS): 10.00\nBenchmark dur"
    )
    result = db.replay(write(paced, "paced.log"), endpoint=stand_in.url)
    assert result.verdict == "inconclusive" and by_name(result)["duration_s"].replayed >= 0.5


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BENCHMARK, "give --endpoint"),
        ("INFO 03-10 10:00:00 [api_server.py:912] vLLM API server version 0.7.3\n", "does not start vLLM"),
        ('Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nKeyError: 1\n', "kind other"),
    ],
)
def test_what_cannot_be_sent_says_why(db, write, text, words):
    assert words in db.plan(write(text))["not_replayable"]


@pytest.mark.heavy
def test_a_benchmarks_load_on_a_real_server(db, write, server):
    measures = by_name(db.replay(write(BENCHMARK), endpoint=server, repeats=1))
    assert measures["input_tokens"].replayed == 240 and measures["output_tokens_per_s"].replayed > 0


def test_a_plan_keeps_the_logged_overlap(db):
    items = db.plan(SAMPLES / "b9222-server-parallel.log", endpoint="http://127.0.0.1:9")["items"]
    assert [item["joins"] for item in items] == [0, 1, 1, 1, 1, 1]


@pytest.mark.parametrize(("log", "tokens"), [(TOO_LONG.name, 691), ("report-context-overflow-server.log", 167_416)])
def test_the_failing_prompt_has_the_length_of_its_error_or_of_its_request(db, log, tokens):
    items = db.plan(SAMPLES / log, endpoint="http://127.0.0.1:9")["items"]
    assert max(item["depth"] + item["prompt_tokens"] for item in items) == tokens


def test_at_most_32_requests_and_512_at_once(db, write):
    many = "".join(served(task, 10 * task) for task in range(33))
    tests = [BENCHMARK.replace("   6", " 600").replace("   3\n", f" {limit}\n") for limit in (512, 513)]
    logs = [write(text, f"{number}.log") for number, text in enumerate([READY + many, *tests])]
    db.ingest(logs)
    traffic, allowed, capped = (db.plan(log, endpoint="http://127.0.0.1:9") for log in logs)
    assert len(traffic["items"]) == 32
    assert allowed["doubts"] == [] and "at most 512" in capped["doubts"][0]


def test_a_server_that_is_not_there(db):
    dead = db.replay(OK, endpoint=f"http://127.0.0.1:{free_port()}")
    assert dead.verdict == "not_replayable" and "refused" in dead.reason


@pytest.mark.heavy
def test_llama_cpp_pythons_server_gets_the_logged_lengths(db, server):
    result = db.replay(SAMPLES / "b5649-server-parallel.log", endpoint=server, repeats=1)
    assert (result.mode, by_name(result)["prompt_tokens"].replayed) == ("endpoint", 58)
    assert len([m for m in result.measures if m.name == "total_ms" and m.of.startswith("task")]) == 6
    assert db.replay(TOO_LONG, endpoint=server).verdict == "reproduced"


@pytest.mark.heavy
def test_llama_server_gives_its_own_timings_and_refuses_a_long_prompt(db, spawn, tiny_model):
    port, quiet = free_port(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    spawn(folder() / "llama-server", "-m", tiny_model, "-c", 256, "-t", 1, "--port", port, **quiet)
    with closing(endpoint.Server(Target(url := f"http://127.0.0.1:{port}", 60))) as client:
        wait_until(client.is_ready)
    measures = by_name(db.replay(OK, endpoint=url, repeats=1))
    assert measures["eval_ms"].replayed > 0 and measures["eval_tokens"].replayed == 31
    assert db.replay(TOO_LONG, endpoint=url).verdict == "reproduced"


@pytest.fixture
def ollama(spawn, tmp_path):
    """With two models. One stops at its first space, as any may stop early where ignore_eos is unknown."""
    program, port = program_folder("ollama") / "ollama", free_port()
    own = {"HOME": str(tmp_path), "OLLAMA_MODELS": str(tmp_path / "models"), "OLLAMA_NO_CLOUD": "1"}
    options = {"env": os.environ | own | {"OLLAMA_HOST": f"127.0.0.1:{port}"}, "stderr": subprocess.DEVNULL}
    server = spawn(program, "serve", stdout=subprocess.DEVNULL, **options)
    wait_until(lambda: is_listening(port))
    for name, more in (("brief", 'PARAMETER stop " "'), ("other", "")):
        settings = f'TEMPLATE "{{{{ .Prompt }}}}"\nPARAMETER num_thread 1\nPARAMETER num_ctx 256\n{more}'
        (tmp_path / "Modelfile").write_text(f"FROM {smol_gguf('Q4_K_M').resolve()}\n{settings}\n")
        subprocess.run([program, "create", name, "-f", tmp_path / "Modelfile"], check=True, **options)
    yield f"http://127.0.0.1:{port}"
    server.terminate()  # so that it ends its runner too
    server.wait()


@pytest.mark.heavy
def test_ollamas_short_answers_do_not_make_it_faster(db, write, ollama):
    cpus = f"/ {os.cpu_count()} | CPU"
    log = write(scaled(sample(OK.name).replace("/ 2 | CPU", cpus), 100))
    result = db.replay(log, endpoint=ollama, model="brief")
    assert result.verdict == "inconclusive" and "answers ended early" in result.reason
    assert by_name(result)["prompt_tokens"].replayed == 5 and any("(brief:latest)" in note for note in result.notes)
    cut = db.replay(TOO_LONG, endpoint=ollama, model="brief")
    assert cut.verdict == "inconclusive" and "cut it from 691 to 256 tokens" in cut.reason
