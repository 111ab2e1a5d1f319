"""vLLM's words for each setting, and what the errors of grammars/vllm/ mean."""

from dataclasses import replace

from logscope.diagnose.error_rules import by_name
from logscope.diagnose.remedies import PLAIN_WORDS, Program
from logscope.families.serving.causes import ENGINE_DEAD, SMALLER_WEIGHTS, known

PROGRAM = Program(
    PLAIN_WORDS
    | {
        "model": "the model's name or path",
        "n_ctx": "--max-model-len",
        "port": "--port",
        "tensor_parallel": "--tensor-parallel-size",
        "pipeline_parallel": "--pipeline-parallel-size",
        "expert_parallel": "--enable-expert-parallel",
        "quantization": "--quantization",
        "offload": "--cpu-offload-gb",
        "memory_fraction": "--gpu-memory-utilization",
        "max_running": "--max-num-seqs",
        "prefill_size": "--max-num-batched-tokens",
        "eager": "--enforce-eager",
        "graph_size": "--max-cudagraph-capture-size",
        "fp8_cache": "--kv-cache-dtype fp8",
        "attention_backend": "--attention-backend (in older versions VLLM_ATTENTION_BACKEND)",
        "fast_loader": "--load-format runai_streamer",
        "compile_cache": "~/.cache/vllm (VLLM_CACHE_ROOT)",
        "draft_tokens": "num_speculative_tokens in --speculative-config",
        "host_address": "VLLM_HOST_IP",
        "fuller_log": "Run it again with VLLM_LOGGING_LEVEL=DEBUG, and read the first worker's lines before the error.",
    }
)

ERROR_RULES = by_name(
    replace(
        ENGINE_DEAD,
        name="engine_vanished",
        message="One of the engine's processes vanished.",
        advice=("With no exception above it, it was killed or crashed: check dmesg, RAM and /dev/shm.", "{fuller_log}"),
    ),
    replace(
        known(
            "cache_below_context",
            "oom",
            "The memory left for the KV cache cannot hold one request of the full context.",
            "Lower {n_ctx}, or raise {memory_fraction}.",
        ),
        quotes=False,
    ),
    replace(
        known(
            "no_cache_blocks",
            "oom",
            "The weights and the profiling run leave no memory for the KV cache.",
            "Raise {memory_fraction}, or lower {n_ctx} or {max_running}.",
            "Or: " + SMALLER_WEIGHTS,
        ),
        quotes=False,
    ),
    replace(
        known(
            "memory_taken",
            "oom",
            "The GPU had less free memory at the start than vLLM was told to take.",
            "Stop what else uses the GPU; with so little free, a lower {memory_fraction} would hardly hold a model.",
        ),
        quotes=False,
    ),
    known(
        "ram_taken",
        "oom",
        "The machine had less free RAM at the start than vLLM was told to take.",
        "Lower {memory_fraction}, which on a CPU is the share of RAM, or stop what else uses it.",
    ),
    known(
        "too_few_state_blocks",
        "oom",
        "The cache cannot hold the recurrent state of as many requests as may run at once.",
        "Lower {max_running} to the number of blocks, or raise {memory_fraction}.",
    ),
    known(
        "profiling_disturbed",
        "other",
        "Another process changed the GPU's free memory while vLLM measured it.",
        "Start the programs that share a GPU one after another.",
    ),
)
