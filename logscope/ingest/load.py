"""Find what is new in each file, and turn it into transactions."""

import gc
import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO

import polars as pl

from logscope import batch
from logscope.batch import Options
from logscope.errors import LogscopeError, StoreError
from logscope.ingest import identity, joining
from logscope.ingest.identity import Log, Piece
from logscope.ingest.slicing import Slicer
from logscope.ingest.summary import IngestSummary, Tally
from logscope.ingest.workers import Parsers, SmallFile
from logscope.sources import archives, content, files, rotation
from logscope.sources.files import File
from logscope.store.reader import Reader
from logscope.store.records import Known, Transaction
from logscope.tables.core import Source
from logscope.tables.define import Tables

# DuckDB writes a transaction's last, unfilled group of rows twice, so larger ones are faster and leave a smaller file.
_BATCHES_A_TRANSACTION = 2


@dataclass(frozen=True)
class Target:
    """Where the rows go: a database file or a Parquet folder."""

    write: Callable[[Transaction], None]
    reading: Callable[[], AbstractContextManager[Reader]]
    keeps_resume_points: bool


@dataclass
class Settings:
    encoding: str | None = None
    jobs: int = 1
    progress: Callable[[int], None] = lambda _: None  # gets the bytes done
    # By path, what a watcher has measured before. A file that has only grown since is not read again from its start.
    measured: dict[str, content.Content] | None = field(default=None, repr=False)


