"""A row for each request, in each server's and each era's words."""

import json
import random
from datetime import datetime
from pathlib import Path

import pytest

from logscope import batch
from logscope.batch import Chunk, Options, ParserState, parse
from logscope.sources import saved_state
from logscope.tables.core import Source
from tests.helpers import parsed, sample
from tests.runs.logs import READY, launch, release, served, stamp, timings

RECORDED = Path(__file__).parent / "recorded"
TOKENS = ("outcome", "input_tokens", "output_tokens")
GIN = '[GIN] 2026/03/09 - {} | {} | {} | 127.0.0.1 | POST "{}"\n'
OLLAMA_LOADED = (
    'time=2026-03-09T09:00:00.000+08:00 level=INFO source=server.go:1 msg="llama-server started in 1 seconds"\n'
)


def requests(text, *columns):
    return parsed(text)["requests"].sort("line_no").select(columns).rows()


def client(name):
    return json.loads((RECORDED / f"{name}.client.json").read_text())


def test_a_killed_server_has_the_outcomes_and_figures_that_its_client_saw():
    columns = (
        "outcome",
        "status",
        "input_tokens",
        "cached_tokens",
        "output_tokens",
        "prompt_ms",
        "queue_ms",
        "start_s",
    )
    rows, seen = requests((RECORDED / "server-default.log").read_text(), *columns), client("server-default")
    by_tag = {"oversize": "refused", "bad_key": "refused", "bad_json": "failed", "cancelled": "cancelled"}
    by_tag["in_flight_at_kill"] = "unfinished"
    assert [row[0] for row in rows] == [by_tag.get(request["tag"], "ok") for request in seen]
    for (_, status, inputs, cached, outputs, prompt_ms, queue_ms, start_s), request in zip(rows, seen, strict=True):
        assert status == (request["status"] if request["status"] >= 400 else None)
        assert queue_ms is None and start_s > 0
        if figures := request.get("timings"):
            assert (inputs, cached) == (figures["prompt_n"] + figures["cache_n"], figures["cache_n"])
            assert (outputs, prompt_ms) == (figures["predicted_n"], pytest.approx(figures["prompt_ms"], abs=0.01))
    assert sum("timings" in request for request in seen) == 18


def test_an_older_server_releases_before_its_timings_and_errors():
    rows = requests((RECORDED / "b5649-server-traffic.log").read_text(), "status", *TOKENS)
    seen = client("b5649-server-traffic")
    assert [(row[0] or 200, row[1]) for row in rows] == [(request["status"], request["outcome"]) for request in seen]
    assert sorted(row[1:] for row in rows if row[1] == "ok") == sorted(
        tuple(map(request.get, TOKENS)) for request in seen if request["outcome"] == "ok"
    )


def test_ollama_logs_a_status_and_a_duration():
    rows = requests(sample("ollama-0.24-traffic.log"), "status", "total_ms", "started_at", "total_has_wait")
    seen = client("ollama-0.24-traffic")
    assert [row[0] for row in rows] == [request["status"] for request in seen]
    assert rows[0][1] == pytest.approx(seen[0]["seconds"] * 1000, abs=50)
    assert all(started_at and has_wait for _, _, started_at, has_wait in rows)


def test_slices_give_the_rows_of_the_whole(monkeypatch):
    monkeypatch.setattr(batch, "LEAST_FIRST_SLICE", 500)
    text, carry = (
        READY + "".join(served(n * 20, 10 + n) for n in range(200)),
        ParserState(Source("test.log", "test.log", 0)),
    )
    starts = range(0, len(text), 30_000)
    parts = [parse([Chunk(carry, text[n : n + 30_000], is_last=n == starts[-1])], Options()) for n in starts]
    assert "requests" in parts[1], "rows must leave memory before the log ends"
    assert sorted(row for part in parts if "requests" in part for row in part["requests"].rows()) == sorted(
        parsed(text)["requests"].rows()
    )


def test_what_is_remembered_does_not_grow_with_the_log(monkeypatch):
    monkeypatch.setattr(batch, "LEAST_FIRST_SLICE", 500)
    carry, sizes = ParserState(Source("s", "test.log", 0)), []
    for first, count in ((10_000, 200), (20_000, 4000)):
        tasks = range(first, first + count)
        text = "".join(served(n, n) + THROWN.format(400, f"No field {n}") + CANCEL.format(n) for n in tasks)
        parse([Chunk(carry, text if sizes else READY + text, is_last=False)], Options())
        sizes.append(len(saved_state.dumps(carry)))
    assert sizes[1] < 1.1 * sizes[0]


def test_a_verbose_log_gives_the_wait_and_those_still_waiting():
    glued = "0.10.000.000 D No parser definition detected, assuming pure content parser."
    posted = "".join(f"{stamp(10)} D que post: new task, id = {task}/1, front = 0\n" for task in (1, 2, 3))
    text = READY + glued + posted + served(1, 14) + f"{stamp(17)} W srv stop: cancel task, id_task = 2\n"
    assert requests(text, "outcome", "start_s", "queue_ms", "total_ms", "total_has_wait") == [
        ("ok", 10, 4000, 5000, True),
        ("cancelled", 10, 7000, 7000, True),
        ("unfinished", 10, None, None, False),
    ]


