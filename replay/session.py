"""One replay from start to finish: choose an engine, plan, measure, judge, store."""

import json
import time
import uuid
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from logscope.answers.times import utc_now
from logscope.diagnose.findings import counted
from logscope.errors import LogscopeError
from logscope.families import TABLES
from logscope.replay import load_test
from logscope.replay.engine import Budget, Engine
from logscope.replay.judge import is_clear, judge
from logscope.replay.llamacpp import library, logits, programs, remote
from logscope.replay.machine import CpuUse
from logscope.replay.pipeline import execute as pipeline
from logscope.replay.plans import Plan, as_data
from logscope.replay.request import LEAST_REPEATS, NotReplayable, Progress, Request
from logscope.replay.results import Evidence, ReplayResult
from logscope.store.reader import reading
from logscope.store.records import Transaction
from logscope.store.writer import writing
from logscope.tables.core import Replay, Run
from logscope.tables.define import to_json

_ROOM_FOR_REPEAT = 1.1  # times the last one's length
AnyEngine = Engine[Any, Any]
# The first that takes a run replays it.
ENGINES: list[AnyEngine] = [each.ENGINE for each in (remote, programs, library, logits, pipeline, load_test)]


def engine_for(database: str, run: Run, request: Request) -> tuple[AnyEngine, Any]:
    """The engine and what it has read. The database is closed again before any work."""
    with reading(database) as reader:
        for engine in ENGINES:
            if run.kind in engine.kinds and engine.takes(logged := engine.load(reader, run, request), request):
                return engine, logged
    raise NotReplayable(
        f"This run is of kind {run.kind}: logscope knows its errors, but not its program or its work, and a logged "
        "command is never run."
    )


def _stamped(made: Plan | NotReplayable, run: Run, request: Request) -> Plan:
    """Add the run and the budget to a plan. A refusal is stored as a plan too."""
    if isinstance(made, NotReplayable):
        made = Plan(mode=None, device=None, not_replayable=str(made), stages=made.stages)
    return replace(made, run_id=run.run_id, budget_s=request.budget)


def plan(database: str, run: Run, request: Request) -> dict[str, Any]:
    try:
        engine, logged = engine_for(database, run, request)
        made = engine.plan(logged, request)
    except NotReplayable as reason:
        made = reason
    return dict(as_data(_stamped(made, run, request)))


def replay(database: str, run: Run, request: Request, progress: Progress) -> ReplayResult:
    budget, planned = Budget.of(request.budget, progress), None
    try:
        engine, logged = engine_for(database, run, request)
        planned = _stamped(engine.plan(logged, request), run, request)
        share = budget.share(0.5) if request.try_fix else budget
        result = judge(planned, _repeated(engine, planned, logged, request.repeats, share))
        if request.try_fix:
            _try_fix(engine, logged, planned, request, budget, result)
    except NotReplayable as reason:
        planned = planned or _stamped(reason, run, request)
        result = ReplayResult("not_replayable", str(reason), planned.mode, planned.device)
    return _stored(database, planned, result)


def _repeated(engine: AnyEngine, planned: Plan, logged: Any, repeats: int | None, budget: Budget) -> Evidence:
    """As often as asked, else until the verdict is clear; and only while another repeat fits the budget."""
    started, cpu_use = time.monotonic(), CpuUse.now()
    evidence: Evidence = engine.measure(planned, logged, budget.within("repeat 1"))
    while evidence.deciding and evidence.is_repeatable and not evidence.gaps:
        least = repeats or (1 if evidence.decisive or evidence.other_work else LEAST_REPEATS)
        if evidence.repeats >= least and (repeats or is_clear(evidence)):
            break
        if budget.left < _ROOM_FOR_REPEAT * (time.monotonic() - started):
            evidence.notes.append(f"The budget ended after {counted(evidence.repeats, 'repeat')}.")
            break
        started = time.monotonic()
        evidence.add(engine.measure(planned, logged, budget.within(f"repeat {evidence.repeats + 1}")))
    # With --endpoint, the server itself would count as another program that keeps the machine busy.
    evidence.was_crowded = bool(evidence.deciding) and planned.mode != "endpoint" and cpu_use.was_crowded()
    return evidence


def _try_fix(engine: AnyEngine, logged: Any, first: Plan, request: Request, budget: Budget, to: ReplayResult) -> None:
    try:
        if not engine.fix:
            raise NotReplayable("--try-fix is for llama.cpp runs that are replayed here. Change a setting with --set.")
        fix = engine.fix(first, logged, to, budget)
        to.notes, to.largest_n_ctx = [*to.notes, *fix.notes], fix.largest_n_ctx
        if not fix.changes:
            raise NotReplayable("this run has no advice that is a setting.")
        described = ", ".join(f"{key} = {value}" for key, value in fix.changes.items())
        fixed = engine.plan(logged, replace(request, settings={**(request.settings or {}), **fix.changes}))
        evidence = _repeated(engine, fixed, logged, request.repeats, budget.within(f"With {described}"))
        to.fix, to.after_fix = described, judge(fixed, evidence)
    except (LogscopeError, NotReplayable) as error:
        to.notes.append(f"No fix was tried: {error}")


def judge_file(database: str, path: str) -> ReplayResult:
    """The plan inside the file is only read: nothing in it is run."""
    try:
        planned, evidence = pipeline.read_result(json.loads(Path(path).read_text("utf-8")))
        result = judge(planned, evidence)
    except (OSError, LogscopeError) as error:
        raise LogscopeError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
        raise LogscopeError(f"{path}: not the result of a torch worker ({type(error).__name__}: {error})") from error
    with reading(database) as reader:
        if not reader.of_run(Run, planned.run_id):
            raise LogscopeError(f"{path}: its run, {planned.run_id}, is not in {database}")
    return _stored(database, planned, result)


def _stored(database: str, planned: Plan, result: ReplayResult) -> ReplayResult:
    result.run_id, result.replay_id = planned.run_id, uuid.uuid4().hex[:16]
    row = Replay(
        replay_id=result.replay_id,
        run_id=planned.run_id,
        replayed_at=utc_now(),
        mode=result.mode,
        device=result.device,
        verdict=result.verdict,
        plan=to_json(as_data(planned)),
        result=to_json(asdict(result)),
    )
    with writing(database) as writer:
        writer.write(Transaction([], iter([{"replays": TABLES["replays"].frame([row])}])))
    return result
