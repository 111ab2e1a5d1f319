"""Run a llama.cpp log's work under several settings or builds, and name the one that is proved faster."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, product

from logscope.answers.parts import GAP, Part, Table, Text, Worded
from logscope.errors import LogscopeError
from logscope.replay import machine, race
from logscope.replay.engine import SPENT, Budget
from logscope.replay.engines import engine_for
from logscope.replay.llamacpp import builds as programs
from logscope.replay.llamacpp.logged import Logged
from logscope.replay.llamacpp.plans import SAMPLER_KEYS, Item, LlamaPlan
from logscope.replay.llamacpp.settings import SETTINGS
from logscope.replay.request import NotReplayable, PathLike, Progress, Request
from logscope.replay.results import described, interval, listed
from logscope.replay.trials import BUILD, Changes, under
from logscope.tables.core import Run

_MOST_TRIALS = 32
_ROUNDS_PLANNED, _ROUNDS_OF_TRAFFIC = 12, 7
_LEAST_TOKENS = 16
_BATCH_SIZES = (128, 512, 2048)
_EFFECTS = {
    ("type_k", "type_v"): "a cache of another precision changes the output, and a smaller one can lower its quality",
    (*SAMPLER_KEYS, "chat_template"): "it changes how tokens are chosen",
    ("n_ctx", "n_slots", "kv_unified"): "it changes the longest text that fits",
    ("flash_attn", "n_batch", "n_ubatch", "gpu_layers", BUILD): "sums are rounded differently, so tokens can differ",
}


@dataclass(frozen=True)
class Trial:
    settings: Changes
    ratio: float | None  # its time over the logged settings' time, both measured in the same rounds
    low: float | None
    high: float | None
    verdict: str  # faster, slower, no_change, inconclusive or failed
    rounds: int
    command: str | None
    changes_output: str | None
    error: str | None

    @property
    def name(self) -> str:
        return described(self.settings)


@dataclass(frozen=True)
class TuneResult(Worded):
    run_id: str
    best: Changes | None
    reason: str
    command: str | None  # with the best settings, else with the logged ones
    engine: str | None
    trials: list[Trial]
    notes: list[str] = field(default_factory=list)
    baseline: str = "the logged settings"

    @property
    def headline(self) -> Text:
        return Text(described(self.best), "FASTER", tone="faster") if self.best else Text("NO WINNER", tone="plain")

    @property
    def remarks(self) -> list[str]:
        errors = [f"{t.name} failed. {t.error}" for t in self.trials if t.error]
        changing = [t for t in self.trials if t.changes_output and not t.error]
        return [*errors, *(f"{t.name} can change the output: {t.changes_output}." for t in changing), *self.notes]

    def parts(self) -> Iterator[Part]:
        yield self.headline
        rows = [
            (t.name, t.ratio and round(t.ratio, 2), interval(t.low, t.high, 3), t.rounds, t.verdict.replace("_", " "))
            for t in self.trials
        ]
        header = ("settings", "time ratio", "95% interval", "rounds", "verdict")
        yield from (Text(self.reason), GAP, Table(header, rows))
        if self.command:
            yield from (GAP, Text("Use:" if self.best else f"{self.baseline.capitalize()}:"))
            yield Text(self.command, indent=2, wraps=False)
        yield from listed(self.remarks)


@dataclass(eq=False, kw_only=True)
class _Entry(race.Runner):
    changes: Changes
    plan: LlamaPlan | None = None
    command: str | None = None


def tune(
    database: str,
    run: Run,
    request: Request,
    tries: Mapping[str, Sequence[object]],
    builds: Sequence[PathLike],
    progress: Progress,
) -> TuneResult:
    """The baseline is the logged settings under `request.settings`, on the logged build or else the first."""
    if run.kind != "llamacpp":
        raise LogscopeError(f"tune is for llama.cpp runs, and {run.name} is of kind {run.kind}")
    budget, request = Budget.of(request.budget, progress), replace(request, llama_cpp=next(iter(builds), None))
    logged = _timed_work(engine_for(database, run, request)[1])
    builds = sorted(builds, key=lambda folder: not _is_logged_build(folder, logged))
    is_traffic = bool(request.load) or (
        _has_overlap(logged.requests) and bool(programs.find(request.llama_cpp, "server"))
    )
    request = replace(request, llama_cpp=next(iter(builds), None), load=request.load or (1 if is_traffic else None))
    asked = [_with_context(changes, logged, request) for changes in combinations(request, tries, builds[1:])]
    called = "the changed settings" if request.settings else "the logged settings"

    def entry(changes: Changes, work: Logged) -> _Entry:
        return _entry(database, run, under(request, changes), work, changes)

    progress("Planning")
    first = entry({}, logged)
    if not first.plan:
        raise LogscopeError(f"{run.name} cannot be tuned. {first.error}")
    if is_traffic:
        wanted = asked or [_with_context({"n_slots": count}, logged, request) for count in _slots(first.plan)]
        work, notes = _fitted_traffic(logged, request, request.budget / _ROUNDS_OF_TRAFFIC / (len(wanted) + 1))
    else:
        wanted = asked or _worth_trying(first.plan, logged)
        work, notes = _fitted(logged, request.budget / _ROUNDS_PLANNED / (len(wanted) + 1))
    baseline, entries = entry({}, work), [entry(changes, work) for changes in wanted]
    cpu_use = machine.CpuUse.now()
    race.pick(baseline, entries, budget)
    if not asked and (together := _together(entries)):
        entries.append(entry(together, work))
        race.pick(baseline, [entries[-1]], budget.share(0.5))
    best = race.confirm(baseline, entries, budget)
    if baseline.error:
        raise LogscopeError(f"{called.capitalize()} do not run here, so nothing can be compared. {baseline.error}")
    if cpu_use.was_crowded():
        notes.append("Beware: other programs kept this machine busy, which favours fewer threads.")
    return TuneResult(
        run_id=run.run_id,
        best=best.changes if best else None,
        reason=_reason(best, entries, called),
        baseline=called,
        command=(best or baseline).command,
        engine=first.plan.machine.engine if first.plan.machine else None,
        trials=[_trial(each) for each in sorted(entries, key=lambda each: each.ratio or math.inf)],
        notes=[*notes, *first.plan.notes, *(f"Beware: {text}." for text in first.plan.caveats + first.plan.doubts)],
    )


def values_to_try(words: Iterable[str]) -> dict[str, list[str]]:
    """Each word is KEY=A,B."""
    values: dict[str, list[str]] = {}
    for word in words:
        key, has_values, given = word.partition("=")
        if not has_values:
            raise LogscopeError(f"--try {word}: write it as KEY=VALUE, with commas between several values")
        if re.search(r",0\d", given):
            raise LogscopeError(f"--try {key}: commas part the values, so write {given} without one")
        values.setdefault(key, []).extend(given.split(","))
    return values


def combinations(request: Request, tries: Mapping[str, Sequence[object]], builds: Sequence[PathLike]) -> list[Changes]:
    """Every combination of the tried values, on each build."""
    typed = []
    for key, values in tries.items():
        if isinstance(values, str) or not values:
            raise LogscopeError(f"--try {key}: give a list of values")
        each = (replace(request, settings={key: value}).changes(SETTINGS, "--try") for value in values)
        typed.append([(key, changes[key]) for changes in each])
    if (count := math.prod(map(len, typed)) * (len(builds) + 1)) > _MOST_TRIALS:
        raise LogscopeError(f"these make {count} trials, and the most is {_MOST_TRIALS}; try fewer values at once")
    places: list[Changes] = [{}, *({BUILD: os.fspath(folder)} for folder in builds)]
    return [place | dict(pairs) for place in places for pairs in product(*typed) if place or pairs]


def _timed_work(logged: Logged) -> Logged:
    if not logged.requests and not logged.bench:
        raise LogscopeError(
            "tune needs timed work, and this log has no timing block or bench row; see replay --try-fix"
        )
    findings = [finding for finding in logged.findings if finding.kind != "empty_output"]
    return replace(
        logged, failure=None, errors="", findings=findings, requests=[i for i in logged.requests if i.is_timed]
    )


def _is_logged_build(folder: PathLike, logged: Logged) -> bool:
    commit, program = logged.config.build_commit, programs.find(folder, logged.work)
    return bool(commit and program and commit[:7] in programs.version(program).rpartition(", version")[2])


def _has_overlap(items: Sequence[Item]) -> bool:
    """Whether a request came while another was being served."""
    spans = sorted((i.arrives_s, i.logged.work_ms / 1000) for i in items if i.arrives_s is not None)
    return len(spans) == len(items) and any(start + length > later for (start, length), (later, _) in pairwise(spans))


def _slots(plan: LlamaPlan) -> list[int]:
    now = plan.settings.n_slots or 1
    return [count for count in (now // 2, 2 * now, 4 * now) if 0 < count <= max(len(plan.items), 2)][-2:] or [now + 1]


def _with_context(changes: Changes, logged: Logged, request: Request) -> Changes:
    """Each slot gets the context that the longest request needs."""
    if "n_slots" not in changes or "n_ctx" in changes.keys() | (request.settings or {}).keys() or not logged.requests:
        return changes
    return changes | {"n_ctx": changes["n_slots"] * (max(item.length for item in logged.requests) // 256 + 1) * 256}


def _fitted_traffic(logged: Logged, request: Request, seconds: float) -> tuple[Logged, list[str]]:
    """The longest stretch of it that fits, and in which requests still have to share the slots."""
    items, load = sorted(logged.requests, key=lambda item: item.arrives_s or 0), request.load or 1
    least = min(len(items), (logged.config.n_slots or 1) + 1)

    def length(part: list[Item]) -> float:
        return max(((part[-1].arrives_s or 0) - (part[0].arrives_s or 0)) / load, _seconds(part))

    parts = [items[first:end] for first in range(len(items)) for end in range(first + least, len(items) + 1)]
    parts = [part for part in parts if _has_overlap(part) or not _has_overlap(items)] or [items]
    if not (fitting := [part for part in parts if length(part) <= seconds]):
        needed = request.budget * min(map(length, parts)) / seconds
        raise LogscopeError(f"overlapping requests cannot be timed in so few rounds; give --budget {needed + 10:.0f}")
    best = max(fitting, key=len)
    notes = [f"{len(best)} of the {len(items)} requests were sent, and the time within which 95% ended decides."]
    return replace(logged, requests=best), notes


def _fitted(logged: Logged, seconds: float) -> tuple[Logged, list[str]]:
    """The log's own times tell how much of its work leaves room for enough rounds."""
    items = list(logged.requests)
    while len(items) > 1 and _seconds(items) > seconds:
        items.pop()
    notes = (
        [f"Only the first {len(items)} of the requests fit the budget."] if len(items) < len(logged.requests) else []
    )
    if items and (share := seconds / _seconds(items)) < 1:
        (only,) = items
        prompt, decodes = (min(n, max(_LEAST_TOKENS, int(share * n))) for n in (only.prompt_tokens, only.decodes))
        items = [replace(only, prompt_tokens=prompt, decodes=decodes)]
        if items != [only]:
            notes.append(
                f"The work was cut to {prompt} prompt and {decodes} new tokens to fit; a larger --budget runs all."
            )
    return replace(logged, requests=items), notes


