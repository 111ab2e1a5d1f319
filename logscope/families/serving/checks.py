"""Figures of a serving log that must agree."""

from collections.abc import Iterator

from logscope.diagnose.checks import HUNDREDTH, CheckSet, checked
from logscope.families.serving.run import ServingRun
from logscope.families.serving.tables import LoadTest
from logscope.tables.core import Check

_LEAST_HYBRID_SHARE = 0.9
_LARGEST_BLOCK = 128


def _of_run(run: ServingRun) -> Iterator[Check]:
    config = run.config
    if run.cache_line and config.max_concurrency is not None and config.kv_cache_tokens and config.n_ctx:
        logged, derived = config.max_concurrency, config.kv_cache_tokens / config.n_ctx
        # A request takes whole blocks, so its last one may be partly empty.
        allowed = HUNDREDTH + derived * (-config.n_ctx % _LARGEST_BLOCK) / config.n_ctx
        check = checked(run.id, run.cache_line, "max_concurrency", logged, derived, allowed)
        if check.verdict == "mismatch" and not run.has_even_cache and logged > _LEAST_HYBRID_SHARE * derived:
            check.verdict = "unverifiable"
        yield check


def _of_test(test: LoadTest) -> Iterator[Check]:
    rates = {"test_request_rate": (test.requests_per_s, test.requests)}
    rates["test_token_rate"] = (test.output_tokens_per_s, test.output_tokens)
    for name, (logged, count) in rates.items():
        if logged is not None and count is not None and test.duration_s and test.duration_s > HUNDREDTH:
            derived = count / test.duration_s
            carried = count / (test.duration_s - HUNDREDTH) - derived
            yield checked(test.run_id, test.line_no, name, logged, derived, HUNDREDTH + carried)


CHECKS = CheckSet(
    {
        "max_concurrency": "vLLM's cache tokens over the context. A model with sliding windows or state layers may "
        "hold more, which is `unverifiable`.",
        "test_request_rate": "A benchmark's successful requests over its duration.",
        "test_token_rate": "A benchmark's generated tokens over its duration.",
    },
    of_run=lambda run: [*_of_run(run), *(check for test in run.load_tests.tests for check in _of_test(test))],
)
