"""Search by experiment for the smallest change that cures a llama.cpp run's failure."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from logscope.replay.engine import Budget
from logscope.replay.llamacpp.plans import LlamaPlan
from logscope.replay.llamacpp.settings import SETTINGS
from logscope.replay.results import Cure, Evidence, ReplayResult, Tried, described
from logscope.replay.trials import BUILD, Attempt, Bench, Changes
from logscope.tables.core import Finding

TRIED = "Tried "  # begins the line of progress with which a try ends
_STEP = 256  # llama.cpp rounds each slot's context up to this
_MOST_FAILURES_IN_A_ROW = 3
# The budget's share for finding the largest context: as the cure, and for a note beside a cure that is already found.
_CURE_SHARE, _NOTE_SHARE = 0.6, 0.15
_COSTS = {
    "gpu_layers": "Layers on the CPU are several times slower.",
    "n_ubatch": "The physical batch sets how fast a long prompt is read.",
    "type_k": "The cache's type sets its size: f16 takes twice as much as q8_0.",
    "n_slots": "Requests beyond the slots wait.",
    "mmap": "Without mmap the whole model is read at each start.",
}


def advised(finding: Finding | None) -> list[Changes]:
    """The settings of its remedies, in their order."""
    return [
        {key: value for key, value in fix.items() if key in SETTINGS}
        | ({"type_v": fix["type_k"]} if "type_k" in fix else {})
        for fix in (finding.fixes if finding else ())
    ]


def suspects(plan: LlamaPlan) -> Iterator[Changes]:
    """What often cures a failure of no known cause, the most harmless first."""
    now, longest = plan.settings, max(item.length for item in plan.items)
    enough = (1 if now.kv_unified else now.n_slots or 1) * (longest // _STEP + 2) * _STEP
    yield from ({"flash_attn": is_on} for is_on in (False, True) if is_on is not now.flash_attn)
    if {now.type_k, now.type_v} - {None, "f16"}:
        yield {"type_k": "f16", "type_v": "f16"}
    if (now.n_ctx or 0) < enough:
        yield {"n_ctx": enough}
    if (now.n_ubatch or 512) > 64:
        yield {"n_ubatch": 64}
    if (now.n_ctx or 0) > (smaller := max(enough, 2048)):
        yield {"n_ctx": smaller}
    if plan.program:
        yield {"mmap": False}
    if now.gpu_layers:
        yield {"gpu_layers": 0}


@dataclass
class Search:
    bench: Bench
    first: Attempt  # the failure, brought back
    budget: Budget
    attempts: list[Attempt] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    largest_n_ctx: int | None = None

    def tried(self, changes: Changes, *, again: bool = False) -> Attempt:
        if not again and (before := next((one for one in self.attempts if one.changes == changes), None)):
            return before
        self.attempts.append(one := self.bench.attempt(changes, self.budget.within(f"Trying {described(changes)}")))
        self.budget.progress(f"{TRIED}{described(changes)}{' again' * again}: {_outcome(one)}")
        return one

    def cure_from(self, failed: Attempt, depth: int = 1) -> Attempt | None:
        """A change that uncovers another failure is kept, and that failure's own remedies are tried on top."""
        for more in self._candidates(failed, is_first=depth == 1):
            if self.budget.left <= 0:
                return None
            if (changes := failed.changes | more) == failed.changes:
                continue
            if _works(one := self.tried(changes)):
                return one
            is_another = one.evidence.failure and _cause(one) not in (_cause(failed), _cause(self.first))
            if is_another and depth < _MOST_FAILURES_IN_A_ROW and (cured := self.cure_from(one, depth + 1)):
                return cured
        return None

    def _candidates(self, failed: Attempt, *, is_first: bool) -> Iterator[Changes]:
        assert failed.plan
        own, builds = failed.evidence.failure, [{BUILD: os.fspath(f)} for f in self.bench.request.other_builds]
        yield from advised(self.bench.logged.failure) if is_first else ()
        yield from advised(own)
        if own and own.kind == "oom" and (largest := self.largest_context(failed, _CURE_SHARE)):
            yield {"n_ctx": largest}
        if is_first:
            usual = [] if own and own.kind in ("unsupported_model", "bad_file") else list(suspects(failed.plan))
            yield from (*usual, *builds)
            # Two causes at once hide behind each other.
            yield {key: value for one in usual for key, value in one.items()}

    def largest_context(self, failed: Attempt, share: float) -> int | None:
        """By bisection, with every other setting as it was. A context loads if it also answers a short request."""
        assert failed.plan
        settings, budget = failed.plan.settings, self.budget.share(share)
        short = replace(self.bench, logged=replace(self.bench.logged, requests=[]))
        step = _STEP * (1 if settings.kv_unified else settings.n_slots or 1)
        loads, fails = 0, -(-(settings.n_ctx or 0) // step)
        while fails - loads > 1 and budget.left > 0:
            middle = round((loads * fails) ** 0.5) if fails > 4 * loads else (loads + fails) // 2
            size = (middle := max(middle, loads + 1)) * step
            fits = _works(short.attempt(failed.changes | {"n_ctx": size}, budget.within(f"Trying n_ctx={size}")))
            budget.progress(f"{TRIED}n_ctx={size}: {'loads' if fits else 'does not load'}")
            if fits:
                loads = middle
            elif budget.left > 0:
                fails = middle
        within = f"within {failed.plan.memory_mib:,} MiB" if failed.plan.device == "cpu" else "on this GPU"
        if fails - loads > 1:
            said = f"The budget ended the search: the largest context {within} is {loads * step:,} to {fails * step:,}."
        elif loads:
            said = f"The largest context that loads {within} is {loads * step:,}."
        else:
            said = f"No context loads {within}, so the context alone is not what has to shrink."
        if failed is self.first:
            self.largest_n_ctx, self.notes = loads * step or None, [said]
        return loads * step or None

    def smallest(self, cured: Attempt) -> Attempt:
        for key in list(cured.changes):
            fewer = {name: value for name, value in cured.changes.items() if name != key}
            if fewer and self.budget.left > 0 and _works(one := self.tried(fewer)):
                cured = one
        return cured


def _works(attempt: Attempt) -> bool:
    return attempt.result.verdict == "not_reproduced" and not attempt.evidence.failure


def _cause(attempt: Attempt) -> str | None:
    return attempt.evidence.failure.rule if attempt.evidence.failure else None


def _outcome(attempt: Attempt) -> str:
    if _works(attempt):
        return "works"
    if attempt.result.verdict == "reproduced":
        return "fails as before"
    return "fails in another way" if attempt.evidence.failure else "could not be run"


def search(bench: Bench, plan: LlamaPlan, evidence: Evidence, result: ReplayResult, budget: Budget) -> None:
    """Adds to the `result` of the first replay."""
    if not plan.failure:
        _try_advice(bench, plan, result, budget)
        return
    if result.verdict != "reproduced":
        result.notes.append("No cure was sought, since the failure did not come back here.")
        return
    found = Search(bench, first := Attempt({}, result, plan, evidence), budget)
    if cured := found.cure_from(first):
        cured = found.smallest(cured)
        # A failure that comes only now and then can miss one try.
        if not _works(last := found.tried(cured.changes, again=True)):
            found.notes.append(f"{described(cured.changes)} worked once, and then {_outcome(last)}.")
            cured = None
    if cured and plan.failure == "oom" and "n_ctx" in cured.changes and not found.notes:
        found.largest_context(first, _NOTE_SHARE)
    result.tried = [
        Tried(_settings(one), one.changes.get(BUILD), _outcome(one), one.result.summary or one.result.reason)
        for one in {described(one.changes): one for one in found.attempts}.values()
    ]
    result.notes, result.largest_n_ctx = [*result.notes, *found.notes], found.largest_n_ctx
    if cured:
        _tell(result, plan, cured)
    elif budget.left <= 0:
        result.notes.append("The budget ended the search; raise --budget.")


def _try_advice(bench: Bench, plan: LlamaPlan, result: ReplayResult, budget: Budget) -> None:
    """For a run that did not fail: the fix of the gravest finding that has one."""
    findings = sorted(bench.logged.findings, key=lambda f: (f.kind != "empty_output", f.severity == "note"))
    changes = next((fix for finding in findings for fix in advised(finding) if fix), None)
    if not changes:
        result.notes.append("No fix was tried: this run has no advice that is a setting.")
    elif changes.get("chat_template") and not plan.seeds:
        result.notes.append("No fix was tried: the chat template needs the real model and the prompt.")
    else:
        one = bench.attempt(changes, budget.within(f"With {described(changes)}"))
        result.fix, result.after_fix = described(changes, " = ", ", "), one.result
        if result.verdict == "reproduced" and _works(one):
            _tell(result, plan, one)


def _settings(attempt: Attempt) -> Changes:
    return {key: value for key, value in attempt.changes.items() if key != BUILD}


def _tell(result: ReplayResult, before: LlamaPlan, cured: Attempt) -> None:
    costs = [cost for key, cost in _COSTS.items() if key in cured.changes]
    old, new = before.settings.n_ctx, cured.changes.get("n_ctx")
    if old and new:
        costs.insert(0, f"The context goes from {old:,} to {new:,} tokens, and the cache's memory with it.")
    if rate := cured.evidence.tokens_per_s:
        costs.append(f"It generated {rate:,.1f} tokens/s here.")
    result.cure = Cure(_settings(cured), cured.changes.get(BUILD), cured.command or [], " ".join(costs) or None)
    result.fix, result.after_fix = described(cured.changes, " = ", ", "), cured.result
