"""Send requests of given lengths to an OpenAI-compatible server."""

import os
import random
import threading
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any
from urllib.parse import urlsplit

import httpx

from logscope.replay.engine import SPENT, Budget
from logscope.replay.plans import from_data
from logscope.replay.request import NotReplayable

DEFAULT_TIMEOUT_S = 60.0
# One token each in nearly every vocabulary. Shuffled, so that no request finds its prompt in a cache.
WORDS = "the of and to in is it on as at by for with from that this was are be or not but all one".split()  # noqa: SIM905
_BAD_ANSWER = (httpx.HTTPError, ValueError, LookupError, TypeError, AttributeError)


@dataclass(frozen=True)
class Call:
    prompt_tokens: int
    output_tokens: int
    concurrency: int = 1
    sampling: dict[str, Any] | None = None


@dataclass(frozen=True)
class Batch:
    name: str
    requests: list[Call]
    passes: int


@dataclass(frozen=True)
class Answer:
    """One with neither seconds nor an error did not come within the budget."""

    seconds: float | None = None
    error: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    choices: int | None = None
    prompt_ms: float | None = None
    predicted_ms: float | None = None


@dataclass
class Sent:
    model: str
    passes: dict[str, list[list[Answer]]] = field(default_factory=dict)  # by batch

    def answers(self, *batches: str) -> list[Answer]:
        return [answer for batch in batches for done in self.passes.get(batch, []) for answer in done]


class Server:
    """Talks to the named host alone: no proxy and no redirect."""

    def __init__(self, url: str, timeout_s: float) -> None:
        key = os.environ.get("LOGSCOPE_API_KEY")
        self.client = httpx.Client(
            base_url=url.rstrip("/").removesuffix("/completions").removesuffix("/chat").removesuffix("/v1"),
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=timeout_s,
            transport=httpx.HTTPTransport(limits=httpx.Limits(max_keepalive_connections=0)),
        )
        self.model: str | None = None
        self.extra_tokens = 0

    def close(self) -> None:
        self.client.close()

    def complete(self, call: Call) -> Answer:
        prompt = " ".join(random.choices(WORDS, k=max(1, call.prompt_tokens - self.extra_tokens)))
        # Servers differ in how they are told not to stop early; each ignores the others' keys.
        body = {"prompt": prompt, "max_tokens": call.output_tokens, "min_tokens": call.output_tokens}
        body |= {"ignore_eos": True, "cache_prompt": False} | (call.sampling or {})
        started = time.perf_counter()
        try:
            response = self.client.post("/v1/completions", json=body | ({"model": self.model} if self.model else {}))
            if response.status_code != 200:
                return Answer(error=f"HTTP {response.status_code}: {response.text[:200]}")
            seconds, data = time.perf_counter() - started, response.json()
            figures = (data.get("usage") or {}) | (data.get("timings") or {})
            return from_data(Answer, figures | {"seconds": seconds, "choices": len(data["choices"])})
        except _BAD_ANSWER as error:
            return Answer(error=f"{type(error).__name__}: {error}")

    def warm_up(self, budget: Budget) -> Answer:
        """Also learns the model's name, and how many tokens the server adds to a prompt."""
        with suppress(*_BAD_ANSWER):
            self.model = self.client.get("/v1/models").json()["data"][0]["id"]
        (answer,) = self.at_once([Call(4, 1)], budget)
        self.extra_tokens = (answer.prompt_tokens or 4) - 4
        return answer

    def at_once(self, calls: list[Call], budget: Budget) -> list[Answer]:
        """On daemon threads, so that neither the budget nor Ctrl-C waits for a server that hangs."""
        answers = [Answer() for _ in calls]

        def ask(number: int) -> None:
            answers[number] = self.complete(calls[number])

        threads = [threading.Thread(target=ask, args=(n,), daemon=True) for n in range(len(calls)) if budget.left > 0]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(budget.left)
        return answers.copy()


def is_this_machine(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    return host in ("localhost", "::1") or host.startswith("127.")


def waves(calls: list[Call]) -> Iterator[tuple[list[Call], int]]:
    """What is sent at once, and how many of it count. Copies stand in for neighbours that the sample left out."""
    for size, alike in groupby(calls, lambda call: call.concurrency):
        while own := list(islice(alike, size)):
            yield own + own[-1:] * (size - len(own)), len(own)


def send(url: str, timeout_s: float, batches: list[Batch], budget: Budget) -> Sent:
    budget.progress(f"Warming up {url}")
    with closing(Server(url, min(timeout_s, max(1, budget.left / 2)))) as server:
        first = server.warm_up(budget)
        sent = Sent(server.model or "model not named")
        for repeat in range(max(batch.passes for batch in batches)):
            for batch in (batch for batch in batches if repeat < batch.passes and budget.left > 0):
                budget.progress(f"{batch.name}: pass {repeat + 1} of {batch.passes}")
                answers = [a for wave, count in waves(batch.requests) for a in server.at_once(wave, budget)[:count]]
                sent.passes.setdefault(batch.name, []).append(answers)
    if not first.seconds and not any(a.seconds for a in sent.answers(*sent.passes)):
        raise NotReplayable(f"{url} answered no request: {first.error or SPENT}")
    return sent
