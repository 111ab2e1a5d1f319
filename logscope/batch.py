"""The batch function: text in, every table's rows out. It touches no file and no database."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import polars as pl

from logscope.diagnose.stalls import stalls
from logscope.families import FAMILIES, FAMILY_OF, TABLES
from logscope.parse import bulk, forms, order, unknown_wrappers, wrapping
from logscope.parse.engines import ENGINES, Engine
from logscope.parse.events import Events
from logscope.parse.grammar import Grammar
from logscope.parse.messages import RECORD_RULES, Messages, from_lines
from logscope.parse.prefixes import NO_YEAR
from logscope.parse.records.documents import MAX_DOCUMENT_CHARS
from logscope.parse.records.layouts import PowerShell, Prefixed, Spreadsheet, layout_of
from logscope.parse.supervisors import Processes, with_subjects
from logscope.runs.assemble import Assembly, Stream, assemble, take_finished
from logscope.runs.handlers import CUT_MARK
from logscope.tables.core import Check, Finding, Source
from logscope.tables.define import TABLE_OF, Tables

_ENDS_IN_A_NUMBER = re.compile(r"[0-9](?:[.,]|[eE][+-]?)?$")
_BARS_CARRIED = 64
_EARLIEST_DATE = datetime(1990, 1, 1)  # `outer_at` holds a time since boot as one in 1970
# A source's form is judged by its first slice, so that must be this long or the whole of it.
LEAST_FIRST_SLICE = 256 << 10


@dataclass(frozen=True)
class Options:
    engine: str = "polars"
    user_grammars: tuple[Grammar, ...] = ()


@dataclass
class ParserState:
    """All that one slice of a source hands to the next. Its `source` counts the lines so far."""

    source: Source
    held: str = ""  # a half line, or a JSON value that is still open
    streams: dict[str, Stream] = field(default_factory=dict)
    dead: set[str] | None = None  # the streams that were closed early; None keeps all open until the end
    processes: Processes = field(default_factory=Processes)
    last_frames: pl.DataFrame | None = None
    last_date: datetime | None = None
    form: forms.Form = field(default_factory=forms.Form)


@dataclass(frozen=True, slots=True)
class Chunk:
    state: ParserState
    text: str
    is_last: bool = True


def parse(chunks: Sequence[Chunk], options: Options) -> Tables:
    """Parse many small sources, or one slice of a large one, and move each state on."""
    engine = ENGINES[options.engine]
    last = chunks[-1]
    if not (last.is_last or last.state.source.line_count) and len(last.state.held + last.text) < LEAST_FIRST_SLICE:
        last.state.held += last.text
        return parse(chunks[:-1], options) if chunks[:-1] else {}
    beginning = [number for number, chunk in enumerate(chunks) if not chunk.state.source.line_count]
    held = last.state.held
    lines, messages = _read(chunks, beginning, engine)
    frame = _with_years(chunks, messages.frame).with_columns(line_no=lines["line_no"].gather(messages.frame["row"]))
    frame = _in_order(chunks, beginning, frame, messages)
    frame = with_subjects(frame, [chunk.state.processes for chunk in chunks], engine)
    frame, streams = _with_streams(chunks, frame)
    own = bulk.own_findings(frame, lines, options.user_grammars, engine)
    events = Events(frame, messages.records, streams, engine, own)
    lines = _hold_back(chunks, lines, messages, events.undecided_row)
    frame = _with_positions(frame.filter(pl.col("row") < len(lines)), streams)
    assembly = assemble(streams, events.in_order(frame))
    frame = _with_runs(frame.with_columns(events.rules(frame)), assembly)
    plain = [number for number in beginning if chunks[number].state.form == forms.Form()]
    if wrappers := unknown_wrappers.proven(frame, lines, plain, engine):
        for number, chunk in enumerate(chunks):
            vars(chunk.state).update(vars(ParserState(chunk.state.source, form=forms.Form(wrappers.get(number)))))
        last.state.held = held
        return parse(chunks, options)
    for chunk in chunks:
        for stream in take_finished(chunk.state.streams, chunk.state.dead, is_last=chunk.is_last):
            for kind in stream.runs:
                assembly.close(stream, FAMILY_OF[kind], stream.messages)
    tables = {}
    if (bars := events.progress_frames(frame)) is not None:
        tables["progress_frames"] = bars
        assembly.rows[Finding] += stalls(_behind_carried(chunks[-1], bars))
    for family in FAMILIES:
        assembly.rows[Check] += family.checks.of_rows(assembly.rows)
    tables |= {TABLE_OF[kind].name: TABLE_OF[kind].frame(rows) for kind, rows in assembly.rows.items() if rows}
    if "file_line_no" in frame.columns:
        tables = order.with_file_lines(tables, frame, [chunk.state.source.source_id for chunk in chunks])
        frame = frame.sort("row", maintain_order=True)
    tables |= _line_tables(chunks, lines, frame, messages.absorbed, options)
    tables["sources"] = TABLES["sources"].frame([chunk.state.source for chunk in chunks if chunk.is_last])
    return {name: rows.select(*TABLES[name].columns) for name, rows in tables.items() if not rows.is_empty()}


def _read(chunks: Sequence[Chunk], beginning: list[int], engine: Engine) -> tuple[pl.DataFrame, Messages]:
    """`beginning` lists the chunks that hold their source's first line."""
    for state, text in ((chunks[number].state, chunks[number].text) for number in beginning):
        state.source.notice = None
        if not isinstance(state.form.layout, Prefixed):
            state.form = forms.Form(layout_of(state.held + text, RECORD_RULES))
    lines, known = _split(chunks), [chunk.state.form for chunk in chunks]
    from_terminal = [number for number in beginning if isinstance(known[number].layout, PowerShell | None)]
    for number, width in wrapping.widths(lines, from_terminal, engine).items() if from_terminal else ():
        known[number].width = width
    entries = forms.entries(lines, known, engine)
    for number, (_, found) in entries.items():
        for notice in forms.doubts(known[number], found):
            forms.tell(chunks[number].state.source, notice)
    return lines, from_lines(lines.select("chunk", "row", "message"), entries, engine)


