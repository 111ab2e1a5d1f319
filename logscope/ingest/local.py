"""Ingest into a database file, and derive its tables again from the stored text."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

from logscope.batch import Chunk, Options, fresh, parse
from logscope.errors import LogscopeError
from logscope.families import TABLES
from logscope.ingest import interrupts
from logscope.ingest.load import Loaded, Loader, Target, collecting_seldom
from logscope.ingest.summary import IngestSummary, Tally
from logscope.parse import grammar
from logscope.parse.engines import verify
from logscope.sources import content, files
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


def options_for(reader: Reader, engine: str, added: Sequence[UserGrammar] = ()) -> Options:
    texts = {row.name: row.text for row in (*reader.rows(UserGrammar), *added)}
    return Options(engine, tuple(grammar.load(name, texts[name]) for name in sorted(texts)))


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
    jobs: int | None = None,
    writer: Writer | None = None,
    measured: dict[str, content.Content] | None = None,
) -> Loaded:
    """Without a `writer`, the database is opened for writing only once there is something to store."""
    with nullcontext(writer.snapshot()) if writer else reading(database) as reader:
        known = reader.known([file.label for file in found] if len(found) < _MOST_PATHS_LOOKED_UP else None)
        options = options_for(reader, engine)
    total = sum(file.size for file in found)
    with interrupts.noticed() as check, nullcontext(writer) if writer else writing(database) as opened:

        def step(done: int) -> None:
            check()
            progress(done, total)

        target = Target(opened.write, lambda: nullcontext(opened.snapshot()), keeps_resume_points=True)
        return Loader(options, target, jobs, step).load(found, known, encoding, measured)


def reparse(database: str, engine: str, progress: Progress, added: Sequence[UserGrammar] = ()) -> IngestSummary:
    with reading(database) as reader:
        options = options_for(reader, engine, added)
    tally, done = Tally(), 0
    with writing(database, lets_readers_in=False) as writer, connect.failures_named(database), collecting_seldom():
        reader = writer.snapshot()
        sources = reader.rows(Source)
        total = sum(source.size_bytes for source in sources)
        for group in _groups(sources):
            batches = _parse_again(reader, group, options)
            writer.write(Transaction([source.source_id for source in group], map(tally.count, batches)))
            progress(done := done + sum(source.size_bytes for source in group), total)
        if added:  # last, so that an interrupted run is done again
            rows = TABLES["grammars"].frame(added)
            writer.write(Transaction([], iter([{"grammars": rows}]), {"grammars": rows.select("name")}))
        writer.mark_parsed()
    return tally.summary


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


def _parse_again(reader: Reader, group: list[Source], options: Options) -> Iterator[Tables]:
    if len(group) == 1:  # only such a group can be too large for a batch
        state = fresh(group[0])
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
    yield parse([Chunk(fresh(source), texts.get(source.source_id, "")) for source in group], options)
