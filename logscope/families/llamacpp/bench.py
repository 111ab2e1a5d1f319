"""llama-bench and llama-batched-bench rows, from Markdown, CSV or JSON."""

import re
from typing import Any

from logscope.families.llamacpp.tables import BatchedResult, BenchResult
from logscope.parse.records.values import markdown_cells
from logscope.tables.define import assign, convert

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
        test = "+".join(f"{part}{count}" for part, count in (("pp", row.n_prompt), ("tg", row.n_gen)) if count)
        row.test = f"{test} @ d{row.n_depth}" if row.n_depth else test
    return row


def _setting(key: str, value: Any) -> Any:
    """One spelling for all three formats: CSV's "1", Markdown's 1 and JSON's true are all 1."""
    is_count = isinstance(value, str) and key != "build_commit" and re.fullmatch(r"-?[0-9]{1,18}", value)
    return int(value) if is_count or isinstance(value, bool) else value


def batched_row(run_id: str, line: int, source: str | dict[str, Any]) -> BatchedResult:
    row = BatchedResult(run_id, line)
    values = markdown_cells(source) if isinstance(source, str) else [source.get(key) for key in _BATCHED_KEYS]
    assign(row, dict(zip(_BATCHED_COLUMNS, values, strict=True)))
    return row
