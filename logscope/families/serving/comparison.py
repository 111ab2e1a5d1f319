"""What two serving runs are compared by: like with like."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from logscope.families.serving.startup import UNACCOUNTED
from logscope.families.serving.tables import LoadTest, ServingConfig
from logscope.runs.comparison import Change, stage_seconds, unpaired, weighed, whole_seconds
from logscope.tables.define import TABLE_OF, Queries

_NOT_SETTINGS = ("run_id", "line_no", "arguments", "draft_acceptance")
_DIFFER_BY_CHANCE = ("random_seed", "nccl_port")
_LEAST_SAMPLES, _MOST_LOADS = 3, 5
_TEST_TIMES = {
    "first token": "first_token_p50_ms",
    "first token p99": "first_token_p99_ms",
    "per token": "per_token_p50_ms",
}
# Each of a phase's two timestamps is cut to a whole second.
_CLOCK_NOISE_S = 2.0
_SET_BY_THE_DISK = ("launch", "load_")


def columns(reader: Queries, run_id: str) -> dict[str, Any]:
    names = [name for name in TABLE_OF[ServingConfig].columns if name not in _NOT_SETTINGS]
    return {name: getattr(config, name) for config in reader.of_run(ServingConfig, run_id) for name in names}


def settings(reader: Queries, run_id: str) -> dict[str, Any]:
    logged = (json.loads(config.arguments or "{}") for config in reader.of_run(ServingConfig, run_id))
    arguments = {name: value for given in logged for name, value in given.items() if name not in _DIFFER_BY_CHANCE}
    return columns(reader, run_id) | {f"arguments.{name}": value for name, value in arguments.items()}


def timings(reader: Queries, ids: tuple[str, str]) -> list[Change]:
    return [*_test_changes(reader, ids), *_load_changes(reader, ids), *_start_changes(reader, ids)]


def _start_changes(reader: Queries, ids: tuple[str, str]) -> Iterator[Change]:
    a, b = (stage_seconds(reader, run_id) for run_id in ids)
    for found in weighed(unpaired("s", a, b), whole_seconds(a)):
        if not found.name.endswith(UNACCOUNTED):
            verdict = "no_change" if abs(found.a - found.b) < _CLOCK_NOISE_S else found.verdict
            yield replace(
                found, verdict=verdict, is_gated=found.is_gated and not found.name.startswith(_SET_BY_THE_DISK)
            )


def _load_changes(reader: Queries, ids: tuple[str, str]) -> Iterator[Change]:
    """A rate covers the time since the sample before, so it counts only where as many requests ran then."""
    query = """SELECT running, list(output_tokens_per_s ORDER BY line_no) FROM (
            FROM load_samples WHERE run_id = ?
            QUALIFY running > 0 AND running = lag(running) OVER (PARTITION BY engine ORDER BY line_no)
        ) WHERE output_tokens_per_s > 0 GROUP BY 1 HAVING count(*) >= ?"""
    a, b = (dict(reader.tuples(query, [run_id, _LEAST_SAMPLES])) for run_id in ids)
    commonest = sorted(a.keys() & b.keys(), key=lambda running: (-len(a[running]), running))[:_MOST_LOADS]
    sides = ({f"generation with {running} running": side[running] for running in sorted(commonest)} for side in (a, b))
    return unpaired("tokens/s", *sides)


def _test_changes(reader: Queries, ids: tuple[str, str]) -> Iterator[Change]:
    sides: list[dict[str, list[LoadTest]]] = [defaultdict(list), defaultdict(list)]
    for run_id, side in zip(ids, sides, strict=True):
        for test in reader.of_run(LoadTest, run_id):
            if test.requests:
                side[_workload(test)].append(test)
    for title, column in ({"throughput": "output_tokens_per_s"} | _TEST_TIMES).items():
        figures = (
            {f"{title}, {load}": [v for t in tests if (v := getattr(t, column))] for load, tests in side.items()}
            for side in sides
        )
        yield from unpaired("ms" if column.endswith("_ms") else "tokens/s", *figures)


def _workload(test: LoadTest) -> str:
    """Random prompts differ a little from run to run, so their length is rounded to two digits."""
    assert test.requests
    length = float(f"{(test.input_tokens or 0) / test.requests:.2g}")
    rate = f" at {test.request_rate:g}/s" if test.request_rate else ""
    limit = f" {test.max_concurrency} at once" if test.max_concurrency else ""
    return f"{test.requests + (test.failed_requests or 0)} x {length:.0f} tokens{rate}{limit}"
