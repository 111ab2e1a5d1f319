"""The engine that sends a llama.cpp run's requests to a server that the user names."""

import re
from dataclasses import dataclass, replace

from logscope.errors import LogscopeError
from logscope.replay import endpoint, judge, machine
from logscope.replay.endpoint import Batch
from logscope.replay.engine import SPENT, Budget, Engine
from logscope.replay.llamacpp import evidence, logged, plan, settings, work
from logscope.replay.llamacpp.plans import Figures, Item
from logscope.replay.plans import Cost, Plan
from logscope.replay.request import NotReplayable, Request
from logscope.replay.results import Evidence
from logscope.runs.findings import counted


@dataclass(kw_only=True)
class RemotePlan(Plan):
    endpoint: str
    timeout_s: float
    jobs: list[Batch]
    items: list[Item]
    failure: str | None


def _plan(run: logged.Logged, request: Request) -> RemotePlan:
    changes, url, here = plan.changes_of(request), request.endpoint or "", machine.describe()
    if unusable := set(changes) - {"timeout_s"}:
        raise LogscopeError(f"--set {min(unusable)}: a running server has its own settings; only timeout_s applies")
    overflow = run.failure if run.failure and run.failure.kind == "context_overflow" else None
    items = work.failing(overflow, run.config) if overflow else run.requests
    if not items:
        raise NotReplayable("The log has no request with token counts to send.")
    differences = settings.hardware_differences(run.config, here) if endpoint.is_this_machine(url) else []
    calls = [
        endpoint.Call(item.prompt_tokens, max(1, item.logged.eval_tokens or 1), item.concurrency) for item in items
    ]
    passes = 1 if overflow else request.repeats
    tokens = passes * sum(call.prompt_tokens + call.output_tokens for call in calls)
    return RemotePlan(
        mode="endpoint",
        device=None,
        endpoint=url,
        timeout_s=changes.get("timeout_s", max(endpoint.DEFAULT_TIMEOUT_S, request.budget / 2)),
        jobs=[endpoint.Batch("Requests", calls, passes)],
        items=[replace(item, differences=differences) for item in items],
        failure=overflow.kind if overflow else None,
        machine=here,
        notes=_notes(run, items, url),
        cost=Cost(tokens=tokens, disk_mib=0, most_seconds=request.budget),
    )


def _notes(run: logged.Logged, items: list[Item], url: str) -> list[str]:
    notes = [f"The server's model, settings and build are taken on trust; the log's: {run.build}."]
    if not endpoint.is_this_machine(url):
        notes.append("The server is assumed to run on the logged hardware.")
    if cached := [item for item in items if item.depth]:
        notes.append(f"Not matched: the cached prompt of {counted(len(cached), 'request')}; only new tokens are sent.")
    if len(items) < run.request_count:
        notes.append(f"{len(items)} of the {run.request_count:,} logged requests are replayed.")
    return notes


def _measure(planned: RemotePlan, _: logged.Logged, budget: Budget) -> Evidence:
    sent = endpoint.send(planned.endpoint, planned.timeout_s, planned.jobs, budget)
    answers = [pair for done in sent.passes.get("Requests", []) for pair in zip(planned.items, done, strict=True)]
    found = _overflow([answer for _, answer in answers]) if planned.failure else _timed(planned.items, answers)
    found.notes.append(f"Sent to {planned.endpoint} ({sent.model}), each request beside as many others as in the log.")
    return found


def _overflow(answers: list[endpoint.Answer]) -> Evidence:
    error = next((answer.error for answer in answers if answer.error), None)
    cause = error and ("context_overflow" if re.search(r"context|too (long|large)", error) else "other")
    unfinished = None if any(answer.seconds for answer in answers) else SPENT
    outcome = judge.ending("The prompt", logged="context_overflow", cause=cause, error=error, unfinished=unfinished)
    return Evidence(outcomes=[outcome])


def _timed(items: list[Item], answers: list[tuple[Item, endpoint.Answer]]) -> Evidence:
    passes: evidence.Passes = {}
    for item, answer in answers:
        if answer.seconds:
            figures = Figures(
                prompt_ms=answer.prompt_ms,
                prompt_tokens=answer.prompt_tokens,
                eval_ms=answer.predicted_ms,
                eval_tokens=answer.completion_tokens,
                total_ms=1000 * answer.seconds,
            )
            passes.setdefault(item.name, []).append(figures)
    has_phases = all(figures.prompt_ms for repeats in passes.values() for figures in repeats)
    # A server is sent text, which can be a token off for each request.
    found = evidence.of_passes(items, passes, ("prompt_ms", "eval_ms") if has_phases else ("total_ms",), tokens_off=1)
    if not has_phases:
        found.notes.append("The server gives no timings, so whole requests were timed from outside, waiting included.")
    if errors := [answer.error for _, answer in answers if answer.error]:
        found.other_work.append(f"{counted(len(errors), 'request')} failed. The first: {errors[0]}")
    found.other_work += evidence.other_work(found.facts)
    return found


ENGINE = Engine(
    kinds=("llamacpp",), load=logged.load, takes=lambda _, request: bool(request.endpoint), plan=_plan, measure=_measure
)
