"""What the database holds of a llama.cpp run."""

import json
import re
from dataclasses import dataclass

from logscope.families.llamacpp.tables import BenchResult, LlamaConfig, LlamaMetadata
from logscope.replay.llamacpp import work
from logscope.replay.llamacpp.plans import Item
from logscope.replay.request import Request
from logscope.store.reader import Reader
from logscope.tables.core import Finding, Run, Source
from logscope.tables.define import convert


@dataclass(frozen=True)
class Logged:
    """All that planning needs from the database, so that it is not held meanwhile."""

    config: LlamaConfig
    metadata: dict[str, str | None]
    findings: list[Finding]
    bench: list[BenchResult]
    requests: list[Item]
    request_count: int
    path: str
    used_gpu: bool

    @property
    def failure(self) -> Finding | None:
        return next((finding for finding in self.findings if finding.severity == "failure"), None)

    @property
    def benched_gpu(self) -> bool:
        return any(work.bench_layers(row) for row in self.bench)

    @property
    def model_path(self) -> str | None:
        benched = json.loads(self.bench[0].settings or "{}").get("model_filename") if self.bench else None
        return self.config.model_path or convert(benched, str)

    @property
    def build(self) -> str:
        number, commit = self.config.build, self.config.build_commit
        return "not stated" if number is None else f"build {number} ({commit or 'no commit'})"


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
    bench = reader.of_run(BenchResult, run.run_id)
    return Logged(config, metadata, findings, bench, items, count, source.path, used_gpu)
