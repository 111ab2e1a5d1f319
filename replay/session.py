"""One replay from start to finish: choose an engine, plan, measure, judge, store."""

import json
import math
import time
import uuid
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median
from typing import Any

from logscope.answers.times import utc_now
from logscope.capture.probe import probe_ms
from logscope.capture.surroundings import cores, cpu_name
from logscope.diagnose.findings import counted
from logscope.errors import LogscopeError
from logscope.families import TABLES
from logscope.replay import cure
from logscope.replay.engine import Budget
from logscope.replay.engines import AnyEngine, engine_for
from logscope.replay.judge import CROWDED, is_clear, judge
from logscope.replay.llamacpp.logged import Logged
from logscope.replay.llamacpp.plans import LlamaPlan
from logscope.replay.machine import CpuUse
from logscope.replay.pipeline import execute as pipeline
from logscope.replay.plans import Plan, as_data
from logscope.replay.request import LEAST_REPEATS, NotReplayable, Progress, Request
from logscope.replay.results import Evidence, ReplayResult, described
from logscope.replay.trials import Bench, failing_work
from logscope.store.reader import reading
from logscope.store.records import Transaction
from logscope.store.writer import writing
from logscope.tables.core import Replay, Run, Tuning
from logscope.tables.define import to_json

_ROOM_FOR_REPEAT = 1.1  # times the last one's length
_PROBE_EVERY_S = 3


def _stamped(made: Plan | NotReplayable, run: Run, request: Request) -> Plan:
    """Add what the user asked for to a plan. A refusal is stored as a plan too."""
    if isinstance(made, NotReplayable):
        made = Plan(mode=None, device=None, not_replayable=str(made), stages=made.stages)
    asked = {**(request.settings or {}), **({"load": f"{request.load:g}"} if request.load else {})}
    return replace(made, run_id=run.run_id, budget_s=request.budget, differs_by=described(asked) or None)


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
        may_cure = request.try_fix and engine.command is not None
        for work in _works_to_try(logged) if may_cure else [logged]:
            planned = _stamped(engine.plan(work, request), run, request)
            share = budget.share(0.5) if may_cure else budget
            evidence = _repeated(engine, planned, work, request.repeats, share)
            _add_control(database, run, evidence)
            if (result := judge(planned, evidence)).verdict == "reproduced":
                break
        if may_cure and isinstance(planned, LlamaPlan):
            cure.search(Bench(database, run, request, work), planned, evidence, result, budget)
        elif request.try_fix:
            result.notes.append("No fix was tried: that is for llama.cpp runs that are replayed here. Use --set.")
    except NotReplayable as reason:
        planned = planned or _stamped(reason, run, request)
        result = ReplayResult("not_replayable", str(reason), planned.mode, planned.device)
    assert planned
    return _stored(database, planned, result)


def _works_to_try(logged: Logged) -> list[Logged]:
    """The failing work alone comes first, and the traffic around it only if the failure needs that."""
    alone = failing_work(logged)
    return [alone, logged] if logged.failure and len(alone.requests) < len(logged.requests) else [logged]


def _add_control(database: str, run: Run, evidence: Evidence) -> None:
    """The log's own probe of its machine, and how far this machine's stored probes lie apart."""
    if not evidence.probes_ms:
        return
    logged = "SELECT try_cast(value AS DOUBLE) FROM captured_facts WHERE run_id = ? AND name = 'probe_ms'"
    stored = """SELECT (result ->> '$.probe_ms')::DOUBLE AS ms FROM replays WHERE ms > 0 AND NOT contains(result, $1)
        AND (result ->> '$.machine.cpu') = $2 AND (result ->> '$.machine.cores') = $3"""
    with reading(database) as reader:
        evidence.logged_probe_ms = next((ms for (ms,) in reader.tuples(logged, [run.run_id]) if ms and ms > 0), None)
        earlier = [ms for (ms,) in reader.tuples(stored, [CROWDED, cpu_name(), str(cores())])]
    probes = [*earlier, median(evidence.probes_ms)]
    evidence.drift = max(probes) / min(probes)


def _repeated(engine: AnyEngine, planned: Plan, logged: Any, repeats: int | None, budget: Budget) -> Evidence:
    """As often as asked, else until the verdict is clear; and only while another repeat fits the budget."""
    started, cpu_use = time.monotonic(), CpuUse.now()
    evidence: Evidence = engine.measure(planned, logged, budget.within("repeat 1"))
    is_timed_here = isinstance(planned, LlamaPlan) and planned.device == "cpu" and not evidence.decisive
    probed_at = -math.inf
    while evidence.deciding and evidence.is_repeatable and not evidence.gaps:
        if is_timed_here and time.monotonic() > probed_at + _PROBE_EVERY_S:
            evidence.probes_ms += filter(None, [probe_ms()])
            probed_at = time.monotonic()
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


def store_tuning(database: str, kind: str, result: Any) -> None:
    row = Tuning(uuid.uuid4().hex[:16], result.run_id, utc_now(), kind, to_json(asdict(result)))
    with writing(database) as writer:
        writer.write(Transaction([], iter([{"tunings": TABLES["tunings"].frame([row])}])))
