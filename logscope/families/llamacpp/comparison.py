"""What two llama.cpp runs are compared by: like with like."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

from logscope.families.llamacpp.tables import BatchedResult, BenchResult, LlamaConfig, Timing
from logscope.runs.comparison import Change, change, flattened, unpaired
from logscope.runs.stats import Sample
from logscope.tables.define import TABLE_OF, Queries

BENCH_DEFAULT_REPETITIONS = 5
CULPRITS = (
    "model_type", "architecture", "file_type", "gpu_layers", "n_gpu_layers", "n_ctx", "gpu", "build", "build_commit",
    "flash_attn", "type_k", "type_v", "n_slots", "n_threads", "n_ubatch", "n_batch", "cpu_features",
)  # fmt: skip
_PAIRED_SHARE = 0.75
_MOST_REQUESTS = 100_000
_NOT_SETTINGS = {"run_id", "line_no", "host_free_mib", "gpu_free_mib", "test_time", "n_prompt", "n_gen", "n_depth"}
_FOLLOW_FROM_OTHERS = {"build_commit", "build_number", "model_size", "model_n_params", "size", "params"}


def settings(reader: Queries, run_id: str) -> dict[str, Any]:
    (config,) = reader.of_run(LlamaConfig, run_id)
    values = flattened({name: getattr(config, name) for name in TABLE_OF[LlamaConfig].columns}, "sampler")
    rows = [{"model_type": row.model} | json.loads(row.settings or "{}") for row in reader.of_run(BenchResult, run_id)]
    for name in {name: None for row in rows for name in row}:
        values[name] = ", ".join(dict.fromkeys(str(row[name]) for row in rows if name in row))
    values.pop("build_number", None)  # a bench row's word for `build`
    return {name: value for name, value in values.items() if name not in _NOT_SETTINGS}


def timings(reader: Queries, ids: tuple[str, str]) -> list[Change]:
    return [*_timing_changes(reader, ids), *_bench_changes(reader, ids)]


def _timing_changes(reader: Queries, ids: tuple[str, str]) -> Iterator[Change]:
    first = f"run_id = ? QUALIFY row_number() OVER (ORDER BY line_no) <= {_MOST_REQUESTS}"
    a, b = (reader.rows(Timing, first, [run_id]) for run_id in ids)
    for load in unpaired("ms", *({"load": [t.load_ms for t in side[:1] if t.load_ms]} for side in (a, b))):
        yield replace(load, is_gated=False)
    pairs = _pairs(a, b)
    if len(pairs) < max(2, _PAIRED_SHARE * max(len(a), len(b))):
        yield from unpaired("ms/token", *map(_per_token, (a, b)))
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
            yield from change(name, "ms", of_a, of_b, margin, note)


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


def _bench_changes(reader: Queries, ids: tuple[str, str]) -> Iterator[Change]:
    sides = [_with_settings(reader.of_run(BenchResult, run_id)) for run_id in ids]
    swept = [_swept([settings for _, settings in side]) for side in sides]
    stated = [{name for _, settings in side for name in settings} for side in sides]
    # A setting that a run sweeps must match; one that is fixed in both is the difference under test.
    keys = sorted((swept[0] | swept[1]) & stated[0] & stated[1])
    if "model_filename" in keys and "model_type" in keys:  # builds differ in what they call one model
        keys.remove("model_type")
    of_a, of_b = (_by_test(side, keys) for side in sides)
    for name, a in of_a.items():
        if b := of_b.get(name):
            for found in change(name, "tokens/s", bench_sample(a), bench_sample(b)):
                yield replace(found, line_a=a[0].line_no, line_b=b[0].line_no)
    batched = [defaultdict[str, list[float]](list) for _ in ids]
    for run_id, rates in zip(ids, batched, strict=True):
        for r in reader.of_run(BatchedResult, run_id):
            rates[f"pp{r.pp}+tg{r.tg} x{r.b}"] += [r.s_per_s] if r.s_per_s else []
    # A repeated row is another model's table, which the rows do not name.
    yield from unpaired("tokens/s", *({k: v for k, v in rates.items() if len(v) == 1} for rates in batched))


def _by_test(rows: list[tuple[BenchResult, dict[str, Any]]], keys: list[str]) -> dict[str, list[BenchResult]]:
    """By test and the values of `keys`. Rows that differ in a further setting are no repeats, and are left out."""
    groups = defaultdict(list)
    for row, settings in rows:
        if row.tokens_per_s:
            groups[", ".join([str(row.test), *(f"{key}={settings.get(key)}" for key in keys)])].append((row, settings))
    return {name: [row for row, _ in alike] for name, alike in groups.items() if not _swept([s for _, s in alike])}


def _with_settings(rows: list[BenchResult]) -> list[tuple[BenchResult, dict[str, Any]]]:
    """A model is known by its file's name, and by as many folders as tell it from the run's other models."""
    stated = [json.loads(row.settings or "{}") for row in rows]
    paths = {tuple(re.split(r"[/\\]", str(own["model_filename"]))) for own in stated if "model_filename" in own}
    for own in stated:
        if "model_filename" in own:
            parts = tuple(re.split(r"[/\\]", str(own["model_filename"])))
            depth = next(n for n in count(1) if not any(path[-n:] == parts[-n:] for path in paths - {parts}))
            own["model_filename"] = "/".join(parts[-depth:])
    return list(zip(rows, stated, strict=True))


def _swept(rows: list[dict[str, Any]]) -> set[str]:
    names = {name for row in rows for name in row} - _NOT_SETTINGS - _FOLLOW_FROM_OTHERS
    return {name for name in names if len({str(row.get(name)) for row in rows}) > 1}


def bench_sample(rows: list[BenchResult]) -> Sample:
    if len(rows) > 1 or rows[0].samples:
        return Sample.of([rate for row in rows for rate in row.samples or [row.tokens_per_s or 0] if rate] or [0])
    return Sample(rows[0].tokens_per_s or 0, rows[0].stddev or 0, BENCH_DEFAULT_REPETITIONS if rows[0].stddev else 1)
