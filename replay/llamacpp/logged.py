"""What the database holds of a llama.cpp run."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from logscope.families import FAMILY_OF
from logscope.families.llamacpp.tables import BenchResult, LlamaBuffer, LlamaConfig, LlamaMetadata
from logscope.parse.engines import ENGINES
from logscope.replay.llamacpp import traffic, work
from logscope.replay.llamacpp.hardware import Hardware
from logscope.replay.llamacpp.plans import Item
from logscope.replay.request import Request
from logscope.runs.family import cause_grammars
from logscope.store.reader import Reader
from logscope.tables.core import Finding, Run, Source
from logscope.tables.define import convert

_ON_GPU = re.compile(r"cudaMalloc|CUDA\d|CUDA error|ROCm|ggml_metal|[Vv]ulkan")
_OTHER_FILE = re.compile(r"lora|adapter|mmproj|projector|draft model", re.IGNORECASE)


@dataclass(frozen=True)
class Logged:
    """All that planning needs from the database, so that the database can be closed during the replay."""

    hardware: Hardware
    metadata: dict[str, str | None]
    findings: list[Finding]
    failure: Finding | None  # the one to bring back
    errors: str  # the lines that show it
    longest_prompt: int | None  # in tokens
    requests: list[Item]
    notes: list[str]  # on what is left out
    path: str
    memory_mib: int | None = None  # the limit that `logscope run` saw

    @property
    def config(self) -> LlamaConfig:
        return self.hardware.config

    @property
    def bench(self) -> list[BenchResult]:
        return self.hardware.bench

    @property
    def work(self) -> str:
        is_served = self.config.tool in ("server", "ollama", "lmstudio") or any(
            i.slot is not None for i in self.requests
        )
        return "bench" if self.bench and not self.failure else "server" if is_served else "cli"

    @property
    def used_gpu(self) -> bool:
        config = self.config
        if _ON_GPU.search(self.errors) or (self.failure and self.failure.kind == "device"):
            return True
        if self.bench:
            return any(work.bench_layers(row) for row in self.bench)
        may_have = config.gpu_layers is None and self.hardware.saw_gpu
        return bool(config.gpu_layers or may_have) and not self.has("gpu_unused")

    @property
    def had_gpu(self) -> bool:
        """Whether a GPU was there at all. Even with no layer on it, llama.cpp uses it for large batches."""
        return self.used_gpu or self.hardware.saw_gpu

    @property
    def wants_gpu(self) -> bool:
        """A log that hides its device gets the build's default, unless its failure may lie in the device."""
        is_indifferent = not self.failure or self.failure.kind == "context_overflow"
        return self.used_gpu or (is_indifferent and not self.hardware.shows_device)

    @property
    def failed_on_other_file(self) -> bool:
        """The model's own name is left out, since it may hold any word."""
        errors = self.errors.replace(self.model_path, "") if self.model_path else self.errors
        is_named = _OTHER_FILE.search(errors) or self._captured("part")
        return bool(self.failure and (is_named or self.failure.rule in ("wrong_projector", "wrong_adapter")))

    def failing_prompt_tokens(self, changes: dict[str, Any]) -> int | None:
        """The length that the user gives, else the one that the log gives, else one more than fits."""
        context = self.config.n_ctx_slot or self.config.n_ctx
        is_too_long = self.failure and self.failure.rule == "prompt_too_long"
        logged = max(self._captured("tokens"), default=self.longest_prompt) if is_too_long else None
        return changes.get("prompt_tokens") or logged or (context and context + 1)

    def _captured(self, field: str) -> list[Any]:
        """What the grammars of causes capture in the failure's lines."""
        lines = pl.Series(self.errors.split("\n")).str.strip_chars()
        matches = ENGINES["polars"].read(lines, cause_grammars([FAMILY_OF["llamacpp"]]))
        return [value for _, found in matches if field in found.columns for value in found[field].drop_nulls()]

    @property
    def model_path(self) -> str | None:
        benched = json.loads(self.bench[0].settings or "{}").get("model_filename") if self.bench else None
        return self.config.model_path or convert(benched, str)

    @property
    def build(self) -> str:
        number, commit = self.config.build, self.config.build_commit
        return "not stated" if number is None else f"build {number} ({commit or 'no commit'})"

    def has(self, kind: str) -> bool:
        return any(finding.kind == kind for finding in self.findings)


def load(reader: Reader, run: Run, request: Request) -> Logged:
    (config,) = reader.of_run(LlamaConfig, run.run_id)
    (source,) = reader.rows(Source, "source_id = ?", [run.source_id])
    findings = reader.of_run(Finding, run.run_id)
    failure = _failure([finding for finding in findings if finding.severity == "failure"], request.fingerprint)
    errors = reader.tuples(
        "SELECT text FROM lines WHERE source_id = ? AND line_no IN (SELECT unnest(?::BIGINT[]))",
        [run.source_id, failure.evidence if failure else []],
    )
    seconds = request.budget / 2 if request.try_fix else request.budget
    if request.load:  # the requests that went well are the load
        failure, findings = None, [finding for finding in findings if finding.kind != "empty_output"]
    limits = """SELECT min(try_cast(value AS INTEGER)) FROM captured_facts
        WHERE run_id = ? AND name IN ('cgroup_limit_mib', 'data_limit_mib', 'address_space_limit_mib')"""
    items, notes = traffic.requests(reader, config, failure, seconds)
    if failure and not request.fingerprint and items and not work.can_be_sent(failure):
        notes.append(f"Not replayed, as the log does not hold what was sent: {failure.message}")
        failure = None
    bench = reader.of_run(BenchResult, run.run_id)
    if config.n_gpus == 0:  # a row names the build's back ends and the layers asked for, even with no device
        bench = [replace(row, gpu_layers=0) for row in bench]
    return Logged(
        hardware=Hardware(config, reader.of_run(LlamaBuffer, run.run_id), bench),
        metadata={row.key: row.value for row in reader.of_run(LlamaMetadata, run.run_id)},
        findings=findings,
        failure=failure,
        errors="\n".join(text for (text,) in errors) if failure else "",
        longest_prompt=reader.tuples("SELECT max(input_tokens) FROM requests WHERE run_id = ?", [run.run_id])[0][0],
        requests=items,
        notes=notes,
        path=source.path,
        memory_mib=reader.tuples(limits, [run.run_id])[0][0],
    )


def _failure(failures: list[Finding], fingerprint: str | None) -> Finding | None:
    """The one asked for, else the root cause, unless that is a request that cannot be sent and another can."""
    ranked = sorted(failures, key=lambda f: (f.fingerprint != fingerprint, not work.can_be_sent(f), not f.is_root))
    return next(iter(ranked), None)
