"""Tables of llama.cpp's tools."""

import re
from datetime import datetime
from typing import Annotated

from logscope.tables.core import Row
from logscope.tables.define import Json, table


@table("llama_configs")
class LlamaConfig(Row):
    """One row per llama.cpp run, at its first line. A trial load's figures give way to the real load's."""

    tool: Annotated[str | None, "cli, server, bench, perplexity, quantize, python, ollama, lmstudio or koboldcpp."] = (
        None
    )
    build: Annotated[int | None, "Build number; a small one is a placeholder of a shallow clone."] = None
    build_commit: Annotated[str | None, "Commit of the build."] = None
    compiler: Annotated[str | None, "Compiler and target."] = None
    command: Annotated[str | None, "The command line; never run."] = None
    model_path: Annotated[str | None, "The model file."] = None
    model_name: Annotated[str | None, "The name inside it."] = None
    architecture: Annotated[str | None, "Such as llama or qwen2."] = None
    file_type: Annotated[str | None, "Quantisation."] = None
    n_params: Annotated[int | None, "Parameters, rounded as the log rounds them."] = None
    model_size_mib: Annotated[float | None, "Size of the weights."] = None
    n_tensors: Annotated[int | None, "Tensors in the file."] = None
    tensor_types: Annotated[Json | None, "Tensor count by type."] = None
    n_layer: Annotated[int | None, "Layers."] = None
    n_embd: Annotated[int | None, "Width."] = None
    n_head: Annotated[int | None, "Attention heads."] = None
    n_head_kv: Annotated[int | None, "Key and value heads."] = None
    n_embd_head_k: Annotated[int | None, "Width of a key head."] = None
    n_embd_head_v: Annotated[int | None, "Width of a value head."] = None
    n_ff: Annotated[int | None, "Feed-forward width."] = None
    n_ff_exp: Annotated[int | None, "Feed-forward width of one expert."] = None
    n_expert: Annotated[int | None, "Experts."] = None
    n_expert_used: Annotated[int | None, "Experts used for a token."] = None
    n_swa: Annotated[int | None, "Sliding-window length; 0 for none."] = None
    n_vocab: Annotated[int | None, "Vocabulary size."] = None
    n_ctx_train: Annotated[int | None, "The context the model was trained with."] = None
    n_ctx: Annotated[int | None, "The whole context, of all slots together."] = None
    n_ctx_slot: Annotated[int | None, "The context of one slot, which limits a request."] = None
    n_slots: Annotated[int | None, "Requests served at once."] = None
    n_batch: Annotated[int | None, "Logical batch size."] = None
    n_ubatch: Annotated[int | None, "Physical batch size."] = None
    n_predict: Annotated[int | None, "Most tokens to generate; -1 for no limit."] = None
    n_threads: Annotated[int | None, "Threads for generation."] = None
    n_threads_batch: Annotated[int | None, "Threads for the prompt."] = None
    n_cpus: Annotated[int | None, "Logical CPUs of the machine."] = None
    cpu: Annotated[str | None, "The CPU's name."] = None
    cpu_features: Annotated[str | None, "Instruction sets and backends in the build."] = None
    gpu: Annotated[str | None, "The first GPU's name."] = None
    n_gpus: Annotated[int | None, "GPUs found."] = None
    gpu_layers: Annotated[int | None, "N of `offloaded N/M`."] = None
    gpu_layers_max: Annotated[int | None, "M of `offloaded N/M`."] = None
    host_free_mib: Annotated[float | None, "System memory available before the load."] = None
    gpu_free_mib: Annotated[float | None, "Memory free on all GPUs before the load."] = None
    flash_attn: Annotated[bool | None, "NULL where left to the engine."] = None
    type_k: Annotated[str | None, "Type of the key cache."] = None
    type_v: Annotated[str | None, "Type of the value cache."] = None
    kv_size_mib: Annotated[float | None, "Size of the KV cache."] = None
    graph_splits: Annotated[int | None, "Backend switches for one generated token."] = None
    seed: Annotated[int | None, "Sampling seed."] = None
    sampler: Annotated[Json | None, "Sampler settings."] = None
    prompt: Annotated[str | None, "The prompt, where the log shows it."] = None

    @property
    def quantised_caches(self) -> list[str]:
        return [kind for kind in (self.type_k, self.type_v) if kind and kind not in ("f16", "f32", "bf16")]


@table("llama_metadata")
class LlamaMetadata(Row):
    """One row per key in the model file."""

    key: Annotated[str, "Such as llama.block_count."]
    value: Annotated[str | None, "As printed; long ones are cut by llama.cpp."]
    value_type: Annotated[str, "Such as u32 or arr[str,32000]."]


