"""What two submissions are compared by."""

from collections.abc import Iterator
from typing import Any

from logscope.families.pipeline.tables import LatencyPoint, StressRequest, Submission
from logscope.runs.comparison import (
    Change,
    flattened,
    of_requests,
    stage_seconds,
    together,
    unpaired,
    weighed,
    whole_seconds,
)
from logscope.tables.define import Queries

_SETTINGS = (
    "model_repo", "model_architecture", "model_num_parameters", "submission_type", "best_of", "max_input_tokens",
    "max_output_tokens", "reward_model", "gpu_counts", "generation_params", "formatter",
)  # fmt: skip
_LONG_SHARE = 0.01


def settings(reader: Queries, run_id: str) -> dict[str, Any]:
    values = {name: getattr(header, name) for header in reader.of_run(Submission, run_id) for name in _SETTINGS}
    return flattened(values, "generation_params", "formatter")


def timings(reader: Queries, ids: tuple[str, str]) -> Iterator[Change]:
    a, b = (stage_seconds(reader, run_id) for run_id in ids)
    whole_s = whole_seconds(a)
    yield from weighed(stages := list(unpaired("s", a, b)), whole_s)
    yield from together("long stages", [c for c in stages if " / " not in c.name and c.a >= _LONG_SHARE * whole_s])
    answers = ([r.latency_s if r.ok else None for r in reader.of_run(StressRequest, run_id)] for run_id in ids)
    yield from of_requests("stress request", *answers)
    curves = (
        {f"latency at batch {p.batch_size}": [p.latency_mean_s] for p in points if p.latency_mean_s}
        for points in (reader.of_run(LatencyPoint, run_id) for run_id in ids)
    )
    yield from (points := list(unpaired("s", *curves)))
    yield from together("latency curve", points)
