"""The batch function: text in, every table's rows out. It touches no file and no database."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import polars as pl

from logscope.diagnose.stalls import settled, stalls
from logscope.families import FAMILIES, FAMILY_OF, TABLES
from logscope.parse import bulk, dates, forms, order, unknown_wrappers
from logscope.parse.engines import ENGINES
from logscope.parse.forms import Form
from logscope.parse.grammar import Grammar
from logscope.parse.matching import Matcher
from logscope.parse.messages import Messages
from logscope.parse.reading import read
from logscope.parse.records.documents import MAX_DOCUMENT_CHARS
from logscope.parse.supervisors import Processes, with_subjects
from logscope.parse.workers import Servers, with_servers
from logscope.runs.assemble import Assembly, Stream, assemble, take_finished
from logscope.runs.events import Dispatcher
from logscope.runs.handlers import CUT_MARK
from logscope.runs.hosts import host_and_address
from logscope.tables.core import Check, Finding, Loss, Run, Source, Stage
from logscope.tables.define import TABLE_OF, Tables

_BARS_KEPT = 64
# A source's form is judged by its first slice, so that must be this long or the whole of it.
LEAST_FIRST_SLICE = 256 << 10


@dataclass(frozen=True)
class Options:
    engine: str = "polars"
    user_grammars: tuple[Grammar, ...] = ()
    machine_zone: str = "UTC"
    given_zone: str | None = None


@dataclass
class ParserState:
    """All that one slice of a source hands to the next. Its `source` counts the lines so far."""

    source: Source
    held: str = ""  # a half line, or a JSON value that is still open
    streams: dict[str, Stream] = field(default_factory=dict)
    dead: set[str] | None = None  # the streams that were closed early; None keeps all open until the end
    processes: Processes = field(default_factory=Processes)
    servers: Servers = field(default_factory=Servers)
    last_frames: pl.DataFrame | None = None
    stalls: list[Loss] = field(default_factory=list)  # of the runs that are open
    dating: dates.Dating = field(default_factory=dates.Dating)
    form: Form = field(default_factory=Form)


@dataclass(frozen=True)
class ReadAhead:
    """The messages of some whole lines of a source, read before the slices above them were parsed."""

    text: str
    form: Form
    messages: Messages


@dataclass(frozen=True, slots=True)
class Chunk:
    state: ParserState
    text: str
    is_last: bool = True
    ahead: ReadAhead | None = None  # used only if it proves to have the right lines and form


def parse(chunks: Sequence[Chunk], options: Options) -> Tables:
    """Parse many small sources, or one slice of a large one, and move each state on."""
    last = chunks[-1]
    if not (last.is_last or last.state.source.line_count) and len(last.state.held + last.text) < LEAST_FIRST_SLICE:
        last.state.held += last.text
        return parse(chunks[:-1], options) if chunks[:-1] else {}
    if len(chunks) == 1 and last.is_last and last.state.source.line_count and not (last.state.held or last.text):
        # A sliced source usually ends with nothing left to read.
        return _row_tables(chunks, Assembly()) | {"sources": TABLES["sources"].frame([last.state.source])}
    dispatcher = _dispatcher(options.engine)
    messages = _read(chunks, options)
    engine = dispatcher.matcher.engine
    frame = with_servers(messages.frame, messages.lines["text"], [chunk.state.servers for chunk in chunks], engine)
    frame = with_subjects(frame, [chunk.state.processes for chunk in chunks], engine)
    frame, streams = _with_streams(chunks, frame)
    custom = bulk.custom_events(frame, messages.lines, options.user_grammars, engine)
    own = custom.drop_nulls("note")
    known = [number for number, chunk in enumerate(chunks) if _has_known_program(chunk.state)]
    frame, undecided_row = dispatcher.routed(frame, streams, own, known, goes_on=not last.is_last)
    if not last.is_last:
        _hold_back(chunks, messages, undecided_row)
        frame, custom = (rows.filter(pl.col("row") < len(messages.lines)) for rows in (frame, custom))
    frame = _with_positions(frame, streams)
    assembly = assemble(streams, dispatcher.events(frame, messages.records, own))
    frame = _with_runs(frame.with_columns(dispatcher.rule_names(frame)), assembly)
    sources, tables = [chunk.state.source for chunk in chunks], {}
    if (bars := bulk.progress_frames(frame, dispatcher.matcher)) is not None:
        tables["progress_frames"] = bars
        for finding, loss in stalls(_with_earlier_frames(last, bars)):
            assembly.rows[Finding].append(finding)
            last.state.stalls.append(loss)
    tables |= _row_tables(chunks, assembly)
    if "file_line_no" in frame.columns:
        tables = order.with_file_lines(tables, frame, [source.source_id for source in sources])
        frame = frame.sort("row", maintain_order=True)
    tables["lines"] = lines = _lines(sources, messages, frame, custom)
    if len(custom):
        tables["custom_events"] = custom.hstack(lines[custom["row"]].select("source_id", "line_no", "run_id"))
    _count_and_tell(sources, lines, messages.notices, dispatcher.matcher)
    tables["sources"] = TABLES["sources"].frame([chunk.state.source for chunk in chunks if chunk.is_last])
    return {name: rows[list(TABLES[name].columns)] for name, rows in tables.items() if len(rows)}


def read_ahead(text: str, form: Form, options: Options) -> ReadAhead:
    """The part of parsing a later slice that needs no state."""
    return ReadAhead(text, form, read([text], [form], _dispatcher(options.engine).matcher, CUT_MARK)[0])


def _row_tables(chunks: Sequence[Chunk], assembly: Assembly) -> Tables:
    """Closes the runs that are over, and gives the assembled rows with their checks."""
    for chunk in chunks:
        for stream in take_finished(chunk.state.streams, chunk.state.dead, is_last=chunk.is_last):
            for kind in stream.runs:
                assembly.close(stream, FAMILY_OF[kind], stream.messages)
    if waiting := [loss for chunk in chunks for loss in chunk.state.stalls]:
        lost, chunks[-1].state.stalls = settled(waiting, assembly.rows[Run], assembly.rows[Stage])
        assembly.rows[Loss] += lost
    for family in FAMILIES:
        assembly.rows[Check] += family.checks.of_rows(assembly.rows)
    return {TABLE_OF[kind].name: TABLE_OF[kind].frame(rows) for kind, rows in assembly.rows.items() if rows}


@cache
def _dispatcher(engine: str) -> Dispatcher:
    return Dispatcher(FAMILIES, ENGINES[engine])


def _read(chunks: Sequence[Chunk], options: Options) -> Messages:
    """The chunks' whole lines as matched messages: numbered, dated, and in the order in which they were written."""
    states, texts = [chunk.state for chunk in chunks], [_whole_lines(chunk) for chunk in chunks]
    known = [state.form if state.source.line_count else None for state in states]
    if (ahead := chunks[0].ahead) and known == [ahead.form] and texts == [ahead.text]:
        messages, settled = ahead.messages, [ahead.form]
    else:
        messages, settled = read(texts, known, _dispatcher(options.engine).matcher, CUT_MARK)
    beginning = [number for number, form in enumerate(known) if form is None]
    for number in beginning:
        states[number].form, states[number].source.notice = settled[number], None
        states[number].dating = dates.Dating()  # its first lines may have been read before, and held back
    if len(beginning) < len(chunks):
        counted = pl.col("line_no") + pl.lit(pl.Series([state.source.line_count for state in states])).gather("chunk")
        messages.lines, messages.frame = (rows.with_columns(counted) for rows in (messages.lines, messages.frame))
    sources, datings = [state.source for state in states], [state.dating for state in states]
    usual = (options.given_zone, "option") if options.given_zone else (options.machine_zone, "machine")
    messages.frame = dates.in_utc(messages.frame, messages.lines["text"], sources, datings, usual)
    messages.frame = order.in_written_order(messages, beginning, None if chunks[-1].is_last else len(chunks) - 1)
    return messages


