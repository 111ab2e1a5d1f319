"""Find the logged model's file, and check a file against what the log says of it."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from logscope.errors import LogscopeError
from logscope.families.llamacpp.tables import LlamaConfig, LlamaMetadata
from logscope.ingest.batch import Carry, Chunk, Options, parse
from logscope.replay.engine import Budget
from logscope.replay.plans import from_data
from logscope.replay.request import PathLike
from logscope.replay.supervise import run_worker
from logscope.tables.core import Finding, Source
from logscope.tables.define import TABLE_OF, convert

WORKER = Path(__file__).with_name("worker.py")
CUDA_FIX = 'CMAKE_ARGS="-DGGML_CUDA=on" pip install --force-reinstall --no-deps --no-cache-dir llama-cpp-python'
_INSPECT_S = 60
_SHAPE_COLUMNS = ("architecture", "n_tensors", "n_layer", "n_embd", "n_head", "n_head_kv", "n_ff", "n_vocab")
_IDENTIFYING = re.compile(
    r"general\.file_type|tokenizer\.ggml\.(model|bos_token_id|eos_token_id)|(?!general|tokenizer|quantize|split)"
)


@dataclass(frozen=True)
class EngineLog:
    """A worker's own log, read with the grammars that read any other."""

    config: LlamaConfig
    metadata: dict[str, str | None]
    failure: Finding | None


@dataclass(frozen=True)
class Facts:
    """Of the engine, and of the model if it could be read."""

    engine: str
    features: str
    has_gpu: bool
    n_params: int | None = None
    size_bytes: int | None = None


@dataclass(frozen=True)
class Inspection:
    facts: Facts
    log: EngineLog


def read_log(text: str) -> EngineLog:
    tables = parse([Chunk(Carry(Source("worker", "worker", 0)), text + "\n")], Options())

    def rows(row_class: type) -> list[Any]:
        frame = tables.get(TABLE_OF[row_class].name)
        return [] if frame is None else [row_class(*row) for row in frame.sort("line_no").rows()]

    config = next(iter(rows(LlamaConfig)), LlamaConfig("", 0))
    failure = next((finding for finding in rows(Finding) if finding.severity == "failure"), None)
    return EngineLog(config, {row.key: row.value for row in rows(LlamaMetadata)}, failure)


def inspect(model: str | None) -> Inspection:
    """In a worker, because a damaged file can crash the engine."""
    ending, result = run_worker(WORKER, {"task": "inspect", "model": model}, Budget.of(_INSPECT_S), None)
    if "engine" not in result:
        raise LogscopeError(f"llama-cpp-python does not start. {ending.trouble}")
    return Inspection(from_data(Facts, result), read_log(ending.log))


def device_for(asked: str, inspection: Inspection, *, wanted: bool) -> str:
    if asked == "cuda" and not inspection.facts.has_gpu:
        raise LogscopeError(
            f"--device cuda: llama-cpp-python sees no GPU. Check the driver with nvidia-smi, then run: {CUDA_FIX}"
        )
    return asked if asked != "auto" else "cuda" if wanted and inspection.facts.has_gpu else "cpu"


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
    """What only one side states is no difference."""
    pairs = {column: (getattr(config, column), getattr(file.config, column)) for column in _SHAPE_COLUMNS}
    pairs |= {key: (value, file.metadata.get(key)) for key, value in metadata.items() if _IDENTIFYING.match(key)}
    if "general.file_type" not in metadata and config.tensor_types and file.config.tensor_types:
        pairs["tensor types"] = (json.loads(config.tensor_types), json.loads(file.config.tensor_types))
    return unequal(pairs)


def unequal(pairs: dict[str, Any]) -> list[str]:
    return [f"{key} is {ours}, logged {theirs}" for key, (theirs, ours) in pairs.items() if _differ(theirs, ours)]


def _differ(a: object, b: object) -> bool:
    if a is None or b is None or str(a).startswith("["):  # lists are cut short, and builds cut them differently
        return False
    return str(a) != str(b) and (convert(a, float) is None or convert(a, float) != convert(b, float))


def refusal(model: str, found: list[str]) -> LogscopeError:
    return LogscopeError(f"{model} is not the logged model:\n" + "\n".join(f"  {difference}" for difference in found))
