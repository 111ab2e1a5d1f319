"""Does a llama.cpp log add up?"""

import math
from collections.abc import Iterator

from logscope.diagnose.checks import HUNDREDTH, CheckSet, checked
from logscope.families.llamacpp import shapes
from logscope.families.llamacpp.run import LlamaRun
from logscope.families.llamacpp.tables import BenchResult, Timing
from logscope.tables.core import Check

_DESCRIPTIONS = {
    "prompt_rate, eval_rate": "Tokens a second, from the time and count. Newer servers divide by one token fewer.",
    "request_total": "A server request's prompt time plus its generation time.",
    "bench_rate": "The mean of a llama-bench row's sample rates.",
    "parameter_count": "From the architecture's tensors, with tied or untied embeddings.",
    "kv_size": "Context, layers, heads and cache types, for models without a sliding window.",
}


def _of_run(run: LlamaRun) -> Iterator[Check]:
    config, shape = run.config, shapes.shape_of(run.config)
    if config.n_params:
        derived = None
        if shape:
            tensors, count = shapes.layout(shape, config.n_tensors, config.n_params)
            # Other tensors than ours, such as experts stored one by one, leave the count open unless it fits.
            fits = abs(count - config.n_params) <= shapes.rounding_of_count(config.n_params)
            derived = count if fits or config.n_tensors in (None, len(tensors)) else None
        allowed = shapes.rounding_of_count(config.n_params)
        yield checked(run.id, run.line_of("n_params"), "parameter_count", config.n_params, derived, allowed)
    if config.kv_size_mib is not None:
        size = None
        if shape and config.n_ctx and run.load.kv_caches == 1:
            size = shapes.kv_cache_mib(shape, config.n_ctx, config.type_k, config.type_v)
        check = checked(run.id, run.line_of("kv_size_mib"), "kv_size", config.kv_size_mib, size, HUNDREDTH)
        if check.verdict == "mismatch" and (config.n_swa or not config.type_k):
            check.verdict = "unverifiable"  # a window, or a cache type that is not logged, would explain it
        yield check


def _of_timing(t: Timing) -> Iterator[Check]:
    if t.is_rounded:
        return
    if t.prompt_tokens_per_s is not None and t.prompt_ms and t.prompt_tokens:
        yield _rate(t.run_id, t.line_no, "prompt_rate", t.prompt_tokens_per_s, t.prompt_tokens, t.prompt_ms)
    if t.eval_tokens_per_s is not None and t.eval_ms and t.eval_tokens:
        check = _rate(t.run_id, t.eval_line_no, "eval_rate", t.eval_tokens_per_s, t.eval_tokens, t.eval_ms)
        if check.verdict == "mismatch" and t.load_ms is None:
            fewer = _rate(t.run_id, t.eval_line_no, "eval_rate", t.eval_tokens_per_s, t.eval_tokens - 1, t.eval_ms)
            check = fewer if fewer.verdict == "ok" else check
        yield check
    if t.slot is not None and t.total_ms is not None and t.prompt_ms is not None and t.eval_ms is not None:
        yield checked(t.run_id, t.total_line_no, "request_total", t.total_ms, t.prompt_ms + t.eval_ms, 3 * HUNDREDTH)


def _rate(run_id: str, line: int, name: str, logged: float, tokens: int, ms: float) -> Check:
    rate = tokens * 1000 / ms
    carried = rate * HUNDREDTH / (ms - HUNDREDTH) if ms > HUNDREDTH else math.inf
    return checked(run_id, line, name, logged, rate, HUNDREDTH + carried)


def _of_bench(row: BenchResult) -> Iterator[Check]:
    if rates := [rate for rate in row.samples or () if rate]:
        sixth_digit = 0.5 * 10.0 ** (math.floor(math.log10(max(map(abs, rates)))) - 5)
        yield checked(
            row.run_id, row.line_no, "bench_rate", row.tokens_per_s, sum(rates) / len(rates), sixth_digit + 1e-6
        )


CHECKS = CheckSet(_DESCRIPTIONS, _of_run, {Timing: _of_timing, BenchResult: _of_bench})
