"""The items of a plan: which of a run's requests or bench rows are replayed, and with what counts."""

import json
from typing import Any

from logscope.families.llamacpp.shapes import rounding_of_count
from logscope.families.llamacpp.tables import BenchResult
from logscope.parse.records.values import scaled_count, size_mib
from logscope.replay.llamacpp import models
from logscope.replay.llamacpp.plans import Figures, Item, Settings
from logscope.replay.request import NotReplayable
from logscope.tables.core import Finding
from logscope.tables.define import convert

MOST_BENCH_ROWS = 32
_MOST_TOKENS = 1 << 22
_BENCH_SETTINGS = {"n_batch": int, "n_ubatch": int, "type_k": str, "type_v": str, "flash_attn": bool}
# Settings that change the speed and that a replay does not apply, with the values at which that does not matter.
_BENCH_NEUTRAL = {
    "no_kv_offload": 0,
    "n_cpu_moe": 0,
    "embeddings": 0,
    "cpu_strict": 0,
    "tensor_buft_overrides": "none",
    "split_mode": "layer",
    "devices": "auto",
    "no_op_offload": 0,
    "cpu_mask": "0x0",
    "main_gpu": 0,
    "no_host": 0,
    "repack": 1,
    "fit_target": 0,
    "fitt": 0,
}


def usable_count(tokens: int | None) -> int:
    return min(max(tokens or 0, 0), _MOST_TOKENS)


def can_be_sent(failure: Finding) -> bool:
    """A log gives a request's length, and never its body or its key."""
    if failure.rule == "batch_too_small":  # of an embedding
        return False
    return failure.scope != "request" or failure.kind in ("context_overflow", "oom")


def short_request() -> Item:
    return Item(name="a short request", prompt_tokens=16, decodes=4)


def with_failure(requests: list[Item], failure: Finding, tokens: int | None) -> list[Item]:
    """The requests, with the least work that can bring the failure back in its place among them."""
    if failure.kind != "context_overflow":
        return [*requests, short_request()]
    if not tokens:
        raise NotReplayable("The log gives neither the prompt's length nor the context; give --set prompt_tokens=N.")
    if any(not item.is_timed and item.depth + item.prompt_tokens == tokens for item in requests):
        return requests
    failing = Item(name="the failing prompt", line_no=failure.line_no, prompt_tokens=usable_count(tokens))
    before = sum(item.line_no < failure.line_no for item in requests)
    return [*requests[:before], failing, *requests[before:]]


def as_load(requests: list[Item], notes: list[str], *, is_server: bool) -> list[Item]:
    """The answered requests, in the order of their arrival."""
    timed = [item for item in requests if item.is_timed]
    if not (is_server and timed) or any(item.arrives_s is None for item in timed):
        raise NotReplayable("A load needs llama-server or an endpoint, and a log that gives each request's time.")
    notes.append("Below -v a log shows when a slot took a request, and not when it came, so a burst is spread out.")
    return sorted(timed, key=lambda item: item.arrives_s or 0)


def bench_layers(row: BenchResult) -> int:
    if row.backend in (None, "CPU", "BLAS"):
        return 0
    return 999 if row.gpu_layers is None or row.gpu_layers < 0 else row.gpu_layers


def bench_rows(rows: list[BenchResult], model: str, facts: models.Facts) -> list[Item]:
    """The rows of the inspected model. With none, the model is refused."""
    items, others = [], dict[str, None]()
    for row in rows:
        stated = json.loads(row.settings or "{}")
        if difference := _other_model(stated, facts):
            others[f"{row.model}: {difference}"] = None
        elif row.tokens_per_s and (row.n_prompt or row.n_gen):
            items.append(_bench_item(row, stated))
    if others and not items:
        raise models.refusal(model, list(others))
    return items


def _bench_item(row: BenchResult, stated: dict[str, Any]) -> Item:
    item = Item(
        name=f"{row.test} (line {row.line_no})",
        prompt_tokens=usable_count(row.n_prompt),
        decodes=usable_count(row.n_gen),
        depth=usable_count(row.n_depth),
        logged=Figures(tokens_per_s=row.tokens_per_s),
    )
    own = {key: convert(stated.get(key), kind) for key, kind in _BENCH_SETTINGS.items()}
    threads, layers = row.n_threads, bench_layers(row)
    item.settings = Settings(n_ctx=item.length, n_threads=threads, n_threads_batch=threads, gpu_layers=layers, **own)
    odd = [key for key, usual in _BENCH_NEUTRAL.items() if stated.get(key, usual) != usual]
    odd += ["tensor_split"] if "/" in str(stated.get("tensor_split")) else []
    item.differences = [f"the log has {key} = {stated[key]}, which a replay does not set" for key in odd]
    return item


def _other_model(settings: dict[str, Any], facts: models.Facts) -> str | None:
    count = convert(settings.get("model_n_params"), int) or scaled_count(str(settings.get("params")))
    size = convert(settings.get("model_size"), int) or (size_mib(str(settings.get("size"))) or 0) * 2**20
    if count and facts.n_params and abs(count - facts.n_params) > max(map(rounding_of_count, (count, facts.n_params))):
        return f"n_params is {facts.n_params:,}, logged {count:,}"
    if size and facts.size_bytes and abs(size - facts.size_bytes) > 0.01 * size:
        return f"the size is {facts.size_bytes / 2**20:,.2f} MiB, logged {size / 2**20:,.2f}"
    return None
