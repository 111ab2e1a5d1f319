"""Warnings about a server's start-up and load."""

from collections.abc import Iterator

from logscope.diagnose.findings import Found, RuleSet, counted
from logscope.families.serving import advice
from logscope.families.serving.load import FULL_CACHE
from logscope.families.serving.run import ServingRun
from logscope.runs.never_ready import ended_unready, never_ready
from logscope.runs.request_findings import died_silently, shared_log, slow_requests, unfinished_requests

RULES = RuleSet(failures=advice.failures)
RULES.rule("slow_requests", scope="request")(slow_requests)
RULES.rule("unfinished_requests", scope="request")(unfinished_requests)
RULES.rule("crash", "failure")(died_silently)
RULES.rule("never_ready")(never_ready)
RULES.rule("never_ready")(ended_unready)
RULES.rule("shared_log")(shared_log)

_LASTING_S, _LASTING_SAMPLES = 60, 6
_LEAST_FULL_SAMPLES = _LEAST_WAITS = 3
_POOR_ACCEPTANCE, _LEAST_DRAFT_SAMPLES = 0.3, 3
_USEFUL_TOKENS_PER_STEP = 2
# A large model takes minutes to start, and that is no fault. Compiling is one sooner, since a cache would save it.
_DOMINANT_SHARE, _NOTABLE_S, _SLOW_S, _SLOW_COMPILE_S = 0.4, 20, 200, 60
_MORE_CACHE = ("Raise {more_memory}.", "{fp8_cache}, or a higher {tensor_parallel}, makes more room too.")
_CAPTURE = (
    "Graph capture",
    "Lower {graph_size}, and keep ~/.cache, as capture compiles kernels; {eager} skips it, and serves more slowly.",
)
_WEIGHTS = ("Reading the weights", "Keep the model on a local SSD.", "Or try {fast_loader}.")
_REMEDIES = {
    "launch": (
        "Starting the processes",
        "That is imports, workers and look-ups on the hub: keep the Python environment on a local disk, "
        "and set HF_HUB_OFFLINE=1 once the model is cached.",
    ),
    "distributed": ("Connecting the workers", "Run with NCCL_DEBUG=INFO, and check NCCL_SOCKET_IFNAME."),
    "download": ("The download", "Keep the hub's cache (HF_HOME) on a volume that outlives the container."),
    "weights": _WEIGHTS,
    "load_model": ("Loading the model", "Keep the model, or the hub's cache, on a local SSD.", "Or try {fast_loader}."),
    "load_draft": _WEIGHTS,
    "draft_weights": _WEIGHTS,
    "compile": (
        "Compiling with a cold cache",
        "Keep {compile_cache} on a volume that outlives the container; {eager} skips it, and serves more slowly.",
    ),
    "cached_compile": (
        "Loading compiled graphs",
        "The cache was warm; only {eager} saves this, and serves more slowly.",
    ),
    "profiling": (
        "The profiling run",
        "It compiles kernels: keep ~/.cache on a volume that outlives the container, or lower {prefill_size}.",
    ),
    "graph_capture": _CAPTURE,
    "prefill_graphs": (
        "Capturing the prefill graphs",
        "Keep ~/.cache, as capture compiles kernels; {prefill_graphs} skips it, and reads short prompts more slowly.",
    ),
    "warm_up": ("The warm-up", "It compiles kernels: keep {compile_cache} on a volume that outlives the container."),
}


@RULES.rule("slow_start")
def slow_start(run: ServingRun) -> Iterator[Found]:
    """One phase took 40% of the start-up and 200 s, or 60 s to compile with a cold cache; a note from 20 s."""
    parts, total = [part for part in run.startup.parts() if part[0] in _REMEDIES], run.startup.total_s
    if not (parts and run.startup.ready_line):
        return
    name, timed = max(parts, key=lambda part: part[1].seconds)
    prefill = dict(parts).get("prefill_graphs")
    if name == "graph_capture" and prefill and 2 * prefill.seconds > timed.seconds:
        name, timed = "prefill_graphs", prefill
    if timed.seconds >= max(_NOTABLE_S, _DOMINANT_SHARE * total) and total > timed.seconds:
        is_cold = name == "compile" and run.has_compiled
        title, *remedies = _REMEDIES["cached_compile" if name == "compile" and not is_cold else name]
        yield Found(
            timed.line,
            f"{title} took {timed.seconds:,.0f} s, {timed.seconds / total:.0%} of a start-up of {total:,.0f} s.",
            run.program.say(*remedies),
            signature=name,
            severity=None if timed.seconds >= (_SLOW_COMPILE_S if is_cold else _SLOW_S) else "note",
        )


@RULES.rule("stall")
def silent_workers(run: ServingRun) -> Iterator[Found]:
    """vLLM waited three times or more, a minute each, for its workers, and no progress follows."""
    if run.silences.count >= _LEAST_WAITS and run.row.outcome != "failed" and not run.is_starting:
        yield Found(
            run.silences.line,
            f"The engine waited a minute for its workers {run.silences.count:,} times, and the log shows no progress "
            "after that: they are compiling, or one hangs.",
            run.program.say(
                "`py-spy dump` on a worker tells which.",
                "For a hang, try {eager} and --disable-custom-all-reduce, with NCCL_DEBUG=INFO.",
            ),
            [run.silences.last_line],
        )


