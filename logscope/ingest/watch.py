"""Follow files and folders as they grow, rotate and are overwritten. Each step is an ingest of what has changed."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Event
from time import monotonic
from typing import IO

from logscope.errors import LogscopeError
from logscope.ingest import interrupts, local
from logscope.ingest.summary import IngestSummary
from logscope.sources import files
from logscope.sources.content import Content
from logscope.store import connect
from logscope.store.reader import Reader
from logscope.store.writer import Writer, writing

POLL_S = 1.0
MOST_HELD_OPEN = 128
ROTATED_QUIET_S = 60
# Looks at what a step has stored, while the database is still open.
Review = Callable[[IngestSummary, Reader], IngestSummary]


@dataclass
class _Held:
    """A writer may go on in a file that has been moved out of sight, so the files that change are held open."""

    file: files.File
    stream: IO[bytes]
    active_at: float


@dataclass
class Watcher:
    database: str
    paths: Sequence[str]
    engine: str
    encoding: str | None = None
    tz: str | None = None
    poll_s: float = POLL_S
    has_ended: Event = field(default_factory=Event)  # once it is set, one more poll is the last

    def __post_init__(self) -> None:
        if files.STDIN in self.paths:
            raise LogscopeError("--watch follows files and folders, not standard input; use tee, or `logscope run`")
        self.line_counts: dict[str, int] | None = None  # by source, at the last poll; None before the first
        self.stamps: dict[str, str | None] = {}
        self.measured: dict[str, Content] = {}
        self.held: dict[int, _Held] = {}  # by inode, the least recently changed first
        self.errors: set[str] = set()
        self.notices: set[str] = set()

    def poll(self, progress: local.Progress = lambda *_: None, review: Review = lambda step, _: step) -> IngestSummary:
        """Store what is new. Returns the counts of the logs that changed, as `review` leaves them."""
        step = IngestSummary()
        found = files.find_logs(self.database, self.paths, step.errors)
        changed = [file for file in found if file.stamp is None or self.stamps.get(file.path) != file.stamp]
        groups = [[moved] for moved in self._grown_out_of_sight({file.inode for file in found})]
        for file in changed[-MOST_HELD_OPEN:]:
            self._hold(file)
        if groups or changed:
            # Opening the database costs more than a small append, so the whole step shares one connection.
            with writing(self.database) as writer, connect.failures_named(self.database):
                ingest = partial(local.ingest, self.database, tz=self.tz, writer=writer, measured=self.measured)
                for group in filter(None, [*groups, changed]):
                    loaded = ingest(group, self.engine, progress, self.encoding)
                    step.add(loaded.summary)
                    self._note_arrivals(writer, loaded.source_ids)
                step = review(step, writer.snapshot())  # also if another command has stored the change first
                writer.put_off_checkpoint()
        self.line_counts = self.line_counts or {}
        self.stamps = {file.path: file.stamp for file in found}
        self.measured = {file.label: self.measured[file.label] for file in found if file.label in self.measured}
        # A missing path may be between rotations; say so once.
        errors = set(step.errors)
        step.errors, self.errors = sorted(errors - self.errors), errors
        step.notices = [notice for notice in step.notices if notice not in self.notices]
        self.notices.update(step.notices)
        return step

    def _note_arrivals(self, writer: Writer, source_ids: list[str]) -> None:
        """What is there at the first poll was not seen to arrive."""
        if self.line_counts is not None:
            writer.add_arrivals({source_id: self.line_counts.get(source_id, 0) for source_id in source_ids})
        query = "SELECT source_id, line_count FROM sources WHERE source_id IN (SELECT unnest(?::VARCHAR[]))"
        self.line_counts = (self.line_counts or {}) | dict(writer.snapshot().tuples(query, [source_ids]))

    def _hold(self, file: files.File) -> None:
        if file.inode is None:
            return
        with suppress(OSError):  # the ingest will name it
            stream = held.stream if (held := self.held.pop(file.inode, None)) else open(file.path, "rb", 0)  # noqa: SIM115
            self.held[file.inode] = _Held(file, stream, monotonic())
        if len(self.held) > MOST_HELD_OPEN:
            self.held.pop(next(iter(self.held))).stream.close()

    def _grown_out_of_sight(self, in_sight: set[int | None]) -> list[files.File]:
        grown = []
        for inode, held in list(self.held.items()):
            if inode in in_sight:
                held.active_at = monotonic()
                continue
            now = files.describe(held.file.path, os.fstat(held.stream.fileno()), named=False)
            if now.size > held.file.size:
                held.file, held.active_at = now, monotonic()
                grown.append(replace(now, handle=held.stream))
            elif monotonic() - held.active_at > ROTATED_QUIET_S:
                self.held.pop(inode).stream.close()
        return grown

    def close(self) -> None:
        while self.held:
            self.held.popitem()[1].stream.close()
        if os.path.exists(f"{self.database}.wal"):
            with writing(self.database) as writer:
                writer.checkpoint()


def watch(
    watcher: Watcher, progress: local.Progress, review: Review, report: Callable[[IngestSummary], None]
) -> IngestSummary:
    """Runs until it is interrupted or ended, and returns the sum of all steps."""
    total = IngestSummary()
    try:
        while True:
            is_last = watcher.has_ended.is_set()
            with interrupts.noticed():
                step = watcher.poll(progress, review)
                if step.files or step.errors:
                    report(step)
                    step.errors, step.notices = [], []
                    total.add(step)
            if is_last:
                return total
            watcher.has_ended.wait(watcher.poll_s)
    except KeyboardInterrupt:
        return total
    finally:
        watcher.close()
