"""The shapes of well-known models, and the least time that a GPU needs for one."""

from typing import Any

from logscope.replay.pipeline.plans import Serving

_KEYS = (
    "num_hidden_layers",
    "hidden_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "intermediate_size",
    "vocab_size",
    "tie_word_embeddings",
)
_SHAPES = {
    ("mistral", "Mistral 7B"): (32, 4096, 32, 8, 128, 14336, 32000, False),
    ("mistral", "Mistral Nemo 12B"): (40, 5120, 32, 8, 128, 14336, 131072, False),
    ("mistral", "Mistral Small 22B"): (56, 6144, 48, 8, 128, 16384, 32768, False),
    ("mistral", "Mistral Small 24B"): (40, 5120, 32, 8, 128, 32768, 131072, False),
    ("llama", "SmolLM2 135M"): (30, 576, 9, 3, 64, 1536, 49152, True),
    ("llama", "Llama 3.2 1B"): (16, 2048, 32, 8, 64, 8192, 128256, True),
    ("llama", "Llama 3.2 3B"): (28, 3072, 24, 8, 128, 8192, 128256, True),
    ("llama", "Llama 2 7B"): (32, 4096, 32, 32, 128, 11008, 32000, False),
    ("llama", "Llama 3 8B"): (32, 4096, 32, 8, 128, 14336, 128256, False),
    ("llama", "Llama 2 13B"): (40, 5120, 40, 40, 128, 13824, 32000, False),
    ("llama", "Llama 3 70B"): (80, 8192, 64, 8, 128, 28672, 128256, False),
    ("qwen2", "Qwen2.5 7B"): (28, 3584, 28, 4, 128, 18944, 152064, False),
    ("qwen2", "Qwen2.5 14B"): (48, 5120, 40, 8, 128, 13824, 152064, False),
    ("qwen2", "Qwen2.5 32B"): (64, 5120, 40, 8, 128, 27648, 152064, False),
}
_COUNT_TOLERANCE = 0.01


def parameter_count(config: dict[str, Any], head_dim: int | None = None) -> int:
    layers, width, heads, kv_heads, own_head, feed_forward, vocabulary, tied = (config[key] for key in _KEYS)
    attention = 2 * width * (head_dim or own_head) * (heads + kv_heads)
    return int(layers * (attention + 3 * width * feed_forward + 2 * width) + (2 - tied) * vocabulary * width + width)


def known_shape(architecture: str | None, parameters: int | None) -> tuple[str, dict[str, Any]] | None:
    """The platform counts as if a head were the width over the heads, so either count may be the logged one."""
    for (model_type, name), values in _SHAPES.items():
        config: dict[str, Any] = {"model_type": model_type, **dict(zip(_KEYS, values, strict=True))}
        counts = (
            parameter_count(config),
            parameter_count(config, config["hidden_size"] // config["num_attention_heads"]),
        )
        is_same_family = (architecture or "").lower() == f"{model_type}forcausallm"
        if is_same_family and parameters and any(abs(count / parameters - 1) < _COUNT_TOLERANCE for count in counts):
            return name, config | {"sliding_window": None}
    return None


def least_latency_s(limits: tuple[float, float], gpus: int, parameters: int, serving: Serving, batch: int) -> float:
    """At one byte a weight: the prompt at the peak rate, then each token bound by bandwidth or by arithmetic."""
    bandwidth, rate = limits[0] * 1e9 * gpus, limits[1] * 1e12 * gpus
    prompt = 2 * parameters * serving.max_input_tokens * batch / rate
    step = max(parameters / bandwidth, 2 * parameters * serving.best_of * batch / rate)
    return float(prompt + (serving.max_output_tokens - 1) * step)