@RULES.rule("saturated")
def lasting_queue(run: ServingRun) -> Iterator[Found]:
    """Requests waited in every load sample for 60 s, or for 6 samples with no times. A burst that drains is a note."""
    spell = run.load.longest_spell
    if not spell or (spell.samples < _LASTING_SAMPLES if spell.seconds is None else spell.seconds < _LASTING_S):
        return
    worst = spell.longest
    length = counted(spell.samples, "sample") if spell.seconds is None else f"{spell.seconds:,.0f} s"
    if (worst.kv_used or 0) >= 0.85:
        remedy = ["The KV cache is the limit.", *_MORE_CACHE]
    elif worst.running and worst.running >= (run.config.max_running or float("inf")):
        remedy = ["The cache has room, so raise {max_running}."]
    else:
        remedy = ["The cache has room: try a higher {max_running} or {prefill_size}."]
    yield Found(
        spell.line,
        f"Requests queued for {length} on end: up to {worst.waiting:,} waited while {worst.running or 0:,} ran.",
        run.program.say(*remedy, "If the load stays this high, add replicas."),
        [worst.line_no, spell.last_line],
        severity="note" if spell.is_burst else None,
    )


@RULES.rule("no_load_samples", "note")
def no_load_samples(run: ServingRun) -> Iterator[Found]:
    """vLLM has several API servers, and so logs no load."""
    if line := run.load.disabled_line:
        yield Found(line, "With several API servers vLLM logs no load, so its queue and cache cannot be judged here.")


@RULES.rule("saturated")
def full_kv_cache(run: ServingRun) -> Iterator[Found]:
    """The KV cache was at least 95% full in three or more load samples."""
    full = run.load.full
    if full.count >= _LEAST_FULL_SAMPLES:
        message = f"The KV cache was at least {FULL_CACHE:.0%} full in {full.count:,} of {run.load.samples:,} samples."
        yield Found(full.line, message, run.program.say(*_MORE_CACHE), [full.last_line])


@RULES.rule("saturated")
def preempted_requests(run: ServingRun) -> Iterator[Found]:
    """Running requests were preempted or retracted for lack of KV cache."""
    seen = run.load.preempted
    if seen.line:
        yield Found(
            seen.line,
            f"The KV cache ran out, and at least {counted(seen.count, 'running request')} went back to the queue. "
            "Their work is done again.",
            run.program.say(*_MORE_CACHE, "Or lower {max_running}.", "Or raise {admission}."),
            [seen.last_line],
            occurrences=max(1, seen.count),
        )


@RULES.rule("small_kv_cache")
def small_kv_cache(run: ServingRun) -> Iterator[Found]:
    """The KV cache cannot hold one request of the full context. Not where vLLM logs a concurrency: it has checked."""
    config = run.config
    tokens, context = config.kv_cache_tokens, config.n_ctx
    if run.cache_line and tokens and context and tokens < context and config.max_concurrency is None:
        yield Found(
            run.cache_line,
            f"The KV cache holds {tokens:,} tokens, less than the context of {context:,}, so long requests cannot run.",
            run.program.say(*_MORE_CACHE, f"Or set {{n_ctx:{tokens}}}, so that clients are told the real limit."),
            fix={"n_ctx": tokens},
        )


@RULES.rule("truncated", scope="request")
def truncated_prompts(run: ServingRun) -> Iterator[Found]:
    """Prompts were cut to fit the context or the cache."""
    seen = run.load.truncated
    if seen.count:
        message = f"The server cut {counted(seen.count, 'prompt')} short."
        yield Found(seen.line, message, run.program.say("Raise {n_ctx}.", *_MORE_CACHE), occurrences=seen.count)


@RULES.rule("poor_drafts")
def poor_drafts(run: ServingRun) -> Iterator[Found]:
    """Under 30% of the drafted tokens were accepted, and under one a step, over three or more samples."""
    share, seen = run.load.acceptance, run.load.drafts
    if (run.load.tokens_per_step or 0) >= _USEFUL_TOKENS_PER_STEP:
        return
    if share is not None and share < _POOR_ACCEPTANCE and seen.count >= _LEAST_DRAFT_SAMPLES:
        yield Found(
            seen.line,
            f"Only {share:.0%} of the drafted tokens were accepted, so drafting may cost more than it saves.",
            run.program.say("Lower {draft_tokens}, use a draft model made for this model, or measure without one."),
            [seen.last_line],
        )


@RULES.rule("other", scope="request")
def failed_test_requests(run: ServingRun) -> Iterator[Found]:
    """Requests of a benchmark failed; a failure where none succeeded."""
    tests = [test for test in run.load_tests.tests if test.failed_requests or test.requests == 0]
    if tests:
        failed, is_total = sum(test.failed_requests or 0 for test in tests), all(not test.requests for test in tests)
        yield Found(
            tests[0].line_no,
            "No request of the benchmark succeeded."
            if is_total
            else f"{counted(failed, 'request')} of the benchmark failed, and its figures leave them out.",
            "Read the server's log for the reason, and check the address and the model's name.",
            severity="failure" if is_total else None,
            occurrences=max(1, failed),
        )
