"""Lay a run's stages, steps and requests out in time, as the spans of one trace."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import polars as pl

from logscope.runs.summaries import WANTED
from logscope.store.reader import Reader

Row = dict[str, Any]
# By a word of the route, the GenAI conventions' name for it.
_OPERATIONS = {"chat": "chat", "embed": "embeddings", "completion": "text_completion", "generate": "text_completion"}
_REQUEST_COLUMNS = ("outcome", "slot", "queue_ms", "prompt_ms", "total_has_wait", "truncated", "line_no")
_LINES = "(SELECT source_id, line_no, logged_at FROM lines WHERE logged_at IS NOT NULL)"
_QUERIES = {
    "runs": f"""SELECT r.*, epoch(started_at) AS start, path, epoch(modified_at) AS modified, gpu, build,
            last_line, first_clock_s, last_clock_s
        FROM runs r JOIN sources USING (source_id) JOIN run_setups USING (run_id) LEFT JOIN (
            SELECT run_id, epoch(max(logged_at)) AS last_line,
                min(clock_s) AS first_clock_s, max(clock_s) AS last_clock_s
            FROM lines WHERE {WANTED} GROUP BY 1
        ) USING (run_id) WHERE {WANTED}""",
    "stages": f"""SELECT s.*, epoch(a.logged_at) AS start, epoch(b.logged_at) AS "end"
        FROM stages s JOIN runs r USING (run_id)
        LEFT JOIN {_LINES} a ON a.source_id = r.source_id AND a.line_no = s.line_no
        LEFT JOIN {_LINES} b ON b.source_id = r.source_id AND b.line_no = s.end_line_no
        WHERE {WANTED} ORDER BY s.line_no""",
    "steps": f"""SELECT s.*, epoch(a.logged_at) AS "end" FROM steps s JOIN runs r USING (run_id)
        LEFT JOIN {_LINES} a ON a.source_id = r.source_id AND a.line_no = s.line_no
        WHERE {WANTED} ORDER BY s.line_no""",
    "requests": f"SELECT *, epoch(started_at) AS start FROM requests WHERE {WANTED} ORDER BY line_no, start_s, slot",
    "failures": f"FROM findings WHERE {WANTED} AND severity = 'failure' ORDER BY is_root DESC, line_no",
}


@dataclass(frozen=True)
class Failure:
    category: str
    message: str
    attributes: Row = field(default_factory=dict)


@dataclass
class Span:
    key: str  # unique in its run, and the same whenever the run is sent
    parent: str | None
    name: str
    start: float  # seconds from the run's start
    seconds: float | None  # None where the log gives no duration
    is_placed: bool  # False where it is laid after the span before it
    attributes: Row
    error: Failure | None = None
    failures: Sequence[Failure] = ()
    is_request: bool = False

    @property
    def end(self) -> float:
        return self.start + (self.seconds or 0)


@dataclass(frozen=True)
class Trace:
    run: Row
    stages: list[Row]
    steps: list[Row]
    requests: pl.DataFrame  # of which there may be millions
    failures: list[Row]

    def offset(self, moment: float | None) -> float | None:
        return None if moment is None or self.run["start"] is None else moment - self.run["start"]


def run_ids(reader: Reader, since: datetime | None) -> list[str]:
    query = """SELECT run_id FROM unique_runs WHERE $1::TIMESTAMP IS NULL OR started_at >= $1
        OR run_id IN (SELECT run_id FROM requests WHERE started_at >= $1) ORDER BY started_at, run_id"""
    return [run_id for (run_id,) in reader.tuples(query, [since])]


def traces(reader: Reader, wanted: Sequence[str]) -> list[Trace]:
    frames = {name: reader.select(query, [list(wanted)], timeout_s=3600) for name, query in _QUERIES.items()}
    stages, steps, failures = (
        frames[name].rows_by_key("run_id", named=True) for name in ("stages", "steps", "failures")
    )
    return [
        Trace(
            run=run,
            stages=stages.get(run["run_id"], []),
            steps=steps.get(run["run_id"], []),
            requests=frames["requests"].filter(run_id=run["run_id"]),
            failures=failures.get(run["run_id"], []),
        )
        for run in frames["runs"].iter_rows(named=True)
    ]


def children(trace: Trace) -> Iterator[Span]:
    steps: dict[tuple[str | None, int | None], list[Row]] = defaultdict(list)
    for step in trace.steps:
        steps[step["stage"], step["attempt"]].append(step)
    cursor = 0.0
    for stage in trace.stages:
        span = _stage(trace, stage, cursor)
        parts = _steps(trace, steps.pop((stage["name"], stage["attempt"]), []), span.key, span.start)
        if span.seconds is None and parts:
            span.seconds = max(0, max(part.end for part in parts) - span.start)
            span.attributes["logscope.duration_inferred"] = True
        yield from (span, *parts)
        cursor = span.end
    yield from _steps(trace, [step for rest in steps.values() for step in rest], "run", cursor)
    yield from _requests(trace, cursor)


def whole(trace: Trace) -> Span:
    """The run's own span, which holds all the others."""
    run = trace.run
    ends, is_placed = [trace.offset(run["last_line"])], run["start"] is not None
    if run["first_clock_s"] is not None:
        ends.append(run["last_clock_s"] - run["first_clock_s"])
    start, end = 0.0, max((end for end in ends if end is not None), default=None)
    for span in children(trace):  # the request that makes Ollama load a model begins before that run
        start, end, is_placed = min(start, span.start), max(end or 0, span.end), is_placed and span.is_placed
    failures = [_failure(row) for row in trace.failures]
    attributes = {f"logscope.{name}": run[name] for name in ("run_id", "name", "outcome", "line_no", "gpu", "build")}
    return Span(
        key="run",
        parent=None,
        name=f"{run['kind']} run",
        start=start,
        seconds=None if end is None else end - start,
        is_placed=is_placed,
        attributes=attributes | {"log.file.path": run["path"], "gen_ai.request.model": run["model"]},
        error=(failures[0] if failures else Failure("failed", "The run failed."))
        if run["outcome"] == "failed"
        else None,
        failures=failures,
    )


