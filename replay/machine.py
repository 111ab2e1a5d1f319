"""This machine, for the record and for comparing with a log's."""

import os
import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil

_USABLE_SHARE = 0.8
_SPARE_SHARE, _OTHERS_SHARE = 0.1, 0.2


@dataclass(frozen=True)
class Machine:
    system: str
    cpu: str | None
    cores: int
    gpu: str | None
    engine: str | None = None
    is_virtual: bool = False


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def physical_cores() -> int:
    return min(cores(), psutil.cpu_count(logical=False) or cores())


@dataclass(frozen=True)
class CpuUse:
    """Seconds so far, of all CPUs together."""

    whole: float
    idle: float
    own: float  # this process's and its ended children's

    @classmethod
    def now(cls) -> "CpuUse":
        times = psutil.cpu_times()
        return cls(sum(times), times.idle + getattr(times, "iowait", 0), sum(os.times()[:4]))

    def was_crowded(self) -> bool:
        """Whether, since then, other programs took a good part of a machine that had nothing to spare."""
        now = CpuUse.now()
        whole, idle, own = now.whole - self.whole, now.idle - self.idle, now.own - self.own
        return idle < _SPARE_SHARE * whole and whole - idle - own > _OTHERS_SHARE * whole


def usable_memory_mib() -> int:
    """What a worker may take without pushing the machine, or its container, into swap."""
    free = psutil.virtual_memory().available
    limit = _read("/sys/fs/cgroup/memory.max").strip()
    return int(_USABLE_SHARE * min(free, int(limit) if limit.isdigit() else free)) >> 20


def describe(engine: str | None = None) -> Machine:
    facts = _read("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", facts)
    cpu = named[1] if named else None
    if platform.system() == "Darwin":
        cpu = _first_line("sysctl", "-n", "machdep.cpu.brand_string")
    is_one_chip = cpu and cpu.startswith("Apple")
    gpu = cpu if is_one_chip else _first_line("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")
    return Machine(f"{platform.system()} {platform.machine()}", cpu, cores(), gpu, engine, " hypervisor" in facts)


def same_name(a: str | None, b: str | None) -> bool:
    """Programs differ in whether they print the maker, and in spacing."""
    x, y = (re.sub(r"nvidia|\(r\)|\(tm\)|[^a-z0-9]", "", (name or "").lower()) for name in (a, b))
    return bool(x) and x == y


def _first_line(*command: str) -> str | None:
    try:
        return subprocess.check_output(command, text=True, timeout=20).partition("\n")[0].strip() or None
    except (OSError, subprocess.SubprocessError):
        return None


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