@table("llama_buffers")
class LlamaBuffer(Row):
    """One row per buffer."""

    device: Annotated[str, "Such as CPU_Mapped or CUDA0; a _Host buffer is system memory."]
    purpose: Annotated[str, "model, kv, rs, compute, output, input or lora; a draft model's begin with draft_."]
    size_mib: Annotated[float | None, "Size."]

    @property
    def on_gpu(self) -> bool:
        return not (self.device.startswith(("CPU", "AMX", "BLAS")) or self.device.endswith("_Host"))


@table("timings")
class Timing(Row):
    """One row per timing block or server request, with its figures as printed."""

    load_ms: Annotated[float | None, "Loading the model."] = None
    prompt_ms: Annotated[float | None, "Reading the prompt."] = None
    prompt_tokens: Annotated[int | None, "Prompt tokens read; cached ones are left out."] = None
    eval_ms: Annotated[float | None, "Generating."] = None
    eval_tokens: Annotated[int | None, "Tokens generated; the CLI counts one fewer."] = None
    total_ms: Annotated[float | None, "In all; it may leave out the load."] = None
    sample_ms: Annotated[float | None, "Sampling."] = None
    prompt_tokens_per_s: Annotated[float | None, "NULL where the log says inf or nan."] = None
    eval_tokens_per_s: Annotated[float | None, "NULL where the log says inf or nan."] = None
    slot: Annotated[int | None, "The server's slot."] = None
    task: Annotated[int | None, "The server's task id."] = None
    cached_tokens: Annotated[int | None, "Prompt tokens reused from the cache."] = None
    context_tokens: Annotated[int | None, "Context depth: tokens in the slot when the request ended."] = None
    truncated: Annotated[bool | None, "Whether the server cut the prompt or the answer."] = None
    draft_tokens: Annotated[int | None, "Tokens proposed by speculative decoding."] = None
    draft_accepted: Annotated[int | None, "Those accepted."] = None
    concurrency: Annotated[int | None, "Most requests in flight while it ran, itself included."] = None
    logged_at: Annotated[datetime | None, "When it was logged."] = None
    eval_line_no: int = 0
    total_line_no: int = 0
    full_prompt_tokens: int | None = None
    is_rounded: bool = False  # too much to derive one figure from the others


@table("bench_results")
class BenchResult(Row):
    """One row per llama-bench row."""

    model: Annotated[str | None, "Architecture, size and quantisation."] = None
    backend: Annotated[str | None, "Such as CUDA or BLAS."] = None
    n_threads: Annotated[int | None, "Threads."] = None
    gpu_layers: Annotated[int | None, "Layers asked for on the GPU."] = None
    settings: Annotated[Json | None, "Every column but the results, under llama-bench's JSON names."] = None
    test: Annotated[str | None, "Such as pp512, tg128 or tg128 @ d4096."] = None
    n_prompt: Annotated[int | None, "Prompt tokens."] = None
    n_gen: Annotated[int | None, "Generated tokens."] = None
    n_depth: Annotated[int | None, "Tokens already in the context."] = None
    tokens_per_s: Annotated[float | None, "Mean of the samples' rates."] = None
    stddev: Annotated[float | None, "Their standard deviation."] = None
    samples: Annotated[list[float] | None, "Each repetition's tokens a second, where given."] = None


@table("batched_results")
class BatchedResult(Row):
    """One row per llama-batched-bench row."""

    pp: Annotated[int | None, "Prompt tokens of each sequence."] = None
    tg: Annotated[int | None, "Generated tokens of each sequence."] = None
    b: Annotated[int | None, "Sequences."] = None
    n_kv: Annotated[int | None, "KV cells needed."] = None
    t_pp_s: Annotated[float | None, "Prompt time."] = None
    s_pp_per_s: Annotated[float | None, "Prompt tokens a second."] = None
    t_tg_s: Annotated[float | None, "Generation time."] = None
    s_tg_per_s: Annotated[float | None, "Generated tokens a second."] = None
    t_s: Annotated[float | None, "Total time."] = None
    s_per_s: Annotated[float | None, "All tokens a second."] = None


@table("quality_results")
class QualityResult(Row):
    """One row per perplexity or KL-divergence result."""

    metric: Annotated[str, "`PPL` for the final estimate, else as printed, such as `Mean KLD`."]
    value: Annotated[float | None, "As printed; percentages stay percentages."]
    error: Annotated[float | None, "Its uncertainty."]


def model_name(path: str) -> str:
    return re.split(r"[/\\]", path)[-1].removesuffix(".gguf").removesuffix(".bin")
