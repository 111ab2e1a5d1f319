"""Send requests of given lengths, shared prefixes and overlap to an OpenAI-compatible server."""

import os
import random
import re
import threading
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import httpx

from logscope.diagnose.findings import counted
from logscope.errors import LogscopeError
from logscope.replay.engine import SPENT, Budget
from logscope.replay.plans import from_data
from logscope.replay.request import NotReplayable
from logscope.safe_text import is_loopback

DEFAULT_TIMEOUT_S = 60.0
# One token each in nearly every vocabulary. Shuffled, so that no request finds its prompt in a cache.
WORDS = "the of and to in is it on as at by for with from that this was are be or not but all one".split()  # noqa: SIM905
PROBE_WORDS = 4
ON_TRUST = "the server's hardware, model and settings are taken on trust"
_BAD_ANSWER = (httpx.HTTPError, ValueError, LookupError, TypeError, AttributeError)
_REJECTED = (400, 422)
_OVERFLOW = re.compile(
    r"(?i)context (size|length|window)|maximum context|exceed_context|(prompt|input) is too (long|large)"
)


@dataclass(frozen=True)
class Call:
    prompt_tokens: int  # those that are new to the server
    output_tokens: int
    concurrency: int = 1  # the most in flight while it runs, itself included
    sampling: dict[str, Any] | None = None
    cached_tokens: int = 0  # shared with the last prompt of its slot
    slot: int | None = None
    joins: int | None = None  # the most in flight before it starts, where that is known
    delay_s: float = 0  # how long it waits after that
    gap_s: float = 0  # between arrivals at a steady rate
    due_s: float | None = None  # under a load: when it is sent, whatever is in flight, and to any slot


@dataclass(frozen=True)
class Batch:
    name: str
    requests: list[Call]
    passes: int = 1


@dataclass(frozen=True)
class Answer:
    """If both `seconds` and `error` are None, the budget ran out before the answer came."""

    seconds: float | None = None
    error: str | None = None
    status: int | None = None  # of HTTP, where the server refused
    prompt_tokens: int | None = None  # cached ones included
    prompt_n: int | None = None  # cached ones left out
    completion_tokens: int | None = None
    choices: int | None = None
    prompt_ms: float | None = None
    predicted_ms: float | None = None

    @property
    def overflowed(self) -> bool:
        return bool(self.status and _OVERFLOW.search(self.error or ""))


@dataclass
class Sent:
    model: str
    notes: list[str]
    passes: dict[str, list[list[Answer]]] = field(default_factory=dict)  # by batch
    seconds: float = 0  # of all passes

    def answers(self, *batches: str) -> list[Answer]:
        return [answer for batch in batches for done in self.passes.get(batch, []) for answer in done]


@dataclass(frozen=True)
class Target:
    url: str
    timeout_s: float
    model: str | None = None  # the one that the user names
    logged_model: str | None = None
    own_key: str | None = None  # of a llama-server that the replay started, whose slots are then the log's


class Server:
    """Talks to the named host alone: no proxy and no redirect."""

    def __init__(self, target: Target) -> None:
        key = target.own_key or os.environ.get("LOGSCOPE_API_KEY")
        self.client = httpx.Client(
            base_url=target.url.rstrip("/").removesuffix("/completions").removesuffix("/chat").removesuffix("/v1"),
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=target.timeout_s,
            transport=httpx.HTTPTransport(limits=httpx.Limits(max_keepalive_connections=0)),
        )
        self.target = target
        self.model: str | None = None
        self.extra_tokens = 0  # that the server adds to a prompt
        self.rejected: set[str] = set()  # keys of a request
        self.prompts: dict[int | None, list[str]] = defaultdict(list)  # each slot's last

    def close(self) -> None:
        self.client.close()

    def is_ready(self) -> bool:
        with suppress(httpx.HTTPError):
            return self.client.get("/health").status_code == 200
        return False

    def optional_keys(self, call: Call) -> dict[str, Any]:
        """Servers differ in how they are told not to stop early."""
        keys = {"ignore_eos": True, "min_tokens": call.output_tokens, "cache_prompt": call.slot is not None}
        if self.target.own_key and call.slot is not None and call.due_s is None:
            keys["id_slot"] = call.slot
        return keys | (call.sampling or {})

    def post(self, words: list[str], call: Call) -> Answer:
        body = {key: value for key, value in self.optional_keys(call).items() if key not in self.rejected}
        body |= {"prompt": " ".join(words), "max_tokens": call.output_tokens}
        started = time.perf_counter()
        try:
            response = self.client.post("/v1/completions", json=body | ({"model": self.model} if self.model else {}))
            if response.status_code != 200:
                return Answer(error=f"HTTP {response.status_code}: {response.text[:300]}", status=response.status_code)
            seconds, data = time.perf_counter() - started, response.json()
            figures = (data.get("usage") or {}) | (data.get("timings") or {})
            return from_data(Answer, figures | {"seconds": seconds, "choices": len(data["choices"])})
        except _BAD_ANSWER as error:
            return Answer(error=f"{type(error).__name__}: {error}")

    def complete(self, call: Call) -> Answer:
        last, shared = self.prompts[call.slot], max(0, call.cached_tokens - self.extra_tokens)
        if call.due_s is not None:  # a request to fill the cache would add to the load
            call, shared = replace(call, cached_tokens=min(call.cached_tokens, len(last))), min(shared, len(last))
        if len(last) < shared:  # the logged prefix held an answer, or came from a request that is not replayed
            last = last + random.choices(WORDS, k=shared - len(last))
            self.post(last, replace(call, output_tokens=1))
        count = max(1, call.cached_tokens + call.prompt_tokens - self.extra_tokens - shared)
        # The first new word differs from those of the last prompt and the warm-up, so no more is cached than logged.
        first = random.choice([word for word in WORDS[1:] if [word] != last[shared : shared + 1]])
        words = [*last[:shared], first, *random.choices(WORDS, k=count - 1)]
        answer = self.post(words, call)
        if answer.seconds:
            self.prompts[call.slot] = words
        return answer

    def warm_up(self, like: Call) -> Answer:
        """Also learns the model's name, the keys that the server rejects, and the tokens that it adds."""
        listed = []
        with suppress(*_BAD_ANSWER):
            listed = [str(model["id"]) for model in self.client.get("/v1/models").json()["data"]]
        self.model = _chosen(self.target, listed)
        probe = Call(PROBE_WORDS, 1, sampling=like.sampling)
        answer = self.post(WORDS[:PROBE_WORDS], probe)
        if answer.status in _REJECTED:
            answer = self._without_rejected_keys(probe)
        self.extra_tokens = (answer.prompt_tokens or PROBE_WORDS) - PROBE_WORDS
        return answer

    def _without_rejected_keys(self, probe: Call) -> Answer:
        """Errors name a key in many ways or not at all, so all are left out and then put back one by one."""
        self.rejected = set(self.optional_keys(probe))
        answer = self.post(WORDS[:PROBE_WORDS], probe)
        for key in sorted(self.rejected) if answer.seconds else ():
            self.rejected.remove(key)
            if self.post(WORDS[:PROBE_WORDS], probe).error:
                self.rejected.add(key)
        return answer

    def send(self, calls: list[Call], budget: Budget) -> list[Answer]:
        """In order, each as soon as the log's overlap allows. Daemon threads do not hold up the budget or Ctrl-C."""
        answers, flying, changed = [Answer() for _ in calls], dict[int, Call](), threading.Condition()

        def ask(number: int) -> None:
            answers[number] = self.complete(calls[number])
            with changed:
                del flying[number]
                changed.notify_all()

        started = time.monotonic()
        for number, call in enumerate(calls):
            if call.due_s is None:
                with changed:
                    changed.wait_for(partial(may_start, call, flying.values()), budget.left)
                pause = max(call.delay_s, started + number * call.gap_s - time.monotonic())
            else:
                pause = started + call.due_s - time.monotonic()
            time.sleep(max(0, min(pause, budget.left)))
            if budget.left <= 0:
                break
            with changed:
                flying[number] = call
            threading.Thread(target=ask, args=(number,), daemon=True).start()
        with changed:
            changed.wait_for(lambda: not flying, budget.left)
        return answers.copy()


