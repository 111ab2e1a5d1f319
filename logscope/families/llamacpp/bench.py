"""What the measuring tools print: rows of benchmarks in Markdown, CSV, SQL or JSON, and perplexities."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any

from logscope.diagnose.observations import Seen
from logscope.families.llamacpp.tables import BatchedResult, BenchResult, QualityResult, model_name
from logscope.parse.records.values import csv_cells, markdown_cells
from logscope.runs.handlers import Reply, on
from logscope.tables.define import assign, convert

if TYPE_CHECKING:
    from logscope.families.llamacpp.run import LlamaRun

# Markdown's short column names, as the JSON output spells them.
_LONG_NAMES = {
    "model": "model_type",
    "backend": "backends",
    "ngl": "n_gpu_layers",
    "threads": "n_threads",
    "fa": "flash_attn",
    "mmap": "use_mmap",
    "dio": "use_direct_io",
    "sm": "split_mode",
    "ts": "tensor_split",
    "ot": "tensor_buft_overrides",
    "nkvo": "no_kv_offload",
    "nopo": "no_op_offload",
    "embd": "embeddings",
    "dev": "devices",
    "ncmoe": "n_cpu_moe",
    "noh": "no_host",
    "rpk": "repack",
}
_RESULT_KEYS = {"avg_ns", "stddev_ns", "avg_ts", "stddev_ts", "samples_ns", "samples_ts", "t/s", "test"}
_TOKEN_KEYS = {"pp": "n_prompt", "tg": "n_gen", "d": "n_depth"}
_TEST_PART = re.compile(r"(pp|tg|d) ?([0-9]{1,9})")
_BATCHED_COLUMNS = ("pp", "tg", "b", "n_kv", "t_pp_s", "s_pp_per_s", "t_tg_s", "s_tg_per_s", "t_s", "s_per_s")
_BATCHED_KEYS = ("pp", "tg", "pl", "n_kv", "t_pp", "speed_pp", "t_tg", "speed_tg", "t", "speed")


@dataclass(slots=True)
class Bench:
    run: "LlamaRun"
    header: list[str] | None = None
    csv_header: tuple[str, list[str]] | None = None  # its delimiter and names
    fastest: BenchResult | None = None

    @on("quantized_file")
    def on_quantized_file(self) -> None:
        self.run.set("tool", "quantize")
        self.run.succeeded(Seen.READY)

    @on("quality_progress")
    def on_quality_progress(self) -> None:
        self.run.set("tool", "perplexity")

    @on("perplexity", "quality_statistic")
    def on_quality_statistic(self, figure: float | None, error: float | None, metric: str = "PPL") -> None:
        self.run.set("tool", "perplexity")
        self.run.rows.append(QualityResult(self.run.id, self.run.line, metric, figure, error))
        self.run.succeeded(Seen.READY)

    def _benching(self) -> Reply | None:
        if self.run.config.tool != "bench" and self.run.did_work:
            return Reply.NEXT_RUN
        self.run.config.tool = "bench"
        return None

    @on("bench_header")
    def on_bench_header(self, text: str) -> Reply | None:
        self.header = markdown_cells(text)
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
        self.run.set("build_commit", revision)
        self.run.set("build", number)

    @on("bench_row")
    def on_bench_row(self, text: str, rate: float | None, error: float | None) -> Reply | None:
        return self.on_bench_record(markdown_record(text, self.header) | {"avg_ts": rate, "stddev_ts": error})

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
        row = bench_row(self.run.id, self.run.line, values)
        self.run.rows.append(row)
        is_faster = (row.tokens_per_s or 0) > ((self.fastest and self.fastest.tokens_per_s) or 0)
        if row.n_gen and not (row.n_prompt or row.n_depth) and is_faster:
            self.fastest = row
        self.run.row.model = self.run.row.model or (model_name(str(values.get("model_filename") or "")) or row.model)
        self.run.row.started_at = self.run.row.started_at or convert(values.get("test_time"), datetime)
        machine = {"build": "build_number", "build_commit": "build_commit", "cpu": "cpu_info", "gpu": "gpu_info"}
        assign(self.run.config, {column: values.get(key) for column, key in machine.items()}, overwrite=False)
        self.run.set("n_gpus", 0 if values.get("gpu_info") == "" else None)
        self.run.did_work = self.run.has_finished_work = True
        self.run.load.in_draft = self.run.load.is_fitting = False
        self.run.saw(Seen.PROGRESS)  # a row is one test, and does not make up for another that gave up
        return None

    @on("batched_row", "batched_record")
    def on_batched_row(self, text: str = "", values: dict[str, Any] | None = None) -> Reply | None:
        if self._benching():
            return Reply.NEXT_RUN
        self.run.rows.append(batched_row(self.run.id, self.run.line, values or text))
        self.run.succeeded(Seen.READY)
        return None

    @on("sweep_header")
    def on_sweep_header(self) -> None:
        self.run.config.tool = "bench"

    @on("sweep_row")
    def on_sweep_row(
        self, text: str, prompt_tokens: int, tokens: int, context: int, prompt_rate: float | None, rate: float | None
    ) -> Reply | None:
        """Two tests of llama-bench's kind, at the row's depth. Bare numbers are a row only below the header."""
        if self.run.config.tool != "bench" and "|" not in text:
            return Reply.DECLINED
        self.run.config.tool = "bench"
        for n_prompt, n_gen, speed in ((prompt_tokens, 0, prompt_rate), (0, tokens, rate)):
            row = BenchResult(self.run.id, self.run.line, n_prompt=n_prompt, n_gen=n_gen, tokens_per_s=speed)
            row.n_depth, row.test = context, _test_name(n_prompt, n_gen, context)
            self.run.rows.append(row)
        self.run.succeeded(Seen.READY)
        return None


def markdown_record(text: str, header: list[str] | None) -> dict[str, Any]:
    """A row's cells by name. With no header, only the first four and last two are certain."""
    cells = markdown_cells(text)
    if header is None or len(header) != len(cells):
        known = ["model", "size", "params", "backend"] if len(cells) >= 6 else ["model"][: len(cells) - 2]
        header = [*known, *(f"column_{n + 1}" for n in range(len(known), len(cells) - 2)), "test", "t/s"]
    record: dict[str, Any] = {_LONG_NAMES.get(name, name): cell for name, cell in zip(header, cells, strict=False)}
    if parts := _TEST_PART.findall(record.get("test", "")):
        record |= dict.fromkeys(_TOKEN_KEYS.values(), 0) | {_TOKEN_KEYS[part]: int(count) for part, count in parts}
    return record