def _in_order(chunks: Sequence[Chunk], beginning: list[int], frame: pl.DataFrame, messages: Messages) -> pl.DataFrame:
    """Only a source that is here whole can be turned round, so such a one waits for its end."""
    backwards, doubtful = (set(found) & set(beginning) for found in order.directions(frame))
    unordered = messages.unordered_chunks & set(beginning)
    for number in doubtful - unordered:
        forms.tell(chunks[number].state.source, "its time steps back once; if it is newest first, reverse it (tac)")
    last = len(chunks) - 1
    if not chunks[last].is_last and last in backwards | unordered:
        # Shown only where it grows too long to be held back.
        forms.tell(chunks[last].state.source, "it is newest first and too large to turn round; reverse it (tac)")
        first_row = frame.filter(chunk=last)["row"][0]
        messages.spans.append((last, first_row, first_row, False))
        backwards, unordered = backwards - {last}, unordered - {last}
    return order.as_written(frame, backwards, unordered) if backwards or unordered else frame


def _split(chunks: Sequence[Chunk]) -> pl.DataFrame:
    """One row for each line. `row` is its place in the batch, and `message` the text that is matched."""
    texts, cut = [], []
    for number, chunk in enumerate(chunks):
        state, text = chunk.state, chunk.state.held + chunk.text
        end = len(text) if chunk.is_last else text.rfind("\n") + 1
        text, state.held = text[:end], text[end:]
        if text and text[-1] not in "\r\n":
            state.source.ends_in_newline = False
            # A benchmark quotes every cell. A spreadsheet does not, and often ends its file with no newline.
            is_resaved = isinstance(state.form.layout, Spreadsheet) and '\n"' not in text
            if _ENDS_IN_A_NUMBER.search(text[-3:]) and not is_resaved:
                cut.append(number)
        texts.append(text)
    firsts = [chunk.state.source.line_count + 1 for chunk in chunks]
    lines = (
        pl.DataFrame({"text": texts, "first": firsts}, schema={"text": pl.String, "first": pl.Int64})
        .with_row_index("chunk")
        .filter(pl.col("text") != "")
        .with_columns(pl.col("text").str.strip_suffix("\n").str.split("\n"))
        .select("chunk", "text", line_no=pl.int_ranges("first", pl.col("first") + pl.col("text").list.len()))
        .explode("text", "line_no")
        .with_row_index("row")
    )
    if any("\r" in text for text in texts):
        lines = lines.with_columns(pl.col("text").str.strip_chars_end("\r"))
    if not cut:
        return lines.with_columns(message="text")
    is_cut = pl.col("chunk").is_in(cut) & pl.col("chunk").is_last_distinct()
    return lines.with_columns(message=pl.when(is_cut).then(pl.col("text") + CUT_MARK).otherwise("text"))


