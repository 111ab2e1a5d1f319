"""SGLang's words for each setting, and what the errors of grammars/sglang/ mean."""

from dataclasses import replace

from logscope.diagnose.error_rules import ErrorRule, Rank, Weight, by_name
from logscope.diagnose.remedies import PLAIN_WORDS, Program
from logscope.families.serving.causes import SMALLER_WEIGHTS, known

PROGRAM = Program(
    PLAIN_WORDS
    | {
        "model": "--model-path",
        "n_ctx": "--context-length",
        "port": "--port",
        "truncate": "--allow-auto-truncate",
        "tensor_parallel": "--tp-size",
        "pipeline_parallel": "--pp-size",
        "expert_parallel": "--ep-size",
        "quantization": "--quantization",
        "offload": "--cpu-offload-gb",
        "memory_fraction": "--mem-fraction-static",
        "max_running": "--max-running-requests",
        "prefill_size": "--chunked-prefill-size",
        "admission": "--schedule-conservativeness",
        "eager": "--disable-cuda-graph",
        "graph_size": "--cuda-graph-max-bs (in newer versions --cuda-graph-max-bs-decode)",
        "fp8_cache": "--kv-cache-dtype fp8_e4m3",
        "attention_backend": "--attention-backend",
        "fast_loader": """--model-loader-extra-config '{"enable_multithread_load": true}'""",
        "compile_cache": "~/.cache",
        "draft_tokens": "--speculative-num-steps",
        "host_address": "--dist-init-addr",
        "fuller_log": "Run it again with --log-level debug, and read the first rank's lines before the error.",
    }
)

ERROR_RULES = by_name(
    ErrorRule(
        "no_cache_pool",
        "oom",
        "The weights leave no memory for the KV cache within the share that SGLang may take.",
        ("Raise {memory_fraction}.", "Or: " + SMALLER_WEIGHTS),
    ),
    replace(
        known(
            "memory_unbalanced",
            "oom",
            "Some of the GPUs have much less free memory than the others.",
            "Stop what else uses them (nvidia-smi lists it), or choose others with CUDA_VISIBLE_DEVICES.",
        ),
        quotes=False,
    ),
    ErrorRule(
        "pool_exhausted",
        "oom",
        "The KV cache had no room for the next batch.",
        ("Lower {max_running} or {prefill_size}, or raise {admission}.", "If it stays, try --page-size 1 or upgrade."),
    ),
    ErrorRule(
        "watchdog_timeout",
        "timeout",
        "A batch took longer than the watchdog allows, so SGLang stopped itself.",
        (
            "If it was compiling kernels or reading a very long prompt, raise --watchdog-timeout.",
            "Otherwise a rank hangs: try {eager} and --disable-custom-all-reduce, with NCCL_DEBUG=INFO.",
        ),
        Weight.GAVE_UP,
    ),
    ErrorRule(
        "transfer_failed",
        "other",
        "A request's KV cache did not get from the prefill server to the decode server.",
        ("Read the other server's log for that time, and check --disaggregation-ib-device and the bootstrap port.",),
        lasts_as="request",
    ),
    ErrorRule(
        "health_check_failed",
        "timeout",
        "The server did not answer its own health check in time.",
        ("A long prefill or a kernel's compilation can do that; if it lasts, `py-spy dump` shows where a rank hangs.",),
        rank=Rank.LINE,
    ),
)
