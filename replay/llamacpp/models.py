"""Find the logged model's file, and check a file against what the log says of it."""

import json
import os
import re
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from logscope.batch import Chunk, Options, ParserState, parse
from logscope.errors import PIP, LogscopeError
from logscope.families.llamacpp.tables import BenchResult, LlamaBuffer, LlamaConfig, LlamaMetadata, Timing
from logscope.replay.engine import Budget
from logscope.replay.llamacpp.hardware import Hardware
from logscope.replay.plans import from_data
from logscope.replay.request import PathLike
from logscope.replay.supervise import Ending, run_worker
from logscope.tables.core import Finding, Source
from logscope.tables.define import TABLE_OF, convert

WORKER = Path(__file__).with_name("worker.py")
CUDA_FIX = f'CMAKE_ARGS="-DGGML_CUDA=on" {PIP} install --force-reinstall --no-deps --no-cache-dir llama-cpp-python'
BUILD_FIX = "cmake -B build -DGGML_CUDA=ON && cmake --build build"
_INSPECT_S = 60
_QUANTISATION = re.compile(
    r"(?<![A-Z0-9])(?:I?Q\d(?:_(?:[01KSML]|XX?S|XL|NL)(?![A-Z0-9]))*|B?FP?16|FP?32|MXFP4)(?![A-Z0-9])"
)
_SHAPE_COLUMNS = ("architecture", "n_tensors", "n_layer", "n_embd", "n_head", "n_head_kv", "n_ff", "n_vocab")
_IDENTIFYING = re.compile(
    r"general\.file_type|tokenizer\.ggml\.(model|bos_token_id|eos_token_id)|(?!general|tokenizer|quantize|split)"
)


@dataclass(frozen=True)
class EngineLog:
    """An engine's own log, read with the grammars that read any other."""

    hardware: Hardware
    metadata: dict[str, str | None]
    failure: Finding | None
    timings: list[Timing]

    @property
    def config(self) -> LlamaConfig:
        return self.hardware.config


@dataclass(frozen=True)
class Facts:
    """Of the engine, and of the model if it could be read."""

    engine: str
    has_gpu: bool
    gpu_kind: str = "cuda"
    gpu_fix: str = CUDA_FIX
    n_params: int | None = None
    size_bytes: int | None = None
    extra_tokens: int = 0


Inspection = tuple[Facts, EngineLog]


@lru_cache(maxsize=2)
def read_log(text: str) -> EngineLog:
    """Parse one process's log. If the parser sees several runs in it, their rows are merged."""
    tables = parse([Chunk(ParserState(Source("worker", "worker", 0)), text + "\n")], Options())

    def rows(row_class: type) -> list[Any]:
        frame = tables.get(TABLE_OF[row_class].name)
        return [] if frame is None else [row_class(*row) for row in frame.sort("line_no").rows()]

    stated = {key: value for row in rows(LlamaConfig) for key, value in asdict(row).items() if value is not None}
    hardware = Hardware(replace(LlamaConfig("", 0), **stated), rows(LlamaBuffer), rows(BenchResult))
    failure = next((finding for finding in rows(Finding) if finding.is_root), None)
    return EngineLog(hardware, {row.key: row.value for row in rows(LlamaMetadata)}, failure, rows(Timing))


def read_ending(ending: Ending) -> EngineLog:
    """Parse its log, adding the line that a shell prints for a death by signal."""
    return read_log(f"{ending.log}\n{ending.signal_name or ''}")


def inspect(model: str | None) -> Inspection:
    return _inspected(model, os.stat(model).st_mtime_ns if model else 0)


@lru_cache(maxsize=16)
def _inspected(model: str | None, _written_at: int) -> Inspection:
    """In a worker, because a damaged file can crash the engine."""
    ending, result = run_worker(WORKER, {"task": "inspect", "model": model}, Budget.of(_INSPECT_S), None)
    if "engine" not in result:
        raise LogscopeError(f"llama-cpp-python does not start. {ending.trouble}")
    return from_data(Facts, result), read_ending(ending)


def device_for(asked: str, facts: Facts, *, wanted: bool) -> str:
    if asked == "cuda" and not facts.has_gpu:
        raise LogscopeError(f"--device cuda: {facts.engine} sees no GPU. Check the driver, then run: {facts.gpu_fix}")
    return facts.gpu_kind if facts.has_gpu and (asked == "cuda" or (asked == "auto" and wanted)) else "cpu"


def given(model: PathLike) -> str:
    if not os.path.isfile(model):
        raise LogscopeError(f"{model}: no such model file")
    return os.path.abspath(model)


def find(logged_path: str | None, log_path: str) -> str | None:
    """Only the file's name is taken from the log, so that a log cannot point anywhere else."""
    name = re.split(r"[/\\]", logged_path or "")[-1]
    if not name:
        return None
    beside = Path(log_path.split("!/")[0]).parent / name
    if os.path.isabs(log_path) and os.path.isfile(beside):
        return str(beside)
    for root in filter(None, os.environ.get("LOGSCOPE_MODELS", "").split(os.pathsep)):
        for folder, _, names in os.walk(root):
            if name in names:
                return os.path.abspath(os.path.join(folder, name))
    return None


def differences(config: LlamaConfig, metadata: dict[str, str | None], file: EngineLog) -> list[str]:
    """How the file differs from the logged model, in the values that both sides state."""
    pairs = {column: (getattr(config, column), getattr(file.config, column)) for column in _SHAPE_COLUMNS}
    pairs |= {key: (value, file.metadata.get(key)) for key, value in metadata.items() if _IDENTIFYING.match(key)}
    if "general.file_type" not in metadata and config.tensor_types and file.config.tensor_types:
        pairs["tensor types"] = (json.loads(config.tensor_types), json.loads(file.config.tensor_types))
    return unequal(pairs)


def doubt_about(model: str, logged_path: str | None, file_type: str | None = None) -> str | None:
    """Where a log shows no shapes, a quantisation in the file's name is all that there is to go by."""
    theirs = _quantisation(logged_path)
    ours = _quantisation(model) or _quantisation(file_type)
    if not theirs or not ours or theirs.startswith(ours) or ours.startswith(theirs):
        return None
    return f"the logged file's name gives the quantisation {theirs}, and this model's is {ours}"


def _quantisation(path: str | None) -> str | None:
    named = _QUANTISATION.findall(re.split(r"[/\\]", path or "")[-1].upper())
    return str(named[-1]).replace("FP16", "F16").replace("FP32", "F32") if named else None


def unequal(pairs: dict[str, Any]) -> list[str]:
    return [f"{key} is {ours}, logged {theirs}" for key, (theirs, ours) in pairs.items() if _differ(theirs, ours)]


def _differ(a: object, b: object) -> bool:
    if a is None or b is None or str(a).startswith("["):  # lists are cut short, and builds cut them differently
        return False
    return str(a) != str(b) and (convert(a, float) is None or convert(a, float) != convert(b, float))


def refusal(model: str, found: list[str]) -> LogscopeError:
    return LogscopeError(f"{model} is not the logged model:\n" + "\n".join(f"  {difference}" for difference in found))
