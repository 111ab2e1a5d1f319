"""Tables that every family of logs shares."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

from logscope.tables.define import Json, table


@dataclass(slots=True)
class Row:
    run_id: Annotated[str, "The run this row belongs to."]
    line_no: Annotated[int, "The line that gave the row, from 1."]


@table("sources")
class Source:
    """One row per ingested file, or set of rotated files. An overwritten file is a new source beside the old."""

    source_id: Annotated[str, "Hash of its first path and generation; it stays when rotation renames the file."]
    path: Annotated[str, "Absolute path; `archive!/member` inside an archive; `<stdin>` for standard input."]
    generation: Annotated[int, "0 for the first content seen at this path, then 1, 2, ..."]
    sha256: Annotated[str, "Hash of the bytes, after unpacking."] = ""
    size_bytes: Annotated[int, "Size after unpacking."] = 0
    modified_at: Annotated[datetime | None, "The file's modification time, UTC."] = None
    file_stamp: Annotated[str | None, "Size, times and inode: lets an unchanged file be skipped unread."] = None
    line_count: Annotated[int, "Lines stored."] = 0
    unrecognised_lines: Annotated[int, "Lines that no rule matched."] = 0
    ends_in_newline: Annotated[bool, "False where the last line may be cut short."] = True
    notice: Annotated[str | None, "What was in doubt, or had to be repaired, in the way the file was saved."] = None
    encoding: Annotated[str | None, "As given with --encoding; NULL where it was detected."] = None
    parts: Annotated[Json | None, "A rotated log's files, oldest first: path, size_bytes, sha256, first_line_no."] = (
        None
    )
    prefix_hashes: Annotated[list[int] | None, "Hashes of its first 256, 512, 1024, ... bytes."] = None
    contained_in: Annotated[str | None, "A longer source that begins with all of this one."] = None
    zone: Annotated[str | None, "The time zone of its stamps that name none; NULL if it has no such stamp."] = None
    zone_from: Annotated[str | None, "What gave the zone: option, log, machine or file date."] = None
    last_logged_at: Annotated[datetime | None, "Its latest stamp, UTC."] = None
    is_year_guessed: Annotated[bool, "True where its stamps have no year, and no line above them has one."] = False
    guessed_end: Annotated[datetime | None, "Its last date, if its path or its neighbours gave the year."] = None


@table("arrivals")
class Arrival:
    """One row per group of lines with no date that `ingest --watch` saw arrive."""

    source_id: Annotated[str, "The file."]
    first_line_no: Annotated[int, "The first of the lines."]
    last_line_no: Annotated[int, "The last."]
    arrived_at: Annotated[datetime, "When they were written, UTC."]


@table("lines")
class Line:
    """One row per line. Only LF ends a line, and one line may hold several events."""

    source_id: Annotated[str, "The file."]
    line_no: Annotated[int, "From 1, as an editor counts."]
    text: Annotated[str, "Decoded, prefixes intact; without NUL bytes and the line ending."]
    run_id: Annotated[str | None, "NULL above the first run."] = None
    rule: Annotated[str | None, "The grammar rule that matched; NULL if unrecognised."] = None
    logged_at: Annotated[datetime | None, "UTC. From a prefix, or else when `--watch` saw the line arrive."] = None
    level: Annotated[str | None, "From a prefix: DEBUG, INFO, WARNING, ERROR, ..."] = None
    clock_s: Annotated[float | None, "A time with no date: seconds since the process began, or since midnight."] = None


@table("runs")
class Run(Row):
    """One row per submission, model load, bench file or logits file."""

    source_id: Annotated[str, "The file."]
    kind: Annotated[str, "Its family, such as pipeline or llamacpp."]
    name: Annotated[str | None, "The submission id, else the model's name, else the file's."] = None
    model: Annotated[str | None, "Repository or model file."] = None
    outcome: Annotated[str, "succeeded, failed or incomplete."] = "incomplete"
    started_at: Annotated[datetime | None, "UTC. The header's timestamp, else the first in the log."] = None
    stream: Annotated[str | None, "The service, pod or process named by the lines' prefix."] = None
    decided_by: Annotated[str | None, "The rule that gave the outcome."] = None
    parent_run_id: Annotated[str | None, "The host's run, for an engine that a host started."] = None
    date_inferred: Annotated[bool, "True where the date or its year is not from the log's own lines."] = False
    exit_status: Annotated[int | None, "From `logscope run`; a death by signal N is 128+N."] = None
    peak_rss_mib: Annotated[float | None, "From `logscope run`: the most memory that its processes held."] = None


@table("captured_facts")
class CapturedFact(Row):
    """One row per fact that `logscope run` wrote down at a program's start."""

    name: Annotated[str, "Such as command, environment, cpu, gpu, driver, version, cgroup_limit_mib or probe_ms."]
    value: Annotated[str, "As text, with secrets masked."]


@table("memory_samples")
class MemorySample(Row):
    """One row each time that the memory of a program under `logscope run` has changed by 5%."""

    logged_at: Annotated[datetime | None, "When, UTC."]
    rss_mib: Annotated[float | None, "Resident, of all its processes together."]
    gpu_mib: Annotated[float | None, "On NVIDIA's GPUs."]


