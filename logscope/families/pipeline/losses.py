"""What a submission lost: all of its time if it failed, else its retries and its time in no step."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from logscope.runs.ledger import Reason

if TYPE_CHECKING:
    from logscope.families.pipeline.run import Attempt, PipelineRun

_LEAST_UNACCOUNTED_S = 1
_FIX = "Cure that failure, or check for it in an earlier stage; `logscope explain` gives the cause."
_FIND_OUT = "`logscope explain` says why it was tried again."
_TIME_IT = "Scheduling, the image pull and the upload are not timed: check the job's queue time and log them."


def logged_inside(attempt: "Attempt") -> float | None:
    """The seconds of its jobs, of the steps after the last job, and of its stress requests."""
    last_job = max((step.line_no for step in attempt.steps if step.name == "job"), default=0)
    steps = [step.duration_s for step in attempt.steps if not step.within_job or step.line_no > last_job]
    requests = [request.latency_s or 0 for one in attempt.rounds for request in one.requests]
    return round(sum(steps) + sum(requests), 6) or None


def count(run: "PipelineRun") -> None:
    last = {attempt.stage.name: attempt.stage for attempt in run.attempts}
    if failed := next((stage for stage in last.values() if stage.outcome == "failed"), None):
        # A model that was deployed has served, so its earlier stages are lost only if it is submitted again.
        was_deployed = run.deployed_line is not None and run.deployed_line < failed.line_no
        text = f"The run failed in {failed.name}{', after the model was deployed' * was_deployed}."
        seconds = sum(attempt.stage.duration_s or attempt.stage.least_s or 0 for attempt in run.attempts)
        line = failed.end_line_no or failed.line_no
        run.ledger.lose(Reason("discarded", text, (_FIX,)), line, seconds or None, is_estimate=was_deployed)
        return
    for attempt in run.attempts:
        stage = attempt.stage
        retried = Reason("retry", f"{stage.name} was tried again.", (_FIND_OUT,))
        if stage is not last[stage.name] and stage.outcome != "succeeded":
            run.ledger.lose(retried, stage.line_no, stage.least_s)
            continue
        for line, tried_s in _retries(attempt):
            run.ledger.lose(retried, line, tried_s)
        for job, parts in attempt.jobs():
            missing = job.duration_s - sum(part.duration_s for part in parts)
            if parts and missing >= _LEAST_UNACCOUNTED_S and job.line_no > max(attempt.retry_lines, default=0):
                reason = Reason("unaccounted", f"Time of the {stage.name} job is in no logged step.", (_TIME_IT,))
                run.ledger.lose(reason, job.line_no, missing)


def _retries(attempt: "Attempt") -> Iterator[tuple[int, float | None]]:
    """Each retry's line, and what the try before it logged."""
    timed = [(step.line_no, step.duration_s) for step in attempt.steps if not step.within_job]
    timed += [(request.line_no, request.latency_s or 0) for one in attempt.rounds for request in one.requests]
    left_s = attempt.stage.duration_s or float("inf")  # requests that were sent at once add up to more than this
    for start, end in zip([0, *attempt.retry_lines], attempt.retry_lines, strict=False):
        seconds = min(left_s, sum(seconds for line, seconds in timed if start < line < end))
        left_s -= seconds
        yield end, seconds or None
