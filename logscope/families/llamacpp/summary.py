"""What `explain` and `report` say of a llama.cpp run, besides its findings."""

from logscope.diagnose.findings import counted
from logscope.families.llamacpp import bench_summary
from logscope.families.llamacpp.tables import LlamaConfig
from logscope.runs.family import Setup
from logscope.runs.summaries import WANTED, Sentences, row_counts
from logscope.tables.define import Queries

_WIDE_FACTOR = 2
_REPORTED = (
    "tool", "build", "build_commit", "compiler", "command", "model_path", "architecture", "file_type", "n_params",
    "n_ctx", "n_batch", "n_ubatch", "n_slots", "n_threads", "n_cpus", "gpu", "gpu_layers", "gpu_layers_max",
    "flash_attn", "type_k", "type_v", "kv_size_mib", "cpu_features", "sampler",
)  # fmt: skip


def setup(reader: Queries, run_id: str) -> Setup:
    (config,) = reader.of_run(LlamaConfig, run_id)
    return Setup({name: getattr(config, name) for name in _REPORTED}, prompts=[config.prompt] if config.prompt else [])


def summary(reader: Queries, run_ids: list[str]) -> Sentences:
    yield from _settings(reader, run_ids)
    yield from _timings(reader, run_ids)
    yield from bench_summary.sentences(reader, run_ids)
    yield from row_counts(reader, run_ids, "batched_results", "batched-bench row")
    yield from row_counts(reader, run_ids, "http_requests", "HTTP line")
    query = f"""SELECT run_id, metric, value FROM quality_results
        WHERE {WANTED} AND metric IN ('PPL', 'Mean PPL(Q)', 'Mean KLD') ORDER BY line_no"""
    yield from ((run_id, f"{metric} {value}.") for run_id, metric, value in reader.tuples(query, [run_ids]))


def _settings(reader: Queries, run_ids: list[str]) -> Sentences:
    query = f"""SELECT run_id, concat_ws(', ', architecture, file_type, n_layer || ' layers', 'context ' || n_ctx,
        n_threads || if(n_threads = 1, ' thread', ' threads'), nullif(gpu_layers, 0) || ' layers offloaded')
        FROM llama_configs WHERE {WANTED}"""
    return ((run_id, f"Settings: {settings}.") for run_id, settings in reader.tuples(query, [run_ids]) if settings)


def _timings(reader: Queries, run_ids: list[str]) -> Sentences:
    """A slot's timings are told with its requests."""
    query = f"""SELECT run_id, count(*), max(load_ms),
        sum(prompt_ms), sum(prompt_tokens), quantile_cont(prompt_tokens_per_s, [0, 0.5, 1]),
        sum(eval_ms), sum(eval_tokens), quantile_cont(eval_tokens_per_s, [0, 0.5, 1]) FROM timings
        WHERE {WANTED} AND slot IS NULL GROUP BY 1"""
    for run_id, count, load, *figures in reader.tuples(query, [run_ids]):
        parts = [f"load {load / 1000:,.2f} s"] if load else []
        parts += filter(None, (_phase("prompt", count, *figures[:3]), _phase("generation", count, *figures[3:])))
        yield run_id, f"{counted(count, 'timing block')}: {', '.join(parts) or 'no time'}."


def _phase(name: str, blocks: int, ms: float | None, tokens: int | None, rates: list[float] | None) -> str | None:
    lowest, rate, highest = rates or (0, 0, 0)
    speed = f"{'median ' if blocks > 1 else ''}{rate:,.2f} tokens/s" if rate else ""
    if speed and highest > _WIDE_FACTOR * lowest:
        speed += f", from {lowest:,.2f} to {highest:,.2f}"
    if not ms:
        return f"{name} {speed}" if speed else None
    length = f" for {counted(tokens, 'token')}" if tokens else ""
    return f"{name} {ms / 1000:,.2f} s{length}" + (f" ({speed})" if speed else "")
