"""What --try-fix changes: the settings in `findings.fix`, and the largest context that loads."""

import json
from collections.abc import Callable
from dataclasses import replace

from logscope.replay.engine import Budget, Fix
from logscope.replay.llamacpp import work
from logscope.replay.llamacpp.logged import Logged
from logscope.replay.llamacpp.plans import LlamaPlan, Settings
from logscope.replay.llamacpp.settings import SETTINGS
from logscope.replay.request import NotReplayable
from logscope.replay.results import Evidence, ReplayResult

Measure = Callable[[LlamaPlan, Logged, Budget], Evidence]
_STEP = 256  # llama.cpp rounds each slot's context up to this
_SEARCH_SHARE = 0.7


def advised(measure: Measure, plan: LlamaPlan, logged: Logged, first: ReplayResult, budget: Budget) -> Fix:
    """The failure's own fix; for a run that did not fail, that of the most severe finding that has one."""
    findings = [logged.failure] if plan.failure and logged.failure else logged.findings
    gravest = sorted((f for f in findings if f.fix), key=lambda f: (f.kind != "empty_output", f.severity == "note"))
    stated = json.loads(gravest[0].fix or "{}") if gravest else {}
    fix = Fix({key: value for key, value in stated.items() if key in SETTINGS})
    fix.notes += [f"The advice also sets {key}, which a replay cannot." for key in stated if key not in SETTINGS]
    if fix.changes.get("chat_template") and not plan.seeds:
        raise NotReplayable("the chat template needs the real model and the prompt.")
    if plan.failure == "oom" and first.verdict == "reproduced" and plan.settings.n_ctx:
        fix.largest_n_ctx, note = _largest_context(measure, plan, logged, budget.share(_SEARCH_SHARE))
        fix.notes.append(note)
    if not fix.changes and fix.largest_n_ctx:
        fix.changes["n_ctx"] = fix.largest_n_ctx
    return fix


def _largest_context(measure: Measure, plan: LlamaPlan, logged: Logged, budget: Budget) -> tuple[int | None, str]:
    """By bisection, with every other setting as it was. A context loads if it also answers a short request."""
    step = _STEP * (1 if plan.settings.kv_unified else plan.settings.n_slots or 1)
    loads, fails = 0, -(-(plan.settings.n_ctx or 0) // step)
    while fails - loads > 1 and budget.left > 0:
        middle = (loads + fails) // 2 if loads else 1
        trial = replace(plan, items=[work.short_request()], settings=plan.settings | Settings(n_ctx=middle * step))
        if measure(trial, logged, budget.within(f"Trying n_ctx = {middle * step:,}")).seconds is not None:
            loads = middle
        elif budget.left > 0:
            fails = middle
    within = f"within {plan.memory_mib:,} MiB" if plan.device == "cpu" else "on this GPU"
    if fails - loads > 1:
        known = f"between {loads * step:,} and {fails * step:,}"
        return loads * step or None, f"The budget ended the search: the largest context {within} is {known}."
    if not loads:
        return None, f"No context loads {within}, so the context is not what has to shrink."
    return loads * step, f"The largest context that loads {within} is {loads * step:,}."
