"""Feed a batch's events, in order, to the open runs of their streams."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from operator import itemgetter
from typing import Any

from logscope.parse.supervisors import process_of
from logscope.runs.family import Family
from logscope.runs.handlers import Reply
from logscope.runs.hosts import MOST_ENGINES, host_and_address, reported_engine
from logscope.runs.open_run import OpenRun
from logscope.tables.core import Check, Finding, Run, Source
from logscope.tables.define import short_hash

# A family, its handler's part and method if it has one, their arguments, and whether the line may be a run's first.
Event = tuple[Family, str, Callable[..., Reply | None] | None, tuple[Any, ...], bool]
# The stream, the message's place in the batch, its line, its position in the stream, its date, its clock and its event.
Placed = tuple[int, int, int, int, datetime | None, float | None, Event]
# A process seems dead once this many others of its name have started since its last line. A wrong guess costs a
# second parse, and each start that stays open is rewritten by every append.
STARTS_UNTIL_DEAD = 16


class StillAlive(Exception):
    """A process whose runs were closed has printed again, so the source must be parsed from its start."""


@dataclass(slots=True)
class Stream:
    """The lines of one process or service in a source, and its open run of each kind."""

    source: Source
    name: str
    runs: dict[str, OpenRun] = field(default_factory=dict)
    current: OpenRun | None = None
    stage: str | None = None
    messages: int = 0  # so far, blank ones aside
    last_line: int = 0
    first_lines: dict[str, int] = field(default_factory=dict)  # where its first run of each kind began
    next_starts: dict[str, int] = field(default_factory=dict)  # by kind, where the next process of its name began
    last_start: tuple[int, int] = (0, 0)  # a line, and how many runs began on it
    first_date: tuple[int, datetime] | None = None  # and its line
    debug_line: int | None = None  # its first at that level
    host: "Stream | None" = None  # for an engine's stream
    engines: dict[str, OpenRun] = field(default_factory=dict)  # for a host's stream, by address; the oldest first


@dataclass(slots=True)
class Assembly:
    """The rows that one batch's events gave, and the run that each of its lines belongs to."""

    rows: dict[type, list[Any]] = field(default_factory=lambda: defaultdict(list))
    # From this message of this stream on, lines belong to this run and stage.
    marks: list[tuple[int, int, str, str | None]] = field(default_factory=list)
    declined: list[int] = field(default_factory=list)

    def take_rows(self, run: OpenRun) -> None:
        for row in run.rows:
            self.rows[type(row)].append(row)
        run.rows.clear()

    def close(self, stream: Stream, family: Family, position: int, kept: Collection[OpenRun] = ()) -> None:
        """Close the stream's runs of this family, but for those that are `kept`."""
        latest = stream.runs[family.kind]
        for run in (*latest.beside, latest):
            if run in kept:
                continue
            run.last_known = run.position = min(run.position, position)
            if not run.next_line:
                run.position = position
            run.is_verbose = stream.debug_line is not None and stream.debug_line <= run.line
            run.close()
            run.row.name = run.row.name or stream.source.path.replace("\\", "/").rpartition("/")[2]
            if stream.first_date and run.row.line_no == min(stream.first_lines.values()):
                line, date = stream.first_date  # a program that dies early may print its only date on any line
                run.row.started_at = run.row.started_at or (date if line < (run.next_line or line + 1) else None)
            run.row.date_inferred = stream.source.is_year_guessed and bool(run.row.started_at) and not run.has_own_date
            run.rows.append(run.row)
            self.take_rows(run)
            self.rows[Finding] += family.findings.of(run)
            self.rows[Check] += family.checks.of_run(run)

    def hand_over(self, stream: Stream, family: Family, line: int, position: int) -> OpenRun:
        """Begin the stream's next run on this line. `position` is that of the message before it."""
        previous = stream.runs[family.kind]
        previous.next_line, previous.position = line, position
        kept = () if previous.is_followed_by_a_command else previous.outliving()
        self.close(stream, family, position, kept)
        run = _begin(stream, family, line, previous)
        run.beside = kept
        return run


