"""This machine, for the record and for comparing with a log's."""

import os
import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil

_USABLE_SHARE = 0.8


@dataclass(frozen=True)
class Machine:
    system: str
    cpu: str | None
    cores: int
    gpu: str | None
    engine: str | None = None


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_memory_mib() -> int:
    """What a worker may take without pushing the machine, or its container, into swap."""
    free = psutil.virtual_memory().available
    limit = _read("/sys/fs/cgroup/memory.max").strip()
    return int(_USABLE_SHARE * min(free, int(limit) if limit.isdigit() else free)) >> 20


def describe(engine: str | None = None) -> Machine:
    named = re.search(r"model name\s*: (.*)", _read("/proc/cpuinfo"))
    cpu = named[1] if named else platform.processor() or None
    return Machine(f"{platform.system()} {platform.machine()}", cpu, cores(), _nvidia_gpu(), engine)


def same_name(a: str | None, b: str | None) -> bool:
    """Programs differ in whether they print the maker, and in spacing."""
    x, y = (re.sub(r"nvidia|\(r\)|\(tm\)|[^a-z0-9]", "", (name or "").lower()) for name in (a, b))
    return bool(x) and x == y


def _nvidia_gpu() -> str | None:
    try:
        names = subprocess.check_output(
            ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], text=True, timeout=20
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return names.partition("\n")[0].strip() or None


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
