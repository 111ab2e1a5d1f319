"""Does the log add up? An identity allows only the log's rounding; figures measured separately allow 2%."""

import math
from collections.abc import Iterator
from datetime import UTC, date
from zoneinfo import ZoneInfo

from logscope.families.llamacpp import shapes
from logscope.families.llamacpp.run import LlamaRun
from logscope.families.llamacpp.tables import BenchResult, Timing
from logscope.families.logits.tables import LogitReference
from logscope.families.pipeline.run import PipelineRun, Round
from logscope.runs.stats import percentile
from logscope.tables.core import Check

SEPARATELY_MEASURED = 0.02
_HUNDREDTH = 0.005 + 1e-9  # half the last digit of a figure printed with two decimals
_PACIFIC = ZoneInfo("America/Los_Angeles")

DESCRIPTIONS = {
    "stress_pNN, stress_mean": "A round's percentiles (linear interpolation) and mean, from its requests.",
    "stress_requests, stress_failed": "A round's counts, from its request lines.",
    "win_ratio": "Wins over battles.",
    "us_pacific_date": "The header's timestamp in US Pacific time.",
    "processed_time": "Download plus quantize, or load plus save plus quantize, against `Processed model`.",
    "steps_within_job, steps_within_stage": "Steps take no longer than what contains them.",
    "batch_size": "Throughput times mean latency, for each point of the latency curve.",
    "prompt_rate, eval_rate": "Tokens a second, from the time and count. Newer servers divide by one token fewer.",
    "request_total": "A server request's prompt time plus its generation time.",
    "bench_rate": "The mean of a llama-bench row's sample rates.",
    "parameter_count": "From the architecture's tensors, with tied or untied embeddings.",
    "kv_size": "Context, layers, heads and cache types, for models without a sliding window.",
    "prefill_logit_count, decode_logit_count": "One logit for each token of the vocabulary.",
    "logits_finite": "What the file claims (1 or 0), against its logits.",
    "token_ids": "The vocabulary's size; a mismatch shows the first id outside it.",
}


def _check(run_id: str, line: int, name: str, logged: float | None, derived: float | None, allowed: float) -> Check:
    if logged is None or derived is None:
        return Check(run_id, line, name, logged, derived, "unverifiable")
    return Check(run_id, line, name, logged, derived, "ok" if abs(logged - derived) <= allowed else "mismatch")


def _identity(
    run_id: str, line: int, name: str, logged: float | None, derived: float | None, carried: float = 0
) -> Check:
    """For a figure whose printed digits vary; `carried` is the rounding of its inputs."""
    allowed = carried + 1e-9
    if logged is not None and derived is not None and allowed < abs(logged - derived) <= allowed + 0.05:
        allowed += _rounding(logged)
    return _check(run_id, line, name, logged, derived, allowed)


def _rounding(figure: float) -> float:
    digits, _, exponent = repr(float(figure)).partition("e")
    return 0.5 * 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))


def _at_most(run_id: str, line: int, name: str, logged: float, derived: float) -> Check:
    fits = derived <= logged * (1 + SEPARATELY_MEASURED) + _HUNDREDTH
    return Check(run_id, line, name, logged, derived, "ok" if fits else "mismatch")


def of_pipeline(run: PipelineRun) -> Iterator[Check]:
    yield from _of_header(run)
    for line, seconds, parts in run.processed:
        total = sum(part.duration_s for part in parts) if len(parts) > 1 else None  # one part alone is an excerpt
        yield _check(run.id, line, "processed_time", seconds, total, SEPARATELY_MEASURED * seconds)
    for attempt in (*run.attempts, run.outside):
        for stress_round in attempt.rounds:
            yield from _of_round(run.id, stress_round, is_excerpt=attempt is run.outside)
        if not attempt.steps:
            continue
        for job, parts in attempt.jobs():
            if parts:
                yield _at_most(
                    run.id, job.line_no, "steps_within_job", job.duration_s, sum(p.duration_s for p in parts)
                )
        stage = attempt.stage
        if stage.duration_s is not None and stage.end_line_no:
            outer = [step for step in attempt.steps if not step.within_job] or attempt.steps
            yield _at_most(
                run.id, stage.end_line_no, "steps_within_stage", stage.duration_s, sum(s.duration_s for s in outer)
            )


def _of_header(run: PipelineRun) -> Iterator[Check]:
    if (s := run.submission) is None:
        return
    if s.win_ratio is not None:
        ratio = s.num_wins / s.num_battles if s.num_wins is not None and s.num_battles else None
        yield _identity(run.id, run.header["win_ratio"][0], "win_ratio", s.win_ratio, ratio)
    if s.us_pacific_date:
        known = s.timestamp and s.timestamp.year > 1
        local = _as_number(s.timestamp.replace(tzinfo=UTC).astimezone(_PACIFIC)) if s.timestamp and known else None
        yield _check(
            run.id, run.header["us_pacific_date"][0], "us_pacific_date", _as_number(s.us_pacific_date), local, 0
        )
    for p in run.points:
        in_flight = p.throughput * p.latency_mean_s if p.throughput and p.latency_mean_s else None
        yield _check(
            run.id, p.line_no, "batch_size", p.batch_size, in_flight, SEPARATELY_MEASURED * (p.batch_size or 0)
        )


def _as_number(day: date) -> int:
    return day.year * 10_000 + day.month * 100 + day.day


