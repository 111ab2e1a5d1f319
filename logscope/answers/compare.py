"""Two runs side by side: the settings that differ, then each timing's change, like with like."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

from logscope.errors import LogscopeError
from logscope.families.llamacpp.tables import BatchedResult, BenchResult, LlamaConfig, Timing
from logscope.families.pipeline.tables import LatencyPoint, StressRequest, Submission
from logscope.runs.stats import Sample, difference_margin
from logscope.store.reader import Reader
from logscope.tables.core import Run, Stage, Step
from logscope.tables.define import TABLE_OF

BENCH_DEFAULT_REPETITIONS = 5
SINGLE_FIGURE_NOISE = 0.02
_PAIRED_SHARE = 0.75
_MOST_REQUESTS = 100_000
_SUBMISSION_SETTINGS = (
    "model_repo", "model_architecture", "model_num_parameters", "submission_type", "best_of", "max_input_tokens",
    "max_output_tokens", "reward_model", "gpu_counts", "generation_params", "formatter",
)  # fmt: skip
_NOT_SETTINGS = {"run_id", "line_no", "host_free_mib", "gpu_free_mib", "test_time", "n_prompt", "n_gen", "n_depth"}
_FOLLOW_FROM_OTHERS = {"build_commit", "build_number", "model_size", "model_n_params", "size", "params"}


@dataclass(frozen=True)
class Setting:
    name: str
    a: str | None
    b: str | None


@dataclass(frozen=True)
class Change:
    """`percent` is the change in time from A to B, also where the figures are rates: above 0 is slower."""

    name: str
    unit: str
    a: float
    b: float
    percent: float
    low: float | None  # the 95% interval of `percent`, where there are repeats
    high: float | None
    verdict: str  # slower, faster or no_change
    note: str | None = None


@dataclass(frozen=True)
class Comparison:
    a: Run
    b: Run
    settings: list[Setting]
    changes: list[Change]
    only_in_a: list[str]  # timings with nothing like them in the other run
    only_in_b: list[str]

    def regressions(self, percent: float) -> list[Change]:
        """What is slower by more than `percent`, beyond the noise. Load time, set by the disk cache, is left out."""
        return [c for c in self.changes if c.verdict == "slower" and c.percent > percent and c.name != "load"]


def compare(reader: Reader, a: Run, b: Run) -> Comparison:
    ids = (a.run_id, b.run_id)
    changes = _changes(reader, ids)
    if not changes:
        raise LogscopeError(f"{a.name} and {b.name} have no timed stage, timing block or bench test in common")
    of_a, of_b = (_settings(reader, run_id) for run_id in ids)
    names = [name for name in of_a | of_b if of_a.get(name) != of_b.get(name)]
    # What only one log states may not differ at all, so it comes last.
    names.sort(key=lambda name: name not in of_a or name not in of_b)
    return Comparison(
        a,
        b,
        [Setting(name, of_a.get(name), of_b.get(name)) for name in names],
        changes,
        *(_unmatched(reader, run_id, changes) for run_id in ids),
    )


def _changes(reader: Reader, ids: tuple[str, str]) -> list[Change]:
    return [*_pipeline_changes(reader, ids), *_timing_changes(reader, ids), *_bench_changes(reader, ids)]


def _unmatched(reader: Reader, run_id: str, changes: list[Change]) -> list[str]:
    """A run compared with itself lists all that it timed; a bench row is named by its test and swept settings."""
    matched = [set(change.name.split(", ")) for change in changes]
    own = (change.name for change in _changes(reader, (run_id, run_id)) if change.name != "request")
    return [name for name in own if not any(parts >= set(name.split(", ")) for parts in matched)]


def _settings(reader: Reader, run_id: str) -> dict[str, str]:
    values: dict[str, Any] = {}
    for header in reader.of_run(Submission, run_id):
        values |= {name: getattr(header, name) for name in _SUBMISSION_SETTINGS}
    for config in reader.of_run(LlamaConfig, run_id):
        values |= {name: getattr(config, name) for name in TABLE_OF[LlamaConfig].columns}
    for name in ("generation_params", "formatter", "sampler"):
        nested = json.loads(values.pop(name, None) or "{}")
        values |= {f"{name}.{k}": v for k, v in nested.items() if k not in values} if isinstance(nested, dict) else {}
    rows = [json.loads(row.settings or "{}") for row in reader.of_run(BenchResult, run_id)]
    for name in {name: None for row in rows for name in row}:
        values[name] = ", ".join(dict.fromkeys(str(row[name]) for row in rows if name in row))
    values.pop("build_number", None)  # a bench row's word for `build`
    return {name: str(value) for name, value in values.items() if value is not None and name not in _NOT_SETTINGS}


def _change(
    name: str, unit: str, a: Sample, b: Sample, margin: float | None = None, note: str | None = None
) -> Iterator[Change]:
    is_rate = unit.endswith("/s")
    if a.mean <= 0 or (is_rate and b.mean <= 0):
        return
    if margin is None and max(a.count, b.count) > 1:
        margin = difference_margin(a, b)

    def as_percent(figure: float) -> float:
        return 100 * ((a.mean / max(figure, 1e-9) if is_rate else figure / a.mean) - 1)

    percent, low, high = as_percent(b.mean), None, None
    if margin is not None:
        low, high = sorted((as_percent(b.mean - margin), as_percent(b.mean + margin)))
        high = None if is_rate and margin >= b.mean else high  # a rate that may be zero has no longest time
    # Without repeats, allow what separate measurements differ by and the log's last digit.
    noise = margin if margin is not None else max(SINGLE_FIGURE_NOISE * a.mean, 0.0101)
    verdict = "no_change" if abs(b.mean - a.mean) <= noise else "slower" if percent > 0 else "faster"
    yield Change(name, unit, a.mean, b.mean, percent, low, high, verdict, note)


def _unpaired(unit: str, a: dict[str, list[float]], b: dict[str, list[float]]) -> Iterator[Change]:
    for name in a:
        if a[name] and b.get(name):
            yield from _change(name, unit, Sample.of(a[name]), Sample.of(b[name]))


def _pipeline_changes(reader: Reader, ids: tuple[str, str]) -> Iterator[Change]:
    def figures(run_id: str) -> dict[str, list[float]]:
        found = {s.name: [s.duration_s] for s in reader.of_run(Stage, run_id) if s.duration_s is not None}
        found |= {f"{s.stage or 'step'} / {s.name}": [s.duration_s] for s in reader.of_run(Step, run_id)}
        found["stress request"] = [r.latency_s for r in reader.of_run(StressRequest, run_id) if r.latency_s]
        points = reader.of_run(LatencyPoint, run_id)
        return found | {f"latency at batch {p.batch_size}": [p.latency_mean_s] for p in points if p.latency_mean_s}

    return _unpaired("s", *map(figures, ids))


def _timing_changes(reader: Reader, ids: tuple[str, str]) -> Iterator[Change]:
    first = f"run_id = ? QUALIFY row_number() OVER (ORDER BY line_no) <= {_MOST_REQUESTS}"
    a, b = (reader.rows(Timing, first, [run_id]) for run_id in ids)
    yield from _unpaired("ms", *({"load": [t.load_ms for t in side[:1] if t.load_ms]} for side in (a, b)))
    pairs = _pairs(a, b)
    if len(pairs) < max(2, _PAIRED_SHARE * max(len(a), len(b))):
        yield from _unpaired("ms/token", *map(_per_token, (a, b)))
        return
    for name, column in (("prompt", "prompt_ms"), ("generation", "eval_ms"), ("request", "total_ms")):
        times = [
            (getattr(x, column), getattr(y, column)) for x, y in pairs if getattr(x, column) and getattr(y, column)
        ]
        if len(times) > 1:
            margin = Sample.of([y - x for x, y in times]).margin
            a_wins, b_wins = sum(x < y for x, y in times), sum(y < x for x, y in times)
            note = f"paired; {'A' if a_wins > b_wins else 'B'} is faster in {max(a_wins, b_wins)} of {len(times)}"
            of_a, of_b = (Sample.of(side) for side in zip(*times, strict=True))
            yield from _change(name, "ms", of_a, of_b, margin, note)


def _pairs(a: list[Timing], b: list[Timing]) -> list[tuple[Timing, Timing]]:
    """Requests of the same lengths, in the order they came."""
    waiting = defaultdict(list)
    for timing in reversed(b):
        waiting[timing.prompt_tokens, timing.eval_tokens].append(timing)
    return [(t, same.pop()) for t in a if t.prompt_tokens and (same := waiting[t.prompt_tokens, t.eval_tokens])]


def _per_token(timings: list[Timing]) -> dict[str, list[float]]:
    def cost(ms: float | None, tokens: int | None, rate: float | None) -> float | None:
        return ms / tokens if ms and tokens else 1000 / rate if rate and ms is None else None

    return {
        "prompt": [c for t in timings if (c := cost(t.prompt_ms, t.prompt_tokens, t.prompt_tokens_per_s))],
        "generation": [c for t in timings if (c := cost(t.eval_ms, t.eval_tokens, t.eval_tokens_per_s))],
    }


def _bench_changes(reader: Reader, ids: tuple[str, str]) -> Iterator[Change]:
    sides = [[(row, json.loads(row.settings or "{}")) for row in reader.of_run(BenchResult, run_id)] for run_id in ids]
    swept = [_swept([settings for _, settings in side]) for side in sides]
    stated = [{name for _, settings in side for name in settings} for side in sides]
    # A setting that a run sweeps must match; one that is fixed in both is the difference under test.
    keys = sorted((swept[0] | swept[1]) & stated[0] & stated[1])
    grouped: list[dict[Hashable, list[tuple[BenchResult, dict[str, Any]]]]] = [defaultdict(list), defaultdict(list)]
    for side, groups in zip(sides, grouped, strict=True):
        for row, settings in side:
            if row.tokens_per_s:
                groups[", ".join([str(row.test), *(f"{key}={settings.get(key)}" for key in keys)])].append(
                    (row, settings)
                )
    for name, rows in grouped[0].items():
        both = (rows, grouped[1].get(name, []))
        if both[1] and not any(_swept([settings for _, settings in side]) for side in both):
            yield from _change(str(name), "tokens/s", _bench_sample(both[0]), _bench_sample(both[1]))
    batched = [defaultdict[str, list[float]](list) for _ in ids]
    for run_id, rates in zip(ids, batched, strict=True):
        for r in reader.of_run(BatchedResult, run_id):
            rates[f"pp{r.pp}+tg{r.tg} x{r.b}"] += [r.s_per_s] if r.s_per_s else []
    # A repeated row is another model's table, which the rows do not name.
    yield from _unpaired("tokens/s", *({k: v for k, v in rates.items() if len(v) == 1} for rates in batched))


def _swept(rows: list[dict[str, Any]]) -> set[str]:
    names = {name for row in rows for name in row} - _NOT_SETTINGS - _FOLLOW_FROM_OTHERS
    return {name for name in names if len({str(row.get(name)) for row in rows}) > 1}


def _bench_sample(rows: list[tuple[BenchResult, dict[str, Any]]]) -> Sample:
    if len(rows) > 1 or rows[0][0].samples:
        return Sample.of([rate for row, _ in rows for rate in row.samples or [row.tokens_per_s or 0] if rate] or [0])
    row = rows[0][0]
    return Sample(row.tokens_per_s or 0, row.stddev or 0, BENCH_DEFAULT_REPETITIONS if row.stddev else 1)
