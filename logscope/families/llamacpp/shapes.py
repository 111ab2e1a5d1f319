"""The tensors of each known architecture, from a run's logged dimensions."""

import math
from dataclasses import dataclass
from functools import lru_cache

from logscope.families.llamacpp.tables import LlamaConfig

Tensors = dict[str, tuple[int, ...]]  # in GGUF order: the row length comes first

# The tensors of one layer; `_tensors` gives each named dimension its size.
_NORMS = {"attn_norm.weight": "embd", "ffn_norm.weight": "embd"}
_ATTENTION = {
    "attn_q.weight": "embd q",
    "attn_k.weight": "embd k",
    "attn_v.weight": "embd v",
    "attn_output.weight": "o embd",
}
_HEAD_NORMS = {"attn_q_norm.weight": "head", "attn_k_norm.weight": "head"}
_POST_NORMS = {"post_attention_norm.weight": "embd", "post_ffw_norm.weight": "embd"}
_BIASES = {"attn_q.bias": "q", "attn_k.bias": "k", "attn_v.bias": "v"}
_DENSE = {"ffn_gate.weight": "embd ff", "ffn_up.weight": "embd ff", "ffn_down.weight": "ff embd"}
_EXPERTS = {
    "ffn_gate_inp.weight": "embd experts",
    "ffn_gate_exps.weight": "embd expert_ff experts",
    "ffn_up_exps.weight": "embd expert_ff experts",
    "ffn_down_exps.weight": "expert_ff embd experts",
}
_FUSED = {
    "attn_qkv.weight": "embd qkv",
    "attn_output.weight": "o embd",
    "ffn_up.weight": "embd two_ff",
    "ffn_down.weight": "ff embd",
}
LAYERS = {
    "llama": _NORMS | _ATTENTION | _DENSE,
    "qwen2": _NORMS | _ATTENTION | _BIASES | _DENSE,
    "qwen3": _NORMS | _ATTENTION | _HEAD_NORMS | _DENSE,
    "qwen3moe": _NORMS | _ATTENTION | _HEAD_NORMS | _EXPERTS,
    "gemma": _NORMS | _ATTENTION | _DENSE,
    "gemma2": _NORMS | _ATTENTION | _POST_NORMS | _DENSE,
    "gemma3": _NORMS | _ATTENTION | _HEAD_NORMS | _POST_NORMS | _DENSE,
    "phi3": _NORMS | _FUSED,
}
_OPTIONAL = {"llama": ("rope_freqs.weight",), "phi3": ("rope_factors_long.weight", "rope_factors_short.weight")}
_MOST_LAYERS = 1024
# Bytes for one value of the KV cache.
CACHE_BYTES = {
    "f32": 4,
    "f16": 2,
    "bf16": 2,
    "q8_0": 34 / 32,
    "q5_1": 24 / 32,
    "q5_0": 22 / 32,
    "q4_1": 20 / 32,
    "q4_0": 18 / 32,
    "iq4_nl": 18 / 32,
}


@dataclass(frozen=True)
class Shape:
    architecture: str
    n_layer: int
    n_embd: int
    n_head: int
    n_head_kv: int
    head_k: int
    head_v: int
    n_ff: int
    n_vocab: int
    n_expert: int = 0
    n_ff_exp: int = 0


def shape_of(c: LlamaConfig) -> Shape | None:
    """None where the architecture is unknown or the log lacks a dimension."""
    if c.architecture not in LAYERS or not (c.n_layer and c.n_embd and c.n_head and c.n_ff and c.n_vocab):
        return None
    if not 0 < c.n_layer <= _MOST_LAYERS or (c.architecture == "qwen3moe" and not (c.n_expert and c.n_ff_exp)):
        return None
    head = c.n_embd_head_k or c.n_embd // c.n_head
    sizes = (c.n_layer, c.n_embd, c.n_head, c.n_head_kv or c.n_head, head, c.n_embd_head_v or head, c.n_ff, c.n_vocab)
    return Shape(c.architecture, *sizes, c.n_expert or 0, c.n_ff_exp or c.n_ff) if min(sizes) > 0 else None


@lru_cache(maxsize=256)
def layout(shape: Shape, n_tensors: int | None, n_params: int | None) -> tuple[Tensors, int]:
    """The tensors and their parameter count. A model may tie its embeddings; the logged counts tell."""
    variants = [_tensors(shape, tied, extras) for extras in (False, True) for tied in (False, True)]
    counted = [(tensors, sum(map(math.prod, tensors.values()))) for tensors in variants]
    return min(counted, key=lambda v: (len(v[0]) != n_tensors, abs(v[1] - (n_params or v[1])) // 100_000))


def _tensors(s: Shape, tied: bool, extras: bool) -> Tensors:
    q, k, v = s.n_head * s.head_k, s.n_head_kv * s.head_k, s.n_head_kv * s.head_v
    sizes = {"embd": s.n_embd, "q": q, "k": k, "v": v, "o": s.n_head * s.head_v, "qkv": q + k + v, "head": s.head_k}
    sizes |= {"ff": s.n_ff, "two_ff": 2 * s.n_ff, "expert_ff": s.n_ff_exp, "experts": s.n_expert}
    layer = _NORMS | _ATTENTION | _EXPERTS if s.architecture == "llama" and s.n_expert else LAYERS[s.architecture]
    tensors: Tensors = {"token_embd.weight": (s.n_embd, s.n_vocab), "output_norm.weight": (s.n_embd,)}
    if not tied and not s.architecture.startswith("gemma"):
        tensors["output.weight"] = (s.n_embd, s.n_vocab)
    if extras:
        tensors |= dict.fromkeys(_OPTIONAL.get(s.architecture, ()), (s.head_k // 2,))
    dimensions = {name: tuple(sizes[size] for size in spec.split()) for name, spec in layer.items()}
    return tensors | {f"blk.{n}.{name}": dims for n in range(s.n_layer) for name, dims in dimensions.items()}


def kv_cache_mib(shape: Shape, n_ctx: int, type_k: str | None, type_v: str | None) -> float | None:
    key, value = CACHE_BYTES.get(type_k or "f16"), CACHE_BYTES.get(type_v or "f16")
    if key is None or value is None:
        return None
    return n_ctx * shape.n_layer * shape.n_head_kv * (shape.head_k * key + shape.head_v * value) / 2**20


def rounding_of_count(logged: int) -> float:
    """Half the last digit of `7.24 B`, `32.762 B` or `134.52 M`; old builds print small models in B as well."""
    if logged >= 1e12:
        return 5e9
    return next((step / 2 for step in (10**7, 10**6) if logged % step == 0), 5e3 if logged >= 1e6 else 5)
