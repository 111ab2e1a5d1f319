"""The items of a plan: which of a run's requests or bench rows are replayed, and with what counts."""

import json
import math
import re
from dataclasses import asdict
from typing import Any

from logscope.families.llamacpp.shapes import rounding_of_count
from logscope.families.llamacpp.tables import BenchResult, LlamaConfig, Timing
from logscope.records.values import scaled_count, size_mib
from logscope.replay.llamacpp import models
from logscope.replay.llamacpp.plans import Figures, Item, Settings
from logscope.replay.plans import from_data
from logscope.store.reader import Reader
from logscope.tables.core import Finding
from logscope.tables.define import convert

MOST_REQUESTS = 8
MOST_ENDPOINT_REQUESTS = 32
MOST_BENCH_ROWS = 32
_MOST_TOKENS = 1 << 22
_MOST_SLOTS = 256
_BENCH_SETTINGS = {"n_batch": int, "n_ubatch": int, "type_k": str, "type_v": str, "flash_attn": bool}
# Settings that the worker cannot apply, with the values at which that does not matter.
_BENCH_NEUTRAL = {
    "use_mmap": 1,
    "no_kv_offload": 0,
    "n_cpu_moe": 0,
    "embeddings": 0,
    "cpu_strict": 0,
    "tensor_buft_overrides": "none",
    "split_mode": "layer",
}


def _count(tokens: int | None) -> int:
    return min(max(tokens or 0, 0), _MOST_TOKENS)


def requests(reader: Reader, config: LlamaConfig, most: int) -> tuple[list[Item], int]:
    """An even sample of the run's timing blocks, and how many it has."""
    where = "run_id = ? AND (prompt_ms > 0 AND prompt_tokens > 0 OR eval_ms > 0 AND eval_tokens > 0)"
    ((count,),) = reader.tuples(f"SELECT count(*) FROM timings WHERE {where}", [config.run_id])
    sample = f"{where} QUALIFY (row_number() OVER (ORDER BY line_no) - 1) % ? = 0"
    timings = reader.rows(Timing, sample, [config.run_id, max(1, math.ceil(count / most))])
    return [_request(timing, config) for timing in timings], count


def _request(t: Timing, config: LlamaConfig) -> Item:
    is_server = config.tool == "server" or t.slot is not None
    return Item(
        name=f"line {t.line_no}" if t.task is None else f"task {t.task} (line {t.line_no})",
        prompt_tokens=_count(t.prompt_tokens) if t.prompt_ms else 0,
        # A server's first token comes from the prompt's pass; the CLI leaves it out of its count.
        decodes=_count((t.eval_tokens or 0) - int(is_server)) if t.eval_ms else 0,
        depth=_count(t.cached_tokens),
        concurrency=min(t.concurrency or 1, _MOST_SLOTS),
        times_sampling=is_server,
        shifts_context=True,
        logged=from_data(Figures, asdict(t)),
    )


def failing(failure: Finding, config: LlamaConfig) -> list[Item]:
    """The least work that can bring the failure back."""
    stated = re.search(r"The prompt, ([0-9,]+) tokens", failure.message)
    if failure.kind == "context_overflow":
        tokens = int(stated[1].replace(",", "")) if stated else (config.n_ctx_slot or config.n_ctx or 0) + 1
        return [Item(name="the failing prompt", prompt_tokens=_count(tokens))]
    return [Item(name="a short request", prompt_tokens=16, decodes=4)]


def bench_layers(row: BenchResult) -> int:
    if row.backend in (None, "CPU", "BLAS"):
        return 0
    return 999 if row.gpu_layers is None or row.gpu_layers < 0 else row.gpu_layers


def bench_rows(rows: list[BenchResult], model: str, facts: models.Facts) -> tuple[list[Item], list[str]]:
    """The rows of the inspected model, and notes on their settings. With none, the model is refused."""
    items, others, unmatched = [], dict[str, None](), set[str]()
    for row in rows:
        stated = json.loads(row.settings or "{}")
        if difference := _other_model(stated, facts):
            others[f"{row.model}: {difference}"] = None
        elif row.tokens_per_s and (row.n_prompt or row.n_gen):
            items.append(_bench_item(row, stated))
            unmatched |= {
                f"{key} = {stated[key]}" for key, usual in _BENCH_NEUTRAL.items() if stated.get(key, usual) != usual
            }
    if others and not items:
        raise models.refusal(model, list(others))
    return items, [f"Not matched: {setting}." for setting in sorted(unmatched)]


def _bench_item(row: BenchResult, stated: dict[str, Any]) -> Item:
    item = Item(
        name=f"{row.test} (line {row.line_no})",
        prompt_tokens=_count(row.n_prompt),
        decodes=_count(row.n_gen),
        depth=_count(row.n_depth),
        logged=Figures(tokens_per_s=row.tokens_per_s),
    )
    own = {key: convert(stated.get(key), kind) for key, kind in _BENCH_SETTINGS.items()}
    threads, layers = row.n_threads, bench_layers(row)
    item.settings = Settings(n_ctx=item.length, n_threads=threads, n_threads_batch=threads, gpu_layers=layers, **own)
    return item


def _other_model(settings: dict[str, Any], facts: models.Facts) -> str | None:
    count = convert(settings.get("model_n_params"), int) or scaled_count(str(settings.get("params")))
    size = convert(settings.get("model_size"), int) or (size_mib(str(settings.get("size"))) or 0) * 2**20
    if count and facts.n_params and abs(count - facts.n_params) > rounding_of_count(count):
        return f"n_params is {facts.n_params:,}, logged {count:,}"
    if size and facts.size_bytes and abs(size - facts.size_bytes) > 0.01 * size:
        return f"the size is {facts.size_bytes / 2**20:,.2f} MiB, logged {size / 2**20:,.2f}"
    return None
