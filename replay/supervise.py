"""Run a worker in its own process, within a time and a memory limit. Its crash or hang is a result."""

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

_POLL_S = 0.2
_LOG_BYTES_KEPT = 4 << 20


@dataclass
class Ending:
    code: int  # below 0 for a signal
    stopped_for: str | None  # "time" or "memory", where it was we who stopped it
    seconds: float
    log: str
    peak_mib: int | None = None

    @property
    def last_line(self) -> str:
        return self.log.strip().rpartition("\n")[2][:300]

    @property
    def trouble(self) -> str | None:
        if self.stopped_for:
            return SPENT if self.stopped_for == "time" else "The worker ran out of memory and was stopped."
        if self.code < 0:
            return f"The worker was killed by a signal: {signal.strsignal(-self.code)}."
        return f"The worker exited with status {self.code}: {self.last_line}" if self.code else None


def run_worker(script: Path, plan: object, budget: Budget, memory_mib: int | None) -> tuple[Ending, dict[str, Any]]:
    """A worker is `python SCRIPT PLAN RESULT`. It saves RESULT after every step, so a part survives its end."""
    with cache.scratch() as folder:
        plan_file, result_file = folder / "plan.json", folder / "result.json"
        # It aims to finish by itself a little before it would be stopped.
        plan_file.write_text(json.dumps(as_data(plan) | {"budget_s": max(0.0, 0.95 * budget.left - 1)}))
        shown = None

        def saved() -> dict[str, Any]:
            return dict(json.loads(result_file.read_text())) if result_file.exists() else {}

        def show() -> None:
            nonlocal shown
            if (step := saved().get("progress")) and step != shown:
                budget.progress(shown := step)

        command = [sys.executable, "-P", str(script), str(plan_file), str(result_file)]
        return run(command, folder, budget.left, memory_mib, each_poll=show), saved()


def run(
    command: Sequence[str],
    scratch: Path,
    seconds: float,
    memory_mib: int | None = None,
    *,
    cwd: str | None = None,
    stdin: str = "",
    each_poll: Callable[[], None] = lambda: None,
) -> Ending:
    (scratch / "stdin").write_text(stdin)
    limit = (memory_mib or machine.usable_memory_mib()) << 20
    environment = os.environ | {"TMPDIR": str(scratch), "LOGSCOPE_PARENT": str(os.getpid())}
    started, stopped_for = time.monotonic(), None
    with (scratch / "stdin").open("rb") as given, (scratch / "log").open("w+b") as log:
        process = subprocess.Popen(
            command, stdin=given, stdout=log, stderr=log, cwd=cwd or scratch, env=environment, start_new_session=True
        )
        try:
            while process.poll() is None and not stopped_for:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_S)
                each_poll()
                if process.poll() is None:
                    is_late = time.monotonic() - started > seconds
                    stopped_for = "time" if is_late else "memory" if _own_memory(process.pid) > limit else None
            elapsed = time.monotonic() - started
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(max(0, log.seek(0, 2) - _LOG_BYTES_KEPT))
        return Ending(process.returncode, stopped_for, elapsed, log.read().decode("utf-8", "replace"))


def _own_memory(pid: int) -> int:
    """Of a process and its children, less mapped files, which the system can drop."""
    total = 0
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        for process in (parent, *parent.children(recursive=True)):
            usage = process.memory_info()
            total += usage.rss - getattr(usage, "shared", 0)
    return total
