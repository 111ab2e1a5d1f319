"""What `report` says of a submission, besides its findings and stages."""

from logscope.families.pipeline.tables import Submission
from logscope.runs.family import Setup
from logscope.tables.define import Queries

_REPORTED = (
    "submission_type", "model_repo", "model_architecture", "model_num_parameters", "gpu_counts", "best_of",
    "max_input_tokens", "max_output_tokens",
)  # fmt: skip


def setup(reader: Queries, run_id: str) -> Setup:
    headers = reader.of_run(Submission, run_id)
    return Setup(
        {name: getattr(header, name) for header in headers for name in _REPORTED},
        users=[header.developer_uid for header in headers if header.developer_uid],
    )
