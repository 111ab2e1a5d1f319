"""vLLM's words for each setting that advice names."""

from logscope.diagnose.remedies import PLAIN_WORDS, Program

PROGRAM = Program(
    PLAIN_WORDS
    | {
        "model": "the model's name or path",
        "n_ctx": "--max-model-len",
        "port": "--port",
        "tensor_parallel": "--tensor-parallel-size",
        "pipeline_parallel": "--pipeline-parallel-size",
        "quantization": "--quantization",
        "offload": "--cpu-offload-gb",
        "memory_fraction": "--gpu-memory-utilization",
        "max_running": "--max-num-seqs",
        "prefill_size": "--max-num-batched-tokens",
        "eager": "--enforce-eager",
        "fp8_cache": "--kv-cache-dtype fp8",
        "update": "Try a newer vLLM, or the last one that worked.",
        "fast_loader": "--load-format runai_streamer",
        "compile_cache": "~/.cache/vllm (VLLM_CACHE_ROOT)",
        "draft_tokens": "num_speculative_tokens in --speculative-config",
        "host_address": "VLLM_HOST_IP",
        "fuller_log": "Run it again with VLLM_LOGGING_LEVEL=DEBUG, and read the first worker's lines before the error.",
    },
    name="vllm",
    tracker="vllm-project/vllm",
    spellings={
        "graph_size": ("--max-cudagraph-capture-size", "--max-seq-len-to-capture"),
        "attention_backend": ("--attention-backend", "VLLM_ATTENTION_BACKEND"),
        "plain_model": ("--model-impl transformers", "another model"),
        "expert_parallel": ("--enable-expert-parallel", "fewer GPUs"),
    },
)
