"""The engine for pipeline runs: bound commands first, then torch or the endpoint."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from logscope.errors import LogscopeError
from logscope.replay import cache, endpoint, machine, supervise
from logscope.replay.engine import Budget, Engine
from logscope.replay.pipeline import evidence, plan
from logscope.replay.pipeline.plans import LENGTHS, Done, Job, Measured, PipelinePlan
from logscope.replay.plans import PLAN_VERSION, from_data
from logscope.replay.results import Evidence

WORKER = Path(__file__).with_name("worker.py")
_MOST_CURVE_PASSES = 3


def _measure(planned: PipelinePlan, logged: plan.Logged, budget: Budget) -> Evidence:
    commands = {job.name: _command(job, budget) for job in planned.jobs if job.kind == "command"}
    if planned.mode == "command":
        measured = Measured(peak_mib=max(done.peak_mib or 0 for done in commands.values()))
    elif planned.endpoint:
        measured = _requests(planned, logged.header.model_repo, budget)
    else:
        measured = _with_torch(planned, budget)
    here = measured.machine or machine.describe(planned.endpoint or ("your command" if commands else "torch"))
    return evidence.of_run(planned, replace(measured, jobs=measured.jobs | commands, machine=here))


def read_result(data: dict[str, Any]) -> tuple[PipelinePlan, Evidence]:
    """What the torch worker wrote on another machine."""
    if from_data(int, data["plan"]["version"]) > PLAN_VERSION:
        raise LogscopeError("its plan is from a newer logscope")
    planned, measured = from_data(PipelinePlan, data["plan"]), from_data(Measured, data)
    if measured.refused:
        raise LogscopeError(f"the worker refused the plan: {measured.refused}")
    return planned, evidence.of_run(planned, measured)


def _with_torch(planned: PipelinePlan, budget: Budget) -> Measured:
    budget.progress("Starting torch")
    limited = replace(planned, memory_mib=planned.memory_mib or machine.usable_memory_mib())
    ending, result = supervise.run_worker(WORKER, limited, budget, limited.memory_mib)
    measured = from_data(Measured, result)
    if measured.refused:
        raise LogscopeError(measured.refused)
    return replace(measured, error=measured.error or ending.trouble, peak_mib=ending.peak_mib)


def _command(job: Job, budget: Budget) -> Done:
    """The log's values reach the command on stdin only, never as arguments."""
    budget.progress(f"{job.name}: running {job.command[0]}")
    with cache.scratch() as scratch:
        try:
            ending = supervise.run(job.command, scratch, budget.left, cwd=job.folder, stdin=json.dumps(job.parameters))
        except OSError as error:
            raise LogscopeError(f"{job.command[0]}, bound to {job.name}: {error.strerror}") from error
    if ending.stopped_for:
        return Done()
    why = f"exit status {ending.code}: {ending.last_line}" if ending.code else None
    return Done([ending.seconds], why, peak_mib=ending.peak_mib, exit_status=ending.code)


def _requests(planned: PipelinePlan, logged_model: str | None, budget: Budget) -> Measured:
    """Send the stress rounds and the curve, and give the answers the shape of the torch worker's result."""
    serving, url = planned.serving, planned.endpoint or ""
    sampling = {key: value for key, value in asdict(serving).items() if key not in LENGTHS}
    if serving.top_k <= 0:
        del sampling["top_k"]
    if serving.best_of > 1:
        sampling["n"] = serving.best_of
    call = endpoint.Call(serving.max_input_tokens, serving.max_output_tokens, sampling=sampling)
    batches = [endpoint.Batch(job.name, [call] * len(job.latencies), 1) for job in planned.jobs if job.rounds]
    sizes = [point.batch_size for job in planned.jobs for point in job.points]
    passes = min(_MOST_CURVE_PASSES, planned.repeats)
    batches += [endpoint.Batch(f"batch {size}", [replace(call, concurrency=size)] * size, passes) for size in sizes]
    target = endpoint.Target(url, planned.timeout_s or endpoint.DEFAULT_TIMEOUT_S, planned.model, logged_model)
    sent = endpoint.send(target, batches, budget)
    jobs = {job.name: _done(sent.answers(job.name)) for job in planned.jobs if job.rounds}
    if sizes:
        jobs[plan.CURVE] = _done(sent.answers(*(f"batch {size}" for size in sizes)))
        by_size = {str(size): _done(sent.answers(f"batch {size}")).samples for size in sizes}
        jobs[plan.CURVE].samples = {size: seconds for size, seconds in by_size.items() if seconds}
    notes, answers = (
        [f"{url} ({sent.model}) stood in for the platform's service.", *sent.notes],
        sent.answers(*sent.passes),
    )
    if any(answer.status == 400 for answer in answers):
        notes.append("If the server has too few slots or too little context, --set best_of or max_input_tokens.")
    if any(answer.choices not in (None, serving.best_of) for answer in answers):
        notes.append(f"Not matched: best_of = {serving.best_of}; the server gave another number of answers.")
    return Measured(jobs, notes=notes, other_work=endpoint.other_lengths([(call, answer) for answer in answers]))


def _done(answers: list[endpoint.Answer]) -> Done:
    errors = [answer.error for answer in answers if answer.error]
    error = f"{len(errors)} of {len(answers)} requests failed; the first: {errors[0]}" if errors else None
    return Done([answer.seconds for answer in answers if answer.seconds], error)


ENGINE = Engine(kinds=("pipeline",), load=plan.load, plan=plan.make, measure=_measure)
