"""Whether a run was slow: against the clock, and against what its device allows."""

import json
import re
from collections.abc import Iterator

from logscope.diagnose.findings import Found
from logscope.families.llamacpp import bandwidth
from logscope.families.llamacpp.programs import program_of
from logscope.families.llamacpp.run import LlamaRun
from logscope.parse.records.values import size_mib
from logscope.runs import request_findings

SLOW_SHARE = 0.25
# Above this rate a token's time is mostly overhead, which no bandwidth removes.
_OVERHEAD_TOKENS_PER_S = 40
_BENCH_DENSE = re.compile(rf"({'|'.join(bandwidth.DENSE)}) [0-9.]+[BM] ")


def slow_requests(run: LlamaRun) -> Iterator[Found]:
    """A request took a minute or more."""
    return request_findings.slow_requests(run, program_of(run))


def saturated(run: LlamaRun) -> Iterator[Found]:
    """Every slot was busy for long, and each that came free was taken at once."""
    full = run.server.tasks.saturation
    if not (full.is_long and full.longest):
        return
    slots = run.config.n_slots or 1
    busy = {1: "The only slot was", 2: "Both slots were"}.get(slots, f"All {slots:,} slots were")
    message = (
        f"{busy} busy for {full.seconds:,.0f} of {full.span_s:,.0f} s, up to {full.longest.seconds:,.0f} s at a "
        "stretch, so requests had to wait."
    )
    advice = ["If memory allows, raise {more_slots}.", "Else add a server, or send fewer requests at once."]
    if full.longest_wait_ms:
        message += f" A request waited up to {full.longest_wait_ms / 1000:,.1f} s for one."
    else:
        message += " This log does not show how long."
        advice += [] if run.is_verbose or run.is_hosted else ["With -v the server logs each arrival."]
    yield Found(full.longest.line, message, program_of(run).say(*advice), [full.longest.end_line])


def slow_for_device(run: LlamaRun) -> Iterator[Found]:
    """Generation ran at under a quarter of what the GPU's memory bandwidth allows. At more, it is a note."""
    gb_per_s, measured = bandwidth.gb_per_s(run.config.gpu), _of_bench(run) or _of_timings(run)
    if not gb_per_s or not measured or (run.config.n_gpus or 1) > 1:
        return
    line, rate, mib = measured
    bound = gb_per_s * 1e9 / (mib * 2**20)
    if rate > bound:  # then one of our figures does not fit this run
        return
    message = (
        f"Generation reached {rate:,.1f} tokens/s, {rate / bound:.0%} of the {bound:,.0f} that the "
        f"{gb_per_s:,} GB/s of the {run.config.gpu} allow for {mib:,.0f} MiB of weights a token."
    )
    if rate / bound >= SLOW_SHARE or rate > _OVERHEAD_TOKENS_PER_S:
        yield Found(line, message, severity="note")
        return
    advice = program_of(run).say(
        "Check that the GPU's memory is not overfull, as drivers then spill into RAM: lower {n_ctx} to test it.",
        "Then look for a power limit, heat, or another program on the GPU.",
    )
    yield Found(line, message, advice, [run.line_of("gpu")], inferred=True)


def _of_timings(run: LlamaRun) -> tuple[int, float, float] | None:
    """The line and rate of the fastest generation, and the MiB that it read for a token."""
    config, weights = run.config, [buffer for buffer in run.load.buffers if buffer.purpose == "model"]
    on_gpu = [buffer.size_mib or 0 for buffer in weights if buffer.on_gpu]
    size = sum(on_gpu) if weights else config.model_size_mib
    is_whole = config.gpu_layers and config.gpu_layers == config.gpu_layers_max and not run.load.has_experts_on_cpu
    share = bandwidth.active_share(config)
    if (
        not (run.timings.fastest and size and share and is_whole)
        or len(run.load.free_mib) > 1
        or run.timings.fastest.draft_tokens
    ):
        return None
    return run.timings.fastest.eval_line_no, run.timings.fastest.eval_tokens_per_s or 0, size * share


def _of_bench(run: LlamaRun) -> tuple[int, float, float] | None:
    row = run.bench.fastest
    if not row or not _BENCH_DENSE.match(row.model or "") or row.backend in (None, "CPU", "BLAS"):
        return None
    settings = json.loads(row.settings or "{}")
    size = settings["model_size"] / 2**20 if isinstance(settings.get("model_size"), int) else None
    size = size or size_mib(str(settings.get("size", "")))
    is_whole = row.gpu_layers is not None and not 0 <= row.gpu_layers < 99
    return (row.line_no, row.tokens_per_s or 0, size) if size and is_whole else None
