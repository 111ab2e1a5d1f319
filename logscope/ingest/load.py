"""Decide what is new in each file, and turn it into transactions."""

import gc
import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from logscope.errors import LogscopeError, StoreError
from logscope.ingest.batch import Carry, Chunk, Options, parse
from logscope.read import archives, content
from logscope.read.decode import Decoder
from logscope.read.files import File
from logscope.runs.assemble import short_hash
from logscope.store.records import Known, Transaction
from logscope.tables.core import Source
from logscope.tables.define import Tables

# While one batch is in Polars, another can be in Python. More threads would only queue for the interpreter.
_PARSERS = 2


@dataclass
class IngestSummary:
    """What one ingest added. Files in `errors` were refused; all others are stored."""

    files: int = 0
    unchanged: int = 0
    skipped_binary: int = 0
    runs: int = 0
    failed_runs: int = 0
    lines: int = 0
    unrecognised_lines: int = 0
    notices: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def add(self, other: "IngestSummary") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


class Tally:
    """Counts the batches of one transaction."""

    def __init__(self) -> None:
        self.summary = IngestSummary()
        self.with_runs: set[str] = set()

    def count(self, tables: Tables) -> Tables:
        if (runs := tables.get("runs")) is not None:
            self.summary.runs += len(runs)
            self.summary.failed_runs += int((runs["outcome"] == "failed").sum())
            self.with_runs.update(runs["source_id"])
        if (custom := tables.get("custom_events")) is not None:
            self.with_runs.update(custom["source_id"].unique())
        if (sources := tables.get("sources")) is not None:
            for source_id, path, lines, unknown, notice in sources[
                "source_id", "path", "line_count", "unrecognised_lines", "notice"
            ].rows():
                if notice:
                    self.summary.notices.append(f"{path}: {notice}")
                self.summary.files += 1
                self.summary.lines += lines
                self.summary.unrecognised_lines += unknown
                if source_id not in self.with_runs:
                    self.summary.notices.append(
                        f"{path}: stored, but {'no grammar finds a run in it' if lines else 'empty'}"
                    )
        return tables


def identify(label: str, file: File, measured: content.Content, history: list[Known]) -> tuple[Source, bool]:
    """The source that this content is, and whether it is a stored one that has grown."""
    has_grown = bool(history) and file.stamp is not None and history[-1].sha256 == measured.start_sha256
    generation = history[-1].generation + (not has_grown) if history else 0
    # Two pipes that are read at once have one label and see the same history, so their content tells them apart.
    source_id = short_hash(label, generation) if file.stamp else short_hash(label, measured.sha256)
    source = Source(source_id, label, generation, measured.sha256, measured.size, file.modified_at)
    return source, has_grown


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


