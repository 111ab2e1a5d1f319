"""Follow files and folders as they grow, rotate and are overwritten."""

import copy
import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import IO

from logscope.errors import LogscopeError, StoreError
from logscope.ingest import local
from logscope.ingest.batch import Carry, Chunk, Options, parse
from logscope.ingest.load import IngestSummary, Tally, identify
from logscope.read import archives, content, files
from logscope.read.decode import HEAD_BYTES, Decoder, encoding_of
from logscope.store.reader import reading
from logscope.store.records import Known, Transaction
from logscope.store.writer import writing
from logscope.tables.define import Tables

POLL_S = 1.0
# In a folder, smaller files are read whole, many to a batch, until one is seen to change.
FOLLOW_FROM_BYTES = 256 << 10
MOST_FOLLOWED = 128
ROTATED_QUIET_S = 60
_SAMPLE_BYTES = 4096


class Follower:
    """One open file and its carry.

    Each step stores the rows that are final, and then those that would follow if the file ended there.
    The next step retracts the latter, so the tables always equal one ingest of the file so far.
    """

    def __init__(self, file: files.File, stream: IO[bytes], history: list[Known]) -> None:
        self.file, self.stream = file, stream
        measured = content.measure(
            archives.Member(file.label, stream, None, False), history[-1].size_bytes if history else None
        )
        if measured is None:
            raise LogscopeError("a binary file, not a log")
        source, _ = identify(file.label, file, measured, history)
        if history and history[-1].sha256 == measured.sha256:
            source.source_id, source.generation = history[-1].source_id, history[-1].generation
        self.carry, self.decoder, self.digest = Carry(source), Decoder(measured.encoding), hashlib.sha256()
        self.offset = 0
        self.head = self.tail = b""
        self.provisional: Tables | None = None
        self.reported = IngestSummary()
        self.final = Tally()

    def is_intact(self) -> bool:
        """Whether the bytes already read still seem to be there."""
        status = os.fstat(self.stream.fileno())
        if status.st_size == self.offset and status.st_mtime_ns != self.file.modified_ns:
            return False  # written to without growing
        self.stream.seek(0)
        head = self.stream.read(len(self.head))
        self.stream.seek(self.offset - len(self.tail))
        return (head, self.stream.read(len(self.tail))) == (self.head, self.tail)

    def is_at(self, path: str) -> bool:
        return os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(self.stream.fileno()))

    def advance(self, database: str, options: Options) -> IngestSummary:
        """Store what is new, and return how the counts changed."""
        now = files.describe(self.file.path, os.fstat(self.stream.fileno()), named=True)
        if now.size == self.offset and self.provisional is not None:
            return IngestSummary()
        self.file, source = now, self.carry.source
        source.modified_at, source.file_stamp = now.modified_at, now.stamp
        replaces = [source.source_id] if self.provisional is None else []
        with writing(database) as writer:
            if not replaces and not writer.snapshot().tuples(
                "SELECT 1 FROM sources WHERE source_id = ? AND sha256 = ?", [source.source_id, source.sha256]
            ):
                raise _Overtaken
            writer.write(Transaction(replaces, self._batches(now.size, options), self.provisional or {}))
        total = copy.deepcopy(self.final)
        total.count(self.provisional or {})
        change = {
            name: getattr(total.summary, name) - getattr(self.reported, name)
            for name in ("runs", "failed_runs", "lines", "unrecognised_lines")
        }
        self.reported = total.summary
        summary = IngestSummary(files=1)
        vars(summary).update(change)
        return summary

    def _batches(self, size: int, options: Options) -> Iterator[Tables]:
        self.stream.seek(self.offset)
        for data in content.slices(self.stream, size - self.offset):
            self.digest.update(data)
            self.offset += len(data)
            self.head = (self.head + data[:_SAMPLE_BYTES])[:_SAMPLE_BYTES]
            self.tail = (self.tail + data[-_SAMPLE_BYTES:])[-_SAMPLE_BYTES:]
            yield self.final.count(parse([Chunk(self.carry, self.decoder.decode(data), is_last=False)], options))
            if len(self.carry.held) - self.carry.held.rfind("\n") > content.MAX_LINE_BYTES:
                raise LogscopeError(f"a line is longer than {content.MAX_LINE_BYTES >> 20} MiB")
        self.carry.source.sha256, self.carry.source.size_bytes = self.digest.hexdigest(), self.offset
        self.provisional = parse([Chunk(copy.deepcopy(self.carry), self.decoder.peek_end())], options)
        yield self.provisional


class _Overtaken(Exception):
    """Another process has stored or forgotten this source since our last step."""


