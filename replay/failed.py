"""One replay for each group of failures, within one budget."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby

from logscope.answers.parts import GAP, Part, Table, Text, Worded
from logscope.diagnose.findings import counted
from logscope.errors import LogscopeError, StoreError
from logscope.replay import session
from logscope.replay.engine import SPENT, Budget
from logscope.replay.request import Progress, Request
from logscope.replay.results import ReplayResult
from logscope.store.reader import reading
from logscope.tables.core import Run

_LEAST_S = 1
_RUNS_TRIED = 5
# A run stands for its group if it can be replayed: the newest, and if possible one whose root cause it is.
_GROUPS = f"""
    WITH members AS (
        SELECT fingerprint, run_id, coalesce(category, f.kind) AS kind, message, is_root, started_at
        FROM findings f JOIN unique_runs USING (run_id)
        WHERE severity = 'failure' AND ($1::TIMESTAMP IS NULL OR started_at >= $1)
        QUALIFY row_number() OVER (PARTITION BY fingerprint, run_id ORDER BY is_root DESC, f.line_no) = 1
    )
    SELECT fingerprint, count(*) OVER (PARTITION BY fingerprint) AS runs, run_id, kind, message,
        row_number() OVER (PARTITION BY fingerprint ORDER BY is_root DESC, started_at DESC NULLS LAST, run_id) AS place
    FROM members QUALIFY place <= {_RUNS_TRIED} ORDER BY runs DESC, fingerprint, place"""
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
class FailedReplays(Worded):
    groups: list[GroupReplay]  # the largest first
    undated_runs: int  # failed, and left out by `since`

    def parts(self) -> Iterator[Part]:
        for group in self.groups:
            yield from (Text(group.message, group.fingerprint, tone=group.verdict), Text(group.reason, indent=2))
            if group.result and group.result.after_fix:
                yield Text(group.result.after_fix.reason, f"With {group.result.fix}", indent=2)
            yield GAP
        if self.undated_runs:
            yield Text(f"Left out for having no date: {counted(self.undated_runs, 'run')} with a failure.")
        rows = [(g.fingerprint, g.kind, g.runs, g.run_id, g.verdict, g.result and g.result.fix) for g in self.groups]
        header = ["failure", "kind", "runs", "replayed run", "verdict"] + ["fix tried"] * any(row[-1] for row in rows)
        yield Table(header, [row[: len(header)] for row in rows]) if rows else Text("No failure to replay.")


def replay(database: str, since: datetime | None, request: Request, progress: Progress) -> FailedReplays:
    budget = Budget.of(request.budget, progress)
    with reading(database) as reader:
        members = [GroupReplay(*row[:-1]) for row in reader.tuples(_GROUPS, [since])]
        runs = {member.run_id: reader.of_run(Run, member.run_id)[0] for member in members}
        undated = reader.tuples(_UNDATED)[0][0] if since else 0

    def asked(member: GroupReplay) -> tuple[Run, Request]:
        return runs[member.run_id], _suited(request, runs[member.run_id], member.fingerprint)

    groups, runnable = list[GroupReplay](), list[GroupReplay]()
    for _, alike in groupby(members, lambda member: member.fingerprint):
        candidates = list(alike)
        found = next((each for each in candidates if budget.left > 0 and _can_run(database, *asked(each))), None)
        groups.append(found or candidates[0])
        runnable += [found] if found else []
    # Groups that cannot be replayed go first: they are refused at once, so the others can share all the time.
    done: dict[GroupReplay, GroupReplay] = {}
    for group in sorted(groups, key=lambda group: group in runnable):
        if budget.left < _LEAST_S:
            break
        waiting = sum(other not in done for other in runnable) if group in runnable else 1
        (run, own), step = asked(group), budget.within(f"{len(done) + 1} of {len(groups)}, {group.kind}")
        share = replace(own, budget=max(_LEAST_S, budget.left / waiting))
        done[group] = _replayed(database, run, group, share, step.progress)
    return FailedReplays([done.get(group, group) for group in groups], undated)


def _suited(request: Request, run: Run, fingerprint: str) -> Request:
    """Each run gets the options that are meant for its kind."""
    is_llama, is_file = run.kind == "llamacpp", (request.model_name or "").lower().endswith(".gguf")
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
