"""What a llama.cpp process does once loaded: timings, benchmarks, and its outcome."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from logscope.diagnose.error_rules import ErrorRule, Weight
from logscope.families.llamacpp import bench
from logscope.families.llamacpp.hosts import Hosts
from logscope.families.llamacpp.serving import request_ids
from logscope.families.llamacpp.tables import BenchResult, LlamaConfig, QualityResult, Timing
from logscope.parse.records.values import csv_cells, key_values, markdown_cells
from logscope.runs.open_run import OpenRun, Reply, on
from logscope.runs.request_findings import settled
from logscope.tables.core import Run
from logscope.tables.define import assign, convert, to_json

# Where the summary of the model is missing, these keys of its metadata give the same facts.
_METADATA_COLUMNS = {
    "block_count": "n_layer",
    "context_length": "n_ctx_train",
    "embedding_length": "n_embd",
    "feed_forward_length": "n_ff",
    "expert_feed_forward_length": "n_ff_exp",
    "attention.head_count": "n_head",
    "attention.head_count_kv": "n_head_kv",
}
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ "


def model_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1].removesuffix(".gguf").removesuffix(".bin")


def _shows_speed(block: Timing) -> bool:
    """Enough tokens, made alone, and with a cache that is small beside the weights."""
    depth = (block.full_prompt_tokens or block.prompt_tokens or 0) + (block.cached_tokens or 0)
    return (block.eval_tokens or 0) >= 16 and (block.concurrency or 1) == 1 and depth <= 8192


class LlamaRun(Hosts):
    def __init__(self, run: Run, previous: OpenRun | None) -> None:
        super().__init__(run, previous)
        self.bench_header: list[str] | None = None
        self.csv_header: tuple[str, list[str]] | None = None
        self.cached_tokens: int | None = None
        self.fastest: Timing | None = None
        self.fastest_row: BenchResult | None = None
        self.end_of_text_line: int | None = None
        self.empty_output: tuple[int, int] | None = None  # the lines of the end of text and of the eval time

    def _block(self, column: str, slot: int | None, task: int | None, attributes: str | None) -> Timing:
        if attributes:
            slot, task = request_ids(key_values(attributes))
        return self.timings.block_for(column, self.line, slot, task)

    @on("log_end")
    def on_log_end(self) -> None:
        self.has_finished_work = True

    @on("end_of_text")
    def on_end_of_text(self, value: str | None) -> None:
        self.end_of_text_line = self.line
        self.on_hint("end_of_text", value or "")

    @on("prefix_match")
    def on_prefix_match(self, number: int | None) -> None:
        self.set("tool", "python")
        self.cached_tokens = number
        self.python_server.has_uncounted_prefix = number is None

    @on("python_detail", "python_frame")
    def on_python_detail(self) -> None:
        self.set("tool", "python")

    def on_error(
        self, shape: ErrorRule | None, cause: ErrorRule | None, level: str | None, text: str, fields: Mapping[str, Any]
    ) -> None:
        """Between a prompt and its timings stands the model's own text, in which only the engine's words count."""
        is_death = shape and (shape.weight == Weight.DIED or shape.rule == "source_abort")
        is_clients_error = self.is_chatting and text.lstrip(_SPINNER).startswith("Error: ")
        if (self.is_generating or self.is_chatting) and level is None and not (is_death or is_clients_error):
            shape = None
        super().on_error(shape, cause, level, text, fields)

    @on("load_time")
    def on_load_time(self, ms: float | None) -> None:
        self.timings.block_for("load_ms", self.line).load_ms = ms

    @on("sample_time")
    def on_sample_time(self, ms: float | None) -> None:
        self.timings.block_for("sample_ms", self.line).sample_ms = ms

    @on("prompt_time")
    def on_prompt_time(
        self,
        ms: float | None,
        tokens: int,
        rate: float | None,
        slot: int | None,
        task: int | None,
        attributes: str | None,
    ) -> None:
        block = self._block("prompt_ms", slot, task, attributes)
        block.line_no, block.logged_at = self.line, self.at
        block.prompt_ms, block.prompt_tokens, block.prompt_tokens_per_s = ms, tokens, rate
        if self.cached_tokens is not None:
            block.cached_tokens, self.cached_tokens = self.cached_tokens, None
        self.did_work = True
        if ms and self.config.tool != "perplexity":
            self.incidents.has_served = True
            self._survived()

    @on("eval_time")
    def on_eval_time(
        self,
        ms: float | None,
        tokens: int,
        rate: float | None,
        slot: int | None,
        task: int | None,
        attributes: str | None,
    ) -> None:
        block = self._block("eval_ms", slot, task, attributes)
        block.eval_ms, block.eval_tokens, block.eval_tokens_per_s, block.eval_line_no = ms, tokens, rate, self.line
        if self.end_of_text_line and tokens <= 1 and ms == 0:
            self.empty_output = self.empty_output or (self.end_of_text_line, self.line)
        self.end_of_text_line = None

    @on("predict_time")
    def on_predict_time(self, ms: float | None) -> None:
        self.timings.block_for("eval_ms", self.line).eval_ms = ms

    @on("total_time")
    def on_total_time(self, ms: float | None, slot: int | None, task: int | None, attributes: str | None) -> None:
        block = self._block("total_ms", slot, task, attributes)
        block.total_ms, block.total_line_no = ms, self.line
        self.timings.end(block)
        self.timed(block)
        if _shows_speed(block) and (block.eval_tokens_per_s or 0) > (
            (self.fastest and self.fastest.eval_tokens_per_s) or 0
        ):
            self.fastest = block
        # Some tools print their timings on the way out after an error, too.
        if (block.prompt_ms or block.eval_ms) and self.config.tool != "perplexity":
            self._succeeded()
        elif block.prompt_ms is not None or block.eval_ms is not None:
            self.has_finished_work = True

    @on("draft_acceptance")
    def on_draft_acceptance(self, number: int, total: int, slot: int | None, task: int | None) -> None:
        block = self.timings.last_ended if slot is None else self.timings.request(self.line, slot, task)
        if block:
            block.draft_accepted, block.draft_tokens = number, total

    @on("speed_summary")
    def on_speed_summary(self, prompt_rate: float | None, rate: float | None) -> None:
        self.set("tool", "cli")
        self.rows.append(
            Timing(self.id, self.line, prompt_tokens_per_s=prompt_rate, eval_tokens_per_s=rate, logged_at=self.at)
        )
        self._succeeded()

    @on("quantized_file")
    def on_quantized_file(self) -> None:
        self.set("tool", "quantize")
        self._succeeded()

    @on("quality_progress")
    def on_quality_progress(self) -> None:
        self.set("tool", "perplexity")

    @on("perplexity")
    def on_perplexity(self, figure: float | None, error: float | None) -> None:
        self.on_quality_statistic("PPL", figure, error)

    @on("quality_statistic")
    def on_quality_statistic(self, metric: str, figure: float | None, error: float | None) -> None:
        self.set("tool", "perplexity")
        self.rows.append(QualityResult(self.id, self.line, metric, figure, error))
        self._succeeded()

    def _benching(self) -> Reply | None:
        if self.config.tool != "bench" and self.did_work:
            return Reply.NEXT_RUN
        self.config.tool = "bench"
        return None

    @on("bench_header")
    def on_bench_header(self, text: str) -> Reply | None:
        self.bench_header = markdown_cells(text)
        return self._benching()

    @on("bench_csv_header")
    def on_bench_csv_header(self, text: str) -> Reply | None:
        delimiter = max(",;", key=text.count)
        self.csv_header = (delimiter, ["_".join(name.lower().split()) for name in csv_cells(text, delimiter)])
        return self._benching()

    @on("batched_header")
    def on_batched_header(self) -> Reply | None:
        return self._benching()

    @on("bench_build")
    def on_bench_build(self, number: int, revision: str) -> None:
        self.set("build_commit", revision)
        self.set("build", number)

    @on("bench_row")
    def on_bench_row(self, text: str, rate: float | None, error: float | None) -> Reply | None:
        return self.on_bench_record(
            bench.markdown_record(text, self.bench_header) | {"avg_ts": rate, "stddev_ts": error}
        )

    @on("csv_row")
    def on_csv_row(self, text: str) -> Reply | None:
        delimiter, names = self.csv_header or (",", [])
        cells = [cell.strip() for cell in csv_cells(text, delimiter)]
        if not names or len(cells) != len(names) or not any(cells):
            return Reply.DECLINED
        record = dict(zip(names, cells, strict=True))
        # A spreadsheet's row of totals or units names no model.
        return self.on_bench_record(record) if record.get("model_type", True) else Reply.DECLINED

    @on("bench_insert")
    def on_bench_insert(self, columns: str, value: str) -> Reply | None:
        return self.on_bench_record(
            dict(zip(re.findall(r"\w+", columns), re.findall("'([^']*)'", value), strict=False))
        )

    @on("bench_record")
    def on_bench_record(self, values: dict[str, Any]) -> Reply | None:
        if self._benching():
            return Reply.NEXT_RUN
        row = bench.bench_row(self.id, self.line, values)
        self.rows.append(row)
        is_faster = (row.tokens_per_s or 0) > ((self.fastest_row and self.fastest_row.tokens_per_s) or 0)
        if row.n_gen and not (row.n_prompt or row.n_depth) and is_faster:
            self.fastest_row = row
        self.run.model = self.run.model or (model_name(str(values.get("model_filename") or "")) or row.model)
        self.run.started_at = self.run.started_at or convert(values.get("test_time"), datetime)
        machine = {"build": "build_number", "build_commit": "build_commit", "cpu": "cpu_info", "gpu": "gpu_info"}
        assign(self.config, {column: values.get(key) for column, key in machine.items()}, overwrite=False)
        self.did_work = self.has_finished_work = True
        self.in_draft = self.is_fitting = False
        self.incidents.survived(Weight.ERROR)  # a row is one test, and does not make up for another that gave up
        return None

    @on("batched_row")
    def on_batched_row(self, text: str) -> Reply | None:
        return self.on_batched_record(text)

    @on("batched_record")
    def on_batched_record(self, values: str | dict[str, Any]) -> Reply | None:
        if self._benching():
            return Reply.NEXT_RUN
        self.rows.append(bench.batched_row(self.id, self.line, values))
        self._succeeded()
        return None

    def close(self) -> None:
        self.close_requests()
        self.timings.close()
        self._end_report()
        is_idle = self.incidents.has_answered and not (self.is_opened or self.config.model_path or self.requested)
        has_succeeded = self.has_finished_work or self.incidents.has_served or is_idle
        is_server = self.config.tool == "server" or (self.config.tool == "ollama" and self.is_opened)
        is_starting = is_server and not (has_succeeded or self.did_work) and (bool(self.markers) or self.is_opened)
        outcome = self.incidents.close(self.position, has_succeeded=has_succeeded)
        self.run.outcome = settled(self, outcome, is_starting=is_starting)
        config = self._completed_config()
        self.buffers = self.buffers or list(self.planned_buffers.values())
        self.rows += [config, *self.metadata.values(), *self.buffers]
        if config.model_path and not self.run.model:
            is_blob = "sha256" in model_name(config.model_path)  # Ollama names its files by hash
            self.run.model = (is_blob and config.model_name) or model_name(config.model_path)
        self.run.name = self.run.model = self.run.model or config.model_name

    def _completed_config(self) -> LlamaConfig:
        config = self.config
        for key, column in (("general.architecture", "architecture"), ("general.name", "model_name")):
            if key in self.metadata:
                self.set(column, self.metadata[key].value)
        for key, column in _METADATA_COLUMNS.items():
            if getattr(config, column) is None and (row := self.metadata.get(f"{config.architecture}.{key}")):
                self.set(column, convert(row.value, int))
        assign(config, self.requested, overwrite=False)
        self.set("n_ctx_slot", self.sequence_context)
        for incident in self.incidents.settled.values():
            if incident.severity == "failure" and not (self.in_draft or incident.has("part_failed")):
                self.set("model_path", incident.figure("path") or incident.figure("bare_path"))
        if self.empty_output and self.hints["end_of_text"].text:
            self.line = self.empty_output[0]
            self.set("prompt", self.hints["end_of_text"].text)  # all that was printed is the prompt's echo
        config.tensor_types = to_json(self.tensor_types) if self.tensor_types else None
        config.sampler = to_json(self.sampler) if self.sampler else None
        return config
