"""This machine, for the record and for comparing with a log's."""

import os
import platform
import re
from dataclasses import dataclass

import psutil

from logscope.capture.surroundings import cgroup_limit_mib, cpu_name, gpus, read
from logscope.capture.surroundings import cores as cores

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
    return int(_USABLE_SHARE * min(free >> 20, cgroup_limit_mib() or free))


def describe(engine: str | None = None) -> Machine:
    cpu = cpu_name()
    gpu = cpu if cpu and cpu.startswith("Apple") else next((name for name, _ in gpus()), None)
    is_virtual = " hypervisor" in read("/proc/cpuinfo")
    return Machine(f"{platform.system()} {platform.machine()}", cpu, cores(), gpu, engine, is_virtual)


def same_name(a: str | None, b: str | None) -> bool:
    """Programs differ in whether they print the maker, and in spacing."""
    x, y = (re.sub(r"nvidia|\(r\)|\(tm\)|[^a-z0-9]", "", (name or "").lower()) for name in (a, b))
    return bool(x) and x == y
