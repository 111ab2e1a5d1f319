"""Feed a batch's events, in order, to the open runs of their streams."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from logscope.runs.family import Family
from logscope.runs.handlers import Reply
from logscope.runs.open_run import OpenRun
from logscope.tables.core import Check, Finding, Run, Source
from logscope.tables.define import short_hash

# A family, its handler if it has one, the handler's arguments, and whether the line may be a run's first.
Event = tuple[Family, Callable[..., Reply | None] | None, tuple[Any, ...], bool]
# The stream, the message's place in the batch, its line, its position in the stream, its date, its clock and its event.
Placed = tuple[int, int, int, int, datetime | None, float | None, Event]


@dataclass(slots=True)
class Stream:
    """The lines of one process or service in a source, and its open run of each kind."""

    source: Source
    name: str
    runs: dict[str, OpenRun] = field(default_factory=dict)
    current: OpenRun | None = None
    stage: str | None = None
    messages: int = 0  # so far, blank ones aside
    first_line: int = 0  # of its first run
    last_start: tuple[int, int] = (0, 0)  # a line, and how many runs began on it


@dataclass(slots=True)
class Assembly:
    """What one batch's events came to."""

    rows: dict[type, list[Any]] = field(default_factory=lambda: defaultdict(list))
    # From this message of this stream on, lines belong to this run and stage.
    marks: list[tuple[int, int, str, str | None]] = field(default_factory=list)
    declined: list[int] = field(default_factory=list)

    def take_rows(self, run: OpenRun) -> None:
        for row in run.rows:
            self.rows[type(row)].append(row)
        run.rows.clear()

    def close(self, stream: Stream, family: Family, position: int) -> None:
        run = stream.runs[family.kind]
        run.last_known, run.position = min(run.position, position), position
        run.close()
        run.run.name = run.run.name or stream.source.path.replace("\\", "/").rpartition("/")[2]
        run.rows.append(run.run)
        self.take_rows(run)
        self.rows[Finding] += family.findings.of(run)
        self.rows[Check] += family.checks.of_run(run)


def process_of(stream: str) -> str:
    """A stream's name without the process id, which each start changes."""
    return re.sub(r"\[[0-9]+\]", "", stream)


def mark_restarts(streams: Iterable[Stream]) -> None:
    """At a source's end: a process that fell silent before another of its name began was replaced by that."""
    latest: dict[tuple[str, str], OpenRun] = {}
    for stream in sorted(streams, key=lambda stream: stream.first_line):
        for kind, run in stream.runs.items():
            before = latest.get(key := (process_of(stream.name), kind))
            if before and before.line < stream.first_line:
                before.restart_line = stream.first_line
            latest[key] = run


def assemble(streams: list[Stream], events: Iterable[Placed]) -> Assembly:
    """The streams are the carry, and are moved on."""
    assembly = Assembly()
    assembly.marks += [(key, -1, s.current.id, s.stage) for key, s in enumerate(streams) if s.current]
    for key, message, line, position, at, clock_s, (family, method, arguments, may_begin) in events:
        stream = streams[key]
        run = stream.runs.get(family.kind)
        if run is None:
            if not may_begin:
                if arguments:  # a line with nothing to read, such as a fence, is known without a run
                    assembly.declined.append(message)
                continue
            run = _begin(stream, family, line, None)
        run.line, run.position = line, position
        if at is not None:
            run.at, run.dated_line = at, line
        if clock_s is not None:
            run.clock_s = clock_s
        if method is not None and (reply := method(run, *arguments)):
            if reply is Reply.DECLINED:
                assembly.declined.append(message)
                continue
            run.next_line = line
            assembly.close(stream, family, position - 1)
            run = _begin(stream, family, line, run)
            run.position, run.at, run.clock_s = position, at, clock_s
            method(run, *arguments)
        if at is not None and run.run.started_at is None:
            run.run.started_at = at
        if run is not stream.current or run.stage_name is not stream.stage:
            stream.current, stream.stage = run, run.stage_name
            assembly.marks.append((key, message, run.id, run.stage_name))
    for stream in streams:
        for run in stream.runs.values():
            assembly.take_rows(run)
    return assembly


def _begin(stream: Stream, family: Family, line: int, previous: OpenRun | None) -> OpenRun:
    stream.last_start = (line, stream.last_start[1] + 1 if stream.last_start[0] == line else 0)
    stream.first_line = stream.first_line or line
    source_id = stream.source.source_id
    run_id = short_hash(source_id, stream.name, *stream.last_start)
    row = Run(run_id, line, source_id, family.kind, stream=stream.name.removeprefix("/") or None)
    run = stream.runs[family.kind] = family.run(row, previous)
    return run
