"""What the database holds of a llama.cpp run."""

import re
from dataclasses import dataclass

from logscope.families.llamacpp.tables import BenchResult, LlamaConfig, LlamaMetadata
from logscope.replay.llamacpp import work
from logscope.replay.request import Request
from logscope.store.reader import Reader
from logscope.tables.core import Finding, Run, Source


@dataclass(frozen=True)
class Logged:
    """All that planning needs from the database, so that it is not held meanwhile."""

    config: LlamaConfig
    metadata: dict[str, str | None]
    findings: list[Finding]
    bench: list[BenchResult]
    requests: list[work.Item]
    request_count: int
    path: str
    used_gpu: bool

    @property
    def failure(self) -> Finding | None:
        return next((finding for finding in self.findings if finding.severity == "failure"), None)


def load(reader: Reader, run: Run, request: Request) -> Logged:
    (config,) = reader.of_run(LlamaConfig, run.run_id)
    findings = reader.of_run(Finding, run.run_id)
    metadata = {row.key: row.value for row in reader.of_run(LlamaMetadata, run.run_id)}
    items, count = work.requests(
        reader, config, work.MOST_ENDPOINT_REQUESTS if request.endpoint else work.MOST_REQUESTS
    )
    (source,) = reader.rows(Source, "source_id = ?", [run.source_id])
    lines = [line for finding in findings if finding.severity == "failure" for line in finding.evidence]
    errors = reader.tuples(
        "SELECT text FROM lines WHERE source_id = ? AND line_no IN (SELECT unnest(?::BIGINT[]))", [run.source_id, lines]
    )
    used_gpu = bool(config.gpu_layers or (config.gpu_layers is None and config.gpu))
    used_gpu = used_gpu and all(finding.kind != "gpu_unused" for finding in findings)
    used_gpu |= any(re.search(r"cudaMalloc|CUDA\d|CUDA error|ROCm|ggml_metal|[Vv]ulkan", text) for (text,) in errors)
    return Logged(
        config, metadata, findings, reader.of_run(BenchResult, run.run_id), items, count, source.path, used_gpu
    )
