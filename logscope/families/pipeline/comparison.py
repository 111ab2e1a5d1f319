"""What two submissions are compared by."""

from collections.abc import Iterator
from typing import Any

from logscope.families.pipeline.tables import LatencyPoint, StressRequest, Submission
from logscope.runs.comparison import Change, flattened, stage_seconds, unpaired
from logscope.tables.define import Queries

_SETTINGS = (
    "model_repo", "model_architecture", "model_num_parameters", "submission_type", "best_of", "max_input_tokens",
    "max_output_tokens", "reward_model", "gpu_counts", "generation_params", "formatter",
)  # fmt: skip


def settings(reader: Queries, run_id: str) -> dict[str, Any]:
    values = {name: getattr(header, name) for header in reader.of_run(Submission, run_id) for name in _SETTINGS}
    return flattened(values, "generation_params", "formatter")


def timings(reader: Queries, ids: tuple[str, str]) -> Iterator[Change]:
    def figures(run_id: str) -> dict[str, list[float]]:
        found = stage_seconds(reader, run_id)
        found["stress request"] = [r.latency_s for r in reader.of_run(StressRequest, run_id) if r.latency_s]
        points = reader.of_run(LatencyPoint, run_id)
        return found | {f"latency at batch {p.batch_size}": [p.latency_mean_s] for p in points if p.latency_mean_s}

    return unpaired("s", *map(figures, ids))