@table("stages")
class Stage(Row):
    """One row per start of a pipeline stage, or per phase of a serving engine's start-up."""

    name: Annotated[str, "The stage."]
    attempt: Annotated[int, "The nth start of that name in the run."]
    outcome: Annotated[str, "succeeded, failed, interrupted or incomplete."] = "incomplete"
    duration_s: Annotated[float | None, "As logged, or between a phase's timestamps; NULL unless it completed."] = None
    retries: Annotated[int, "Retries inside this attempt."] = 0
    error: Annotated[str | None, "A dead job's exception, else the pipeline's error."] = None
    end_line_no: Annotated[int | None, "The line of its end, error or signal."] = None
    least_s: Annotated[float | None, "With no duration: what its jobs, steps and requests logged."] = None


@table("steps")
class Step(Row):
    """One row per timed part of a stage. A job contains the steps logged before it."""

    stage: Annotated[str | None, "The stage."]
    attempt: Annotated[int | None, "The stage's attempt."]
    name: Annotated[str, "Such as download, quantize, job, weights, compile or unaccounted."]
    duration_s: Annotated[float, "As logged."]
    within_job: Annotated[bool, "True for a part of the stage's job."]


@table("http_requests")
class HttpRequest(Row):
    """One row per request line of a server, Ollama or LM Studio."""

    method: Annotated[str | None, "GET, POST, ..."]
    path: Annotated[str | None, "The route."]
    status: Annotated[int | None, "HTTP status."]
    duration_ms: Annotated[float | None, "Only Ollama logs it."]
    logged_at: Annotated[datetime | None, "When it was logged."]


@table("requests")
class Request(Row):
    """One row per inference request of any server, however it ended. Health checks are none."""

    outcome: Annotated[str, "ok, refused (4xx), failed, cancelled or unfinished."] = "unfinished"
    status: Annotated[int | None, "HTTP status, where the log gives it or the error fixes it."] = None
    error: Annotated[str | None, "Why it was refused or failed."] = None
    slot: Annotated[int | None, "The server's slot."] = None
    start_s: Annotated[float | None, "Its arrival on the run's clock if logged, else when a slot took it."] = None
    end_s: Annotated[float | None, "Its end. The run's clock is `lines.clock_s`, else seconds since its start."] = None
    started_at: Annotated[datetime | None, "When it began, where the log has dates."] = None
    queue_ms: Annotated[float | None, "Waiting for a slot; only a verbose log shows it."] = None
    prompt_ms: Annotated[float | None, "Reading the prompt. The time to the first token is this and the wait."] = None
    total_ms: Annotated[float | None, "In all; see total_has_wait."] = None
    input_tokens: Annotated[int | None, "Prompt tokens, cached ones included."] = None
    cached_tokens: Annotated[int | None, "Prompt tokens reused from the cache."] = None
    output_tokens: Annotated[int | None, "Tokens generated."] = None
    generation_ms: Annotated[float | None, "Generating."] = None
    total_has_wait: Annotated[bool | None, "Whether total_ms includes the wait, as a client's figure does."] = None
    full_ms: Annotated[float | None, "If it took the last free slot, how long all stayed busy; else 0."] = None
    truncated: Annotated[bool | None, "Whether the server cut the prompt or the answer to fit the context."] = None
    task: Annotated[int | None, "The server's task id."] = None
    route: Annotated[str | None, "The HTTP path, where the log ties one to it."] = None
    end_line_no: Annotated[int | None, "The line of its timings, error or end."] = None
    likely_queue_ms: Annotated[float | None, "An estimate of the wait for a slot, where it is not logged."] = None
    load_ms: Annotated[float | None, "The part of total_ms in which its model was being loaded."] = None
    held_ms: Annotated[float | None, "The part of generation_ms in which others' prompts were read."] = None
    held_by_tokens: Annotated[int | None, "The longest of those prompts."] = None


@table("progress_frames")
class ProgressFrame(Row):
    """One row per progress-bar frame."""

    stage: Annotated[str | None, "The pipeline stage that was running."] = None
    label: Annotated[str | None, "The bar's label."] = None
    done: Annotated[int | None, "Items or bytes done."] = None
    total: Annotated[int | None, "Items or bytes in all."] = None
    unit: Annotated[str | None, "What is counted: `it` or `B`."] = None
    elapsed_s: Annotated[float | None, "Time on the bar's clock."] = None
    rate_per_s: Annotated[float | None, "Items or bytes a second; s/it is inverted."] = None


