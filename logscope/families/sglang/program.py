"""SGLang's words for each setting that advice names."""

from logscope.diagnose.remedies import PLAIN_WORDS, Program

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