HTTP = "srv log_server_r: done request: POST {} 127.0.0.1 {}\n"
THROWN = 'srv operator(): got exception: {{"error":{{"code":{},"message":"{}","type":"server_error"}}}}\n'
CANCEL = "srv stop: cancel task, id_task = {}\n"
ERROR = "srv send_error: task id = {}, error: {}\n"


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (launch(1) + ERROR.format(1, "Compute error.") + release(1) + CANCEL.format(1), [("failed", None)]),
        (ERROR.format(1, "Compute error.") + CANCEL.format(1) + HTTP.format("/completion", 500), [("failed", 500)]),
        (ERROR.format(1, "Prompt contains invalid tokens") + CANCEL.format(1), [("refused", 400)]),
        (THROWN.format(400, "No messages") + HTTP.format("/v1/chat/completions", 400), [("refused", 400)]),
        (THROWN.format(500, "No content") + HTTP.format("/tokenize", 500), []),
        (served(1, 5) + THROWN.format(500, "Failed to parse input at pos 3: <a"), [("failed", 500)]),
        (served(1, 5) + THROWN.format(500, "No content"), [("ok", None), ("failed", 500)]),
        (served(1, 5) + CANCEL.format(1), [("ok", None)]),
        (served(1, 5) + CANCEL.format(30), [("ok", None)]),
        (launch(1) + HTTP.format("/completion", 200) + CANCEL.format(1) + release(1), [("cancelled", 200)]),
        (HTTP.format("/completion", 503), [("failed", 503)]),
        (HTTP.format("/v1/messages/count_tokens", 200) + HTTP.format("/health", 503).replace("POST", "GET"), []),
        ("srv proxy_reques: proxying request to model m on port 42027\n" + HTTP.format("/completion", 200), []),
        (
            launch(1) + launch(2, slot=1).replace("child = 0", "child = 1") + release(1) + release(2, slot=1),
            [("ok", None)],
        ),
    ],
)
def test_the_lines_of_one_request_are_one_row(lines, expected):
    assert requests(READY + lines, "outcome", "status") == expected


@pytest.mark.parametrize("front", ["", OLLAMA_LOADED, "[LM STUDIO SERVER] Processing queued request...\n"])
def test_lines_in_any_order_give_each_request_one_row(front):
    rng, lines = random.Random(0), []
    for _ in range(4000):
        task, slot, at = rng.choice([-1, *range(100)]), rng.randrange(3), rng.uniform(0, 99)
        choices = (
            *(make(task, at, slot) for make in (launch, timings, release)),
            f"slot update_slots: id {slot} | task {task} | kv cache rm [0, end)\n",
            f"que post: new task, id = {task}/1, front = 0\n",
            f"slot {slot} released (9 tokens in cache)\n",
            "srv update_slots: all slots are idle\n",
            CANCEL.format(task),
            ERROR.format(task, "Compute error."),
            THROWN.format(500, rng.choice(["No content", "Invalid diff: x"])),
            HTTP.format(rng.choice(["/completion", "/tokenize"]), rng.choice([200, 400, 500])),
            GIN.format("09:00:03", rng.choice([200, 500]), "4s", "/api/chat") if front == OLLAMA_LOADED else "",
            lm_studio(rng.choice(["running", "finished", "left"])) if "STUDIO" in front else "",
        )
        lines.append(rng.choice(choices))
    found = parsed(front + READY + "".join(lines))["requests"]
    assert len(found) > 100 and found["line_no"].is_unique().all()
    assert (found["total_ms"].drop_nulls() >= 0).all() and (found["queue_ms"].drop_nulls() >= 0).all()


def test_a_fence_above_a_log_is_still_recognised():
    assert parsed(f"```\n{READY}```\n")["lines"]["rule"].null_count() == 0


def test_an_embedding_has_no_timings():
    assert requests(READY + launch(1) + release(1, tokens=9), *TOKENS) == [("ok", 9, None)]


def test_tokens_that_a_shifted_context_hides_are_not_guessed():
    text = READY + launch(1) + timings(1) + release(1, tokens=400).replace("truncated = 0", "truncated = 1")
    assert requests(text, *TOKENS, "truncated") == [("ok", None, 16, True)]