@contextmanager
def collector_paused() -> Iterator[None]:
    """A batch makes millions of objects and no cycles; the collector's passes over them only cost time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def by_live_name(found: Iterable[File]) -> dict[str, list[File]]:
    """A log and its rotated files are read together."""
    groups = defaultdict(list)
    for file in found:
        groups[rotation.live_name(file.label)].append(file)
    return groups


class Loader:
    """Small files share a transaction; a large one has its own, filled slice by slice."""

    def __init__(self, known: dict[str, list[Known]], options: Options, target: Target, settings: Settings) -> None:
        """`known` has the stored sources, by the live name of their paths."""
        self.known, self.options, self.target, self.settings = known, options, target, settings
        self.summary = IngestSummary()
        self.replaced: list[Known] = []  # as they were; the summary counts what they have become
        self.source_ids: list[str] = []  # of every log met, new or not
        self.skipped: list[str] = []  # the labels of binary files
        self._small: list[SmallFile] = []
        self._parsers = Parsers(settings.jobs)
        self._parsing: deque[tuple[list[str], Future[Tables], int]] = deque()
        self._parsed: list[tuple[list[str], Tables]] = []
        self._bytes = self._lines = self._done = 0

    def load(self, found: Iterable[File]) -> None:
        with collector_paused():
            try:
                for name, group in by_live_name(found).items():
                    done = self._done + sum(file.size for file in group)
                    self._group(name, group)
                    self._done = done
                    self.known.pop(name, None)  # a name comes once, and a fleet has very many
                self._flush()
            finally:
                self._parsers.close()

    def _group(self, name: str, group: list[File]) -> None:
        history = self.known.get(name, [])
        changed = []
        for file in group:
            if (known := identity.is_stored_as_it_is(file, history)) and self._is_decoded_rightly(known):
                self._unchanged(known.source.source_id)
            else:
                changed.append(file)
        pieces = self._measured(changed, [])
        is_settled = all(piece.file.handle or identity.is_where_it_was(piece, history) for piece in pieces)
        if history and not is_settled:  # rotation may have moved what is stored to files that were not given
            pieces = self._with_siblings(name, pieces)
        self._store(name, pieces)

    def _is_decoded_rightly(self, known: Known) -> bool:
        return self.settings.encoding in (None, known.source.encoding)

    def _with_siblings(self, name: str, pieces: list[Piece]) -> list[Piece]:
        given = {piece.label: piece.file for piece in pieces}
        with self._refusing(name):
            if others := [path for path in rotation.siblings(name) if files.printable(path) not in given]:
                siblings = [files.describe(path, os.stat(path), named=False) for path in others]
                return self._measured(list(given.values()), siblings)
        return pieces

    def _measured(self, given: list[File], siblings: list[File]) -> list[Piece]:
        """The files that hold one log each, the oldest first. Pipes and archives' members are stored on the way."""
        pieces: list[Piece] = []
        ordered = given + siblings
        for file in sorted(ordered, key=lambda file: rotation.age(file.label)) if len(ordered) > 1 else ordered:
            is_given = file not in siblings
            with (
                self._refusing(file.label, archives.TooLarge, quietly=not is_given),
                closing(archives.members(file, self.summary.errors.append)) as members,
            ):
                for member in members:
                    if member.in_archive and not is_given:
                        break
                    with self._refusing(member.label, quietly=not is_given):
                        if not (piece := self._piece(file, member, pieces, is_given=is_given)):
                            continue
                        if member.in_archive or file.stamp is None:
                            piece.opened = partial(_rewound, member.stream)
                            self._store(rotation.live_name(member.label), [piece])
                        else:
                            pieces.append(piece)
        return pieces

    def _piece(self, file: File, member: archives.Member, older: list[Piece], *, is_given: bool) -> Piece | None:
        history, remembered = self.known.get(rotation.live_name(member.label), []), self.settings.measured
        sizes = {part.size_bytes for known in history for part in identity.parts_of(known.source)}
        sizes |= {piece.content.size for piece in older}
        named = [known.source.encoding for known in history if known.source.encoding]
        encoding = self.settings.encoding or (named[-1] if named else None)
        measured = content.measure(member, sizes, encoding, remembered.get(member.label) if remembered else None)
        if measured is None:
            if file.named and not member.in_archive:
                raise LogscopeError("a binary file, not a log")
            if is_given:
                self.summary.skipped_binary += 1
                self.skipped.append(member.label)
            return None
        if remembered is not None and measured.whole is None and not member.in_archive:
            remembered[member.label] = measured
        opened = partial(archives.reopened, file)
        return Piece(file, member.label, measured, opened, member.in_archive, is_given, encoding)

    @contextmanager
    def _refusing(self, label: str, *also: type[Exception], quietly: bool = False) -> Iterator[None]:
        try:
            yield
        except (LogscopeError, *archives.READ_ERRORS) as error:
            if isinstance(error, StoreError | archives.TooLarge) and not isinstance(error, also):
                raise
            if not quietly:
                self.summary.errors.append(f"{label}: {archives.cause(error)}")

    def _unchanged(self, source_id: str, count: int = 1) -> None:
        self.summary.unchanged += count
        self.source_ids.append(source_id)

    def _store(self, name: str, pieces: list[Piece]) -> None:
        history = self.known.setdefault(name, [])
        if len(pieces) > 1:  # rotation leaves an empty file, which says nothing yet
            pieces = [piece for piece in pieces if piece.content.size] or pieces[-1:]
        logs: list[Log] = []
        with self._refusing(name):
            logs = identity.logs_of(pieces, history, joining.Seams(pieces).continues)
        for log in logs:
            given = sum(piece.is_given for piece in log.pieces.values())
            if log.stored and log.is_unchanged:
                source_id = log.stored.source.source_id
                if given:
                    self._unchanged(source_id, given)
            else:
                source_id = ""
                with self._refusing(log.parts[-1].path):
                    source_id = self._write(log, history)
                    if given:
                        self.source_ids.append(source_id)
            if source_id and (copies := sum(copy.is_given for copy in log.copies)):
                self._unchanged(source_id, copies)

    def _write(self, log: Log, history: list[Known]) -> str:
        source, earlier = identity.source_of(log, history), [known for known in (log.stored, log.absorbed) if known]
        only = log.pieces[0] if len(log.parts) == 1 else None
        if only and only.in_archive and earlier:  # an archive can hold a name twice
            self._flush()
        # A file that has grown once is likely to grow again, so it is worth a resume point.
        may_grow = earlier and source.size_bytes >= batch.LEAST_FIRST_SLICE
        if only and not may_grow and (data := self._whole(only)) is not None:
            self._add(source, data, only.content.encoding)
        else:
            self._flush()
            self._sliced(log, source)
        self.replaced += earlier
        source.parts = identity.stored_parts(log)
        history[:] = [*(known for known in history if known not in earlier), Known(source)]
        return source.source_id

    def _whole(self, piece: Piece) -> bytes | None:
        """Its bytes, if it is small enough to share a batch. A watcher wants a resume point for all but the least."""
        if piece.content.whole is not None or self.settings.measured is not None:
            return piece.content.whole
        if piece.content.size > content.SHARED_BYTES:
            return None
        with piece.opened() as stream:
            data = b"".join(content.slices(stream, piece.content))
        return data if data.count(b"\n") <= content.SHARED_LINES else None

    def _add(self, source: Source, data: bytes, encoding: str) -> None:
        lines = data.count(b"\n")
        if self._bytes + len(data) > content.SHARED_BYTES or self._lines + lines > content.SHARED_LINES:
            self._flush(leave=self._parsers.jobs + 1)
        self._small.append(SmallFile(source, data, encoding))
        self._bytes += len(data)
        self._lines += lines

    def _flush(self, leave: int = 0) -> None:
        """Start parsing the gathered files, and store finished batches until at most `leave` are under way."""
        small, self._small, self._bytes, self._lines = self._small, [], 0, 0
        if small:
            source_ids = [file.source.source_id for file in small]
            self._parsing.append((source_ids, self._parsers.submit(small, self.options), self._done))
        while len(self._parsing) > leave:
            source_ids, parsed, done = self._parsing.popleft()
            self._parsed.append((source_ids, parsed.result()))
            if len(self._parsed) == _BATCHES_A_TRANSACTION or not self._parsing:
                together, self._parsed = self._parsed, []
                source_ids = [source_id for own_ids, _ in together for source_id in own_ids]
                self._commit(Transaction(source_ids, iter([_joined([tables for _, tables in together])])), Tally())
            self.settings.progress(done)

    def _commit(self, transaction: Transaction, tally: Tally) -> None:
        self.target.write(replace(transaction, batches=map(tally.count, transaction.batches)))
        self.summary.add(tally.summary)

    def _sliced(self, log: Log, source: Source) -> None:
        def progress(count: int) -> None:
            self._done += count
            self.settings.progress(self._done)

        with self.target.reading() if log.stored else nullcontext() as reader:
            slicer = Slicer(log, source, self.options, reader, self.target.keeps_resume_points, progress)
            transaction, tally = slicer.transaction(), Tally()
            if log.stored and not transaction.replaces:  # the runs that have ended stay, and count too
                open_runs = Tally()
                open_runs.count({name: rows for name, rows in transaction.retracts.items() if name == "runs"})
                tally.summary.runs = log.stored.runs - open_runs.summary.runs
                tally.summary.failed_runs = log.stored.failed_runs - open_runs.summary.failed_runs
                tally.with_runs.add(source.source_id)
            self._commit(transaction, tally)


def _joined(batches: list[Tables]) -> Tables:
    names = dict.fromkeys(name for tables in batches for name in tables)
    return {n: pl.concat([tables[n] for tables in batches if n in tables], how="vertical_relaxed") for n in names}


def _rewound(stream: IO[bytes]) -> AbstractContextManager[IO[bytes]]:
    stream.seek(0)
    return nullcontext(stream)