class Loader:
    """Small files share a transaction; a large one has its own, filled slice by slice."""

    def __init__(
        self,
        known: dict[str, list[Known]],
        options: Options,
        write: Callable[[Transaction], None],
        progress: Callable[[int], None] = lambda _: None,
    ) -> None:
        self.known, self.options, self.write, self.progress = known, options, write, progress
        self.summary = IngestSummary()
        self.source_ids: list[str] = []  # of every log met, new or not
        self.skipped: list[str] = []  # the labels of binary files
        self._chunks: list[Chunk] = []
        self._parsers = ThreadPoolExecutor(_PARSERS, "logscope-parser")
        self._parsing: deque[tuple[list[str], Future[Tables], int]] = deque()
        self._bytes = self._lines = self._done = 0

    def load(self, files: Iterable[File]) -> None:
        with collector_paused(), self._parsers:
            for file in files:
                self._file(file)
                self._done += file.size
            self._flush()

    def _file(self, file: File) -> None:
        history = self.known.get(file.label)
        if history and file.stamp and history[-1].file_stamp == file.stamp:
            self._unchanged(history[-1])
            return
        with (
            self._refusing(file.label, archives.TooLarge),
            closing(archives.members(file, self.summary.errors.append)) as found,
        ):
            for member in found:
                with self._refusing(member.label):
                    self._member(file, member)

    @contextmanager
    def _refusing(self, label: str, *also: type[Exception]) -> Iterator[None]:
        try:
            yield
        except (LogscopeError, *archives.READ_ERRORS) as error:
            if isinstance(error, StoreError | archives.TooLarge) and not isinstance(error, also):
                raise
            self.summary.errors.append(f"{label}: {archives.cause(error)}")

    def _unchanged(self, stored: Known) -> None:
        self.summary.unchanged += 1
        self.source_ids.append(stored.source_id)

    def _member(self, file: File, member: archives.Member) -> None:
        history = self.known.setdefault(member.label, [])
        measured = content.measure(member, history[-1].size_bytes if history else None)
        if measured is None:
            if file.named and not member.in_archive:
                raise LogscopeError("a binary file, not a log")
            self.summary.skipped_binary += 1
            self.skipped.append(member.label)
            return
        # A file that returns to earlier content has been overwritten again; a pipe or an archive only repeats itself.
        candidates = history[-1:] if file.stamp and not member.in_archive else history
        if same := next((stored for stored in candidates if stored.sha256 == measured.sha256), None):
            self._unchanged(same)
            return
        source, has_grown = identify(member.label, file, measured, history)
        # An archive's stamp cannot tell that all its members were stored.
        source.file_stamp = None if member.in_archive else file.stamp
        if has_grown and member.in_archive:  # an archive can hold a name twice
            self._flush()
        if measured.whole is None:
            self._flush()
            self._commit([source.source_id], self._slices(file, member, source, measured))
        else:
            self._add(source, measured.whole, measured.encoding)
        history[len(history) - has_grown :] = [
            Known(source.source_id, source.generation, source.sha256, source.size_bytes, source.file_stamp)
        ]
        self.source_ids.append(source.source_id)

    def _add(self, source: Source, data: bytes, encoding: str) -> None:
        self._chunks.append(Chunk(Carry(source), Decoder(encoding).decode(data, last=True)))
        self._bytes += len(data)
        self._lines += data.count(b"\n")
        if self._bytes >= content.BATCH_BYTES or self._lines >= content.BATCH_LINES:
            self._flush(leave=_PARSERS)

    def _flush(self, leave: int = 0) -> None:
        """Start parsing the gathered files, and store finished batches until at most `leave` are under way."""
        chunks, self._chunks, self._bytes, self._lines = self._chunks, [], 0, 0
        if chunks:
            source_ids = [chunk.carry.source.source_id for chunk in chunks]
            self._parsing.append((source_ids, self._parsers.submit(parse, chunks, self.options), self._done))
        while len(self._parsing) > leave:
            source_ids, parsed, done = self._parsing.popleft()
            self._commit(source_ids, iter([parsed.result()]))
            self.progress(done)

    def _commit(self, source_ids: list[str], batches: Iterator[Tables]) -> None:
        tally = Tally()
        self.write(Transaction(source_ids, map(tally.count, batches)))
        self.summary.add(tally.summary)

    def _slices(
        self, file: File, member: archives.Member, source: Source, measured: content.Content
    ) -> Iterator[Tables]:
        carry, decoder, digest, size = Carry(source), Decoder(measured.encoding), hashlib.sha256(), 0
        member.stream.seek(0)
        for data in content.slices(member.stream, measured.size):
            digest.update(data)
            size += len(data)
            yield parse([Chunk(carry, decoder.decode(data), is_last=False)], self.options)
            self.progress(self._done + (0 if member.in_archive else file.size * size // measured.size))
        # What was parsed, should the file have been overwritten since it was measured.
        source.sha256, source.size_bytes = digest.hexdigest(), size
        yield parse([Chunk(carry, decoder.decode(b"", last=True))], self.options)
