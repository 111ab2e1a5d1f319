"""One replay for each group of failures, within one budget."""

import os
from dataclasses import dataclass, replace
from datetime import datetime

from logscope.errors import LogscopeError, StoreError
from logscope.replay import session
from logscope.replay.engine import SPENT, Budget
from logscope.replay.request import Progress, Request
from logscope.replay.results import ReplayResult
from logscope.store.reader import reading
from logscope.tables.core import Run

_LEAST_S = 1
# The newest run of each group stands for it, if possible one whose root cause it is.
_GROUPS = """
    SELECT fingerprint, count(DISTINCT run_id) AS runs,
        first(run_id ORDER BY is_root DESC, started_at DESC NULLS LAST, run_id),
        first(coalesce(category, f.kind) ORDER BY is_root DESC, started_at DESC NULLS LAST, run_id),
        first(message ORDER BY is_root DESC, started_at DESC NULLS LAST, run_id)
    FROM findings f JOIN unique_runs USING (run_id)
    WHERE severity = 'failure' AND ($1::TIMESTAMP IS NULL OR started_at >= $1)
    GROUP BY fingerprint ORDER BY runs DESC, fingerprint"""
_UNDATED = """SELECT count(*) FROM unique_runs
    WHERE started_at IS NULL AND run_id IN (SELECT run_id FROM findings WHERE severity = 'failure')"""


@dataclass(frozen=True)
class GroupReplay:
    fingerprint: str
    runs: int
    run_id: str
    kind: str
    message: str
    verdict: str = "skipped"  # until the budget reaches it
    reason: str = SPENT
    result: ReplayResult | None = None


@dataclass(frozen=True)
class FailedReplays:
    groups: list[GroupReplay]  # the largest first
    undated_runs: int  # failed, and left out by `since`


def replay(database: str, since: datetime | None, request: Request, progress: Progress) -> FailedReplays:
    budget = Budget.of(request.budget, progress)
    with reading(database) as reader:
        groups = [GroupReplay(*row) for row in reader.tuples(_GROUPS, [since])]
        runs = {group.run_id: reader.of_run(Run, group.run_id)[0] for group in groups}
        undated = reader.tuples(_UNDATED)[0][0] if since else 0
    # Those that cannot run say so at once, and take no share of the time.
    own = {group: _suited(request, runs[group.run_id], group.fingerprint) for group in groups}
    runnable = [group for group in groups if budget.left > 0 and _can_run(database, runs[group.run_id], own[group])]
    done: dict[GroupReplay, GroupReplay] = {}
    for group in sorted(groups, key=lambda group: group in runnable):
        if budget.left < _LEAST_S:
            break
        waiting = sum(other not in done for other in runnable) if group in runnable else 1
        step = budget.within(f"{len(done) + 1} of {len(groups)}, {group.kind}")
        share = replace(own[group], budget=max(_LEAST_S, budget.left / waiting))
        done[group] = _replayed(database, runs[group.run_id], group, share, step.progress)
    return FailedReplays([done.get(group, group) for group in groups], undated)


def _suited(request: Request, run: Run, fingerprint: str) -> Request:
    """Each run gets the options that are meant for its kind."""
    is_llama, is_file = run.kind == "llamacpp", os.fspath(request.model or "").lower().endswith(".gguf")
    own = replace(
        request, fingerprint=fingerprint, model=request.model if is_llama == is_file or request.endpoint else None
    )
    return replace(own, model_config=None, config=None) if is_llama else replace(own, llama_cpp=None)


def _can_run(database: str, run: Run, request: Request) -> bool:
    try:
        return "not_replayable" not in session.plan(database, run, request)
    except LogscopeError:
        return False


def _replayed(database: str, run: Run, group: GroupReplay, request: Request, progress: Progress) -> GroupReplay:
    """What does not suit one run, such as another run's model, must not end the others."""
    try:
        result = session.replay(database, run, request, progress)
    except StoreError:
        raise
    except LogscopeError as error:
        return replace(group, verdict="not_replayable", reason=str(error))
    return replace(group, verdict=result.verdict, reason=result.reason, result=result)
