"""Turn a stored pipeline run into a plan: one job for each stage that something can stand in for."""

import json
import os
import re
import shlex
import tomllib
from dataclasses import asdict, dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, get_type_hints

from logscope.capture.surroundings import gpus
from logscope.errors import LogscopeError
from logscope.families.pipeline.tables import LatencyPoint, StressRequest, Submission
from logscope.replay import endpoint
from logscope.replay.machine import usable_memory_mib
from logscope.replay.pipeline import catalogue
from logscope.replay.pipeline.plans import LENGTHS, Job, PipelinePlan, Platform, Point, Serving
from logscope.replay.request import LEAST_REPEATS, NotReplayable, PathLike, Request, require
from logscope.store.reader import Reader
from logscope.tables.core import Finding, Run, Stage, Step
from logscope.tables.define import TABLE_OF, convert

CURVE = "latency_curve"
SETTINGS: dict[str, type] = get_type_hints(Serving) | {"proxy_layers": int, "memory_mib": int, "timeout_s": float}
_USUAL_REQUESTS = 5
_MOST_IN_FLIGHT = 256


@dataclass(frozen=True)
class Logged:
    run: Run
    header: Submission
    stages: list[Stage]
    steps: list[Step]
    requests: list[StressRequest]
    points: list[LatencyPoint]
    findings: list[Finding]
    bars: dict[str, list[float | None]]  # by stage: the tensors and seconds of its longest loading bar


def load(reader: Reader, run: Run, _: Request) -> Logged:
    bars = """SELECT stage, arg_max(total, elapsed_s), max(elapsed_s) FROM progress_frames
        WHERE run_id = ? AND unit = 'it' GROUP BY stage"""
    return Logged(
        run=run,
        header=next(iter(reader.of_run(Submission, run.run_id)), Submission(run.run_id, run.line_no)),
        stages=reader.of_run(Stage, run.run_id),
        steps=reader.of_run(Step, run.run_id),
        requests=reader.of_run(StressRequest, run.run_id),
        points=reader.of_run(LatencyPoint, run.run_id),
        findings=reader.of_run(Finding, run.run_id),
        bars={stage: bar for stage, *bar in reader.tuples(bars, [run.run_id])},
    )


def make(logged: Logged, request: Request) -> PipelinePlan:
    changes, header = request.changes(SETTINGS), logged.header
    if request.llama_cpp:
        raise LogscopeError("--llama-cpp is for llama.cpp runs; for a pipeline, name a running server with --endpoint")
    jobs, skipped = _jobs(logged, request)
    counts, stated = json.loads(header.gpu_counts or "{}"), {key: getattr(header, key) for key in LENGTHS}
    plan = PipelinePlan(
        mode="command",
        device=None,
        repeats=request.repeats or LEAST_REPEATS,
        jobs=jobs,
        stages=[name for name in _names(logged) if _job(logged, name)],
        logged=Platform(
            counts if isinstance(counts, dict) else {}, header.model_num_parameters, _serving(header, {}, [])
        ),
        changed_lengths=[key for key, value in stated.items() if value and changes.get(key, value) != value],
        notes=[f"Changed from the log: {key} = {value}." for key, value in changes.items()],
    )
    if any(job.kind != "command" for job in jobs):
        plan.serving = _serving(header, changes, plan.notes)
        try:
            _check_gpu(logged, request, jobs)
            plan = _with_engine(plan, header, request, changes)
        except NotReplayable as reason:
            plan.jobs, skipped = [job for job in jobs if job.kind == "command"], [str(reason), *skipped]
    if not plan.jobs:
        if others := [name for name in plan.stages or () if name not in _chosen(logged, request.stage)]:
            skipped.append(f"These can be replayed with --stage: {', '.join(others)}.")
        raise NotReplayable(" ".join(skipped) or "The log has no stage to replay.", stages=plan.stages)
    if plan.mode in ("model", "twin", "proxy"):
        require("torch", "transformers")
    plan.notes += [f"Not replayable: {reason}" for reason in skipped]
    requests = sum(len(job.latencies) + sum(point.batch_size for point in job.points) for job in plan.jobs)
    tokens = requests * (plan.serving.max_input_tokens + plan.serving.best_of * plan.serving.max_output_tokens)
    return replace(plan, tokens=tokens)


