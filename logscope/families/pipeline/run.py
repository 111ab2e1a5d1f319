"""One submission: its header, and the attempts of its stages with their steps, requests and errors."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from logscope.diagnose.diagnosis import Diagnosis
from logscope.diagnose.error_rules import Rank, Weight
from logscope.diagnose.incidents import Incident
from logscope.diagnose.rules import End, Rule, is_fatal
from logscope.families.pipeline import losses
from logscope.families.pipeline.header import Header, header_rows
from logscope.families.pipeline.tables import LatencyPoint, StatusChange, StressRequest, Submission
from logscope.runs.handlers import CUT_MARK, Reply, on
from logscope.runs.open_run import OpenRun
from logscope.tables.core import Run, Stage, Step

EMPTY_ERROR = re.compile(r"""[\w.]+(?:\(['"]?(?:None(?:: None)?)?['"]?\))?""")
_STEPS = {"downloaded": "download", "loaded": "load", "saved": "save", "quantized": "quantize"}


@dataclass(slots=True)
class Round:
    """Stress requests, and the summary that the log gives of them as (line, figure) by name."""

    number: int
    requests: list[StressRequest] = field(default_factory=list)
    summary: dict[str, tuple[int, float | None]] = field(default_factory=dict)
    retry_line: int | None = None


@dataclass(slots=True)
class Attempt:
    """One start of a stage, with what happened inside it."""

    stage: Stage
    steps: list[Step] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    retry_lines: list[int] = field(default_factory=list)
    incident: Incident | None = None  # the errors that it ended on
    job_failure: tuple[int, str] | None = None
    retried_error: tuple[int, str] | None = None
    signal: int | None = None

    def jobs(self) -> Iterator[tuple[Step, list[Step]]]:
        """Each job, with the steps inside it."""
        parts: list[Step] = []
        for step in self.steps:
            if step.within_job:
                parts.append(step)
            elif step.name == "job":
                yield step, parts
                parts = []

    @property
    def unanswered(self) -> list[StressRequest]:
        return [request for request in self.rounds[-1].requests if not request.ok] if self.rounds else []


@dataclass(frozen=True, slots=True)
class Mention:
    """A line about a named submission or stage, which may not be this run's."""

    line: int
    name: str
    text: str


def _cause(incident: Incident | None, last_word: str = "") -> tuple[int, str] | None:
    """The line and text of an error that explains more than the pipeline's own message of failure."""
    if not incident or "error" in incident.root.fields:
        return None
    is_death = incident.root.weight >= Weight.GAVE_UP and (not last_word or EMPTY_ERROR.fullmatch(last_word))
    return (incident.root.line, incident.root.text) if incident.root.rank >= Rank.LINE or is_death else None


def stage_failed(end: End) -> bool:
    """A stage's last attempt failed: the pipeline says so, or one of the rules below finds its error fatal."""
    return "failed" in (*end.run.last_outcomes, end.run.outside.stage.outcome)


class PipelineRun(OpenRun):
    own_rules = (Rule(stage_failed, outcome="failed"),)

    def __init__(self, row: Run, previous: OpenRun | None) -> None:
        super().__init__(row, previous)
        self.header: Header = {}
        self.submission: Submission | None = None
        self.points: list[LatencyPoint] = []
        self.attempts: list[Attempt] = []
        self.starts: Counter[str] = Counter()  # by stage
        self.running: list[Attempt] = []
        # Holds what is logged while no stage runs, as at the top of an excerpt.
        self.outside = Attempt(Stage(self.id, self.line, "", 0))
        self.in_body = self.awaits_stage = False
        self.round_count = 0
        self.deployed_line: int | None = None
        self.job_steps: list[Step] = []  # since the last "Processed model"
        self.processed: list[tuple[int, float, list[Step]]] = []
        self.job_names: list[str] = []
        self.no_responses: list[Mention] = []
        self.foreign: list[Mention] = []

    @property
    def current(self) -> Attempt:
        self.in_body = True
        return self.running[-1] if self.running else self.outside

    @on("header_start")
    def on_header_start(self, key: str, value: str | None) -> Reply | None:
        if self.in_body or key in self.header:
            return Reply.NEXT_RUN
        self.header[key] = (self.line, value)
        return None

    @on("header_field")
    def on_header_field(self, key: str, value: str | None) -> Reply | None:
        if self.in_body or not self.header:
            return Reply.DECLINED
        self.header[key] = (self.line, value)
        return None

    @on("header_known")
    def on_header_known(self, known_key: str, value: str | None) -> Reply | None:
        return self.on_header_field(known_key, value)

    @on("submission_record")
    def on_submission_record(self, values: dict[str, Any]) -> Reply | None:
        if self.in_body or self.header:
            return Reply.NEXT_RUN
        self.header = {key: (self.line, value) for key, value in values.items()}
        return None

    @on("stage_announced")
    def on_stage_announced(self) -> None:
        self.awaits_stage = True

    @on("stage_started")
    def on_stage_started(self, name: str) -> None:
        before, self.awaits_stage = self.current, False
        if self.running and (before.unanswered or before.job_failure):
            self._fail(before, None)
        self.starts[name] += 1
        attempt = Attempt(Stage(self.id, self.line, name, self.starts[name]))
        self.attempts.append(attempt)
        self.running = [a for a in self.running if a.stage.name != name] + [attempt]
        self.stage_name = name

    @on("stage_completed")
    def on_stage_completed(self, name: str, seconds: float | None, text: str) -> None:
        # A failure that was only inferred has no end line, and gives way to the logged end.
        started = reversed(self.attempts) if name in self.starts else ()
        attempt = next((a for a in started if a.stage.name == name and a.stage.end_line_no is None), None)
        if attempt is None and not self.attempts and not self.header:
            # An excerpt that begins inside the stage.
            attempt, self.outside = self.current, Attempt(Stage(self.id, self.line, "", 0))
            attempt.stage.name, attempt.stage.attempt, self.starts[name] = name, 1, 1
            self.attempts.append(attempt)
        if attempt is None:
            self.foreign.append(Mention(self.line, name, text))
        else:
            attempt.stage.duration_s = seconds
            self.diagnosis.take()
            self._end(attempt, "succeeded", self.line)

    @on("retrying")
    def on_retrying(self) -> None:
        attempt = self.current
        attempt.stage.retries += 1
        attempt.retry_lines.append(self.line)
        attempt.retried_error = _cause(self.diagnosis.take()) or attempt.job_failure or attempt.retried_error
        attempt.job_failure = None
        if attempt.rounds and attempt.rounds[-1].retry_line is None:
            attempt.rounds[-1].retry_line = self.line

    @on("pipeline_error")
    def on_pipeline_error(self, error: str) -> None:
        follows_signal = not self.running and self.attempts and self.attempts[-1].stage.outcome == "interrupted"
        if follows_signal:
            self.diagnosis.take()
        else:
            self._fail(self.current, (self.line, error.removesuffix(CUT_MARK)))

    @on("signal_received")
    def on_signal_received(self, number: int) -> None:
        for attempt in self.running:
            attempt.signal = number
            self._end(attempt, "interrupted", self.line)

    @on("job_started")
    def on_job_started(self, name: str) -> None:
        self.job_names.append(name)
        self._forget_errors(self.current)
        self.job_steps = []

    @on("job_completed")
    def on_job_completed(self, seconds: float | None, status: str, text: str) -> None:
        attempt = self.current
        self._step("job", seconds, within_job=False)
        if status == "succeeded":
            self._forget_errors(attempt)
        elif not "succeeded".startswith(status):
            attempt.job_failure = (self.line, text)

    @on("service_ready")
    def on_service_ready(self, seconds: float | None) -> None:
        self._step("service_ready", seconds, within_job=False)

    @on(*_STEPS)
    def on_step(self, rule: str, seconds: float | None) -> None:
        self._step(_STEPS[rule], seconds)

    @on("processed")
    def on_processed(self, repo: str, seconds: float | None) -> None:
        self.row.model = self.row.model or repo
        if not self.job_steps:
            self._step("process", seconds)
        elif seconds is not None:
            self.processed.append((self.line, seconds, self.job_steps))
        self.job_steps = []

    @on("no_response")
    def on_no_response(self, name: str, error: str | None) -> None:
        self.no_responses.append(Mention(self.line, name, error or ""))

    @on("status_change")
    def on_status_change(self, name: str, status: str, reason: str | None, text: str) -> None:
        self.in_body = True
        if name != self.header.get("submission_id", (0, name))[1]:
            self.foreign.append(Mention(self.line, name, text))
        else:
            self.row.name = self.row.name or name
            self.rows.append(StatusChange(self.id, self.line, status, reason))
            self.deployed_line = self.deployed_line or (self.line if status == "deployed" else None)

    @on("stress_count", "stress_failed_count")
    def on_stress_count(self, rule: str, number: int) -> None:
        self._summary("requests" if rule == "stress_count" else "failed", number)

    @on("stress_percentile", "stress_mean")
    def on_stress_time(self, seconds: float | None, number: int | None = None) -> None:
        self._summary("mean" if number is None else f"p{number}", seconds)

    @on("stress_answered", "stress_unanswered")
    def on_stress_request(self, rule: str, seconds: float | None = None) -> None:
        rounds, ok = self.current.rounds, rule == "stress_answered"
        if not rounds or rounds[-1].summary or rounds[-1].retry_line:
            self.round_count += 1
            rounds.append(Round(self.round_count))
        request = StressRequest(self.id, self.line, self.stage_name, rounds[-1].number, seconds, ok)
        rounds[-1].requests.append(request)
        self.rows.append(request)

    def _summary(self, name: str, figure: float | None) -> None:
        if rounds := self.current.rounds:
            rounds[-1].summary[name] = (self.line, figure)

    def _step(self, name: str, seconds: float | None, *, within_job: bool = True) -> None:
        if seconds is not None:
            step = Step(self.id, self.line, None, None, name, seconds, within_job)
            self.current.steps.append(step)
            if within_job:
                self.job_steps.append(step)

    def _fail(self, attempt: Attempt, error: tuple[int, str] | None) -> None:
        attempt.incident = self.diagnosis.take()
        cause = _cause(attempt.incident, error[1] if error else "")
        line, attempt.stage.error = cause or error or attempt.job_failure or (None, None)
        self._end(attempt, "failed", line)

    def _forget_errors(self, attempt: Attempt) -> None:
        self.diagnosis.take()
        attempt.job_failure = None

    def on_shutdown(self) -> None:
        """A job's process may end while the pipeline goes on."""

    def _end(self, attempt: Attempt, outcome: str, line: int | None) -> None:
        attempt.stage.outcome, attempt.stage.end_line_no = outcome, line
        self.running = [other for other in self.running if other is not attempt]
        self.stage_name = self.running[-1].stage.name if self.running else None

    def _end_on(self, incident: Incident) -> None:
        """Give the log's last error to the running stage. After a failed stage, it is only from cleaning up."""
        attempt = self.running[-1] if self.running else self.outside
        if self.running or not any(a.stage.outcome in ("failed", "interrupted") for a in (*self.attempts, attempt)):
            attempt.incident = incident
            went_on = self.last_known > incident.last_position  # then the exception did not end the pipeline's process
            if is_fatal(incident, End(self, self.position, has_succeeded=went_on)):
                attempt.stage.error = incident.root.text
                self._end(attempt, "failed", incident.root.line)

    def close(self) -> None:
        for attempt in (*self.running, self.outside):
            if attempt.job_failure:
                self._fail(attempt, None)
        if (left := self.diagnosis.take()) and _cause(left):
            self._end_on(left)
        if self.header:
            self.submission, self.points = header_rows(self.id, self.header)
            self.rows += [self.submission, *self.points]
            self.row.name = self.submission.submission_id or self.row.name
            self.row.model = self.submission.model_repo or self.row.model or self.submission.model_name
            self.row.started_at = self.submission.timestamp or self.row.started_at
            self.has_own_date = self.submission.timestamp is not None
        self.rows += self.outside.steps
        for attempt in self.attempts:
            for step in attempt.steps:
                step.stage, step.attempt = attempt.stage.name, attempt.stage.attempt
            if attempt.stage.duration_s is None:
                attempt.stage.least_s = losses.logged_inside(attempt)
            self.rows += [attempt.stage, *attempt.steps]
        losses.count(self)
        self.rows += self.ledger.rows(self.id, lambda *remedies: " ".join(remedies))
        self.diagnosis = Diagnosis()  # every error is now a stage's, or was passed by one
        self.judge(has_succeeded=self.last_outcomes == {"succeeded"} and not self.awaits_stage)

    @property
    def last_outcomes(self) -> set[str]:
        return set({attempt.stage.name: attempt.stage.outcome for attempt in self.attempts}.values())
