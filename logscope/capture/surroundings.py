"""What a program's own log leaves out: its command, environment, limits, machine, version and memory."""

import os
import platform
import re
import resource
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from logscope.redact import redacted

_ENGINE = re.compile(
    r"llama-(server|cli|completion|bench|perplexity|embedding)|llama|ollama|vllm|sglang\S*|llama_cpp\S*"
)
_ANSWERS_VERSION = re.compile(r"llama-(server|cli|completion|perplexity|embedding)|ollama")
_ENGINES_VARIABLE = re.compile(
    r"(LLAMA|GGML|OLLAMA|VLLM|SGLANG|NCCL)_\w+|(CUDA|HIP|ROCR)_VISIBLE_DEVICES|HSA_OVERRIDE_GFX_VERSION|OMP_NUM_THREADS"
    r"|PYTORCH_(CUDA_)?ALLOC_CONF|HF_HUB_OFFLINE"
)
_MEMORY_LIMITS = {"address_space": resource.RLIMIT_AS, "data": resource.RLIMIT_DATA, "locked": resource.RLIMIT_MEMLOCK}


def is_engine(command: Sequence[str]) -> bool:
    """Also as `python -m vllm...`."""
    return any(_ENGINE.fullmatch(os.path.basename(word).partition(".")[0]) for word in command[:3:2])


def facts(command: Sequence[str]) -> Iterator[tuple[str, object]]:
    """By name; the command comes first. A fact that cannot be read is None."""
    yield "command", redacted(shlex.join(" ".join(word.splitlines()) for word in command))
    for name, value in sorted(os.environ.items()):
        if _ENGINES_VARIABLE.fullmatch(name):
            yield "environment", redacted(" ".join(f"{name}={value}".splitlines()))
    for name, limit in _MEMORY_LIMITS.items():
        size = resource.getrlimit(limit)[0]
        yield f"{name}_limit_mib", None if size == resource.RLIM_INFINITY else size >> 20
    yield "open_files_limit", resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    yield "cgroup_limit_mib", cgroup_limit_mib()
    yield "free_memory_mib", psutil.virtual_memory().available >> 20
    yield "system", f"{platform.system()} {platform.machine()}"
    yield "cpu", cpu_name()
    yield "cores", cores()
    for name, driver in gpus():
        yield from (("gpu", name), ("driver", driver))
    if _ANSWERS_VERSION.fullmatch(os.path.basename(command[0])):
        said = _output(command[0], "--version").splitlines()
        yield "version", next((line for line in said if re.search(r"version(:| is) ", line)), None)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_name() -> str | None:
    if platform.system() == "Darwin":
        return _output("sysctl", "-n", "machdep.cpu.brand_string").strip() or None
    named = re.search(r"model name\s*: (.*)", read("/proc/cpuinfo"))
    return named[1] if named else None


def gpus() -> list[tuple[str, str | None]]:
    """The names and drivers of those that a program may use, in the order in which it sees them."""
    listed = _output("nvidia-smi", "--query-gpu=index,uuid,name,driver_version", "--format=csv,noheader")
    cards = [card for line in listed.splitlines() if len(card := line.split(", ")) == 4]
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not cards:
        named = re.findall(r"GPU\[(\d+)\].*Card [Ss]eries:\s*(.*\S)", _output("rocm-smi", "--showproductname"))
        cards = [[index, "", name, read("/sys/module/amdgpu/version").strip()] for index, name in named]
        chosen = os.environ.get("HIP_VISIBLE_DEVICES", chosen)
    if chosen is not None:
        wanted = filter(None, chosen.split(","))
        cards = [card for one in wanted for card in cards if one == card[0] or card[1].startswith(one)]
    return [(name, driver or None) for _, _, name, driver in cards]


def _cgroups() -> list[Path]:
    """This process's, and those above it."""
    own = re.search(r"(?m)^\d+:memory:/(.*)", places := read("/proc/self/cgroup"))
    root = Path("/sys/fs/cgroup/memory" if own else "/sys/fs/cgroup")
    own = own or re.search(r"(?m)^0::/(.*)", places)
    return [root / folder for folder in (Path(own[1]), *Path(own[1]).parents)] if own else []


def cgroup_limit_mib() -> int | None:
    limits = (read(folder / name).strip() for folder in _cgroups() for name in ("memory.max", "memory.limit_in_bytes"))
    return min((int(limit) >> 20 for limit in limits if limit.isdigit() and int(limit) < 1 << 60), default=None)


def memory_kills() -> int | None:
    """How many processes of this cgroup the kernel has killed for memory."""
    events = (read(folder / name) for folder in _cgroups() for name in ("memory.events", "memory.oom_control"))
    return next((int(found[1]) for text in events if (found := re.search(r"(?m)^oom_kill (\d+)", text))), None)


def memory_mib(pid: int) -> tuple[int, int | None]:
    """Of a process and all below it: resident, and on NVIDIA's GPUs."""
    resident, ids = 0, set()
    with suppress(psutil.Error):
        for process in ((top := psutil.Process(pid)), *top.children(recursive=True)):
            with suppress(psutil.Error):
                resident += process.memory_info().rss
                ids.add(str(process.pid))
    users = _output("nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits")
    return resident >> 20, sum(int(mib) for one, mib in re.findall(r"(\d+), (\d+)", users) if one in ids) or None


def read(path: str | Path) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def _output(*command: str) -> str:
    if not shutil.which(command[0]):
        return ""
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10, start_new_session=True
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return (done.stdout + done.stderr).decode(errors="replace")
