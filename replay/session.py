"""One replay from start to finish: plan, carry out, judge, store."""

import json
import time
import uuid
from collections.abc import Callable
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from logscope.errors import LogscopeError
from logscope.families import TABLES
from logscope.families.logits.tables import LogitReference
from logscope.replay.llamacpp import execute as llama_execute
from logscope.replay.llamacpp import logged as llama_logged
from logscope.replay.llamacpp import logits
from logscope.replay.llamacpp import plan as llama_plan
from logscope.replay.pipeline import execute as pipeline_execute
from logscope.replay.pipeline import judge as pipeline_judge
from logscope.replay.pipeline import plan as pipeline_plan
from logscope.replay.request import NotReplayable, Plan, Progress, Request
from logscope.replay.results import ReplayResult
from logscope.store.reader import reading
from logscope.store.records import Transaction
from logscope.store.writer import writing
from logscope.tables.core import Replay, Run
from logscope.tables.define import to_json

__all__ = ["Request", "judge_file", "plan", "replay"]
PLAN_VERSION = 1
_CarryOut = Callable[[Plan, float, Progress], ReplayResult]


def _steps(database: str, run: Run, request: Request) -> tuple[Callable[[], Plan], _CarryOut]:
    """How this kind of run is planned and carried out. The database is closed again before either."""
    with reading(database) as reader:
        if run.kind == "pipeline":
            submission = pipeline_plan.load(reader, run)
            return lambda: pipeline_plan.make(submission, request), pipeline_execute.carry_out
        if run.kind == "logits":
            (row,) = reader.of_run(LogitReference, run.run_id)
            return lambda: logits.make(row, request), lambda p, end, _: logits.carry_out(p, row, end - time.monotonic())
        logged = llama_logged.load(reader, run, request)
    return lambda: llama_plan.make(logged, request), lambda p, end, show: llama_execute.carry_out(
        p, logged, request, end, show
    )


def _planned(make: Callable[[], Plan], run: Run, request: Request) -> Plan:
    head = {"version": PLAN_VERSION, "run_id": run.run_id, "budget_s": request.budget}
    try:
        return head | make()
    except NotReplayable as reason:
        return head | {"mode": None, "device": None, "not_replayable": str(reason)}


def plan(database: str, run: Run, request: Request) -> Plan:
    return _planned(_steps(database, run, request)[0], run, request)


def replay(database: str, run: Run, request: Request, progress: Progress) -> ReplayResult:
    deadline = time.monotonic() + request.budget
    make, carry_out = _steps(database, run, request)
    planned = _planned(make, run, request)
    try:
        if "not_replayable" in planned:
            raise NotReplayable(planned["not_replayable"])
        result = carry_out(planned, deadline, progress)
    except NotReplayable as reason:
        result = ReplayResult("not_replayable", str(reason), planned["mode"], planned["device"])
    return _stored(database, planned, result)


def judge_file(database: str, path: str) -> ReplayResult:
    """The plan inside the file is only read: nothing in it is run."""
    try:
        measured = json.loads(Path(path).read_text("utf-8"))
        planned = measured["plan"]
        if planned["version"] > PLAN_VERSION:
            raise LogscopeError(f"{path}: its plan is from a newer logscope")
        result, run_id = pipeline_judge.judge(planned, measured), str(planned["run_id"])
    except OSError as error:
        raise LogscopeError(f"{path}: {error.strerror}") from error
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise LogscopeError(f"{path}: not the result of a torch worker ({type(error).__name__}: {error})") from error
    with reading(database) as reader:
        if not reader.of_run(Run, run_id):
            raise LogscopeError(f"{path}: its run, {run_id}, is not in {database}")
    return _stored(database, planned, result)


def _stored(database: str, planned: Plan, result: ReplayResult) -> ReplayResult:
    run_id, replay_id, now = str(planned["run_id"]), uuid.uuid4().hex[:16], datetime.now(UTC).replace(tzinfo=None)
    result.run_id, result.replay_id = run_id, replay_id
    row = Replay(
        replay_id, run_id, now, result.mode, result.device, result.verdict, to_json(planned), to_json(asdict(result))
    )
    with writing(database) as writer:
        writer.write(Transaction([], iter([{"replays": TABLES["replays"].frame([row])}])))
    return result