class Watcher:
    def __init__(self, database: str, paths: Sequence[str], engine: str) -> None:
        self.database, self.paths, self.engine = database, paths, engine
        self.stamps: dict[str, str | None] = {}
        self.followers: dict[str, Follower] = {}  # least recently changed first
        self.rotated: list[tuple[float, Follower]] = []  # with the time each last grew
        self.options = Options(engine)
        self.told: set[str] = set()

    def poll(self, progress: local.Progress = lambda *_: None) -> IngestSummary:
        summary = IngestSummary()
        found = files.find_logs(self.database, self.paths, summary.errors)
        changed = [file for file in found if file.stamp is None or self.stamps.get(file.path) != file.stamp]
        moved = [path for path, follower in self.followers.items() if not follower.is_at(path)]
        self.rotated += [(time.monotonic(), self.followers.pop(path)) for path in moved]
        if changed or self.rotated:
            with reading(self.database) as reader:
                options = local.options_for(reader, self.engine)
            if options != self.options:  # a new grammar has changed the rows that the followers would retract
                self._drop_followers()
            self.options = options
            self._drain_rotated(options, summary)
            others = [file for file in changed if not self._follow(file, options, summary)]
            if others:
                summary.add(local.ingest(self.database, others, self.engine, progress).summary)
        self.stamps = {file.path: file.stamp for file in found}
        # A missing path may be between rotations; say so once.
        errors = set(summary.errors)
        summary.errors, self.told = sorted(errors - self.told), errors
        return summary

    def _follow(self, file: files.File, options: Options, summary: IngestSummary) -> bool:
        """False where the file is better left to a plain ingest, which also words its errors."""
        if file.path in self.followers and self._advance(file.path, options, summary):
            return True
        is_live = file.named or file.path in self.stamps or file.size >= FOLLOW_FROM_BYTES
        if not is_live or file.size < 4:  # too short to show its encoding
            return False
        with reading(self.database) as reader:
            history = reader.known([file.label]).get(file.label, [])
        if history and history[-1].file_stamp == file.stamp and not file.named:
            return False
        try:
            stream = open(file.path, "rb", buffering=0)  # noqa: SIM115 - held until the follower is dropped
        except OSError:
            return False
        try:
            head = stream.read(HEAD_BYTES)
            if archives.is_packed(head) or encoding_of(head) is None:
                raise LogscopeError("not plain text")
            stream.seek(0)
            self.followers[file.path] = Follower(file, stream, history)
        except (LogscopeError, OSError):
            stream.close()
            return False
        if len(self.followers) > MOST_FOLLOWED:
            self._drop(next(iter(self.followers)))
        return self._advance(file.path, options, summary)

    def _advance(self, path: str, options: Options, summary: IngestSummary) -> bool:
        follower = self.followers[path] = self.followers.pop(path)
        if not (has_advanced := self._step(follower, options, summary)):
            self._drop(path)
        return has_advanced

    def _step(self, follower: Follower, options: Options, summary: IngestSummary) -> bool:
        try:
            if follower.is_intact():
                summary.add(follower.advance(self.database, options))
                return True
        except StoreError:
            raise
        except (_Overtaken, LogscopeError, OSError):
            pass
        return False

    def _drain_rotated(self, options: Options, summary: IngestSummary) -> None:
        """A writer may go on in a renamed file for a while, so keep its handle until it is quiet."""
        rotated, self.rotated = self.rotated, []
        for active_at, follower in rotated:
            offset = follower.offset
            is_alive = self._step(follower, options, summary)
            active_at = time.monotonic() if follower.offset > offset else active_at
            if is_alive and time.monotonic() - active_at < ROTATED_QUIET_S:
                self.rotated.append((active_at, follower))
            else:
                follower.stream.close()

    def _drop(self, path: str) -> None:
        if follower := self.followers.pop(path, None):
            follower.stream.close()

    def _drop_followers(self) -> None:
        for path in list(self.followers):
            self._drop(path)

    def close(self) -> None:
        self._drop_followers()
        for _, follower in self.rotated:
            follower.stream.close()


def watch(
    database: str, paths: Sequence[str], engine: str, progress: local.Progress, report: Callable[[IngestSummary], None]
) -> IngestSummary:
    """Runs until interrupted, and returns the sum of all steps."""
    if files.STDIN in paths:
        raise LogscopeError("--watch follows files and folders, not standard input; write it to a file with tee")
    watcher, total = Watcher(database, paths, engine), IngestSummary()
    try:
        while True:
            step = watcher.poll(progress)
            if step.files or step.errors:
                report(step)
                step.errors, step.notices = [], []
                total.add(step)
            time.sleep(POLL_S)
    except KeyboardInterrupt:
        return total
    finally:
        watcher.close()