def take_finished(streams: dict[str, Stream], dead: set[str] | None, *, is_last: bool) -> list[Stream]:
    """Remove from a source's streams those whose runs are to be closed now, and return them.

    At the source's end, that is all of them. Before it, it is the processes that seem dead, whose names are added to
    `dead`; with None, all stay open. Closing early changes no row, unless such a process prints again.
    """
    if dead and not dead.isdisjoint(streams):
        raise StillAlive
    processes = defaultdict(list)
    for name, stream in list(streams.items()):
        if stream.runs:
            processes[process_of(name)].append(stream)
        elif not stream.engines and process_of(name) != name:  # a journal names thousands of short processes
            del streams[name]
    finished: list[Stream] = []
    for starts in processes.values():
        _link_restarts(starts)
        if is_last:
            finished += starts
        elif dead is not None:
            finished += _seem_dead(starts)
    for stream in finished:
        del streams[stream.name]
        for kind, line in stream.next_starts.items():
            if stream.runs[kind].line < line:  # it fell silent before the next began, so it was replaced by that
                stream.runs[kind].restart_line = line
    if dead is not None:
        dead.update(stream.name for stream in finished)
    return finished


def _link_restarts(starts: list[Stream]) -> None:
    """Tell each start of a process where the next one with a run of the same kind begins."""
    latest: dict[str, Stream] = {}
    begun = [(line, kind, stream) for stream in starts for kind, line in stream.first_lines.items()]
    for _, kind, stream in sorted(begun, key=itemgetter(0)):
        if kind in latest:
            latest[kind].next_starts.setdefault(kind, min(stream.first_lines.values()))
        latest[kind] = stream


def _seem_dead(starts: list[Stream]) -> list[Stream]:
    """The last start of each kind stays open, since it does not know yet where the next begins."""
    lines = sorted(min(stream.first_lines.values()) for stream in starts)
    limit = lines[-STARTS_UNTIL_DEAD] if len(lines) >= STARTS_UNTIL_DEAD else 0
    return [stream for stream in starts if stream.last_line < limit and stream.next_starts.keys() == stream.runs.keys()]


def assemble(streams: list[Stream], events: Iterable[Placed]) -> Assembly:
    """Hand each event to its run. This changes the streams, which are part of the parser's state."""
    assembly = Assembly()
    assembly.marks += [(key, -1, s.current.id, s.stage) for key, s in enumerate(streams) if s.current]
    for key, message, line, position, at, clock_s, (family, part, method, arguments, may_begin) in events:
        stream = streams[key]
        is_hosts_error = stream.engines and method is family.run.on_error
        if is_hosts_error and (engine := reported_engine(stream.current, stream.engines, arguments[3])):
            engine.line = line
            engine.on_error(*arguments)
            continue
        run = stream.runs.get(family.kind)
        if run is None:
            if not may_begin:
                if arguments:  # a line with nothing to read, such as a fence, is known without a run
                    assembly.declined.append(message)
                continue
            run = _begin(stream, family, line, None)
        elif run.beside:
            run = run.addressee(method, arguments, position)
        run.line, run.position = line, position
        if at is not None:
            run.at, run.dated_line = at, line
        if clock_s is not None:
            run.clock_s = clock_s
        if method is not None and (reply := method(getattr(run, part) if part else run, *arguments)):
            if reply is Reply.DECLINED:
                assembly.declined.append(message)
                continue
            run = assembly.hand_over(stream, family, line, position - 1)
            run.position, run.at, run.clock_s = position, at, clock_s
            method(getattr(run, part) if part else run, *arguments)
        if at is not None and run.row.started_at is None:
            run.row.started_at = at
        if run is not stream.current or run.stage_name is not stream.stage:
            stream.current, stream.stage = run, run.stage_name
            assembly.marks.append((key, message, run.id, run.stage_name))
    for stream in streams:
        for run in stream.runs.values():
            for open_run in (run, *run.beside):
                assembly.take_rows(open_run)
    return assembly


def _begin(stream: Stream, family: Family, line: int, previous: OpenRun | None) -> OpenRun:
    stream.last_start = (line, stream.last_start[1] + 1 if stream.last_start[0] == line else 0)
    stream.first_lines.setdefault(family.kind, line)
    source_id = stream.source.source_id
    run_id = short_hash(source_id, stream.name, *stream.last_start)
    row = Run(run_id, line, source_id, family.kind, stream=stream.name.removeprefix("/") or None)
    run = stream.runs[family.kind] = family.run(row, previous)
    if (host := stream.host) and (place := host_and_address(stream.name)):
        row.parent_run_id = host.current.id if host.current else None
        run.is_started_again = bool(host.current and place[1] == host.current.port_started_again)
        host.engines.pop(place[1], None)
        host.engines = dict([*host.engines.items(), (place[1], run)][-MOST_ENGINES:])
    return run
