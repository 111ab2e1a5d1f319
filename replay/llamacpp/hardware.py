"""Whether a replay ran on what the log ran on. Both sides are logs, read by the same grammars."""

import os
import re
from dataclasses import dataclass

from logscope.families.llamacpp.tables import BenchResult, LlamaBuffer, LlamaConfig
from logscope.replay.machine import Machine, same_name

# The instruction sets that choose ggml's kernels.
_INSTRUCTIONS = re.compile(
    r"\b(SSE3|AVX|AVX2|AVX_VNNI|AVX512|AVX512_VNNI|AVX512_BF16|AMX_INT8|FMA|F16C|NEON|DOTPROD|MATMUL_INT8|SVE|SME|VSX"
    r"|RISCV_V) ?= ?1\b"
)
_GPU_BACKENDS = re.compile(r"\b(cuda|rocm|metal|mtl|vulkan|sycl|opencl|musa|cann)(?![a-z])(?! = 0)", re.IGNORECASE)


@dataclass(frozen=True)
class Hardware:
    config: LlamaConfig
    buffers: list[LlamaBuffer]
    bench: list[BenchResult]

    @property
    def instructions(self) -> set[str] | None:
        return set(_INSTRUCTIONS.findall(self.config.cpu_features)) if self.config.cpu_features else None

    @property
    def bench_backends(self) -> set[str]:
        return {name.strip() for row in self.bench for name in (row.backend or "").split(",")} - {"", "RPC"}

    @property
    def used_backends(self) -> set[str]:
        """llama-bench also lists a GPU's back end that found no device."""
        idle = {name for name in self.bench_backends if self.config.n_gpus == 0 and _GPU_BACKENDS.match(name)}
        return self.bench_backends - idle or ({"CPU"} if idle else set())

    @property
    def gpu_backends(self) -> set[str]:
        named = [self.config.cpu_features or "", *self.bench_backends, *(buffer.device for buffer in self.buffers)]
        return {name.lower().replace("mtl", "metal") for name in _GPU_BACKENDS.findall(" ".join(named))}

    @property
    def saw_gpu(self) -> bool:
        """At the default verbosity, a Vulkan build shows its GPU only as free device memory."""
        config = self.config
        return bool(config.gpu or config.n_gpus or config.gpu_free_mib or (self.gpu_backends and config.n_gpus is None))

    @property
    def shows_device(self) -> bool:
        """Old builds list no back ends among their features, and say `BLAS = 1` for any GPU."""
        config = self.config
        lists_backends = config.cpu_features and not re.search(r"BLAS = 1", config.cpu_features)
        return bool(
            lists_backends or self.buffers or self.bench_backends or config.gpu or config.gpu_layers is not None
        )


def of_machine(logged: Hardware, here: Machine) -> list[str]:
    """What differs whatever the engine."""
    config, found = logged.config, []
    if not logged.shows_device:
        found.append("the log does not show its device (newer builds print it with -lv 4)")
    if config.n_cpus and config.n_cpus not in (here.cores, os.cpu_count()):
        found.append(f"the log's machine has {config.n_cpus} CPUs and this one {here.cores}")
    # llama-bench lists BLAS libraries in front of the CPU.
    if config.cpu and here.cpu and not same_name(config.cpu.rpartition(", ")[2], here.cpu):
        found.append(f"the log's CPU is {config.cpu} and this one is {here.cpu}")
    return found


def of_engine(logged: Hardware, own: Hardware, *, on_gpu: bool) -> list[str]:
    found, theirs, ours = [], logged.instructions, own.instructions
    if theirs is not None and ours is not None:
        if theirs != ours:
            found.append(f"the log's build uses {_named(theirs)} and this one {_named(ours)}")
    elif not _same_commit(logged.config.build_commit, own.config.build_commit):
        found.append("the log does not show its instruction set, nor that it is of this build")
    if logged.used_backends and logged.used_backends != (backends := own.used_backends or {"CPU"}):
        found.append(f"the log's back end is {_named(logged.used_backends)} and this one {_named(backends)}")
    return [*found, *_of_gpus(logged, own)] if on_gpu else found


def _of_gpus(logged: Hardware, own: Hardware) -> list[str]:
    theirs, ours, found = logged.config, own.config, []
    if logged.gpu_backends and logged.gpu_backends != own.gpu_backends:
        found.append(f"the log's back end is {_named(logged.gpu_backends)} and this one {_named(own.gpu_backends)}")
    if not (names := _gpus(logged)):
        found.append("the log does not name its GPU")
    elif not same_name(names[0], own_name := next(iter(_gpus(own)), None)):
        found.append(f"the log's GPU is {theirs.gpu} and this one is {ours.gpu or own_name or 'not named'}")
    elif _count(logged) != _count(own):
        found.append(f"the log has {_count(logged)} GPUs and this machine {_count(own)}")
    return found


def _gpus(side: Hardware) -> list[str]:
    """llama-bench joins their names, and Apple's GPU is named as its CPU is."""
    name = side.config.gpu or (side.config.cpu if "metal" in side.gpu_backends else None)
    return name.split(", ") if name else []


def _count(side: Hardware) -> int:
    holding = {buffer.device for buffer in side.buffers if buffer.on_gpu and buffer.purpose == "compute"}
    return len(holding) or side.config.n_gpus or len(_gpus(side))


def _same_commit(a: str | None, b: str | None) -> bool:
    return bool(a and b and (a.startswith(b) or b.startswith(a)))


def _named(names: set[str]) -> str:
    return ", ".join(sorted(names)) or "none"
