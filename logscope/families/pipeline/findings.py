"""Findings of a pipeline run."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from logscope.diagnose.error_rules import Weight
from logscope.diagnose.findings import Found, RuleSet, counted, quote
from logscope.diagnose.fingerprint import shape_of
from logscope.diagnose.shapes import SHAPES
from logscope.families.pipeline.run import EMPTY_ERROR, Attempt, Mention, PipelineRun
from logscope.runs.failures import advice_for, category

RULES = RuleSet(scope="stage")
# A job's answer of 500 is not a request that this run served.
CHANGED_ERRORS = [replace(SHAPES[name], weight=Weight.NONE, is_request=False) for name in ("http_5xx", "error_body")]
UNACCOUNTED_SHARE = 0.3
UNACCOUNTED_SECONDS = 30

_WORKS_ON_WEIGHTS = re.compile("(?i)izer|quant|upload|download")
_ADVICE = {
    "oom": "Submit a smaller model, or lower max_input_tokens or best_of.",
    "timeout": "Check that the service is up and answers in time, then submit again.",
    "disk_full": "Free disk space on the job's node, or submit a smaller model.",
    "gated_repository": "Check that model_repo exists and that the platform may read it.",
    "unknown_repository": "Check that model_repo exists and that the platform may read it.",
}


def _failures(run: PipelineRun) -> Iterator[tuple[list[Attempt], bool]]:
    """Each stage's failed attempts, and whether a later attempt made up for them."""
    by_name = defaultdict(list)
    for attempt in (*run.attempts, run.outside):
        by_name[attempt.stage.name].append(attempt)
    for attempts in by_name.values():
        if failed := [attempt for attempt in attempts if attempt.stage.outcome == "failed"]:
            yield failed, attempts[-1].stage.outcome != "failed"


@RULES.rule("stage_error", "failure")
def stage_error(run: PipelineRun) -> Iterator[Found]:
    """A stage ended in an error. It is a warning where a later attempt of the stage did not fail."""
    for failed, recovered in _failures(run):
        first = failed[0].stage
        if failed[0].unanswered or first.error is None or first.end_line_no is None:
            continue
        tries = sum(attempt.stage.retries + 1 for attempt in failed)
        how_often = (
            f" in {'' if recovered else 'all '}{tries} tries over {counted(len(failed), 'attempt')}"
            if tries > 1
            else ""
        )
        message = f"{first.name or 'The pipeline'} failed{how_often}: {quote(first.error).rstrip('.:')}."
        incident = failed[0].incident
        cause = incident.most_specific.rule if incident else None
        advice = _ADVICE.get(cause.name) or _ADVICE.get(cause.kind) if cause else None
        if cause and cause.kind == "oom" and (failed[0].job_failure or _WORKS_ON_WEIGHTS.search(first.name)):
            advice = "This stage loads the whole model, whatever the request's settings: submit a smaller model."
        elif incident and cause and category(cause) != "other":
            advice = advice or advice_for(incident)
        is_empty = EMPTY_ERROR.fullmatch(first.error) or failed[0].job_failure == (first.end_line_no, first.error)
        if is_empty and not advice:
            message += " The error carries no cause, so this log does not hold it."
            advice = "Read the stage's own logs for that time, and have it log the exception it catches."
        lines = [line for a in failed for line in (a.stage.end_line_no, a.job_failure and a.job_failure[0]) if line]
        if incident and incident.root.line == first.end_line_no:
            lines += [line for line in (incident.most_specific.line, incident.root.second_line) if line]
        yield Found(
            first.end_line_no,
            message + (" A later attempt followed." if recovered else ""),
            advice or "Fix what the error names, then submit again.",
            lines,
            subject=first.name or None,
            signature=f"{first.name} {shape_of(first.error)}",
            severity="warning" if recovered else None,
            category=category(cause) if cause and category(cause) != "other" else None if is_empty else "other",
            occurrences=len(failed),
        )


@RULES.rule("stress_failed", "failure")
def stress_failed(run: PipelineRun) -> Iterator[Found]:
    """A stage failed with requests unanswered; inferred where it just never ends and another begins."""
    for failed, recovered in _failures(run):
        stage, unanswered = failed[0].stage, failed[0].unanswered
        if unanswered:
            ending = (
                f"and failed: {quote(stage.error)}" if stage.error else "and never ended before the next stage began"
            )
            yield Found(
                unanswered[0].line_no,
                f"{stage.name or 'The stress check'} left {len(unanswered)} of {len(failed[0].rounds[-1].requests)} "
                f"requests unanswered {ending}. The log does not say why the service was silent.",
                "Read the inference service's logs for a crash or a timeout; lower best_of or max_input_tokens.",
                [request.line_no for request in unanswered] + [stage.end_line_no or unanswered[0].line_no],
                inferred=stage.error is None,
                category=category(failed[0].incident.most_specific.rule) if failed[0].incident else None,
                subject=stage.name or None,
                severity="warning" if recovered else None,
            )


