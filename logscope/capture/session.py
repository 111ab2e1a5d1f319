"""Run the user's command once, from its start to its exit status."""

import errno
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from logscope.capture import surroundings
from logscope.capture.logbook import Logbook, tell
from logscope.capture.probe import probe_ms
from logscope.capture.relay import Output, passing_signals

_FIRST_SAMPLE_S, _LONGEST_SAMPLE_S, _NOTABLE_CHANGE = 0.25, 5, 0.05
_STORING_S = 30


def usual_log(command: Sequence[str]) -> str:
    folder = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "logscope"
    name = re.sub(r"[^\w-]", "_", os.path.basename(command[0]))[:60]
    return str(folder / f"{name}-{time.strftime('%Y%m%dT%H%M%S')}-{os.getpid()}.log")


def run(command: Sequence[str], log: str | None, database: str, on_failure: str | None, *, mask: bool) -> int:
    """The program's exit status; 128+N for a death by signal N."""
    path = os.path.abspath(os.path.expanduser(log or usual_log(command)))
    probe = probe_ms() if surroundings.is_engine(command) else None  # before the program takes the machine
    kills_before, outputs = surroundings.memory_kills(), [Output(1), Output(2)]
    try:
        program = subprocess.Popen(
            command, stdout=outputs[0].programs_end, stderr=outputs[1].programs_end, close_fds=False
        )
    except OSError as error:
        tell(f"{command[0]}: {'command not found' if error.errno == errno.ENOENT else error.strerror}")
        return 127 if error.errno == errno.ENOENT else 126
    with suppress(OSError):  # the logbook says so
        os.makedirs(os.path.dirname(path), exist_ok=True)
    if not log:
        tell(f"the log is {path}")
    book = Logbook(path, chain(surroundings.facts(command), [("probe_ms", probe)]))
    with passing_signals(program, outputs, lambda number: book.note(f"passed on {signal.Signals(number).name}")):
        for output in outputs:
            output.start(book.add)
        has_ended, peaks = threading.Event(), [0]
        threading.Thread(target=_sample, args=(program.pid, book, has_ended, peaks), daemon=True).start()
        keeper = _keeper(database, path, on_failure, mask=mask)
        _, status, usage = os.wait4(program.pid, 0)
        program.returncode = code = os.waitstatus_to_exitcode(status)
        has_ended.set()
    with suppress(KeyboardInterrupt):
        for output in outputs:
            output.finish()
        peak = max(*peaks, usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10))
        book.note(f"{_ending(code, kills_before)}; peak memory {peak} MiB")
        book.close()
        _wait_for(keeper, path)
    return code if code >= 0 else 128 - code


def _ending(code: int, kills_before: int | None) -> str:
    ending = f"exited with status {code}" if code >= 0 else f"ended by signal {-code}"
    kills = surroundings.memory_kills()
    if not code or kills is None or kills_before is None:
        return ending
    return f"{ending}, {kills - kills_before} killed for memory"


def _sample(pid: int, book: Logbook, has_ended: threading.Event, peaks: list[int]) -> None:
    """Only a change is written, so the log of an idle or hung program falls silent as it would."""
    written, pause = (0, 0), _FIRST_SAMPLE_S
    while not has_ended.wait(pause):
        resident, on_gpu = surroundings.memory_mib(pid)
        peaks[0], pause, now = max(peaks[0], resident), min(1.5 * pause, _LONGEST_SAMPLE_S), (resident, on_gpu or 0)
        has_changed = any(abs(new - old) > _NOTABLE_CHANGE * old for new, old in zip(now, written, strict=True))
        if resident and has_changed and not has_ended.is_set():
            book.note(f"memory {resident} MiB" + (f", GPU {on_gpu} MiB" if on_gpu else ""))
            written = now


def _keeper(database: str, log: str, on_failure: str | None, *, mask: bool) -> subprocess.Popen[bytes] | None:
    """Storing is another process's work, so that no fault or wait of it can reach the program."""
    command = [sys.executable, "-P", "-m", "logscope.cli.keeper", database, log, on_failure or "", "mask" * mask]
    try:
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        tell(f"the log is not being stored: {error.strerror}")
        return None


def _wait_for(keeper: subprocess.Popen[bytes] | None, log: str) -> None:
    if keeper:
        try:
            keeper.communicate(timeout=_STORING_S)  # the end of its input is the end of the log
        except subprocess.TimeoutExpired:
            tell(f"the log is not stored to its end; run `logscope ingest {log}`")
        finally:
            keeper.kill()
