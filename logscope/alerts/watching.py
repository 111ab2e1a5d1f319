"""Watch logs, and raise alerts beside it."""

import fcntl
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from time import monotonic

from logscope.alerts import changes, command
from logscope.alerts.changes import Version
from logscope.alerts.storms import Alert, Storms
from logscope.answers.mask import Masking
from logscope.diagnose.findings import counted
from logscope.ingest import watch as following
from logscope.ingest.local import Progress
from logscope.ingest.summary import IngestSummary
from logscope.ingest.watch import Watcher
from logscope.sources.files import printable
from logscope.store import connect
from logscope.store.reader import Reader, reading
from logscope.store.writer import Writer, writing

_TICK_S = 0.25
_COMMANDS_AT_ONCE = 8


class Alerter:
    """Tells each finding of the watched logs once, whoever stored it. The database keeps what has been told."""

    def __init__(self, database: str, paths: Sequence[str], *, mask: bool = True) -> None:
        self._database, self._paths, self._mask = database, paths, mask
        self.storms, self._lock = Storms(), threading.Lock()
        self.touched: set[str] = set()
        self._versions: dict[str, Version] = {}
        with writing(database) as writer, connect.failures_named(database):
            self._begin(writer)
            self.after(IngestSummary(), writer.snapshot())
        self.touched.clear()

    def _begin(self, writer: Writer) -> None:
        """What is stored of a path when it is first watched is history, and raises no alert."""
        reader = writer.snapshot()
        before = [path for (path,) in reader.tuples("FROM logscope_watched")]
        given = [printable(os.path.abspath(os.path.expanduser(path))) for path in self._paths]
        if new := [path for path in given if path not in before]:
            known, stored = (changes.versions(reader, changes.labels_of(paths)) for paths in (before, self._paths))
            changes.record(writer, changes.sightings(reader, stored.keys() - known.keys()))
            writer.execute("INSERT INTO logscope_watched SELECT unnest(?)", [new])

    def after(self, step: IngestSummary, opened: Reader | None = None) -> IngestSummary:
        """Take in what has changed in the database. Returns the step with the counts of the files that changed."""
        with nullcontext(opened) if opened else reading(self._database) as reader:
            versions = changes.versions(reader, changes.labels_of(self._paths))
            changed = {source_id for source_id, now in versions.items() if self._versions.get(source_id) != now}
            # Of several copies, the one that was here first, or else the first by its path.
            ordered = sorted(versions, key=lambda source_id: source_id in changed)
            originals = {versions[source_id].sha256: source_id for source_id in reversed(ordered)}.values()
            wanted = {one for one in changed.intersection(originals) if versions[one].contained_in not in versions}
            news = changes.sightings(reader, wanted) if wanted else []
            step = changes.recounted(reader, step, changed)
            with self._lock:
                self.storms.see(changed, news, monotonic())
        self._versions = versions
        self.touched |= changed
        return step

    def tell_due(self, tell: Callable[[Alert], None], *, is_last: bool = False) -> None:
        """An alert is told first and recorded then, so a kill between the two repeats it and does not lose it."""
        with self._lock:
            source_ids = self.storms.sources_due(monotonic(), is_last=is_last)
        if not source_ids:
            return
        with _one_watcher_at_a_time(self._database):
            with reading(self._database) as reader, self._lock:
                self.storms.see(source_ids, changes.sightings(reader, source_ids), monotonic())
                due = self.storms.take_due(monotonic(), is_last=is_last)
                masking = Masking.of(reader, for_operators=True) if self._mask else None
            for alert, _ in due:
                tell(masking.of_row(alert) if masking else alert)
            with writing(self._database) as writer:
                changes.record(writer, [sighting for _, told in due for sighting in told])
                writer.put_off_checkpoint()


@contextmanager
def _one_watcher_at_a_time(database: str) -> Iterator[None]:
    """The lock is on the folder, since closing a second handle of the database would drop DuckDB's lock on it."""
    folder = os.open(os.path.dirname(os.path.realpath(database)), os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no such locks
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def watch(
    watcher: Watcher,
    progress: Progress,
    on_change: Callable[[IngestSummary], None],
    on_alert: Callable[[Alert], None],
    on_failure: str | None,
    *,
    mask: bool,
) -> IngestSummary:
    """Runs until interrupted. Alerts have a thread of their own, so that they fall due while nothing is written."""
    alerter, stopped = Alerter(watcher.database, watcher.paths, mask=mask), threading.Event()
    with ThreadPoolExecutor(_COMMANDS_AT_ONCE) as commands, ThreadPoolExecutor(1) as clock:

        def tell(alert: Alert) -> None:
            if on_failure and (alert.severity == "failure" or alert.kind == "never_ready"):
                commands.submit(command.run, on_failure, alert)
            on_alert(alert)

        def tell_in_time() -> None:
            while not stopped.wait(_TICK_S):
                alerter.tell_due(tell)

        def after(step: IngestSummary) -> None:
            if telling.done():
                telling.result()  # raises what `on_alert` raised
            on_change(step)

        telling = clock.submit(tell_in_time)
        try:
            total = following.watch(watcher, progress, alerter.after, after)
        finally:
            stopped.set()
            telling.result()
        alerter.after(IngestSummary())  # the interrupt may have come between a step and its report
        alerter.tell_due(tell, is_last=True)
        watcher.close()
    if held := alerter.storms.held():
        logging.getLogger("logscope").warning(
            "notice: held for the next watch: %s of what had an alert shortly before", counted(held, "repeat")
        )
    with reading(watcher.database) as reader:
        return changes.recounted(reader, total, alerter.touched)