def _whole_lines(chunk: Chunk) -> str:
    """A slice's last half line is held for the next."""
    state, text = chunk.state, chunk.state.held + chunk.text
    end = len(text) if chunk.is_last else text.rfind("\n") + 1
    text, state.held = text[:end], text[end:]
    if text and text[-1] not in "\r\n":
        state.source.ends_in_newline = False
    return text


def _hold_back(chunks: Sequence[Chunk], messages: Messages, undecided_row: int | None) -> None:
    """Leave for the next slice a JSON value that this one cuts through, and lines that wait for an opener."""
    spans = sorted((span for span in messages.spans if span.chunk == len(chunks) - 1), reverse=True)
    starts = [span.first for span in spans if not span.is_whole]
    if undecided_row is not None:
        starts.append(undecided_row)
    if not starts:
        return
    start = min(starts)
    for span in spans:
        start = span.first if span.first < start <= span.last else start
    held = "\n".join(messages.lines["text"][start:]) + "\n"
    if len(held) <= MAX_DOCUMENT_CHARS:
        chunks[-1].state.held = held + chunks[-1].state.held
        messages.lines = messages.lines[:start]


def _with_streams(chunks: Sequence[Chunk], frame: pl.DataFrame) -> tuple[pl.DataFrame, list[Stream]]:
    if (frame["stream"] == "").all():
        names, frame = [(number, "") for number in range(len(chunks))], frame.with_columns(key="chunk")
    else:
        pairs = frame.select("chunk", "stream").unique(maintain_order=True)
        names = pairs.rows()
        frame = frame.join(pairs.with_row_index("key"), on=["chunk", "stream"], maintain_order="left")
    return frame.with_columns(place=pl.int_range(pl.len())), [_stream(chunks[n].state, name) for n, name in names]


