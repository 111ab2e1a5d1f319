"""Parse a log that is large, has grown or spans files: slice by slice, and from where the last ingest stopped."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace

import polars as pl

from logscope.batch import Chunk, Options, ParserState, parse
from logscope.errors import LogscopeError
from logscope.ingest.summary import Tally
from logscope.ingest.workers import slices
from logscope.parse.dates import OtherZone
from logscope.parse.order import TOO_LARGE_TO_TURN
from logscope.runs.assemble import StillAlive
from logscope.sources import resume, saved_state
from logscope.sources.identity import Log, stored_parts
from logscope.sources.resume import Position
from logscope.store.private_tables import RESUME_POINTS
from logscope.store.reader import Reader
from logscope.store.records import Transaction
from logscope.tables.core import Source
from logscope.tables.define import Tables

# These columns find a provisional row again. In other tables it takes all of them.
_KEYS = {"lines": ["source_id", "line_no"], "sources": ["source_id"], "runs": ["run_id"]}
_COUNTED_BY_THE_PARSER = ("line_count", "unrecognised_lines", "notice", "last_logged_at", "is_year_guessed")


def joined(batches: list[Tables]) -> Tables:
    names = dict.fromkeys(name for tables in batches for name in tables)
    return {n: pl.concat([tables[n] for tables in batches if n in tables], how="vertical_relaxed") for n in names}


@dataclass
class Slicer:
    log: Log
    source: Source
    options: Options
    reader: Reader | None  # of what is stored, where the log is
    keeps_points: bool
    reads_ahead: bool
    progress: Callable[[int], None]  # gets the bytes just read

    def store(self, commit: Callable[[Transaction, Tally], None]) -> None:
        """The tally starts with the stored runs that the transaction leaves as they are."""
        point, closes_early = self._resume_point(), True
        while True:
            try:
                commit(*(self._resumed(*point) if point else self._from_the_start(set() if closes_early else None)))
                return
            except StillAlive:
                point, closes_early = None, False
            except OtherZone as other:
                point, self.source.zone, self.source.zone_from = None, other.source.zone, other.source.zone_from

    def _from_the_start(self, dead: set[str] | None) -> tuple[Transaction, Tally]:
        replaces = [source.source_id for source in (self.source, self.log.absorbed) if source]
        state = ParserState(replace(self.source), dead=dead)
        return Transaction(replaces, self._batches(state, Position())), Tally()

    def _resumed(self, state: ParserState, position: Position, provisional: Tables) -> tuple[Transaction, Tally]:
        state.dead = state.dead or set()
        for field in fields(Source):  # in place, since the open runs hold this very object
            if field.name not in _COUNTED_BY_THE_PARSER:
                setattr(state.source, field.name, getattr(self.source, field.name))
        retracts = provisional | {RESUME_POINTS: pl.DataFrame({"source_id": [self.source.source_id]})}
        return Transaction([], self._batches(state, position), retracts), self._closed_runs(provisional)

    def _resume_point(self) -> tuple[ParserState, Position, Tables] | None:
        if not (self.log.stored and self.reader and self.keeps_points):
            return None
        query = f"SELECT state, provisional FROM {RESUME_POINTS} WHERE source_id = ? AND sha256 = ?"
        for texts in self.reader.tuples(query, [self.source.source_id, self.log.stored.sha256]):
            match list(map(saved_state.loads, texts)):
                case [(ParserState() as state, Position() as position), dict() as provisional]:
                    return (state, position, provisional) if resume.can_resume(self.log, position) else None
        return None

    def _closed_runs(self, provisional: Tables) -> Tally:
        assert self.reader
        query = """SELECT count(*), count(*) FILTER (outcome = 'failed') FROM runs
            WHERE source_id = ? AND run_id NOT IN (SELECT unnest(?::VARCHAR[]))"""
        open_runs = provisional["runs"]["run_id"].to_list() if "runs" in provisional else []
        tally = Tally()
        ((tally.summary.runs, tally.summary.failed_runs),) = self.reader.tuples(
            query, [self.source.source_id, open_runs]
        )
        tally.with_runs.add(self.source.source_id)
        return tally

    def _batches(self, state: ParserState, position: Position) -> Iterator[Tables]:
        """The last slice shares a batch with the ending, so a small append is a single batch."""
        tables: Tables = {}
        stored_text = self.reader.text_of if self.reader else lambda *_: iter(())
        texts = resume.read_on(self.log, position, stored_text, self.progress)
        for chunk in slices(state, texts, self.options, reads_ahead=self.reads_ahead):
            if tables:
                yield tables
            tables = parse([chunk], self.options)
            if state.source.line_count and TOO_LARGE_TO_TURN in (state.source.notice or ""):
                raise LogscopeError(TOO_LARGE_TO_TURN)
        state.source.parts = stored_parts(self.log)
        yield joined([tables, self._ending(state, position)])

    def _ending(self, state: ParserState, position: Position) -> Tables:
        """The provisional rows, which follow if the log ends here, and the point from which to go on if it does not."""
        source, saved = state.source, None
        if self.keeps_points and position.encoding and source.line_count and source.file_stamp:
            try:
                saved = saved_state.dumps((state, position))
            except (TypeError, RecursionError) as error:
                logging.getLogger("logscope").debug("%s will be parsed from its start: %s", source.path, error)
        tables = parse([Chunk(state, position.decoded(b"", last=True))], self.options)
        if saved is None:
            return tables
        provisional = saved_state.dumps({name: rows[_KEYS.get(name, rows.columns)] for name, rows in tables.items()})
        point = {"source_id": source.source_id, "sha256": source.sha256, "state": saved, "provisional": provisional}
        return tables | {RESUME_POINTS: pl.DataFrame([point])}
