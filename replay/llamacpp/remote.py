"""The engine that sends a llama.cpp run's requests to a server that the user names."""

from dataclasses import dataclass, replace

from logscope.errors import LogscopeError
from logscope.replay import endpoint, machine
from logscope.replay.endpoint import Batch, Call
from logscope.replay.engine import Budget, Engine
from logscope.replay.llamacpp import evidence, hardware, logged, models, plan, work
from logscope.replay.llamacpp.plans import Figures, Item, Measured
from logscope.replay.plans import Plan
from logscope.replay.request import NotReplayable, Request
from logscope.replay.results import Evidence, Outcome


@dataclass(kw_only=True)
class RemotePlan(Plan):
    target: endpoint.Target
    items: list[Item]
    failure: str | None
    load: float | None = None


def _plan(run: logged.Logged, request: Request) -> RemotePlan:
    changes, url, here = plan.changes_of(request), request.endpoint or "", machine.describe(request.endpoint)
    if unusable := set(changes) - {"timeout_s", "prompt_tokens"}:
        raise LogscopeError(f"--set {min(unusable)}: a running server has its own settings; only timeout_s applies")
    overflow = run.failure if run.failure and run.failure.rule == "prompt_too_long" else None
    # What may have brought the logged server down is not sent to the user's.
    items = [item for item in run.requests if item.is_timed or overflow or not run.failure]
    if overflow:
        items = work.with_failure(items, overflow, run.failing_prompt_tokens(changes))
    if run.failure and not overflow and request.fingerprint:
        raise NotReplayable("Of a run's failures, only a prompt that was too long can be sent to an endpoint.")
    notes = [f"The log's build: {run.build}.", *run.notes]
    if request.load:
        items = work.as_load(items, notes, is_server=True)
    if not items:
        raise NotReplayable("The log has no request with token counts to send.")
    differences = _differences(run, here) if endpoint.is_this_machine(url) else []
    timeout_s = changes.get("timeout_s", max(endpoint.DEFAULT_TIMEOUT_S, request.budget / 2))
    left_out = ["the logged failure itself was not replayed"] if run.failure and not overflow else []
    return RemotePlan(
        mode="endpoint",
        device=None,
        target=endpoint.Target(url, timeout_s, request.model_name, run.model_path),
        items=[replace(item, differences=differences) for item in items],
        failure=overflow.kind if overflow else None,
        machine=here,
        notes=notes,
        load=request.load,
        caveats=[endpoint.ON_TRUST, *left_out],
        tokens=sum(item.length for item in items),
    )


def _differences(run: logged.Logged, here: machine.Machine) -> list[str]:
    found = hardware.of_machine(run.hardware, here)
    if run.used_gpu and run.config.gpu and here.gpu and not machine.same_name(run.config.gpu, here.gpu):
        found.append(f"the log's GPU is {run.config.gpu} and this one is {here.gpu}")
    elif run.used_gpu and not here.gpu:
        found.append("the log ran on a GPU, and none is known on this machine")
    return found


def batch_of(items: list[Item], slots: int | None = None, load: float | None = None) -> Batch:
    """A server counts the prompt's pass as its first token."""
    calls = [
        Call(
            prompt_tokens=item.prompt_tokens,
            output_tokens=item.decodes + 1,
            concurrency=item.concurrency,
            cached_tokens=item.depth,
            slot=item.slot % slots if slots and not load and item.slot is not None else item.slot,
            joins=item.joins,
            delay_s=item.delay_s,
            due_s=((item.arrives_s or 0) - (items[0].arrives_s or 0)) / load if load else None,
        )
        for item in items
    ]
    return Batch("Requests", calls)


def measured(items: list[Item], batch: Batch, sent: endpoint.Sent) -> Measured:
    found, answers = Measured(seconds=sent.seconds), sent.answers(batch.name)
    for item, answer in zip(items, answers, strict=False):
        if answer.error:
            found.errors[item.name] = answer.error
            found.overflowed |= answer.overflowed
        elif answer.seconds:
            found.items[item.name] = Figures(
                prompt_ms=answer.prompt_ms,
                prompt_tokens=answer.prompt_n or (answer.prompt_tokens and answer.prompt_tokens - item.depth),
                eval_ms=answer.predicted_ms,
                eval_tokens=answer.completion_tokens and answer.completion_tokens - (0 if item.times_sampling else 1),
                total_ms=1000 * answer.seconds,
            )
    if batch.requests[0].due_s is not None:
        found.seen_ms = _seen_ms([answer for answer in answers if answer.seconds])
    timed = [
        (call, answer) for item, call, answer in zip(items, batch.requests, answers, strict=False) if item.is_timed
    ]
    found.other_work = endpoint.other_work(timed)
    return found


def _seen_ms(answers: list[endpoint.Answer]) -> dict[str, list[float]]:
    """What the server's own timings leave of a request's time is its wait."""
    timed = [(1000 * (a.seconds or 0), a.prompt_ms, a.predicted_ms or 0) for a in answers if a.prompt_ms is not None]
    return {
        "wait_ms": [max(0, total - prompt - generation) for total, prompt, generation in timed],
        "first_token_ms": [total - generation for total, _, generation in timed],
        "total_ms": [1000 * (answer.seconds or 0) for answer in answers],
    }


def _measure(planned: RemotePlan, run: logged.Logged, budget: Budget) -> Evidence:
    batch, url = batch_of(planned.items, load=planned.load), planned.target.url
    sent = endpoint.send(planned.target, [batch], budget)
    done = measured(planned.items, batch, sent)
    # A server is sent text, which can be a token off for each request.
    found = evidence.of_items(planned.items, done, tokens_off=1)
    found.notes += [f"Sent to {url} ({sent.model}), whose memory cannot be seen from here.", *sent.notes]
    if doubt := models.doubt_about(sent.model, run.model_path):
        found.other_work.append(f"The work was not the log's: {doubt}.")
    if planned.failure:
        ended = evidence.of_answers("The prompt", planned.failure, planned.items, done)
        found.outcomes.append(_cut_short(planned.items, done) or ended)
    return found


def _cut_short(items: list[Item], done: Measured) -> Outcome | None:
    """Ollama drops a part of a prompt that does not fit, and answers."""
    for item in items:
        kept = done.items[item.name].prompt_tokens if item.name in done.items else None
        if kept and kept < item.prompt_tokens - 1:
            lengths = f"from {item.prompt_tokens:,} to {kept:,} tokens"
            return Outcome("inconclusive", f"The prompt did not fit here either, but the server cut it {lengths}.")
    return None


ENGINE = Engine(
    kinds=("llamacpp",), load=logged.load, takes=lambda _, request: bool(request.endpoint), plan=_plan, measure=_measure
)
