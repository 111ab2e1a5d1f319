"""Watch logs, and raise alerts beside it."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from time import monotonic

from logscope.alerts import changes, command
from logscope.alerts.storms import Alert, Storms
from logscope.diagnose.findings import counted
from logscope.ingest import watch as following
from logscope.ingest.local import Progress
from logscope.ingest.summary import IngestSummary
from logscope.store.reader import Reader, reading

_TICK_S = 0.25
_COMMANDS_AT_ONCE = 8


class Alerter:
    """Findings that are already stored at the start raise no alert, so a restart repeats nothing."""

    def __init__(self, database: str, paths: Sequence[str]) -> None:
        self._database, self._paths = database, paths
        self.storms, self._lock = Storms(), threading.Lock()
        self.touched: set[str] = set()
        with reading(database) as reader:
            self._versions = changes.versions(reader, paths)
            self.storms.take_as_told(changes.sightings(reader, self._versions, "runs"))

    def after(self, step: IngestSummary, opened: Reader | None = None) -> IngestSummary:
        """Take in what a step stored. Returns it with the counts of the files that it changed."""
        with nullcontext(opened) if opened else reading(self._database) as reader:
            versions, known = changes.versions(reader, self._paths), set(self._versions.values())
            changed = {source_id for source_id, digest in versions.items() if self._versions.get(source_id) != digest}
            copies = {source_id for source_id in changed if versions[source_id] in known}
            news = changes.sightings(reader, changed - copies)
            repeats = changes.sightings(reader, copies, "runs") if copies else []
            step = changes.recounted(reader, step, changed)
        with self._lock:
            self.storms.see(changed - copies, news, monotonic())
            self.storms.take_as_told(sighting for sighting in repeats if sighting.owner == sighting.finding.run_id)
        self._versions = versions
        self.touched |= changed
        return step

    def due(self, *, is_last: bool = False) -> list[Alert]:
        with self._lock:
            return self.storms.due(monotonic(), is_last=is_last)


def watch(
    database: str,
    paths: Sequence[str],
    engine: str,
    progress: Progress,
    encoding: str | None,
    on_change: Callable[[IngestSummary], None],
    on_alert: Callable[[Alert], None],
    on_failure: str | None,
) -> IngestSummary:
    """Runs until interrupted. Alerts have a thread of their own, so that they fall due while nothing is written."""
    alerter, stopped = Alerter(database, paths), threading.Event()
    with ThreadPoolExecutor(_COMMANDS_AT_ONCE) as commands, ThreadPoolExecutor(1) as clock:

        def tell(alerts: list[Alert]) -> None:
            for alert in alerts:
                if on_failure and (alert.severity == "failure" or alert.kind == "never_ready"):
                    commands.submit(command.run, on_failure, alert)
                on_alert(alert)

        def tell_in_time() -> None:
            while not stopped.wait(_TICK_S):
                tell(alerter.due())

        def after(step: IngestSummary) -> None:
            if telling.done():
                telling.result()  # raises what `on_alert` raised
            on_change(step)

        telling = clock.submit(tell_in_time)
        try:
            total = following.watch(database, paths, engine, progress, alerter.after, after, encoding)
        finally:
            stopped.set()
            telling.result()
        alerter.after(IngestSummary())  # the interrupt may have come between a step and its report
        tell(alerter.due(is_last=True))
    if held := alerter.storms.held():
        logging.getLogger("logscope").warning(
            "notice: not alerted: %s of what had an alert shortly before", counted(held, "repeat")
        )
    with reading(database) as reader:
        return changes.recounted(reader, total, alerter.touched)
