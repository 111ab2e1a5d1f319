"""Write the log on a thread of its own, so that a slow or full disk never holds the program up."""

import os
import queue
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

OWN = "logscope run: "
# Beyond this much that waits for the disk, lines are dropped and counted.
_MOST_WAITING_BYTES = 64 << 20
_CLOSING_S = 15


def tell(text: str) -> None:
    with suppress(OSError, ValueError):
        print(f"logscope: {text}", file=sys.stderr, flush=True)


def _stamp() -> bytes:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}"[:-3].encode() + b"Z "


class Logbook:
    def __init__(self, path: str, header: Iterable[tuple[str, object]]) -> None:
        """`header` is read on the thread, and is written before all else."""
        self._path, self._waiting = path, queue.SimpleQueue[tuple[bytes, bytes] | None]()
        self._lock, self._waiting_bytes, self._dropped = threading.Lock(), 0, 0
        self._thread = threading.Thread(target=self._write, args=(_stamp(), header), daemon=True)
        self._thread.start()

    def add(self, lines: bytes) -> None:
        """Whole lines, with no newline after the last."""
        with self._lock:
            if self._waiting_bytes > _MOST_WAITING_BYTES:
                self._dropped += lines.count(b"\n") + 1
                return
            if self._dropped:
                self._waiting.put((_stamp(), f"{OWN}dropped_lines: {self._dropped}".encode()))
            self._waiting_bytes, self._dropped = self._waiting_bytes + len(lines), 0
            self._waiting.put((_stamp(), lines))

    def note(self, text: str) -> None:
        self._waiting.put((_stamp(), f"{OWN}{text}".encode()))

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join(_CLOSING_S)

    def _write(self, started: bytes, header: Iterable[tuple[str, object]]) -> None:
        facts: list[str] = []
        with suppress(Exception):  # whatever cannot be found out, the program's own lines are kept
            facts.extend(f"{OWN}{name}: {value}" for name, value in header if value is not None)
        entry: tuple[bytes, bytes] | None = (started, "\n".join(facts).encode(errors="backslashreplace"))
        has_complained = False
        while entry:
            stamp, lines = entry
            try:
                # Opened anew each time, so that it follows a rotation, and goes on when the disk has room again.
                with open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                    file.write(stamp + lines.replace(b"\n", b"\n" + stamp) + b"\n")
            except OSError as error:
                if not has_complained:
                    tell(f"{self._path}: {error.strerror}; the program goes on, and lines are missing from its log")
                has_complained = True
            with self._lock:
                self._waiting_bytes = max(0, self._waiting_bytes - len(lines))
            entry = self._waiting.get()
