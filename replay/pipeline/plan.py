"""Turn a stored pipeline run into a plan: one job for each stage that something can stand in for."""

import json
import os
import shlex
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from logscope.errors import LogscopeError
from logscope.families.pipeline.tables import LatencyPoint, StressRequest, Submission
from logscope.replay import endpoint
from logscope.replay.pipeline import catalogue
from logscope.replay.request import NotReplayable, PathLike, Plan, Request
from logscope.store.reader import Reader
from logscope.tables.core import Finding, Run, Stage, Step
from logscope.tables.define import TABLE_OF, convert

CURVE = "latency_curve"
_LENGTHS = {"max_input_tokens": 512, "max_output_tokens": 64, "best_of": 1}
_SAMPLING = {
    "temperature": 1.0,
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
SETTINGS: dict[str, type] = {key: type(value) for key, value in (_LENGTHS | _SAMPLING).items()}
SETTINGS |= {"proxy_layers": int, "memory_mib": int, "timeout_s": float}
_USUAL_REQUESTS = 5
_MOST_IN_FLIGHT = 256
Job = dict[str, Any]


@dataclass(frozen=True)
class Logged:
    run: Run
    header: Submission
    stages: list[Stage]
    steps: list[Step]
    requests: list[StressRequest]
    points: list[LatencyPoint]
    findings: list[Finding]
    bars: dict[str, tuple[int, float]]  # by stage: the tensors and seconds of its longest loading bar


def load(reader: Reader, run: Run) -> Logged:
    header = next(iter(reader.of_run(Submission, run.run_id)), Submission(run.run_id, run.line_no))
    query = (
        "SELECT stage, arg_max(total, elapsed_s), max(elapsed_s) FROM progress_frames WHERE run_id = ? "
        "AND unit = 'it' GROUP BY 1"
    )
    bars = {stage: (total, seconds) for stage, total, seconds in reader.tuples(query, [run.run_id])}
    id_ = run.run_id
    return Logged(
        run,
        header,
        reader.of_run(Stage, id_),
        reader.of_run(Step, id_),
        reader.of_run(StressRequest, id_),
        reader.of_run(LatencyPoint, id_),
        reader.of_run(Finding, id_),
        bars,
    )


def make(logged: Logged, request: Request) -> Plan:
    changes, commands = request.changes(SETTINGS), _commands(request.config)
    notes = [f"Changed from the log: {key} = {value}." for key, value in changes.items()]
    notes += ["No fix was tried: --try-fix is for llama.cpp runs. Change a setting with --set."] * request.try_fix
    jobs, skipped, unbound = [], [], []
    for name in _chosen(logged, request.stage):
        job = _command_job(logged, name, *commands[name]) if name in commands else _job(logged, name)
        if job is None:
            unbound.append(name)
        elif request.endpoint and job["kind"] in ("quantize", "deploy"):
            skipped.append(f"{name} cannot be replayed against an endpoint.")
        else:
            jobs.append(job)
    if unbound:
        skipped.append(
            f"{', '.join(unbound)} need{'s' * (len(unbound) == 1)} the platform; "
            "bind a stage to a command of your own in a logscope.toml, named with --config."
        )
    plan: Plan = {"mode": "command", "device": None, "repeats": request.repeats, "notes": notes}
    if any(job["kind"] != "command" for job in jobs):
        plan["serving"] = _serving(logged.header, changes, notes)
        try:
            plan |= _engine(logged.header, request, changes, notes)
        except NotReplayable as reason:
            jobs, skipped = [job for job in jobs if job["kind"] == "command"], [str(reason), *skipped]
    if not jobs:
        raise NotReplayable(" ".join(skipped) or "The log has no stage to replay.")
    notes += [f"Not replayable: {reason}" for reason in skipped]
    gpus = json.loads(logged.header.gpu_counts or "{}")
    plan["logged"] = {"gpus": gpus if isinstance(gpus, dict) else {}, "parameters": logged.header.model_num_parameters}
    plan["logged"]["serving"] = _serving(logged.header, {}, [])
    stated = {key: getattr(logged.header, key) for key in _LENGTHS}
    plan["changed_lengths"] = [key for key, value in stated.items() if value and changes.get(key, value) != value]
    requests = sum(
        sum(map(len, job.get("rounds", []))) + sum(p["batch_size"] for p in job.get("points", [])) for job in jobs
    )
    serving = plan.get("serving", dict.fromkeys(_LENGTHS, 0))
    tokens = requests * (serving["max_input_tokens"] + serving["best_of"] * serving["max_output_tokens"])
    return plan | {"jobs": jobs, "cost": {"tokens": tokens, "most_seconds": request.budget}}


def _chosen(logged: Logged, asked: str | None) -> list[str]:
    last = {stage.name: stage for stage in logged.stages}
    names = [*last, *[CURVE] * bool(logged.points)]
    if asked is None:
        return [name for name, stage in last.items() if stage.outcome == "failed"][:1] or names
    if found := [name for name in names if name.lower() == asked.lower()]:
        return found
    raise LogscopeError(f"--stage {asked}: this run has {', '.join(names) or 'no stage'}")


def _job(logged: Logged, name: str) -> Job | None:
    """Stage names vary, so a stage is known by what it logged as well as by its name."""
    if name == CURVE:
        points = [p for p in logged.points if p.batch_size and 0 < p.batch_size <= _MOST_IN_FLIGHT]
        rows = [
            {"batch_size": p.batch_size, "latency_mean_s": p.latency_mean_s, "throughput": p.throughput} for p in points
        ]
        return {
            "name": name,
            "kind": "curve",
            "error": None,
            "points": sorted(rows, key=lambda row: row["batch_size"] or 0),
        }
    stage = _last(logged, name)
    steps = {step.name: step.duration_s for step in logged.steps if (step.stage, step.attempt) == (name, stage.attempt)}
    job: Job = {"name": name, "error": _error(stage), "steps": steps}
    rounds: dict[int, list[float | None]] = {}
    for request in logged.requests:
        if request.stage == name and request.line_no > stage.line_no:
            rounds.setdefault(request.round, []).append(request.latency_s)
    if rounds or "stress" in name.lower():
        return job | {"kind": "stress", "rounds": list(rounds.values()) or [[None] * _USUAL_REQUESTS]}
    if "quantize" in steps or "mkmlizer" in name.lower():
        stalls = [finding.message for finding in logged.findings if finding.kind == "stall" and finding.subject == name]
        return job | {"kind": "quantize", "bar": logged.bars.get(name), "stalls": stalls}
    return job | {"kind": "deploy"} if "service_ready" in steps or "deployer" in name.lower() else None


def _last(logged: Logged, name: str) -> Stage:
    return [stage for stage in logged.stages if stage.name == name][-1]


def _error(stage: Stage) -> str | None:
    return stage.error or "unanswered requests" if stage.outcome == "failed" else None


def _serving(header: Submission, changes: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    params = json.loads(header.generation_params or "{}")
    stated = (params if isinstance(params, dict) else {}) | {key: getattr(header, key) for key in _LENGTHS} | changes
    serving = {}
    for key, default in (_LENGTHS | _SAMPLING).items():
        serving[key] = convert(stated.get(key), type(default))
        if serving[key] is None or (key in _LENGTHS and not 0 < serving[key] <= 1 << 20):
            serving[key] = default
            notes += [f"The log gives no usable {key}; {default} is assumed."] * (key in _LENGTHS)
    return serving


def _engine(header: Submission, request: Request, changes: dict[str, Any], notes: list[str]) -> Plan:
    if request.endpoint:
        return {
            "mode": "endpoint",
            "endpoint": request.endpoint,
            "timeout_s": changes.get("timeout_s", endpoint.DEFAULT_TIMEOUT_S),
        }
    engine = {"device": request.device} | {
        key: changes[key] for key in ("proxy_layers", "memory_mib") if key in changes
    }
    if request.model:
        return engine | {"mode": "model", "model": _model(os.fspath(request.model))}
    if request.model_config:
        return engine | {"mode": "twin", "model_config": _model_config(request.model_config)}
    if known := catalogue.known_shape(header.model_architecture, header.model_num_parameters):
        name, config = known
        count, head = catalogue.parameter_count(config), config["hidden_size"] // config["num_attention_heads"]
        notes.append(f"The shape of {name}, {count:,} parameters, stood in for {header.model_repo or 'the model'}.")
        if head != config["head_dim"] and catalogue.parameter_count(config, head) == header.model_num_parameters:
            notes.append(
                f"The logged {header.model_num_parameters:,} parameters assume heads of {head}; "
                f"they are {config['head_dim']}."
            )
        return engine | {"mode": "twin", "model_config": config}
    if header.submission_type == "function":
        raise NotReplayable("A function submission names no model; give --model or --endpoint, or a --model-config.")
    raise NotReplayable(
        "The log's architecture and parameter count match no known shape; give --model-config, --model or --endpoint."
    )


def _model(model: str) -> str:
    if not os.path.isdir(model):
        if os.path.exists(model) or model.count("/") > 1 or model.startswith(("/", ".", "~")):
            raise LogscopeError(f"{model}: for a pipeline run, --model is a folder of safetensors or a hub id")
        return model
    if not list(Path(model).glob("*.safetensors")) or not Path(model, "config.json").is_file():
        raise LogscopeError(f"{model}: needs config.json and .safetensors files; pickled weights are never loaded")
    return os.path.abspath(model)


def _model_config(path: PathLike) -> dict[str, Any]:
    try:
        config = json.loads(Path(path).read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise LogscopeError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    if not isinstance(config, dict) or not isinstance(config.get("model_type"), str):
        raise LogscopeError(f"{path}: not a transformers config.json; it has no model_type")
    return config


def _commands(path: PathLike | None) -> dict[str, tuple[list[str], str]]:
    """Each bound stage's command and folder. A file is read only when the user names it."""
    if path is None:
        return {}
    try:
        stages = tomllib.loads(Path(path).read_text("utf-8-sig")).get("stages")
        bound = {name: entry["command"] for name, entry in stages.items()} if isinstance(stages, dict) else {}
        commands = {name: shlex.split(words) if isinstance(words, str) else words for name, words in bound.items()}
    except (OSError, ValueError) as error:
        raise LogscopeError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    except (KeyError, TypeError):
        commands = {}
    if not commands or not all(
        isinstance(c, list) and c and all(isinstance(word, str) for word in c) for c in commands.values()
    ):
        raise LogscopeError(f'{path}: bind each stage as [stages.NAME] with command = ["program", "argument"]')
    return {name: (command, str(Path(path).absolute().parent)) for name, command in commands.items()}


def _command_job(logged: Logged, name: str, command: list[str], folder: str) -> Job:
    stage = _last(logged, name) if name != CURVE else Stage("", 0, name, 1, "succeeded")
    parameters: dict[str, Any] = {"run_id": logged.run.run_id, "stage": name}
    for key, column in TABLE_OF[Submission].columns.items():
        value = getattr(logged.header, key)
        if key not in ("run_id", "line_no"):
            parameters[key] = (
                json.loads(value)
                if value and column.sql_type == "JSON"
                else value.isoformat()
                if hasattr(value, "isoformat")
                else value
            )
    details = {"command": command, "folder": folder, "parameters": parameters, "duration_s": stage.duration_s}
    return {"name": name, "kind": "command", "error": _error(stage)} | details
