"""The process beside `logscope run` that stores its log, raises alerts, and explains a failure at the end."""

import os
import signal
import sys
import threading
from contextlib import suppress

import logscope
from logscope.answers.parts import GAP, lines
from logscope.cli.output import tell

# Each poll of a busy log costs some tenths of a second, which a server on the same cores would feel.
_POLL_S = 5.0
_LAST_WAIT_S = 10


def main(database: str, log: str, on_failure: str, mask: str) -> None:
    for stop in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):  # systemd sends them to every process of a unit
        signal.signal(stop, signal.SIG_IGN)
    has_ended, is_stored = threading.Event(), threading.Event()

    def store() -> None:
        if sys.platform == "linux":  # there it holds for this thread, and for those that it starts
            os.nice(19)
        try:
            while not os.path.isfile(log):
                if has_ended.wait(0.1) and not os.path.isfile(log):
                    return
            _watch(database, log, on_failure or None, has_ended, mask=bool(mask))
            is_stored.set()
        except Exception as error:
            tell(f"logscope: the log is not being stored: {error}")

    storing = threading.Thread(target=store, daemon=True)
    storing.start()
    sys.stdin.buffer.read()
    has_ended.set()
    storing.join(_LAST_WAIT_S)
    if storing.is_alive():
        tell(f"logscope: the database is busy; run `logscope ingest {log}` later")
    with suppress(logscope.LogscopeError):
        _explain(database if is_stored.is_set() else ":memory:", log)


def _watch(database: str, log: str, on_failure: str | None, has_ended: threading.Event, *, mask: bool) -> None:
    from logscope.alerts import watching
    from logscope.ingest.watch import Watcher

    (opened := logscope.open(database)).ingest()
    watcher = Watcher(opened.path, [log], "polars", poll_s=_POLL_S, has_ended=has_ended)
    watching.watch(watcher, lambda *_: None, lambda _: None, lambda alert: tell(str(alert)), on_failure, mask=mask)


def _explain(database: str, log: str) -> None:
    """Only this start, where the file holds earlier ones."""
    if not os.path.isfile(log):
        return
    with logscope.open(database) as opened:
        explanations = opened.explain(log)
        query = "SELECT max(line_no) FROM captured_facts WHERE name = 'command' AND run_id IN (SELECT unnest(?))"
        start = opened.sql(query, [[one.run_id for one in explanations]]).item() if explanations else 0
    failed = [one for one in explanations if one.outcome == "failed" and one.line_no >= (start or 0)]
    if failed:
        run = log if len(explanations) == 1 else failed[-1].run_id
        tell("\n".join(lines([GAP, *failed[-1].first_parts(run)])))


if __name__ == "__main__":
    main(*sys.argv[1:])
    sys.stderr.flush()
    os._exit(0)  # a thread may still wait for the database
