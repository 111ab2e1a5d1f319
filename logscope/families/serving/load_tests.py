"""The result blocks of the two engines' benchmarks, which share most of their words."""

from dataclasses import dataclass, field
from typing import Any

from logscope.families.serving.tables import LoadTest
from logscope.tables.define import assign

_COLUMNS = {
    "Successful requests": "requests",
    "Failed requests": "failed_requests",
    "Benchmark duration (s)": "duration_s",
    "Total input tokens": "input_tokens",
    "Total generated tokens": "output_tokens",
    "Traffic request rate": "request_rate",
    "Request rate configured (RPS)": "request_rate",
    "Maximum request concurrency": "max_concurrency",
    "Max request concurrency": "max_concurrency",
    "Request throughput (req/s)": "requests_per_s",
    "Output token throughput (tok/s)": "output_tokens_per_s",
    "Median TTFT (ms)": "first_token_p50_ms",
    "P99 TTFT (ms)": "first_token_p99_ms",
    "Median TPOT (ms)": "per_token_p50_ms",
    "P99 TPOT (ms)": "per_token_p99_ms",
    "Median ITL (ms)": "per_token_p50_ms",
    "P99 ITL (ms)": "per_token_p99_ms",
    "Median E2EL (ms)": "total_p50_ms",
    "Median E2E Latency (ms)": "total_p50_ms",
}
_ANNOUNCED = ("request_rate", "max_concurrency")


@dataclass(slots=True)
class LoadTests:
    tests: list[LoadTest] = field(default_factory=list)
    announced: dict[str, Any] = field(default_factory=dict)  # what the next block's test was told to do

    def take_arguments(self, arguments: dict[str, Any]) -> None:
        self.announced = {name: arguments.get(name) for name in (*_ANNOUNCED, "num_prompts")}
        self.announced["dataset"] = arguments.get("dataset_name")

    def take_figure(self, run_id: str, line: int, name: str, figure: float | None) -> None:
        """Every block's first result is its count of requests; its rate and limit may stand above that."""
        column = _COLUMNS.get(name)
        if column == "requests":
            self._begin(run_id, line, figure)
        elif column in _ANNOUNCED and (not self.tests or self.tests[-1].duration_s is not None):
            self.announced[column] = figure
        elif column and self.tests:
            assign(self.tests[-1], {column: figure}, overwrite=column == "failed_requests")

    def _begin(self, run_id: str, line: int, succeeded: float | None) -> None:
        test, sent = LoadTest(run_id, line), self.announced.get("num_prompts")
        assign(test, self.announced | {"requests": succeeded})
        # Other data sets may hold fewer prompts than were asked for.
        if test.dataset == "random" and isinstance(sent, int) and test.requests is not None:
            test.failed_requests = max(0, sent - test.requests)
        self.tests.append(test)
        self.announced = {}
