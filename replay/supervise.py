"""Run a program in its own process, within a time and a memory limit. Its crash or hang is a result."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from logscope.replay import cache, machine
from logscope.replay.engine import SPENT, Budget
from logscope.replay.plans import as_data

_POLL_S = 0.05
_CHILDREN_EVERY_S = 1.0  # listing them reads every process, which would disturb the timings
_GRACE_S = 2
_LOG_BYTES_KEPT = 4 << 20


@dataclass
class Ending:
    code: int  # below 0 for a signal
    stopped_for: str | None  # "time" or "memory", if logscope stopped it
    seconds: float
    log: str
    out: str
    peak_mib: int

    @property
    def last_line(self) -> str:
        return (self.log.strip() or self.out.strip()).rpartition("\n")[2][:300]

    @property
    def signal_name(self) -> str | None:
        """As a shell reports it, such as `Segmentation fault`."""
        return signal.strsignal(-self.code) if self.code < 0 and not self.stopped_for else None

    @property
    def trouble(self) -> str | None:
        if self.stopped_for:
            return SPENT if self.stopped_for == "time" else "The worker ran out of memory and was stopped."
        if self.signal_name:
            return f"The worker was killed by a signal: {self.signal_name}."
        return f"The worker exited with status {self.code}: {self.last_line}" if self.code else None


def confined(command: Sequence[str], cap_mib: int | None) -> list[str]:
    """The command, run through confine.py on Linux. Pass no cap for GPU work: its runtime cannot start under one."""
    launcher = [sys.executable, "-I", "-S", str(Path(__file__).with_name("confine.py")), str(cap_mib or 0)]
    return [*launcher, *command] if sys.platform == "linux" else list(command)


def run_worker(
    script: Path, plan: object, budget: Budget, memory_mib: int | None, *, capped: bool = False
) -> tuple[Ending, dict[str, Any]]:
    """A worker is `python SCRIPT PLAN RESULT`. It saves RESULT after every step, so a part survives its end."""
    with cache.scratch() as folder:
        plan_file, result_file = folder / "plan.json", folder / "result.json"
        # It aims to finish by itself a little before it would be stopped.
        plan_file.write_text(json.dumps(as_data(plan) | {"budget_s": max(0.0, 0.95 * budget.left - 1)}))
        shown = None

        def saved() -> dict[str, Any]:
            return dict(json.loads(result_file.read_text())) if result_file.exists() else {}

        def show() -> bool:
            nonlocal shown
            if (step := saved().get("progress")) and step != shown:
                budget.progress(shown := step)
            return False

        command = [sys.executable, "-P", str(script), str(plan_file), str(result_file)]
        return run(
            confined(command, memory_mib if capped else None), folder, budget.left, memory_mib, until=show
        ), saved()


def run(
    command: Sequence[str],
    scratch: Path,
    seconds: float,
    memory_mib: int | None = None,
    *,
    cwd: str | None = None,
    stdin: str = "",
    environment: dict[str, str] | None = None,
    until: Callable[[], bool] = lambda: False,
) -> Ending:
    """When `until` returns True the process is terminated, and that counts as success."""
    (scratch / "stdin").write_text(stdin)
    # On Windows a virtual environment's launcher stands between a worker and this process.
    own = {"TMPDIR": str(scratch), "LOGSCOPE_PARENT": str(os.getpid()) if os.name == "posix" else ""}
    with (
        (scratch / "stdin").open("rb") as given,
        (scratch / "log").open("wb") as log,
        (scratch / "out").open("wb") as out,
    ):
        started = time.monotonic()
        process = subprocess.Popen(
            command,
            stdin=given,
            stdout=out,
            stderr=log,
            cwd=cwd or scratch,
            env=dict(os.environ if environment is None else environment) | own,
            start_new_session=True,
        )
        try:
            why, peak = _watch(process, started + seconds, (memory_mib or machine.usable_memory_mib()) << 20, until)
            elapsed = time.monotonic() - started
            if why == "done":
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_GRACE_S)
        finally:
            _kill(process)
    code, stopped_for = (0, None) if why == "done" else (process.returncode, why)
    return Ending(code, stopped_for, elapsed, _tail(scratch / "log"), _tail(scratch / "out"), peak >> 20)


def _watch(
    process: subprocess.Popen[bytes], deadline: float, limit: int, until: Callable[[], bool]
) -> tuple[str | None, int]:
    """Why it must be stopped, if it did not end by itself, and its peak resident memory."""
    family, listed_at, peak = list[psutil.Process](), -_CHILDREN_EVERY_S, 0
    while process.poll() is None:
        with suppress(psutil.Error):
            if time.monotonic() > listed_at + _CHILDREN_EVERY_S:
                parent, listed_at = psutil.Process(process.pid), time.monotonic()
                family = [parent, *parent.children(recursive=True)]
            usage = [member.memory_info() for member in family]
            peak = max(peak, sum(own.rss for own in usage))
            # Mapped files do not count, since the system can drop them.
            if sum(own.rss - getattr(own, "shared", 0) for own in usage) > limit:
                return "memory", peak
        if until():
            return "done", peak
        if time.monotonic() > deadline:
            return "time", peak
        time.sleep(_POLL_S)
    return None, peak


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Kill it and its children. Windows has no process groups."""
    with suppress(OSError, psutil.Error):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)
        elif process.poll() is None:
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
    process.kill()
    process.wait()


def _tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_BYTES_KEPT))
        return file.read().decode("utf-8", "replace")