def _of_round(run_id: str, stress_round: Round, *, is_excerpt: bool) -> Iterator[Check]:
    requests = stress_round.requests
    latencies = sorted(request.latency_s for request in requests if request.latency_s is not None)
    is_whole = not is_excerpt or stress_round.summary.get("requests", (0, 0))[1] == len(requests)
    # The summary counts an unanswered request at its timeout, which is not logged.
    has_all_times = is_whole and len(latencies) == len(requests)
    carried: float | None = None
    for name, (line, logged) in stress_round.summary.items():
        derived: float | None = None
        if name in ("requests", "failed"):
            derived = len(requests) if name == "requests" else sum(not request.ok for request in requests)
            yield _check(run_id, line, f"stress_{name}", logged, derived if is_whole else None, 0)
            continue
        if has_all_times:
            derived = sum(latencies) / len(latencies) if name == "mean" else percentile(latencies, int(name[1:]))
            # Trailing zeros are not printed, so the longest figure shows the precision.
            carried = carried or min(map(_rounding, latencies))
        yield _identity(run_id, line, f"stress_{name}", logged, derived, carried or 0)


def of_llama(run: LlamaRun) -> Iterator[Check]:
    config, shape = run.config, shapes.shape_of(run.config)
    if config.n_params:
        derived = None
        if shape:
            tensors, count = shapes.layout(shape, config.n_tensors, config.n_params)
            # Other tensors than ours, such as experts stored one by one, leave the count open unless it fits.
            fits = abs(count - config.n_params) <= shapes.rounding_of_count(config.n_params)
            derived = count if fits or config.n_tensors in (None, len(tensors)) else None
        allowed = shapes.rounding_of_count(config.n_params)
        yield _check(run.id, run.line_of("n_params"), "parameter_count", config.n_params, derived, allowed)
    if config.kv_size_mib is not None:
        size = None
        if shape and config.n_ctx and run.kv_caches == 1:
            size = shapes.kv_cache_mib(shape, config.n_ctx, config.type_k, config.type_v)
        check = _check(run.id, run.line_of("kv_size_mib"), "kv_size", config.kv_size_mib, size, _HUNDREDTH)
        if check.verdict == "mismatch" and (config.n_swa or not config.type_k):
            check.verdict = "unverifiable"  # a window, or a cache type that is not logged, would explain it
        yield check


def of_timing(t: Timing) -> Iterator[Check]:
    if t.prompt_tokens_per_s is not None and t.prompt_ms and t.prompt_tokens:
        yield _rate(t.run_id, t.line_no, "prompt_rate", t.prompt_tokens_per_s, t.prompt_tokens, t.prompt_ms)
    if t.eval_tokens_per_s is not None and t.eval_ms and t.eval_tokens:
        check = _rate(t.run_id, t.eval_line_no, "eval_rate", t.eval_tokens_per_s, t.eval_tokens, t.eval_ms)
        if check.verdict == "mismatch" and t.load_ms is None:
            fewer = _rate(t.run_id, t.eval_line_no, "eval_rate", t.eval_tokens_per_s, t.eval_tokens - 1, t.eval_ms)
            check = fewer if fewer.verdict == "ok" else check
        yield check
    if t.slot is not None and t.total_ms is not None and t.prompt_ms is not None and t.eval_ms is not None:
        yield _check(t.run_id, t.total_line_no, "request_total", t.total_ms, t.prompt_ms + t.eval_ms, 3 * _HUNDREDTH)


def _rate(run_id: str, line: int, name: str, logged: float, tokens: int, ms: float) -> Check:
    rate = tokens * 1000 / ms
    carried = rate * _HUNDREDTH / (ms - _HUNDREDTH) if ms > _HUNDREDTH else math.inf
    return _check(run_id, line, name, logged, rate, _HUNDREDTH + carried)


def of_bench(row: BenchResult) -> Iterator[Check]:
    if rates := [rate for rate in row.samples or () if rate]:
        sixth_digit = 0.5 * 10.0 ** (math.floor(math.log10(max(map(abs, rates)))) - 5)
        yield _check(
            row.run_id, row.line_no, "bench_rate", row.tokens_per_s, sum(rates) / len(rates), sixth_digit + 1e-6
        )


def of_logits(row: LogitReference) -> Iterator[Check]:
    lists = {"prefill": row.prefill_last_logits, "decode": row.decode_logits}
    for name, logits in lists.items():
        yield _check(
            row.run_id, row.line_no, f"{name}_logit_count", row.vocab_size, None if logits is None else len(logits), 0
        )
    finite = all(None not in (logits or ()) for logits in lists.values())
    claimed = None if row.all_logits_finite is None else float(row.all_logits_finite)
    yield _check(row.run_id, row.line_no, "logits_finite", claimed, float(finite), 0)
    used = [
        *(row.prefill_token_ids or ()),
        *(row.smoke_token_ids or ()),
        *(row.eog_token_ids or ()),
        row.decode_token_id,
    ]
    special = [token for token in (row.bos_token_id, row.eos_token_id, row.pad_token_id) if token != -1]
    outside = [t for t in (*used, *special) if t is not None and not 0 <= t < (row.vocab_size or 0)]
    verdict = "unverifiable" if row.vocab_size is None else "mismatch" if outside else "ok"
    yield Check(
        row.run_id, row.line_no, "token_ids", row.vocab_size, outside[0] if outside else row.vocab_size, verdict
    )