def bench_row(run_id: str, line: int, record: dict[str, Any]) -> BenchResult:
    row = BenchResult(run_id, line)
    backend = record.get("backends") or next(
        (b for b in ("cuda", "metal", "vulkan") if convert(record.get(b), bool)), None
    )
    assign(
        row,
        {key: record.get(key) for key in ("n_threads", "test", *_TOKEN_KEYS.values())}
        | {
            "model": record.get("model_type"),
            "backend": backend,
            "gpu_layers": record.get("n_gpu_layers"),
            "tokens_per_s": record.get("avg_ts"),
            "stddev": record.get("stddev_ts"),
            "samples": record.get("samples_ts"),
            "settings": {key: _setting(key, value) for key, value in record.items() if key not in _RESULT_KEYS},
        },
    )
    if row.n_prompt or row.n_gen:
        row.test = _test_name(row.n_prompt, row.n_gen, row.n_depth)
    return row


def _test_name(n_prompt: int | None, n_gen: int | None, depth: int | None) -> str:
    test = "+".join(f"{part}{count}" for part, count in (("pp", n_prompt), ("tg", n_gen)) if count)
    return f"{test} @ d{depth}" if depth else test


def _setting(key: str, value: Any) -> Any:
    """One spelling for all three formats: CSV's "1", Markdown's 1 and JSON's true are all 1."""
    is_count = isinstance(value, str) and key != "build_commit" and re.fullmatch(r"-?[0-9]{1,18}", value)
    return int(value) if is_count or isinstance(value, bool) else value


def batched_row(run_id: str, line: int, source: str | dict[str, Any]) -> BatchedResult:
    row = BatchedResult(run_id, line)
    values = markdown_cells(source) if isinstance(source, str) else [source.get(key) for key in _BATCHED_KEYS]
    assign(row, dict(zip(_BATCHED_COLUMNS, values, strict=True)))
    return row