def _check_gpu(logged: Logged, request: Request, jobs: list[Job]) -> None:
    """A GPU's lack of memory cannot come back on a CPU."""
    starved = {f.subject for f in logged.findings if f.severity == "failure" and f.category == "oom"}
    is_gpus = any(job.name in starved and re.search("CUDA|HIP|GPU", job.error or "") for job in jobs)
    if is_gpus and not request.endpoint and (request.device == "cpu" or (request.device == "auto" and not gpus())):
        raise NotReplayable("The stage ran out of a GPU's memory, so its replay needs a GPU, and none is in use here.")


def _jobs(logged: Logged, request: Request) -> tuple[list[Job], list[str]]:
    """The jobs for the chosen stages, and the reasons why some of them get none."""
    commands, jobs, skipped, unbound = _commands(request.config), [], [], []
    for name in _chosen(logged, request.stage):
        job = _command_job(logged, name, *commands[name]) if name in commands else _job(logged, name)
        if job is None:
            unbound.append(name)
        elif request.endpoint and job.kind in ("quantize", "deploy"):
            skipped.append(f"{name} cannot be replayed against an endpoint.")
        else:
            jobs.append(job)
    if unbound:
        skipped.append(
            f"{', '.join(unbound)} {'needs' if len(unbound) == 1 else 'need'} the platform; "
            "bind a stage to a command of your own in a logscope.toml, named with --config."
        )
    return jobs, skipped


def _names(logged: Logged) -> list[str]:
    names = list(dict.fromkeys(stage.name for stage in logged.stages))
    return [*names, CURVE] if logged.points else names


def _chosen(logged: Logged, asked: str | None) -> list[str]:
    names = _names(logged)
    if asked is None:
        return [name for name in names if _last(logged, name).outcome == "failed"][:1] or names
    if found := [name for name in names if name.lower() == asked.lower()]:
        return found
    raise LogscopeError(f"--stage {asked}: this run has {', '.join(names) or 'no stage'}")


def _job(logged: Logged, name: str) -> Job | None:
    """Stage names vary, so a stage is known by what it logged as well as by its name."""
    if name == CURVE:
        points = [Point(p.batch_size, p.latency_mean_s, p.throughput) for p in logged.points if p.batch_size]
        usable = sorted((p for p in points if 0 < p.batch_size <= _MOST_IN_FLIGHT), key=lambda p: p.batch_size)
        return Job(name=name, kind="curve", error=None, points=usable) if usable else None
    stage = _last(logged, name)
    steps = {step.name: step.duration_s for step in logged.steps if (step.stage, step.attempt) == (name, stage.attempt)}
    job = replace(_job_of(stage), steps=steps)
    rounds: dict[int, list[float | None]] = {}
    for request in logged.requests:
        if request.stage == name and request.line_no > stage.line_no:
            rounds.setdefault(request.round, []).append(request.latency_s)
    if rounds or "stress" in name.lower():
        return replace(job, kind="stress", rounds=list(rounds.values()) or [[None] * _USUAL_REQUESTS])
    if "quantize" in steps or "mkmlizer" in name.lower():
        stalls = [finding.message for finding in logged.findings if finding.kind == "stall" and finding.subject == name]
        return replace(job, kind="quantize", bar=logged.bars.get(name), stalls=stalls)
    return job if "service_ready" in steps or "deployer" in name.lower() else None


def _last(logged: Logged, name: str) -> Stage:
    """The stage's last attempt. The latency curve is not a logged stage, so it gets a successful one."""
    return next((stage for stage in reversed(logged.stages) if stage.name == name), Stage("", 0, name, 1, "succeeded"))