def _hold_back(chunks: Sequence[Chunk], lines: pl.DataFrame, messages: Messages, undecided: int | None) -> pl.DataFrame:
    """Leave for the next slice a JSON value that this one cuts through, and lines that wait for an opener.

    Only a last chunk can be a slice.
    """
    last = len(chunks) - 1
    spans = sorted((span for span in messages.spans if span[0] == last), reverse=True)
    starts = [first for _, first, _, is_whole in spans if not is_whole]
    if undecided is not None:
        starts.append(undecided)
    if chunks[last].is_last or not starts:
        return lines
    start = min(starts)
    for _, first, end, _ in spans:
        start = first if first < start <= end else start
    held = "\n".join(lines["text"][start:]) + "\n"
    if len(held) > MAX_DOCUMENT_CHARS:
        return lines
    chunks[last].state.held = held + chunks[last].state.held
    return lines[:start]


def _with_years(chunks: Sequence[Chunk], frame: pl.DataFrame) -> pl.DataFrame:
    """A stamp with no year gets the one that puts it nearest to the log's last full date, or else to its next.

    In a log with no full date, it gets the latest year that does not put it after the file's own date.
    """
    at, no_year = pl.col("logged_at", "outer_at"), datetime(NO_YEAR + 1, 1, 1)
    dated = pl.coalesce(pl.when(pl.col(name) >= _EARLIEST_DATE).then(name) for name in ("logged_at", "outer_at"))
    carried = [chunk.state.last_date for chunk in chunks]
    if not chunks[-1].is_last:
        last_dates = frame.filter(chunk=len(chunks) - 1).select(dated).to_series().drop_nulls()
        chunks[-1].state.last_date = last_dates[-1] if len(last_dates) else carried[-1]
    if not frame.select(pl.any_horizontal((at < no_year).any())).item():
        return frame
    own = [(chunk.state.source.modified_at or datetime.now()) + timedelta(days=1) for chunk in chunks]
    before, of_file = (pl.Series(dates, dtype=pl.Datetime("us")).gather(frame["chunk"]) for dates in (carried, own))
    near = pl.coalesce(dated.forward_fill().over("chunk"), before, dated.backward_fill().over("chunk"))
    limit = pl.lit(frame.select(pl.coalesce(near + timedelta(days=183), of_file)).to_series())
    is_later = at.dt.month().cast(pl.Int32) * 100 + at.dt.day() > limit.dt.month().cast(pl.Int32) * 100 + limit.dt.day()
    moved = at.dt.offset_by((limit.dt.year() - NO_YEAR - is_later.cast(pl.Int32)).cast(pl.String) + "y")
    return frame.with_columns(pl.when(at < no_year).then(moved).otherwise(at))


def _with_streams(chunks: Sequence[Chunk], frame: pl.DataFrame) -> tuple[pl.DataFrame, list[Stream]]:
    if (frame["stream"] == "").all():
        names, frame = [(number, "") for number in range(len(chunks))], frame.with_columns(key="chunk")
    else:
        pairs = frame.select("chunk", "stream").unique(maintain_order=True)
        names = pairs.rows()
        frame = frame.join(pairs.with_row_index("key"), on=["chunk", "stream"], maintain_order="left")
    streams = [chunks[n].state.streams.setdefault(name, Stream(chunks[n].state.source, name)) for n, name in names]
    return frame.with_columns(place=pl.int_range(pl.len())), streams