@table("findings")
class Finding(Row):
    """One row per thing a user should know."""

    severity: Annotated[str, "failure, warning or note."]
    kind: Annotated[str, "The class of problem, such as oom or stall."]
    rule: Annotated[str, "The rule that found it; docs/findings.md lists them."]
    message: Annotated[str, "What happened."]
    advice: Annotated[str | None, "What to change."]
    fingerprint: Annotated[str, "Equal for the same problem, whatever its names, paths and numbers."]
    evidence: Annotated[list[int], "Lines that show it."]
    inferred: Annotated[bool, "True where the log suggests it and does not say it."]
    subject: Annotated[str | None, "The stage, or the other submission, that it is about."]
    scope: Annotated[str, "What it befell: process, stage or request."] = "process"
    is_root: Annotated[
        bool, "True for one failure of a run: the first of the process or a stage, else of a request."
    ] = False
    category: Annotated[str | None, "The error underneath, such as oom, missing_file or timeout."] = None
    occurrences: Annotated[int, "How often it happened; a follow-on error is no second time."] = 1
    fix: Annotated[Json | None, "The settings that the advice changes, by their names in the family's table."] = None
    other_fixes: Annotated[Json | None, "Likewise for each further remedy, in their order."] = None

    @property
    def fixes(self) -> list[dict[str, Any]]:
        """The settings of all its remedies, in their order."""
        return [json.loads(self.fix), *json.loads(self.other_fixes or "[]")] if self.fix else []


@table("time_spent")
class TimeSpent(Row):
    """One row per sort of work that is in no stage. Requests that overlap each count their own time."""

    name: Annotated[str, "start-up, reloads, waiting, prompts, generation, or requests where no phases are logged."]
    seconds: Annotated[float, "In the whole run."] = 0
    occurrences: Annotated[int, "How often it was done."] = 0
    untimed: Annotated[int, "How many of those the log gives no time for."] = 0


@table("losses")
class Loss(Row):
    """One row per reason for which a run lost time, at its dearest instance. No second is in two rows."""

    cause: Annotated[str, "queue, held_up, cache_miss, reload, discarded, retry, stall or unaccounted."]
    seconds: Annotated[float | None, "NULL where the log does not give the time."]
    is_estimate: Annotated[bool, "True where the time is worked out, and not logged."]
    reason: Annotated[str, "What happened."]
    advice: Annotated[str | None, "What would save it."] = None
    occurrences: Annotated[int, "How often."] = 1
    tokens: Annotated[int | None, "For a cache miss, the tokens that were read again."] = None


@table("checks")
class Check(Row):
    """One row per figure derived again from the log."""

    name: Annotated[str, "The check; docs/findings.md lists them."]
    logged: Annotated[float | None, "The log's figure; a date is given as YYYYMMDD."]
    derived: Annotated[float | None, "What the log's other figures make it."]
    verdict: Annotated[str, "ok, mismatch or unverifiable."]


@table("replays")
class Replay:
    """One row per replay."""

    replay_id: Annotated[str, "Random id."]
    run_id: Annotated[str, "The run that was replayed."]
    replayed_at: Annotated[datetime, "When it was stored, UTC."]
    mode: Annotated[str | None, "model, twin, proxy, endpoint or command; NULL if nothing could run."]
    device: Annotated[str | None, "cpu, or the GPU's back end, such as cuda or metal."]
    verdict: Annotated[str, "The overall verdict; docs/replay.md lists them."]
    plan: Annotated[Json, "What the worker was told to do."]
    result: Annotated[Json, "As `replay --format json` prints it."]
    source_id: Annotated[str | None, "The run's file."] = None
    line_no: Annotated[int | None, "A line inside the run, by which it is found again should its id move."] = None


@table("tunings")
class Tuning:
    """One row per result of `tune` or `bisect`."""

    tuning_id: Annotated[str, "Random id."]
    run_id: Annotated[str, "The run whose work was tried."]
    tuned_at: Annotated[datetime, "When it was stored, UTC."]
    kind: Annotated[str, "tune or bisect."]
    result: Annotated[Json, "As the command prints it with `--format json`."]
    source_id: Annotated[str | None, "The run's file."] = None
    line_no: Annotated[int | None, "A line inside the run, by which it is found again should its id move."] = None


@table("notes")
class Note(Row):
    """One row per note that a user put on a failure. It is shown with every failure of its fingerprint."""

    note_id: Annotated[str, "Random id."]
    source_id: Annotated[str, "The file of the failure that it holds on to, should the fingerprint change."]
    fingerprint: Annotated[str, "The failure's group."]
    text: Annotated[str, "What the user wrote."]
    noted_at: Annotated[datetime, "When it was written, UTC."]


@table("grammars")
class UserGrammar:
    """One row per grammar added with `ingest --grammar`."""

    name: Annotated[str, "The file's name; adding it again replaces it."]
    text: Annotated[str, "The grammar."]


@table("custom_events")
class CustomEvent:
    """One row per line matched by a rule of an added grammar."""

    source_id: Annotated[str, "The file."]
    line_no: Annotated[int, "The line."]
    run_id: Annotated[str | None, "The run that the line falls in, if any."]
    rule: Annotated[str, "The rule's name."]
    fields: Annotated[Json, "The rule's fields."]


TABLES = (
    Source,
    Arrival,
    Line,
    Run,
    CapturedFact,
    MemorySample,
    Stage,
    Step,
    HttpRequest,
    Request,
    ProgressFrame,
    Finding,
    TimeSpent,
    Loss,
    Check,
    Replay,
    Tuning,
    Note,
    UserGrammar,
    CustomEvent,
)