def _stream(state: ParserState, name: str) -> Stream:
    stream = state.streams.setdefault(name, Stream(state.source, name))
    if place := host_and_address(name):
        stream.host = _stream(state, place[0])
    return stream


def _has_known_program(state: ParserState) -> bool:
    return any(kind != FAMILIES[-1].kind for stream in state.streams.values() for kind in stream.runs)


def _with_positions(frame: pl.DataFrame, streams: list[Stream]) -> pl.DataFrame:
    is_message = (pl.col("message") != "") & pl.col("record").ne_missing(-1)  # not the JSON around an entry
    before = pl.Series([stream.messages for stream in streams], dtype=pl.Int64).gather(frame["key"])
    frame = frame.with_columns(position=is_message.cum_sum().over("key") + before)
    for key, count, line in frame.group_by("key").agg(pl.col("position", "line_no").max()).iter_rows():
        streams[key].messages, streams[key].last_line = count, line
    for key, line in frame.select("key", "line_no").filter(frame["level"] == "DEBUG").group_by("key").min().iter_rows():
        streams[key].debug_line = streams[key].debug_line or line
    dated = frame.select("key", "line_no", "logged_at").drop_nulls()
    for key, line, date in dated.filter(pl.col("key").is_first_distinct()).iter_rows():
        streams[key].first_date = streams[key].first_date or (line, date)
    return frame


def _with_runs(frame: pl.DataFrame, assembly: Assembly) -> pl.DataFrame:
    schema = {"key": pl.UInt32, "place": pl.Int64, "run_id": pl.String, "stage": pl.String}
    marks = pl.DataFrame(assembly.marks, schema=schema, orient="row")
    if assembly.declined:
        frame = frame.with_columns(frame["rule"].clone().scatter(assembly.declined, None))
    return frame.join_asof(marks, on="place", by="key", check_sortedness=False)


def _lines(sources: list[Source], messages: Messages, frame: pl.DataFrame, custom: pl.DataFrame) -> pl.DataFrame:
    lines = messages.lines
    context = frame.select("row", "run_id", "rule", "logged_at", "level", "clock_s", bare="message")
    if len(context) != len(lines):  # some line holds several messages
        rule = pl.col("rule")
        context = context.group_by("row", maintain_order=True).agg(
            pl.exclude("rule").drop_nulls().first(),
            pl.coalesce(rule.filter(rule != "blank").first(), pl.when(~rule.has_nulls()).then(pl.lit("blank"))),
        )
    ids = pl.Series([source.source_id for source in sources])
    rules = context["rule"]
    if messages.absorbed:
        rules = rules.set(lines["row"].is_in(messages.absorbed), "wrapper")
    if len(custom):
        first = custom.unique("row", keep="first", maintain_order=True)
        rules = rules.fill_null(rules.clone().scatter(first["row"], first["rule"]))
    return lines.hstack(context.drop("row")).with_columns(rules, source_id=ids.gather(lines["chunk"]))


def _count_and_tell(
    sources: list[Source], lines: pl.DataFrame, notices: list[tuple[int, str]], matcher: Matcher
) -> None:
    """Add the lines to each source's counts, and give it its notices."""
    for number, line_no in forms.broken_json(lines, matcher).items():
        if "broken JSON" not in (sources[number].notice or ""):
            notices.append((number, f"line {line_no} is cut or broken JSON, whose entries are not read"))
    for number, notice in (*notices, *forms.losses(lines), *unknown_wrappers.suspected(lines)):
        if notice not in (before := sources[number].notice or ""):
            sources[number].notice = f"{before}; {notice}" if before else notice
    for number, count, unknown in lines.group_by("chunk").agg(pl.len(), pl.col("rule").null_count()).iter_rows():
        sources[number].line_count += count
        sources[number].unrecognised_lines += unknown


def _with_earlier_frames(chunk: Chunk, frames: pl.DataFrame) -> pl.DataFrame:
    """This batch's frames, behind each bar's last frame of the slice before."""
    state = chunk.state
    frames = frames if state.last_frames is None else pl.concat([state.last_frames, frames])
    if not chunk.is_last:
        state.last_frames = frames.unique(["run_id", "label"], keep="last", maintain_order=True).tail(_BARS_KEPT)
    return frames


def fresh(source: Source) -> ParserState:
    """The state for a source's first slice."""
    undated = replace(source, last_logged_at=None, is_year_guessed=False)
    return ParserState(replace(undated, line_count=0, unrecognised_lines=0, ends_in_newline=True))
