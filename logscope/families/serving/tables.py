"""The tables of vLLM and SGLang."""

from datetime import datetime
from typing import Annotated

from logscope.tables.core import Row
from logscope.tables.define import Json, table


@table("serving_configs")
class ServingConfig(Row):
    """One row per vLLM or SGLang run. The figures are the main model's, never a draft model's."""

    version: Annotated[str | None, "vLLM's version; SGLang logs none."] = None
    n_ctx: Annotated[int | None, "The longest request, in tokens."] = None
    tensor_parallel: Annotated[int | None, "GPUs that share each layer."] = None
    pipeline_parallel: Annotated[int | None, "Stages that share the layers."] = None
    data_parallel: Annotated[int | None, "Engines that each serve requests."] = None
    kv_cache_tokens: Annotated[int | None, "Tokens that one engine's KV cache holds, where the log gives tokens."] = (
        None
    )
    kv_cache_blocks: Annotated[int | None, "The cache in blocks, as vLLM's V0 engine gives it."] = None
    max_concurrency: Annotated[float | None, "Requests of full length that the cache holds, as vLLM prints it."] = None
    weights_gib: Annotated[float | None, "One worker's weights, as printed."] = None
    memory_fraction: Annotated[float | None, "--gpu-memory-utilization or --mem-fraction-static."] = None
    max_running: Annotated[int | None, "The most requests that may run at once."] = None
    architecture: Annotated[str | None, "The model's class."] = None
    dtype: Annotated[str | None, "The type of the activations."] = None
    quantization: Annotated[str | None, "The method."] = None
    kv_cache_dtype: Annotated[str | None, "The cache's type."] = None
    eager: Annotated[bool | None, "True where CUDA graphs are switched off."] = None
    speculative: Annotated[str | None, "The method or model that drafts tokens."] = None
    draft_acceptance: Annotated[float | None, "The share of drafted tokens that were accepted, 0 to 1."] = None
    platform: Annotated[str | None, "cuda, rocm, cpu, ..."] = None
    gpu: Annotated[str | None, "Only the logs of mixture-of-experts models name it."] = None
    arguments: Annotated[Json | None, "The logged arguments that have plain values; keys are replaced."] = None


@table("load_samples")
class LoadSample(Row):
    """One row per periodic load line: vLLM's `Avg prompt throughput`, or one of SGLang's batches."""

    running: Annotated[int | None, "Requests being served."] = None
    waiting: Annotated[int | None, "Requests in the queue; for SGLang, the most since the sample before."] = None
    kv_used: Annotated[float | None, "The share of the KV cache in use, 0 to 1."] = None
    prompt_tokens_per_s: Annotated[float | None, "Since the sample before; only vLLM logs it."] = None
    output_tokens_per_s: Annotated[float | None, "Since the sample before, any idle time included."] = None
    cache_hit_rate: Annotated[float | None, "Of prompt tokens, 0 to 1; for SGLang, since the sample before."] = None
    logged_at: Annotated[datetime | None, "When it was logged."] = None
    engine: Annotated[int | None, "vLLM's data-parallel engine."] = None


@table("load_tests")
class LoadTest(Row):
    """One row per result block of `vllm bench serve` or `sglang.bench_serving`."""

    requests: Annotated[int | None, "Requests that succeeded."] = None
    failed_requests: Annotated[int | None, "As printed, else the prompts sent less those that succeeded."] = None
    duration_s: Annotated[float | None, "The whole test."] = None
    input_tokens: Annotated[int | None, "Of all successful requests."] = None
    output_tokens: Annotated[int | None, "Of all successful requests."] = None
    request_rate: Annotated[float | None, "Requests sent a second; NULL for all at once, or where not logged."] = None
    max_concurrency: Annotated[int | None, "The client's limit on requests in flight."] = None
    requests_per_s: Annotated[float | None, "Requests finished a second."] = None
    output_tokens_per_s: Annotated[float | None, "Over all requests."] = None
    first_token_p50_ms: Annotated[float | None, "Time to the first token, median."] = None
    first_token_p99_ms: Annotated[float | None, "Time to the first token, 99th percentile."] = None
    per_token_p50_ms: Annotated[float | None, "Time for each later token (TPOT, else ITL), median."] = None
    per_token_p99_ms: Annotated[float | None, "Time for each later token (TPOT, else ITL), 99th percentile."] = None
    total_p50_ms: Annotated[float | None, "A whole request, median."] = None
    dataset: Annotated[str | None, "Where the prompts came from, such as random or sharegpt."] = None


TABLES = (ServingConfig, LoadSample, LoadTest)
