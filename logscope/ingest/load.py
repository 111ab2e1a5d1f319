"""Parse the logs that are new or have changed, and turn them into transactions. Every driver does it this way."""

import gc
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import datetime

from logscope import batch
from logscope.batch import Options
from logscope.diagnose.findings import counted
from logscope.ingest.slicing import Slicer, joined
from logscope.ingest.summary import IngestSummary, Tally
from logscope.ingest.workers import Parsers, SmallFile, usual_jobs
from logscope.sources import content
from logscope.sources.files import File
from logscope.sources.identity import Log
from logscope.sources.survey import Survey, by_live_name
from logscope.store.reader import Reader
from logscope.store.records import Transaction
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


@dataclass(frozen=True)
class Loaded:
    summary: IngestSummary
    source_ids: list[str]  # of every log met, new or not
    skipped: list[str]  # the labels of binary files


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """A batch makes so many objects that frequent passes of the collector are slow. Only it frees closed runs."""
    usual = gc.get_threshold()
    gc.set_threshold(300_000, 2, 2)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def even_batch_bytes(total: int, jobs: int) -> float:
    """The size that gives each job the same number of batches, so that none waits idle for the last."""
    rounds = 1 + total // (content.SHARED_BYTES * jobs + 1)
    return max(total / rounds / jobs, content.SHARED_BYTES / 2)


class Loader:
    """Small files share a transaction; a large one has its own, filled slice by slice."""

    def __init__(
        self, options: Options, target: Target, jobs: int | None = 1, progress: Callable[[int], None] = lambda _: None
    ) -> None:
        """With None for `jobs`, the cores and the work decide. `progress` gets the bytes done."""
        self._options, self._target, self._jobs, self._progress = options, target, jobs, progress
        self._summary = IngestSummary()
        self._small: list[SmallFile] = []
        self._parsing: deque[tuple[Future[Tables], int]] = deque()  # with the bytes done when each was begun
        self._parsed: list[Tables] = []
        self._bytes = self._lines = self._done = 0

    def load(
        self,
        found: Sequence[File],
        known: dict[str, list[Source]],
        encoding: str | None,
        measured: dict[str, content.Content] | None = None,
        forgotten: Mapping[str, datetime] | None = None,
    ) -> Loaded:
        survey = Survey(known, self._store, encoding, measured, forgotten or {})
        small_bytes = sum(file.size for file in found if file.size <= content.SHARED_BYTES)
        self._parsers = Parsers(self._jobs or usual_jobs(small_bytes))
        batch_bytes = even_batch_bytes(small_bytes, self._parsers.jobs)
        with collecting_seldom(), closing(self._parsers):
            for name, group in by_live_name(found).items():
                done = self._done + sum(file.size for file in group)
                survey.look_at(name, group)
                self._done = done
                if self._bytes >= batch_bytes:
                    self._flush(leave=self._parsers.jobs + 1)
            self._flush()
        summary = replace(
            self._summary, unchanged=survey.unchanged, skipped_binary=len(survey.binary), errors=survey.errors
        )
        if survey.too_old:
            summary.notices.append(
                f"{counted(survey.too_old, 'file')} left out as forgotten by age; name one alone to store it again"
            )
        return Loaded(summary, survey.source_ids, survey.binary)

    def _store(self, log: Log, source: Source) -> None:
        piece = log.pieces[0] if len(log.parts) == 1 else None
        data = piece.content.whole if piece else None
        # A file that has grown once is likely to grow again, so it is worth a resume point.
        may_grow = log.stored and source.size_bytes >= batch.LEAST_FIRST_SLICE
        if not piece or data is None or may_grow or (lines := data.count(b"\n")) > content.SHARED_LINES:
            self._flush()
            self._store_sliced(log, source)
            return
        if log.stored and piece.member.in_archive:  # an archive can hold a name twice, and the first must be stored
            self._flush()
        elif self._bytes + len(data) > content.SHARED_BYTES or self._lines + lines > content.SHARED_LINES:
            self._flush(leave=self._parsers.jobs + 1)
        self._small.append(SmallFile(source, data, piece.content.encoding))
        self._bytes += len(data)
        self._lines += lines

    def _flush(self, leave: int = 0) -> None:
        """Start parsing the gathered files, and store finished batches until at most `leave` are under way."""
        small, self._small, self._bytes, self._lines = self._small, [], 0, 0
        if small:
            self._parsing.append((self._parsers.submit(small, self._options), self._done))
        while len(self._parsing) > leave:
            parsed, done = self._parsing.popleft()
            self._parsed.append(parsed.result())
            if len(self._parsed) == _BATCHES_A_TRANSACTION or not self._parsing:
                tables, self._parsed = joined(self._parsed), []
                self._commit(Transaction(tables["sources"]["source_id"].to_list(), iter([tables])), Tally())
            self._progress(done)

    def _store_sliced(self, log: Log, source: Source) -> None:
        def progress(count: int) -> None:
            self._done += count
            self._progress(self._done)

        with self._target.reading() if log.stored else nullcontext() as reader:
            keeps_points, reads_ahead = self._target.keeps_resume_points, self._jobs != 1
            Slicer(log, source, self._options, reader, keeps_points, reads_ahead, progress).store(self._commit)

    def _commit(self, transaction: Transaction, tally: Tally) -> None:
        self._target.write(replace(transaction, batches=map(tally.count, transaction.batches)))
        self._summary.add(tally.summary)