def test_the_servers_of_2024_date_their_lines_in_a_field():
    def line(name, message, second, rest):
        return f'INFO [ {name}] {message} | tid="1" timestamp={1714000000 + second} id_slot=0 {rest}\n'

    text = (
        line("launch_slot_with_task", "slot is processing task", 0, "id_task=0")
        + line("update_slots", "kv cache rm [p0, end)", 0, "id_task=0 p0=4")
        + line("print_timings", "prompt eval time = 500.00 ms / 8 tokens", 2, "id_task=0")
        + line("print_timings", "generation eval time = 1500.00 ms / 20 runs", 2, "id_task=0")
        + line("print_timings", "total time = 2000.00 ms", 2, "id_task=0")
        + line("update_slots", "slot released", 2, "id_task=0 n_past=31 truncated=false")
        + line("launch_slot_with_task", "slot is processing task", 5, "id_task=22")
        + line("send_error", "task error", 5, 'id_task=22 error="input is too large to process"')
    )
    assert requests(text, *TOKENS, "start_s", "started_at") == [
        ("ok", 12, 20, 0, datetime(2024, 4, 24, 23, 6, 40)),
        ("failed", None, None, 5, datetime(2024, 4, 24, 23, 6, 45)),
    ]


def test_ollama_takes_tokens_from_its_engine_and_gins_local_time_becomes_utc():
    text = OLLAMA_LOADED + served(1, 5) + GIN.format("09:00:03", 200, "4s", "/api/chat")
    text += "".join(launch(n) + release(n) for n in range(20, 120)) + GIN.format("09:00:09", 200, "1s", "/api/embed")
    text += launch(200) + GIN.format("09:00:20", 200, "2s", "/api/chat") + CANCEL.format(200) + release(200)
    text += launch(300) + "CUDA error: out of memory\n" + GIN.format("09:00:30", 500, "2s", "/api/chat")
    assert requests(text, *TOKENS, "start_s") == [
        ("ok", 12, 16, -1),
        ("ok", None, None, 8),
        ("cancelled", None, None, 18),
        ("failed", None, None, 28),
    ]
    assert requests(text, "started_at")[0] == (datetime(2026, 3, 9, 0, 59, 59),)


def test_ollama_says_when_a_waiting_client_left():
    left = 'time=2026-03-09T09:00:02.000+08:00 level=INFO source=runner.go:1 msg="aborting completion request due to '
    text = OLLAMA_LOADED + left + 'client closing the connection"\n' + GIN.format("09:00:02", 500, "2s", "/api/chat")
    text += GIN.format("09:00:04", 499, "1s", "/api/chat") + GIN.format("09:00:05", 200, "1s", "/api/show")
    assert requests(text, "outcome", "status") == [("cancelled", 500), ("cancelled", 499)]


def lm_studio(*events, form="[2025-04-17 18:32:{:02d}][{}]{}\n"):
    words = {
        "received": ("DEBUG", " Received request: POST to /v1/chat/completions with body {"),
        "running": ("INFO", "[qwen/qwen3-8b] Running chat completion on conversation with 2 messages."),
        "finished": ("INFO", "[qwen/qwen3-8b] Finished streaming response"),
        "left": ("INFO", "[LM STUDIO SERVER] Client disconnected. Stopping generation..."),
        "error": ("ERROR", "[qwen/qwen3-8b] The model has crashed without additional information."),
    }
    return "".join(form.format(second, *words[event]) for second, event in enumerate(events))


@pytest.mark.parametrize("form", ["[2025-04-17 18:32:{:02d}][{}]{}\n", "2025-04-17 18:32:{:02d}  [{}]\n {}\n"])
@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ("received running finished left", [("ok", 2000)]),
        ("running left finished running finished", [("cancelled", 1000), ("ok", 1000)]),
        ("received running error received running", [("failed", 2000), ("unfinished", None)]),
        ("running running finished finished", [("ok", None), ("ok", None)]),
    ],
)
def test_lm_studio(events, expected, form):
    assert requests(lm_studio(*events.split(), form=form), "outcome", "total_ms") == expected


def test_lm_studio_prints_usage_in_its_answer():
    answer = '[2025-04-17 18:32:09][INFO][m] Generated prediction: {\n "usage": {\n "prompt_tokens": 156,\n'
    text = lm_studio("running") + answer + ' "completion_tokens": 154,\n "total_tokens": 310\n }\n}\n'
    assert requests(text, *TOKENS, "total_ms") == [("ok", 156, 154, 9000)]


def test_a_stream_of_llama_cpp_python_is_answered_before_its_timings():
    answer = 'INFO: 127.0.0.1:5000 - "POST /v1/completions HTTP/1.1" 200 OK\n'
    block = (
        "llama_perf_context_print: load time = 1.00 ms\n"
        "llama_perf_context_print: prompt eval time = 80.00 ms / 2 tokens\n"
        "llama_perf_context_print: eval time = 100.00 ms / 3 runs\n"
        "llama_perf_context_print: total time = 190.00 ms / 5 tokens\n"
    )
    counted, uncounted = (
        "Llama.generate: 14 prefix-match hit, remaining 2 prompt tokens to eval\n",
        "Llama.generate: prefix-match hit\n",
    )
    text = answer + counted + block + uncounted + block + answer + answer
    assert requests(text, *TOKENS) == [("ok", 16, 4), ("ok", None, 4), ("unfinished", None, None)]