def _seconds(items: list[Item]) -> float:
    return sum(item.logged.work_ms / item.concurrency for item in items) / 1000


def _entry(database: str, run: Run, request: Request, work: Logged, changes: Changes) -> _Entry:
    name, engine = described(changes) or "the baseline", engine_for(database, run, request)[0]
    try:
        plan = engine.plan(work, request)
    except NotReplayable as reason:
        return _Entry(name, lambda _: SPENT, error=str(reason), changes=changes)

    def once(budget: Budget) -> float | str:
        try:
            found = engine.measure(plan, work, budget)
        except NotReplayable as reason:
            return str(reason)
        return (found.p95_s if request.load else found.seconds) or next(iter([*found.gaps, *found.other_work]), SPENT)

    return _Entry(name, once, changes=changes, plan=plan, command=engine.command(plan) if engine.command else None)


def _worth_trying(plan: LlamaPlan, logged: Logged) -> list[Changes]:
    """One change at a time, and only those that can matter for this work on this machine."""
    now, longest = plan.settings, max(item.prompt_tokens for item in plan.items)
    tries: list[Changes] = []
    if plan.has_gpu and (now.gpu_layers or 0) < (logged.config.gpu_layers_max or 999):
        tries.append({"gpu_layers": 999})
    counts = {machine.cores(), machine.physical_cores(), max(1, machine.physical_cores() // 2)}
    tries += [{"n_threads": count} for count in sorted(counts - {now.n_threads}, reverse=True)]
    # A size matters only as far as a prompt fills it.
    sizes = {min(size, longest): size for size in reversed(_BATCH_SIZES)}
    for size in (size for filled, size in sizes.items() if filled != min(now.n_ubatch or 512, longest)):
        tries.append({"n_ubatch": size} | ({"n_batch": size} if size > (now.n_batch or 2048) else {}))
    tries += [{"flash_attn": is_on} for is_on in (True, False) if is_on is not now.flash_attn]
    kind = "q8_0" if (now.type_k or "f16") == "f16" else "f16"
    needs_flash = {"flash_attn": True} if kind != "f16" and not now.flash_attn else {}
    return [*tries, {"type_k": kind, "type_v": kind} | needs_flash]


def _together(entries: list[_Entry]) -> Changes | None:
    """The clear gains in one trial, where there are several that do not contradict each other."""
    gains = sorted((each for each in entries if each.is_clearly_faster), key=lambda each: each.ratio or 1)
    joined: Changes = {}
    for each in gains:
        if all(joined.get(key, value) == value for key, value in each.changes.items()):
            joined |= each.changes
    return joined if joined and all(joined != each.changes for each in entries) else None


def _trial(entry: _Entry) -> Trial:
    low, high = entry.interval or (None, None)
    effect = next((text for keys, text in _EFFECTS.items() if set(keys) & set(entry.changes)), None)
    return Trial(
        entry.changes, entry.ratio, low, high, entry.verdict, len(entry.logs), entry.command, effect, entry.error
    )


def _reason(best: _Entry | None, entries: list[_Entry], baseline: str) -> str:
    if best and (ends := best.interval):
        figures = f"{best.ratio:.2f} times as long ({ends[0]:.2f} to {ends[1]:.2f})"
        return f"{best.name} took {figures} as {baseline}, in {len(best.logs)} fresh rounds."
    if any(each.is_fresh for each in entries):
        return f"What looked faster did not prove so in fresh rounds. Keep {baseline}."
    if any(each.looks_faster or not (each.interval or each.error) for each in entries):
        return "The budget ended before anything was proved; raise --budget or try fewer settings."
    return f"Nothing proved faster than {baseline}."
