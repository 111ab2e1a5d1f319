"""A pipeline plan, and what is measured for it. As JSON, both are files that users carry between machines."""

from dataclasses import dataclass, field
from typing import Any

from logscope.replay.machine import Machine
from logscope.replay.plans import Plan

LENGTHS = ("max_input_tokens", "max_output_tokens", "best_of")


@dataclass(frozen=True)
class Serving:
    max_input_tokens: int = 512
    max_output_tokens: int = 64
    best_of: int = 1
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0


@dataclass(frozen=True)
class Point:
    batch_size: int
    latency_mean_s: float | None
    throughput: float | None


@dataclass(frozen=True, kw_only=True)
class Job:
    """One stage. The fields from `steps` on each serve one kind."""

    name: str
    kind: str  # stress, curve, quantize, deploy or command
    error: str | None
    is_unanswered: bool = False  # it failed with no error of its own, as its requests timed out
    steps: dict[str, float] = field(default_factory=dict)
    rounds: list[list[float | None]] = field(default_factory=list)  # of latencies
    points: list[Point] = field(default_factory=list)
    bar: list[float | None] | None = None  # the tensors and seconds of the longest loading bar
    stalls: list[str] = field(default_factory=list)
    command: list[str] = field(default_factory=list)
    folder: str | None = None
    parameters: dict[str, Any] | None = None
    duration_s: float | None = None

    @property
    def latencies(self) -> list[float | None]:
        return [seconds for latencies in self.rounds for seconds in latencies]


@dataclass(frozen=True)
class Platform:
    """What the submission ran on, and with."""

    gpus: dict[str, Any]  # their number by name, as logged
    parameters: int | None
    serving: Serving


@dataclass(kw_only=True)
class PipelinePlan(Plan):
    repeats: int
    jobs: list[Job]
    logged: Platform
    serving: Serving = Serving()
    changed_lengths: list[str] = field(default_factory=list)
    model: str | None = None
    model_config: dict[str, Any] | None = None
    proxy_layers: int | None = None
    memory_mib: int | None = None
    endpoint: str | None = None
    timeout_s: float | None = None


@dataclass(frozen=True)
class Quantized:
    load_s: float
    quantize_s: float
    save_s: float
    tensors: list[list[float]]  # each one's values and seconds


@dataclass
class Done:
    """`samples` are seconds; for a curve, seconds by batch size; for quantisation, Quantized."""

    samples: Any = None
    error: str | None = None
    scale: float = 1.0  # the whole model over the part that ran
    is_estimate: bool | None = None
    prompt_tokens: int | None = None
    peak_mib: int | None = None
    exit_status: int | None = None  # of a command


@dataclass(frozen=True)
class Built:
    parameters: int
    tensors: int
    all_layers: int
    layers: int
    is_whole: bool


@dataclass
class Measured:
    jobs: dict[str, Done] = field(default_factory=dict)
    device: str | None = None
    machine: Machine | None = None
    model: Built | None = None
    peak_gpu_mib: int | None = None
    peak_mib: int | None = None
    notes: list[str] = field(default_factory=list)
    other_work: list[str] = field(default_factory=list)
    error: str | None = None  # why the work ended early
    refused: str | None = None