def _job_of(stage: Stage) -> Job:
    error = stage.error or "unanswered requests" if stage.outcome == "failed" else None
    return Job(name=stage.name, kind="deploy", error=error, is_unanswered=bool(error and not stage.error))


def _serving(header: Submission, changes: dict[str, Any], notes: list[str]) -> Serving:
    params = json.loads(header.generation_params or "{}")
    stated = (params if isinstance(params, dict) else {}) | {key: getattr(header, key) for key in LENGTHS} | changes
    usable = {}
    for key, default in asdict(Serving()).items():
        value = convert(stated.get(key), type(default))
        if key in LENGTHS and not 0 < (value or 0) <= 1 << 20:
            notes.append(f"The log gives no usable {key}; {default} is assumed.")
        elif value is not None:
            usable[key] = value
    return Serving(**usable)


def _with_engine(plan: PipelinePlan, header: Submission, request: Request, changes: dict[str, Any]) -> PipelinePlan:
    if request.endpoint:
        timeout_s = changes.get("timeout_s", endpoint.DEFAULT_TIMEOUT_S)
        plan.mode, plan.caveats = "endpoint", [endpoint.ON_TRUST]
        return replace(plan, endpoint=request.endpoint, timeout_s=timeout_s, model=request.model_name)
    plan.device = request.device
    if not plan.logged.gpus and request.device != "auto":
        plan.caveats.append("the log names no hardware, so this machine is assumed")
    plan.proxy_layers, plan.memory_mib = changes.get("proxy_layers"), changes.get("memory_mib")
    if request.model:
        return replace(plan, mode="model", model=_model(os.fspath(request.model)))
    config = _model_config(request.model_config) if request.model_config else _known_shape(header, plan.notes)
    # Of a twin that is far too large, the plan says so. The worker decides the close cases, and a GPU's.
    is_on_cpu = request.device == "cpu" or (request.device == "auto" and not gpus())
    is_too_large = not request.model_config and 2 * catalogue.parameter_count(config) > usable_memory_mib() << 20
    is_proxy = (is_on_cpu and is_too_large) or 0 < (plan.proxy_layers or 0) < config.get("num_hidden_layers", 0)
    return replace(plan, mode="proxy" if is_proxy else "twin", model_config=config)


def _known_shape(header: Submission, notes: list[str]) -> dict[str, Any]:
    known = catalogue.known_shape(header.model_architecture, header.model_num_parameters)
    if not known and header.submission_type == "function":
        raise NotReplayable("A function submission names no model; give --model or --endpoint, or a --model-config.")
    if not known:
        raise NotReplayable(
            "The log's architecture and parameter count match no known shape; "
            "give --model-config, --model or --endpoint."
        )
    name, config = known
    count, head = catalogue.parameter_count(config), config["hidden_size"] // config["num_attention_heads"]
    notes.append(f"The shape of {name}, {count:,} parameters, stood in for {header.model_repo or 'the model'}.")
    if (
        head != config["head_dim"]
        and (assumed := catalogue.parameter_count(config, head)) == header.model_num_parameters
    ):
        notes.append(f"The logged {assumed:,} parameters assume heads of {head}; they are {config['head_dim']}.")
    return config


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
    stage = _last(logged, name)
    parameters: dict[str, Any] = {"run_id": logged.run.run_id, "stage": name}
    for key, column in TABLE_OF[Submission].columns.items():
        value = getattr(logged.header, key)
        if value and column.sql_type == "JSON":
            parameters[key] = json.loads(value)
        elif key not in ("run_id", "line_no"):
            parameters[key] = value.isoformat() if isinstance(value, date) else value
    job = replace(_job_of(stage), kind="command", duration_s=stage.duration_s)
    return replace(job, command=command, folder=folder, parameters=parameters)
