"""Time whole commands side by side, and print the figures as a Markdown table."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import psutil

from logscope.replay import machine

LOGSCOPE = Path(sys.executable).with_name("logscope")
_SAMPLE_S = 0.1


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float  # resident memory of the process and its children together
    output: str
    cpu_s: float = 0
    own_cpu_s: float = 0  # without its children
    thread_cpu_s: float = 0  # of its busiest thread


def cost(*command: object) -> Cost:
    peak, thread_s, ended = 0, 0.0, threading.Event()

    def sample(process: psutil.Process) -> None:
        nonlocal peak, thread_s
        while not ended.wait(_SAMPLE_S):
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(recursive=True))))
                thread_s = max([thread_s, *(t.user_time + t.system_time for t in process.threads())])

    with tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=errors, text=True)
        threading.Thread(target=sample, args=(psutil.Process(process.pid),), daemon=True).start()
        assert process.stdout
        output = process.stdout.read()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # its CPU times are gone once it is reaped
        seconds, times = time.perf_counter() - started, psutil.Process(process.pid).cpu_times()
        process.communicate()
        ended.set()
        if process.returncode:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read()[-2000:]}")
    own = times.user + times.system
    return Cost(seconds, peak / 1e6, output, own + times.children_user + times.children_system, own, thread_s)


def interleaved(rounds: int, contenders: Mapping[str, Callable[[], Cost]]) -> dict[str, list[Cost]]:
    """Each round runs every contender once, so that a slow minute of the machine hits them all."""
    costs: dict[str, list[Cost]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            costs[name].append(contender())
    return costs


def seconds(costs: list[Cost]) -> str:
    return f"{median(c.seconds for c in costs):.2f} s"


def ratio(over: list[Cost], under: list[Cost]) -> str:
    """The median of the rounds' ratios, with their range."""
    ratios = sorted(a.seconds / b.seconds for a, b in zip(over, under, strict=True))
    spread = f" ({ratios[0]:.3g} to {ratios[-1]:.3g})" if len(ratios) > 1 else ""
    return f"{median(ratios):.3g}×{spread}"


def peak(costs: list[Cost]) -> str:
    return f"{max(c.peak_mb for c in costs):,.0f} MB"


def heading(*columns: str) -> None:
    here = machine.describe()
    print(f"\n{here.cpu}, {here.cores} cores, {here.system}\n")
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
