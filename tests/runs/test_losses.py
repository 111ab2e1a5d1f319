"""Losses planted in real servers. What the client saw is the truth."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import pytest

from tests.replay.recording import words
from tests.runs import traffic

pytestmark = pytest.mark.heavy


def post(server, path, body):
    began = time.monotonic()
    with closing(server.send(path, body)) as connection:
        return json.loads(connection.getresponse().read()) | {"seconds": time.monotonic() - began}


def complete(server, prompt, tokens=2):
    return post(server, "/completion", {"prompt": prompt, "n_predict": tokens, "temperature": 0, "ignore_eos": True})


def lost(db, log):
    found = db.profile(log)
    assert found.lost_seconds <= found.seconds
    return {loss.cause: loss for loss in found.losses}


def test_calm_traffic_loses_nothing(db, tmp_path):
    with traffic.llama_server(log := tmp_path / "server.log", "-np", 1) as server:
        for turn in range(1, 7):  # a conversation, and then unrelated prompts that grow likewise
            complete(server, words(40 + 12 * turn))
        for turn in range(1, 7):
            complete(server, f"{turn} {words(40 + 12 * turn, turn)}", 6)
    assert lost(db, log) == {}


@pytest.mark.parametrize("options", [("-np", 1), ("-np", 2), ("-np", 2, "-v")])
def test_the_wait_for_a_slot(db, tmp_path, options):
    def later(number):
        time.sleep(0.2 * number)
        return complete(server, f"Count from {number}:", 30)

    with traffic.llama_server(log := tmp_path / "server.log", *options) as server, ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(later, range(8)))
        server.stop()
    waited = sum(a["seconds"] - (a["timings"]["prompt_ms"] + a["timings"]["predicted_ms"]) / 1000 for a in answers)
    ((cause, loss),) = lost(db, log).items()
    assert (cause, loss.seconds, loss.is_estimate) == ("queue", pytest.approx(waited, rel=0.2), "-v" not in options)


def test_an_answer_held_up_by_a_long_prompt(db, tmp_path):
    with traffic.llama_server(log := tmp_path / "server.log") as server, ThreadPoolExecutor(1) as pool:
        stream = server.stream("/completion", {"prompt": "The sea", "n_predict": 40, "ignore_eos": True})
        other = pool.submit(complete, server, words(300))
        times = [time.monotonic() for line in stream if line.strip()]
        other.result()
        server.stop()
    assert lost(db, log)["held_up"].seconds == pytest.approx(max(b - a for a, b in pairwise(times)), rel=0.2)
    slowest = db.explain(log)[0].traffic.slowest[0]
    assert f"prompt of {other.result()['timings']['prompt_n']} tokens held it up" in slowest.reason


def read_again(answers, lag):
    """The tokens and seconds that a whole cache would have saved."""
    pairs = [(old["tokens_evaluated"], new["timings"]) for old, new in zip(answers, answers[lag:], strict=False)]
    tokens = [before - timings["cache_n"] for before, timings in pairs]
    seconds = (n * timings["prompt_per_token_ms"] / 1000 for n, (_, timings) in zip(tokens, pairs, strict=True))
    return sum(tokens), sum(seconds)


def test_a_prompt_that_changes_early(db, tmp_path):
    with traffic.llama_server(log := tmp_path / "server.log", "-np", 1) as server:
        answers = [complete(server, f"You are a clock. It is {n} now. {words(60 + 15 * n)}") for n in range(6)]
        server.stop()
    ((cause, loss),) = lost(db, log).items()
    assert (loss.reasons[0].tokens, loss.seconds) == pytest.approx(read_again(answers, 1), rel=0.2)
    assert cause == "cache_miss" and "changes early" in loss.reasons[0].reason
    assert "prompt_cache_miss" in [point.kind for point in db.explain(log)[0].findings]


def test_more_conversations_than_slots(db, tmp_path):
    with traffic.llama_server(log := tmp_path / "server.log", "-np", 1, "--cache-ram", 0) as server:
        prompts = (f"{who} {words(50 + 14 * turn, who)}" for turn in range(4) for who in (1, 2))
        answers = [complete(server, prompt) for prompt in prompts]
        server.stop()
    loss = lost(db, log)["cache_miss"]
    assert (loss.reasons[0].tokens, loss.seconds) == pytest.approx(read_again(answers, 2), rel=0.2)
    assert "-np" in loss.advice


def generate(server, tokens=2, prompt="1, 2, 3, 4, 5, 6,", **options):
    body = {"model": "smol", "prompt": prompt, "raw": True, "stream": False}
    return post(server, "/api/generate", body | {"options": {"num_predict": tokens, "temperature": 0} | options})


def test_ollama_reloads_and_waits(db, tmp_path):
    with traffic.ollama(log := tmp_path / "ollama.log") as server:
        for _ in range(4):
            generate(server, 8)
        assert lost(db, log) == {}
        reloads = [generate(server, num_ctx=size) for size in (1024, 512) * 3]
        with ThreadPoolExecutor(6) as pool:
            burst = list(pool.map(lambda n: generate(server, 8, words(400, n)), range(6)))
    found = lost(db, log)
    assert found["reload"].seconds == pytest.approx(sum(a["load_duration"] for a in reloads) / 1e9, rel=0.2)
    assert "num_ctx changed from 512 to 1024" in " ".join(why.reason for why in found["reload"].reasons)
    waited = sum(a["seconds"] - (a["prompt_eval_duration"] + a["eval_duration"]) / 1e9 for a in burst)
    assert found["queue"].seconds == pytest.approx(waited, rel=0.2)
