"""The items of a plan: which of a run's requests or bench rows are replayed, and with what counts."""

import json
import math
import re
from typing import Any

from logscope.families.llamacpp.shapes import rounding_of_count
from logscope.families.llamacpp.tables import BenchResult, LlamaConfig, Timing
from logscope.records.values import scaled_count, size_mib
from logscope.store.reader import Reader
from logscope.tables.core import Finding
from logscope.tables.define import convert

Item = dict[str, Any]
MOST_REQUESTS = 8
MOST_ENDPOINT_REQUESTS = 32
MOST_BENCH_ROWS = 32
_MOST_TOKENS = 1 << 22
_MOST_SLOTS = 256
_BENCH_SETTINGS = {"n_batch": int, "n_ubatch": int, "type_k": str, "type_v": str, "flash_attn": bool}
# Settings that the worker cannot apply, with the values at which that does not matter.
_BENCH_NEUTRAL = {
    "use_mmap": (1,),
    "no_kv_offload": (0,),
    "n_cpu_moe": (0,),
    "embeddings": (0,),
    "cpu_strict": (0,),
    "tensor_buft_overrides": ("none",),
    "split_mode": ("layer",),
}


def item(name: str, prompt: int | None, decodes: int | None, depth: int | None = 0, **more: Any) -> Item:
    counts = {"prompt_tokens": prompt, "decodes": decodes, "depth": depth}
    defaults = {"concurrency": 1, "times_sampling": False, "shifts_context": False, "settings": {}, "logged": {}}
    return (
        {"name": name} | {key: min(max(count or 0, 0), _MOST_TOKENS) for key, count in counts.items()} | defaults | more
    )


def requests(reader: Reader, config: LlamaConfig, most: int) -> tuple[list[Item], int]:
    """An even sample of the run's timing blocks, and how many it has."""
    where = "run_id = ? AND (prompt_ms > 0 AND prompt_tokens > 0 OR eval_ms > 0 AND eval_tokens > 0)"
    ((count,),) = reader.tuples(f"SELECT count(*) FROM timings WHERE {where}", [config.run_id])
    sample = f"{where} QUALIFY (row_number() OVER (ORDER BY line_no) - 1) % ? = 0"
    return [
        _request(t, config) for t in reader.rows(Timing, sample, [config.run_id, max(1, math.ceil(count / most))])
    ], count


def _request(t: Timing, config: LlamaConfig) -> Item:
    is_server = config.tool == "server" or t.slot is not None
    # A server's first token comes from the prompt's pass; the CLI leaves it out of its count.
    decodes = (t.eval_tokens or 0) - is_server if t.eval_ms else 0
    logged = {
        key: getattr(t, key) for key in ("load_ms", "prompt_ms", "prompt_tokens", "eval_ms", "eval_tokens", "total_ms")
    }
    return item(
        f"line {t.line_no}" if t.task is None else f"task {t.task} (line {t.line_no})",
        t.prompt_tokens if t.prompt_ms else 0,
        decodes,
        t.cached_tokens,
        concurrency=min(t.concurrency or 1, _MOST_SLOTS),
        times_sampling=is_server,
        shifts_context=True,
        logged=logged | {"draft_tokens": t.draft_tokens},
    )


def failing(failure: Finding, config: LlamaConfig) -> list[Item]:
    """The least work that can bring the failure back."""
    stated = re.search(r"The prompt, ([0-9,]+) tokens", failure.message)
    if failure.kind == "context_overflow":
        room = config.n_ctx_slot or config.n_ctx or 0
        return [item("the failing prompt", int(stated[1].replace(",", "")) if stated else room + 1, 0)]
    return [item("a short request", 16, 4)]


def bench_rows(rows: list[BenchResult], facts: dict[str, Any]) -> tuple[list[Item], list[str]]:
    """The rows of the inspected model, and how each other model in the file differs from it."""
    items, others = [], dict[str, None]()
    for row in rows:
        settings = json.loads(row.settings or "{}")
        if difference := _other_model(settings, facts):
            others[f"{row.model}: {difference}"] = None
        elif row.tokens_per_s and (row.n_prompt or row.n_gen):
            own = {key: convert(settings.get(key), kind) for key, kind in _BENCH_SETTINGS.items()}
            own |= {"n_threads": row.n_threads, "n_threads_batch": row.n_threads}
            own["gpu_layers"] = (
                0 if row.backend in (None, "CPU", "BLAS") else 999 if row.gpu_layers in (None, -1) else row.gpu_layers
            )
            new = item(
                f"{row.test} (line {row.line_no})",
                row.n_prompt,
                row.n_gen,
                row.n_depth,
                logged={"tokens_per_s": row.tokens_per_s},
            )
            own["n_ctx"] = new["prompt_tokens"] + new["decodes"] + new["depth"]
            new["settings"] = {key: value for key, value in own.items() if value is not None}
            new["unmatched"] = [
                f"{key} = {settings[key]}"
                for key, usual in _BENCH_NEUTRAL.items()
                if settings.get(key, usual[0]) not in usual
            ]
            items.append(new)
    return items, list(others)


def _other_model(settings: dict[str, Any], facts: dict[str, Any]) -> str | None:
    count = convert(settings.get("model_n_params"), int) or scaled_count(str(settings.get("params")))
    size = convert(settings.get("model_size"), int) or (size_mib(str(settings.get("size"))) or 0) * 2**20
    if count and facts.get("n_params") and abs(count - facts["n_params"]) > rounding_of_count(count):
        return f"n_params is {facts['n_params']:,}, logged {count:,}"
    if size and facts.get("size_bytes") and abs(size - facts["size_bytes"]) > 0.01 * size:
        return f"the size is {facts['size_bytes'] / 2**20:,.2f} MiB, logged {size / 2**20:,.2f}"
    return None
