"""Ingest into a database file, and derive its tables again from the stored text."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from logscope.batch import Chunk, Options, fresh, parse
from logscope.errors import LogscopeError
from logscope.families import TABLES
from logscope.ingest import interrupts, years
from logscope.ingest.load import Loaded, Loader, Target, collecting_seldom
from logscope.ingest.summary import IngestSummary, Tally
from logscope.parse import grammar, zones
from logscope.parse.dates import OtherZone
from logscope.parse.engines import verify
from logscope.sources import archives, content, files
from logscope.store import connect
from logscope.store.reader import Reader, reading
from logscope.store.records import Transaction
from logscope.store.writer import Writer, writing
from logscope.tables.core import Source, UserGrammar
from logscope.tables.define import Tables

Progress = Callable[[int, int], None]  # bytes done, of how many
_MOST_PATHS_LOOKED_UP = 500


def read_grammars(paths: Sequence[str]) -> list[UserGrammar]:
    """A mistake in one stops the ingest before anything is stored."""
    found: list[UserGrammar] = []
    for path in paths:
        try:
            text = Path(path).expanduser().read_text("utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise LogscopeError(f"{path}: {getattr(error, 'strerror', 'not UTF-8 text')}") from error
        verify(grammar.load(path, text))
        if any(row.name == Path(path).name and row.text != text for row in found):
            raise LogscopeError(f"{path}: grammars are stored by file name, and two have this one; rename one")
        found.append(UserGrammar(Path(path).name, text))
    return list({row.name: row for row in found}.values())


def options_for(reader: Reader, engine: str, added: Sequence[UserGrammar] = (), tz: str | None = None) -> Options:
    texts = {row.name: row.text for row in (*reader.rows(UserGrammar), *added)}
    grammars = tuple(grammar.load(name, texts[name]) for name in sorted(texts))
    return Options(engine, grammars, zones.of_this_machine(), zones.given(tz))


def add_grammars(database: str, added: Sequence[UserGrammar], engine: str, progress: Progress) -> list[str]:
    """Apply new or changed grammars to what the database holds. Returns notices."""
    if not added:
        return []
    with reading(database) as reader:
        stored = {row.name: row for row in reader.rows(UserGrammar)}
    changed = [row for row in added if stored.get(row.name) != row]
    count = reparse(database, engine, progress, changed).files if changed else 0
    notices = [f"{row.name} replaces the stored grammar of that name" for row in changed if row.name in stored]
    return [*notices, f"stored files parsed again for the new rules: {count:,}"] if count else notices


def matches_of(database: str, added: Sequence[UserGrammar]) -> list[str]:
    """A notice for each grammar, with the number of stored lines that each of its rules matches."""
    if not added:
        return []
    with reading(database) as reader:
        counts = dict(reader.tuples("SELECT rule, count(DISTINCT (source_id, line_no)) FROM custom_events GROUP BY 1"))
    return [
        f"lines matched by {row.name}: "
        + ", ".join(f"{rule.name} {counts.get(rule.name, 0):,}" for rule in grammar.load(row.name, row.text).rules)
        for row in added
    ]


def ingest(
    database: str,
    found: list[files.File],
    engine: str,
    progress: Progress,
    encoding: str | None = None,
    *,
    tz: str | None = None,
    jobs: int | None = None,
    writer: Writer | None = None,
    measured: dict[str, content.Content] | None = None,
) -> Loaded:
    """Without a `writer`, the database is opened for writing only once there is something to store."""
    try:
        found = list(map(archives.spooled, found))
    except OSError as error:
        raise LogscopeError(f"{error.filename or 'a pipe'}: {error.strerror}") from error
    with nullcontext(writer.snapshot()) if writer else reading(database) as reader:
        known = reader.known([file.label for file in found] if len(found) < _MOST_PATHS_LOOKED_UP else None)
        options = options_for(reader, engine, tz=tz)
        # Whoever names one file alone wants it, however old it is.
        forgotten = {} if len(found) == 1 and found[0].named else reader.forgotten()
    total = sum(file.size for file in found)
    with interrupts.noticed() as check, nullcontext(writer) if writer else writing(database) as opened:

        def step(done: int) -> None:
            check()
            progress(done, total)

        target = Target(opened.write, lambda: nullcontext(opened.snapshot()), keeps_resume_points=True)
        loaded = Loader(options, target, jobs, step).load(found, known, encoding, measured, forgotten)
        with connect.failures_named(database):
            if options.given_zone:
                _parse_again(opened, _in_zone(opened, options.given_zone, loaded.source_ids), options)
            if loaded.summary.files:
                _parse_again(opened, years.redated(opened.snapshot()), options)
        return loaded


def _in_zone(writer: Writer, zone: str, source_ids: list[str] | None = None) -> list[Source]:
    """Those of these sources, or of all, that were read in another zone than the user now gives; with that one."""
    where = "zone IS NOT NULL AND (zone, zone_from) <> ($1, 'option') AND coalesce(source_id IN $2::VARCHAR[], true)"
    return [
        replace(s, zone=zone, zone_from="option") for s in writer.snapshot().rows(Source, where, [zone, source_ids])
    ]


def reparse(
    database: str, engine: str, progress: Progress, added: Sequence[UserGrammar] = (), tz: str | None = None
) -> IngestSummary:
    """Each source keeps its zone, unless `tz` gives one."""
    with reading(database) as reader:
        options = options_for(reader, engine, added, tz)
    with writing(database, lets_readers_in=False) as writer, connect.failures_named(database), collecting_seldom():
        moved = _in_zone(writer, options.given_zone) if tz and options.given_zone else []
        sources = {source.source_id: source for source in (*writer.snapshot().rows(Source), *moved)}
        summary = _parse_again(writer, list(sources.values()), options, progress)
        _parse_again(writer, years.redated(writer.snapshot()), options)
        if added:  # last, so that an interrupted run is done again
            rows = TABLES["grammars"].frame(added)
            writer.write(Transaction([], iter([{"grammars": rows}]), {"grammars": rows.select("name")}))
        writer.execute("DELETE FROM logscope_peaks; UPDATE logscope_format SET needs_reparse = false")
        writer.compact()
    return summary


def _parse_again(
    writer: Writer, sources: list[Source], options: Options, progress: Progress = lambda *_: None
) -> IngestSummary:
    summary, done, total = IngestSummary(), 0, sum(source.size_bytes for source in sources)
    for group in _groups(sources):
        while True:
            try:
                batches = map((tally := Tally()).count, _from_text(writer.snapshot(), group, options))
                writer.write(Transaction([source.source_id for source in group], batches))
                break
            except OtherZone as other:
                group[0] = other.source
        summary.add(tally.summary)
        progress(done := done + sum(source.size_bytes for source in group), total)
    return summary


def _groups(sources: list[Source]) -> Iterator[list[Source]]:
    group: list[Source] = []
    size = lines = 0
    for source in sources:
        size, lines = size + source.size_bytes, lines + source.line_count
        if group and (size > content.BATCH_BYTES or lines > content.BATCH_LINES):
            yield group
            group, size, lines = [], source.size_bytes, source.line_count
        group.append(source)
    if group:
        yield group


def _from_text(reader: Reader, group: list[Source], options: Options) -> Iterator[Tables]:
    if len(group) == 1:  # only such a group can be too large for a batch
        state = fresh(group[0])
        if state.source.prefix_hashes is None:  # an older format has none
            state.source.prefix_hashes = content.prefix_hashes(reader.text_of(group[0]))
        for text in reader.text_of(group[0]):
            yield parse([Chunk(state, text, is_last=False)], options)
        yield parse([Chunk(state, "")], options)
        return
    query = """SELECT source_id, string_agg(text, chr(10) ORDER BY line_no) FROM lines
        WHERE source_id IN (SELECT unnest(?)) GROUP BY source_id"""
    texts = dict(reader.tuples(query, [[source.source_id for source in group]]))
    for source in group:
        if source.line_count and source.ends_in_newline:
            texts[source.source_id] += "\n"
        if source.prefix_hashes is None:
            source.prefix_hashes = content.prefix_hashes([texts.get(source.source_id, "")])
    yield parse([Chunk(fresh(source), texts.get(source.source_id, "")) for source in group], options)
