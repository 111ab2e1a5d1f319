"""The engine that sends the load of a logged vLLM or SGLang benchmark to a server that the user names."""

from dataclasses import dataclass, replace
from statistics import median

from logscope.families.serving.tables import LoadTest
from logscope.replay import endpoint, judge, machine
from logscope.replay.engine import Budget, Engine
from logscope.replay.plans import Plan
from logscope.replay.request import NotReplayable, Request
from logscope.replay.results import Evidence, Timed
from logscope.store.reader import Reader
from logscope.tables.core import Run

_MOST_IN_FLIGHT = 512  # each takes a thread and a socket
_MOST_REQUESTS, _MOST_TOKENS = 100_000, 1 << 22
_BUDGET_SHARE = 0.8
_PROGRAMS = {"vllm": "vLLM", "sglang": "SGLang"}


@dataclass(frozen=True)
class Logged:
    run: Run
    tests: list[LoadTest]


@dataclass(frozen=True, kw_only=True)
class Load:
    """Every request has the mean lengths, which is all that a result block gives."""

    name: str
    requests: int
    call: endpoint.Call
    duration_s: float
    output_tokens_per_s: float | None
    total_p50_ms: float | None


@dataclass(kw_only=True)
class LoadPlan(Plan):
    target: endpoint.Target
    loads: list[Load]


def _load(reader: Reader, run: Run, _: Request) -> Logged:
    return Logged(run, reader.of_run(LoadTest, run.run_id))


def _plan(logged: Logged, request: Request) -> LoadPlan:
    changes, program = request.changes({"timeout_s": float}), _PROGRAMS[logged.run.kind]
    if not logged.tests or request.fingerprint:
        raise NotReplayable(
            f"logscope does not start {program}, so its start-up and its failures cannot be replayed, and its log does "
            "not hold each request's lengths. Only the result of a benchmark can be, against --endpoint."
        )
    if not request.endpoint:
        raise NotReplayable(f"logscope does not start {program}; give --endpoint URL to send this benchmark's load.")
    stated = [load for test in logged.tests if (load := _load_of(test))]
    if not stated:
        raise NotReplayable("The benchmark's result lacks its duration, or usable counts of requests and tokens.")
    loads, doubts = _fitting(stated, _BUDGET_SHARE * request.budget)
    timeout_s = changes.get("timeout_s", request.budget)
    plan = LoadPlan(
        mode="endpoint",
        device=None,
        target=endpoint.Target(request.endpoint, timeout_s, request.model_name, logged.run.model),
        loads=loads,
        machine=machine.describe(request.endpoint),
        caveats=[endpoint.ON_TRUST],
        doubts=doubts,
        notes=["Every request has the logged mean lengths. Answers are not streamed, so no first token is timed."],
        tokens=sum(load.requests * (load.call.prompt_tokens + load.call.output_tokens) for load in loads),
    )
    if len(loads) < len(logged.tests):
        plan.notes.append(f"{len(loads)} of the {len(logged.tests)} logged results are replayed; the budget decides.")
    if any(load.call.concurrency > _MOST_IN_FLIGHT for load in loads):
        plan.doubts.append(f"at most {_MOST_IN_FLIGHT} requests are sent at once, and the log had more")
    return plan


def _fitting(stated: list[Load], seconds: float) -> tuple[list[Load], list[str]]:
    """The whole results that fit the time, else a part of the shortest, with the doubt that this raises."""
    loads, left = list[Load](), seconds
    for load in stated:
        if load.duration_s < left:
            loads.append(load)
            left -= load.duration_s
    if loads:
        return loads, []
    shortest = min(stated, key=lambda load: load.duration_s)
    count = max(1, int(shortest.requests * seconds / shortest.duration_s))
    part = replace(shortest, requests=count, duration_s=shortest.duration_s * count / shortest.requests)
    return [part], [f"only {count:,} of the {shortest.requests:,} requests fit the budget"]


def _load_of(test: LoadTest) -> Load | None:
    count = test.requests or 0
    if not (0 < count <= _MOST_REQUESTS and test.input_tokens and test.output_tokens and test.duration_s):
        return None
    prompt, answer = (max(1, round(tokens / count)) for tokens in (test.input_tokens, test.output_tokens))
    gap_s = 1 / test.request_rate if test.request_rate else 0
    call = endpoint.Call(prompt, answer, concurrency=max(1, min(test.max_concurrency or count, count)), gap_s=gap_s)
    load = Load(
        name=f"line {test.line_no}",
        requests=count,
        call=call,
        duration_s=test.duration_s,
        output_tokens_per_s=test.output_tokens_per_s,
        total_p50_ms=test.total_p50_ms,
    )
    return load if prompt + answer <= _MOST_TOKENS else None


def _measure(plan: LoadPlan, logged: Logged, budget: Budget) -> Evidence:
    found, target = Evidence(), plan.target
    for load in plan.loads:
        call = replace(load.call, concurrency=min(load.call.concurrency, _MOST_IN_FLIGHT))
        if budget.left > 0:
            sent = endpoint.send(target, [endpoint.Batch(load.name, [call] * load.requests)], budget)
            found.notes += [f"Sent to {target.url} ({sent.model}); the log's: {logged.run.model or 'not named'}."]
            found.notes += sent.notes
            _add(found, load, sent)
        else:
            found.gaps.append(f"The budget did not reach {load.name}; raise --budget.")
    return found


def _add(found: Evidence, load: Load, sent: endpoint.Sent) -> None:
    answers = sent.answers(load.name)
    seconds = [answer.seconds for answer in answers if answer.seconds]
    found.other_work += endpoint.other_work([(load.call, answer) for answer in answers])
    if len(seconds) < load.requests:
        if not any(answer.error for answer in answers):
            found.gaps.append(f"{len(seconds):,} of {load.requests:,} requests were answered within the budget.")
        return
    read, written = (sum(getattr(a, key) or 0 for a in answers) for key in ("prompt_tokens", "completion_tokens"))
    # At a set rate any server that keeps up takes the same time in all, so a request's own time decides.
    is_paced = load.call.gap_s > 0
    found.timings += [
        Timed("duration_s", load.duration_s, [sent.seconds], load.name, decides=not is_paced),
        Timed("output_tokens_per_s", load.output_tokens_per_s, [written / sent.seconds], load.name),
        Timed("total_p50_ms", load.total_p50_ms, [1000 * median(seconds)], load.name, decides=is_paced),
    ]
    asked = load.requests * load.call.prompt_tokens
    found.facts += judge.exact("input_tokens", asked, read or None, load.requests, load.name)
    if read and abs(read - asked) > load.requests:
        found.other_work.append("The server counts other prompt lengths than were sent, so the work was not the log's.")


ENGINE = Engine(kinds=tuple(_PROGRAMS), load=_load, plan=_plan, measure=_measure)