def _with_positions(frame: pl.DataFrame, streams: list[Stream]) -> pl.DataFrame:
    is_message = (pl.col("message") != "") & pl.col("record").ne_missing(-1)  # not the JSON around an entry
    before = pl.Series([stream.messages for stream in streams], dtype=pl.Int64).gather(frame["key"])
    frame = frame.with_columns(position=is_message.cum_sum().over("key") + before)
    for key, count, line in frame.group_by("key").agg(pl.col("position", "line_no").max()).iter_rows():
        streams[key].messages, streams[key].last_line = count, line
    return frame


def _with_runs(frame: pl.DataFrame, assembly: Assembly) -> pl.DataFrame:
    schema = {"key": pl.UInt32, "place": pl.Int64, "run_id": pl.String, "stage": pl.String}
    marks = pl.DataFrame(assembly.marks, schema=schema, orient="row")
    if assembly.declined:
        frame = frame.with_columns(frame["rule"].clone().scatter(assembly.declined, None))
    return frame.join_asof(marks, on="place", by="key", check_sortedness=False)


def _line_tables(
    chunks: Sequence[Chunk], lines: pl.DataFrame, frame: pl.DataFrame, absorbed: list[int], options: Options
) -> Tables:
    context = frame.select("row", "run_id", "rule", "logged_at", "level", "clock_s", bare="message")
    if len(context) != len(lines):  # some line holds several messages
        rule = pl.col("rule")
        context = context.group_by("row", maintain_order=True).agg(
            pl.exclude("rule").drop_nulls().first(),
            pl.coalesce(rule.filter(rule != "blank").first(), pl.when(~rule.has_nulls()).then(pl.lit("blank"))),
        )
    ids = pl.Series([chunk.state.source.source_id for chunk in chunks])
    lines = lines.hstack(context.drop("row")).with_columns(source_id=ids.gather(lines["chunk"]))
    if absorbed:
        lines = lines.with_columns(
            rule=pl.when(pl.col("row").is_in(absorbed)).then(pl.lit("wrapper")).otherwise("rule")
        )
    tables = {}
    if options.user_grammars:
        custom = bulk.custom_events(frame, lines, options.user_grammars, ENGINES[options.engine])
        tables["custom_events"] = custom.hstack(lines[custom["row"]].select("source_id", "line_no", "run_id"))
        own = custom.unique("row", keep="first").select("row", own="rule")
        lines = lines.join(own, on="row", how="left", maintain_order="left").with_columns(
            rule=pl.coalesce("rule", "own")
        )
    for number, line_no in forms.broken_json(lines).items():
        if "broken JSON" not in (chunks[number].state.source.notice or ""):
            forms.tell(chunks[number].state.source, f"line {line_no} is cut or broken JSON, whose entries are not read")
    for number, notice in forms.left_out(lines):
        forms.tell(chunks[number].state.source, notice)
    for number, prefix in unknown_wrappers.suspected(lines).items():
        notice = f"most lines are unknown and begin like {prefix!r}; if a wrapper put that there, cut it off"
        forms.tell(chunks[number].state.source, notice)
    for number, count, unknown in lines.group_by("chunk").agg(pl.len(), pl.col("rule").null_count()).iter_rows():
        source = chunks[number].state.source
        source.line_count += count
        source.unrecognised_lines += unknown
    return tables | {"lines": lines}


def _behind_carried(chunk: Chunk, frames: pl.DataFrame) -> pl.DataFrame:
    """This batch's frames, behind each bar's last frame of the slice before."""
    state = chunk.state
    frames = frames if state.last_frames is None else pl.concat([state.last_frames, frames])
    if not chunk.is_last:
        state.last_frames = frames.unique(["run_id", "label"], keep="last", maintain_order=True).tail(_BARS_CARRIED)
    return frames


def fresh(source: Source) -> ParserState:
    """The state for a source's first slice."""
    return ParserState(replace(source, line_count=0, unrecognised_lines=0, ends_in_newline=True))