def _failure(finding: Row) -> Failure:
    attributes = {f"logscope.{name}": finding[name] for name in ("fingerprint", "scope", "occurrences", "line_no")}
    return Failure(finding["category"] or finding["kind"], finding["message"], attributes)


def _stage(trace: Trace, stage: Row, cursor: float) -> Span:
    start, end, seconds = trace.offset(stage["start"]), trace.offset(stage["end"]), stage["duration_s"]
    if seconds is None and start is not None and end is not None:
        seconds = max(0, end - start)
    error = None
    if stage["outcome"] in ("failed", "interrupted"):
        causes = (row["category"] for row in trace.failures if row["subject"] == stage["name"] and row["category"])
        category = next(causes, "failed") if stage["outcome"] == "failed" else "interrupted"
        error = Failure(category, stage["error"] or stage["outcome"])
    return Span(
        key=f"stage {stage['name']} {stage['attempt']}",
        parent="run",
        name=stage["name"],
        start=cursor if start is None else start,
        seconds=seconds,
        is_placed=start is not None,
        attributes={f"logscope.{name}": stage[name] for name in ("outcome", "attempt", "retries", "line_no")},
        error=error,
    )


def _steps(trace: Trace, steps: list[Row], parent: str, cursor: float) -> list[Span]:
    """A step is logged when it ends, and a job after the steps inside it."""
    spans: list[Span] = []
    inside_job: list[Span] = []
    for step in steps:
        end = trace.offset(step["end"])
        laid_at = inside_job[-1].end if inside_job and step["name"] != "job" else cursor
        span = Span(
            key=f"step {step['name']} {step['line_no']}",
            parent=parent,
            name=step["name"],
            start=laid_at if end is None else end - step["duration_s"],
            seconds=step["duration_s"],
            is_placed=end is not None,
            attributes={"logscope.line_no": step["line_no"]},
        )
        spans.append(span)
        if step["within_job"]:
            inside_job.append(span)
            continue
        if step["name"] == "job":
            for part in inside_job:
                part.parent = span.key
        inside_job, cursor = [], span.end
    return spans


def _requests(trace: Trace, cursor: float) -> Iterator[Span]:
    for number, request in enumerate(trace.requests.iter_rows(named=True)):
        start, seconds = _request_time(trace, request)
        span = Span(
            key=f"request {number}",
            parent="run",
            name="request",
            start=cursor if start is None else start,
            seconds=seconds,
            is_placed=start is not None,
            attributes=_request_attributes(trace.run, request),
            error=_request_error(request),
            is_request=True,
        )
        cursor = span.end
        yield span


def _request_attributes(run: Row, request: Row) -> Row:
    route = request["route"] or ("completion" if request["output_tokens"] else "")  # llama-server logs no route
    return {
        "gen_ai.provider.name": run["kind"],
        "gen_ai.operation.name": next((name for word, name in _OPERATIONS.items() if word in route), None),
        "gen_ai.request.model": run["model"],
        "gen_ai.usage.input_tokens": request["input_tokens"],
        "gen_ai.usage.cache_read.input_tokens": request["cached_tokens"],
        "gen_ai.usage.output_tokens": request["output_tokens"],
        "http.route": request["route"],
        "http.response.status_code": request["status"],
    } | {f"logscope.{name}": request[name] for name in _REQUEST_COLUMNS}


def _request_error(request: Row) -> Failure | None:
    if request["outcome"] != "failed":  # by the HTTP conventions, a 4xx is no error of the server's span
        return None
    return Failure(str(request["status"] or request["outcome"]), request["error"] or request["outcome"])


def _request_time(trace: Trace, request: Row) -> tuple[float | None, float | None]:
    """Its start and its length, as far as the log gives them."""
    start_s, end_s = request["start_s"], request["end_s"]
    seconds = None if request["total_ms"] is None else request["total_ms"] / 1000
    if start_s is not None and end_s is not None:
        seconds = max(0, end_s - start_s)
    elif end_s is not None:
        start_s = end_s - (seconds or 0)
    start = trace.offset(request["start"])
    if start is None and start_s is not None:
        start = start_s - (trace.run["first_clock_s"] or 0)
    return start, seconds
