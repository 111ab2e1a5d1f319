"""Feed a batch's events, in order, to the open runs of their streams."""

import hashlib
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Any

from logscope.families.llamacpp.run import LlamaRun
from logscope.families.logits.run import LogitsRun
from logscope.families.pipeline.run import PipelineRun
from logscope.runs.open_run import OpenRun, Reply
from logscope.tables.core import Run, Source

# The grammars in the order they are tried, each with the family whose runs its lines start.
GRAMMARS: dict[str, type[OpenRun] | None] = {
    "shared/progress": PipelineRun,
    "pipeline/pipeline": PipelineRun,
    "pipeline/mkmlizer": PipelineRun,
    "llamacpp/hints": LlamaRun,
    "llamacpp/failures": LlamaRun,
    "llamacpp/engine": LlamaRun,
    "llamacpp/server": LlamaRun,
    "llamacpp/chatter": LlamaRun,
    "shared/common": None,
}
FAMILIES: tuple[type[OpenRun], ...] = (PipelineRun, LlamaRun, LogitsRun)
# Grammars whose rules share one method.
_SHARED_METHODS = {"llamacpp/hints": "on_hint", "llamacpp/failures": "on_failure"}
# Rules so general that a line counts as recognised only if a run takes it.
_NEED_A_TAKER = ("on_header_known", "on_header_field", "on_csv_row")


@dataclass(frozen=True, slots=True)
class Handler:
    family: type[OpenRun]
    method: Callable[..., Reply | None] | None
    parameters: tuple[str, ...]
    starts_runs: bool


Event = tuple[Handler, tuple[Any, ...]]


@cache
def handler_for(rule: str, grammar: str | None) -> Handler | None:
    """Who takes a rule's events. `grammar` is None for a JSON record."""
    starter = GRAMMARS[grammar] if grammar else None
    starts_runs = starter is not None or grammar is None
    for family in [starter] if starter else FAMILIES:
        method = getattr(family, f"on_{rule}", None) or getattr(family, _SHARED_METHODS.get(grammar or "", ""), None)
        if method:
            parameters = tuple(inspect.signature(method).parameters)[1:]
            return Handler(family, method, parameters, starts_runs and rule not in family.never_first)
    return Handler(starter, None, (), True) if starter else None


@dataclass(slots=True)
class Stream:
    """The lines of one process or service in a source, and its open run of each family."""

    source: Source
    name: str
    runs: dict[type[OpenRun], OpenRun] = field(default_factory=dict)
    current: OpenRun | None = None
    stage: str | None = None
    last_start: tuple[int, int] = (0, 0)  # a line, and how many runs began on it


@dataclass(slots=True)
class Assembly:
    """What one batch's events came to."""

    rows: dict[type, list[Any]] = field(default_factory=lambda: defaultdict(list))
    closed: list[OpenRun] = field(default_factory=list)
    # From this message of this stream on, lines belong to this run and stage.
    marks: list[tuple[int, int, str, str | None]] = field(default_factory=list)
    declined: list[int] = field(default_factory=list)

    def take_rows(self, run: OpenRun) -> None:
        for row in run.rows:
            self.rows[type(row)].append(row)
        run.rows.clear()


def short_hash(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:16]


def assemble(streams: list[Stream], events: Iterable[tuple[int, int, int, datetime | None, Event]]) -> Assembly:
    """Events are (stream, message, line, time, event). The streams are the carry, and are moved on."""
    assembly = Assembly()
    assembly.marks += [(key, -1, s.current.id, s.stage) for key, s in enumerate(streams) if s.current]
    for key, message, line, at, (handler, arguments) in events:
        stream, method = streams[key], handler.method
        run = stream.current
        if method is None and run is not None:
            continue
        if run is None or type(run) is not handler.family:
            if not handler.starts_runs:
                if method and method.__name__ in _NEED_A_TAKER:
                    assembly.declined.append(message)
                continue
            run = stream.runs.get(handler.family) or _begin(stream, handler.family, line, None)
        run.line = line
        if at is not None:
            run.at = at
        if method is not None:
            if reply := method(run, *arguments):
                if reply is Reply.DECLINED:
                    assembly.declined.append(message)
                    continue
                _name_and_close(assembly, stream, run)
                run = _begin(stream, handler.family, line, run)
                run.at = at
                method(run, *arguments)
            run.has_events = True
        if at is not None and run.run.started_at is None:
            run.run.started_at = at
        if run is not stream.current or run.stage_name is not stream.stage:
            stream.current, stream.stage = run, run.stage_name
            assembly.marks.append((key, message, run.id, run.stage_name))
    for stream in streams:
        for run in stream.runs.values():
            assembly.take_rows(run)
    return assembly


def end_stream(assembly: Assembly, stream: Stream) -> None:
    for run in stream.runs.values():
        _name_and_close(assembly, stream, run)


def _name_and_close(assembly: Assembly, stream: Stream, run: OpenRun) -> None:
    run.close()
    run.run.name = run.run.name or stream.source.path.replace("\\", "/").rpartition("/")[2]
    run.rows.append(run.run)
    assembly.take_rows(run)
    assembly.closed.append(run)


def _begin(stream: Stream, family: type[OpenRun], line: int, previous: OpenRun | None) -> OpenRun:
    blank = stream.current
    if blank and not blank.has_events and previous is None:
        # Only a download bar or chatter so far, which was the start of this run and not one of its own.
        del stream.runs[type(blank)]
        row = blank.run
        row.kind = family.kind
    else:
        stream.last_start = (line, stream.last_start[1] + 1 if stream.last_start[0] == line else 0)
        source_id = stream.source.source_id
        run_id = short_hash(source_id, stream.name, *stream.last_start)
        row = Run(run_id, line, source_id, family.kind, stream=stream.name.removeprefix("/") or None)
    run = stream.runs[family] = family(row, previous)
    run.line = line
    return run
