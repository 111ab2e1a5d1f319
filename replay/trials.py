"""One try of a llama.cpp run's work under other settings or another build. Cures and bisections are made of these."""

import shlex
from dataclasses import dataclass, field, replace
from typing import Any

from logscope.errors import LogscopeError, StoreError
from logscope.replay.engine import Budget
from logscope.replay.engines import engine_for
from logscope.replay.judge import judge
from logscope.replay.llamacpp.logged import Logged
from logscope.replay.llamacpp.plans import LlamaPlan
from logscope.replay.request import NotReplayable, Request
from logscope.replay.results import Evidence, ReplayResult
from logscope.tables.core import Run

Changes = dict[str, Any]
BUILD = "llama_cpp"  # the key, among a try's settings, of its programs' folder


def under(request: Request, changes: Changes) -> Request:
    settings = {**(request.settings or {}), **{key: value for key, value in changes.items() if key != BUILD}}
    return replace(request, settings=settings, llama_cpp=changes.get(BUILD, request.llama_cpp))


def failing_work(logged: Logged) -> Logged:
    """Without the requests that went well."""
    failing = [replace(item, joins=None, delay_s=0) for item in logged.requests if not item.is_timed]
    return replace(logged, requests=[item for item in failing if "cancelled" not in item.name])


@dataclass
class Attempt:
    changes: Changes
    result: ReplayResult
    plan: LlamaPlan | None = None
    evidence: Evidence = field(default_factory=Evidence)
    command: list[str] | None = None


@dataclass(frozen=True)
class Bench:
    """A run's work, and the request that every try starts from."""

    database: str
    run: Run
    request: Request
    logged: Logged

    def attempt(self, changes: Changes, budget: Budget) -> Attempt:
        """What cannot be planned, as for a flag that the build lacks, is a result too."""
        request = under(self.request, changes)
        try:
            engine = engine_for(self.database, self.run, request)[0]
            plan = engine.plan(self.logged, request)
            evidence = engine.measure(plan, self.logged, budget)
        except StoreError:
            raise
        except (LogscopeError, NotReplayable) as error:
            return Attempt(changes, ReplayResult("not_replayable", str(error)))
        line = engine.command(plan) if engine.command else ""
        command = shlex.split(line) if getattr(plan, "program", None) else ["python", "-c", f"import llama_cpp; {line}"]
        return Attempt(changes, judge(plan, evidence), plan, evidence, command)