@RULES.rule("stage_error")
def unfinished_exception(run: PipelineRun) -> Iterator[Found]:
    """A stage went on after an error, and the log stops before it shows what became of the stage."""
    for attempt in run.attempts:
        if attempt.stage.outcome == "incomplete" and attempt.incident:
            line, error = attempt.incident.root.line, attempt.incident.root.text
            message = f"{attempt.stage.name} met an error, and the log stops before its outcome: {quote(error)}"
            yield Found(
                line, message, "Fetch the rest of the log.", subject=attempt.stage.name, signature=shape_of(error)
            )


@RULES.rule("interrupted")
def interrupted(run: PipelineRun) -> Iterator[Found]:
    """A signal stopped a stage."""
    successes = {a.stage.name: a.stage.attempt for a in run.attempts if a.stage.outcome == "succeeded"}
    for attempt in run.attempts:
        stage = attempt.stage
        if stage.outcome == "interrupted" and stage.end_line_no:
            sequel = f"attempt {successes[stage.name]} succeeded" if stage.name in successes else "no attempt succeeded"
            yield Found(
                stage.end_line_no,
                f"{stage.name} was interrupted by signal {attempt.signal} in attempt {stage.attempt}; {sequel}.",
                "The signal came from outside: look for a restart or an eviction of the worker at that time.",
                subject=stage.name,
                signature=stage.name,
            )


@RULES.rule("retried")
def retried(run: PipelineRun) -> Iterator[Found]:
    """A stage had to retry. Stress rounds retried with no failed request point to latency."""
    for attempt in run.attempts:
        stage = attempt.stage
        if not stage.retries or stage.outcome == "failed":
            continue
        rounds = [r for r in attempt.rounds if r.retry_line]
        requests = [request for r in rounds for request in r.requests]
        unanswered = [request.line_no for request in requests if not request.ok]
        found = Found(attempt.retry_lines[0], "", None, attempt.retry_lines, subject=stage.name, signature=stage.name)
        if requests and not unanswered:
            slowest = max(requests, key=lambda request: request.latency_s or 0)
            found.message = (
                f"{stage.name} retried {counted(len(rounds), 'round')} with no failed request, so latency is the "
                f"likely reason; the slowest request took {slowest.latency_s or 0:.1f} s."
            )
            found.advice = "Lower best_of, max_input_tokens or max_output_tokens, or check the service's load."
            found.evidence, found.inferred = [*attempt.retry_lines, slowest.line_no], True
        else:
            reason = f" after {counted(len(unanswered), 'unanswered request')}" if unanswered else ""
            found.message = f"{stage.name} retried {counted(stage.retries, 'time')}{reason}."
            if attempt.retried_error:
                found.message += f" The last error was: {quote(attempt.retried_error[1])}"
                found.evidence = [*attempt.retry_lines, attempt.retried_error[0]]
        yield found


@RULES.rule("unaccounted_time")
def unaccounted_time(run: PipelineRun) -> Iterator[Found]:
    """Over 30% of a job that succeeded, and over 30 s, is in no logged step."""
    for attempt in run.attempts:
        for job, parts in attempt.jobs():
            missing = job.duration_s - sum(part.duration_s for part in parts)
            is_large = missing > max(UNACCOUNTED_SECONDS, UNACCOUNTED_SHARE * job.duration_s)
            if parts and is_large and attempt.stage.outcome == "succeeded":
                yield Found(
                    job.line_no,
                    f"{missing:.1f} s of the {job.duration_s:.2f} s {attempt.stage.name} job, "
                    f"{missing / job.duration_s:.0%}, is in no logged step.",
                    "Scheduling, the image pull and the upload are not timed: check the job's queue time and log them.",
                    [part.line_no for part in parts],
                    subject=attempt.stage.name,
                    signature=attempt.stage.name,
                )


def _is_own(run: PipelineRun, mention: Mention) -> bool:
    as_job = mention.name.replace("_", "-").replace("--", "-")
    return mention.name == run.row.name or any(name.startswith(f"{as_job}-") for name in run.job_names)


@RULES.rule("foreign_line", "note")
def foreign_request(run: PipelineRun) -> Iterator[Found]:
    """A line reports that another submission did not answer. `subject` holds its name."""
    for mention in run.no_responses:
        if not _is_own(run, mention):
            what = "timed out" if "timed out" in mention.text else "did not answer"
            yield Found(
                mention.line,
                f"Another submission, {mention.name}, {what}; not this run's failure.",
                subject=mention.name,
            )


@RULES.rule("foreign_line", "note")
def foreign_event(run: PipelineRun) -> Iterator[Found]:
    """The end of a stage that this run never started, or another submission's status."""
    for mention in run.foreign:
        yield Found(mention.line, f"This line belongs to another run: {quote(mention.text)}", subject=mention.name)


@RULES.rule("no_response")
def no_response(run: PipelineRun) -> Iterator[Found]:
    """This submission's own service did not answer a request."""
    if own := [mention for mention in run.no_responses if _is_own(run, mention)]:
        yield Found(
            own[0].line,
            f"This submission's service failed to answer {counted(len(own), 'request')}: {quote(own[0].text)}",
            "Read the inference service's logs for that time.",
            [mention.line for mention in own[:10]],
        )