def may_start(call: Call, flying: Collection[Call]) -> bool:
    if call.slot is not None and any(other.slot == call.slot for other in flying):
        return False
    if call.joins is not None:
        return len(flying) <= call.joins
    return len(flying) < min(each.concurrency for each in (call, *flying))


def _chosen(target: Target, listed: list[str]) -> str | None:
    def like(name: str | None) -> list[str]:
        return [model for model in listed if model == name] or [m for m in listed if name and _stem(m) == _stem(name)]

    if not listed:
        return target.model
    found = like(target.model) if target.model else listed if len(listed) == 1 else like(target.logged_model)
    if len(found) != 1:
        asked = f"has no single model called {target.model}" if target.model else "has several models"
        raise LogscopeError(f"{target.url} {asked}; name one with --model: {', '.join(listed[:20])}")
    return found[0]


def _stem(name: str) -> str:
    return re.split(r"[/\\]", name)[-1].lower().removesuffix(":latest").removesuffix(".gguf")


def is_this_machine(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname or "")


def send(target: Target, batches: list[Batch], budget: Budget) -> Sent:
    with closing(Server(replace(target, timeout_s=min(target.timeout_s, max(1, budget.left))))) as server:
        first = server.warm_up(batches[0].requests[0])
        notes = [f"Left out, as the server rejects it: {key}." for key in sorted(server.rejected)]
        sent, started = Sent(server.model or "model not named", notes), time.perf_counter()
        for repeat in range(max(batch.passes for batch in batches)):
            for batch in (batch for batch in batches if repeat < batch.passes and budget.left > 0):
                budget.progress(f"{batch.name}: sending {len(batch.requests)}")
                sent.passes.setdefault(batch.name, []).append(server.send(batch.requests, budget))
        sent.seconds = time.perf_counter() - started
    if not first.seconds and not any(answer.seconds for answer in sent.answers(*sent.passes)):
        raise NotReplayable(f"{target.url} answered no request: {first.error or SPENT}")
    return sent


def other_work(pairs: list[tuple[Call, Answer]]) -> list[str]:
    """How what the server did differs from what it was asked."""
    errors = [answer.error for _, answer in pairs if answer.error]
    failed = [f"{counted(len(errors), 'request')} of {len(pairs):,} failed. The first: {errors[0]}"] if errors else []
    return [*failed, *other_lengths(pairs)]


def other_lengths(pairs: list[tuple[Call, Answer]]) -> list[str]:
    """A server that stops at the end of the text does less work than the log's, and would seem faster."""
    given = [(call.output_tokens, answer) for call, answer in pairs if answer.seconds]
    if any(answer.completion_tokens is None for _, answer in given):
        return ["The server does not say how long its answers are, so the work cannot be shown to be the log's."]
    short = [(asked, got) for asked, answer in given if (got := answer.completion_tokens or 0) < asked - 1]
    if not short:
        return []
    return [
        f"{len(short)} of {len(given)} answers ended early ({short[0][1]} tokens of {short[0][0]}, for one), so the "
        "work was not the log's. The server does not honour ignore_eos or min_tokens, or its context is too small."
    ]
