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
        "expert_parallel": "--ep-size",
        "quantization": "--quantization",
        "offload": "--cpu-offload-gb",
        "memory_fraction": "--mem-fraction-static",
        "max_running": "--max-running-requests",
        "prefill_size": "--chunked-prefill-size",
        "admission": "--schedule-conservativeness",
        "update": "Try a newer SGLang, or the last one that worked.",
        "fp8_cache": "--kv-cache-dtype fp8_e4m3",
        "attention_backend": "--attention-backend",
        "compile_cache": "~/.cache",
        "draft_tokens": "--speculative-num-steps",
        "host_address": "--dist-init-addr",
        "fuller_log": "Run it again with --log-level debug, and read the first rank's lines before the error.",
    },
    name="sglang",
    tracker="sgl-project/sglang",
    spellings={
        "eager": ("--disable-decode-cuda-graph --disable-prefill-cuda-graph", "--disable-cuda-graph"),
        "graph_size": ("--cuda-graph-max-bs-decode", "--cuda-graph-max-bs"),
        "prefill_graphs": ("--disable-prefill-cuda-graph", "--disable-piecewise-cuda-graph"),
        "plain_model": ("--model-impl transformers", "another model"),
        "pipeline_parallel": ("--pp-size", "a second server"),
    },
)
