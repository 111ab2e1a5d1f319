"""The most tokens a second that a device's memory allows: each token reads the active weights once."""

import math
import re
from functools import lru_cache

from logscope.families.llamacpp import shapes
from logscope.families.llamacpp.tables import LlamaConfig

# GB/s, as their makers publish it. A name that is sold with several memory buses is left out.
_GB_PER_S = {
    "rtx 5090": 1792,
    "rtx 5080": 960,
    "rtx 5070 ti": 896,
    "rtx 5070": 672,
    "rtx 5060 ti": 448,
    "rtx 5060": 448,
    "rtx 4090": 1008,
    "rtx 4080 super": 736,
    "rtx 4080": 717,
    "rtx 4070 ti super": 672,
    "rtx 4070 ti": 504,
    "rtx 4070 super": 504,
    "rtx 4060 ti": 288,
    "rtx 4060": 272,
    "rtx 3090 ti": 1008,
    "rtx 3090": 936,
    "rtx 3080 ti": 912,
    "rtx 3070 ti": 608,
    "rtx 3070": 448,
    "rtx 2080 ti": 616,
    "gtx 1080 ti": 484,
    "h200": 4800,
    "h100 80gb hbm3": 3350,
    "h100 pcie": 2000,
    "a100-sxm4-80gb": 2039,
    "a100 80gb pcie": 1935,
    "a100-sxm4-40gb": 1555,
    "a100-pcie-40gb": 1555,
    "l40s": 864,
    "l40": 864,
    "l4": 300,
    "a40": 696,
    "a10": 600,
    "rtx a6000": 768,
    "rtx a5000": 768,
    "rtx a4000": 448,
    "rtx 6000 ada generation": 960,
    "t4": 320,
    "p40": 346,
    "rx 7900 xtx": 960,
    "rx 7900 xt": 800,
    "rx 7800 xt": 624,
    "rx 9070 xt": 640,
    "rx 9070": 640,
    "rx 6900 xt": 512,
    "rx 6800 xt": 512,
    "rx 6800": 512,
    "rx 6700 xt": 384,
    "arc b580": 456,
    "m1": 68,
    "m1 pro": 200,
    "m1 max": 400,
    "m1 ultra": 800,
    "m2": 100,
    "m2 pro": 200,
    "m2 max": 400,
    "m2 ultra": 800,
    "m3": 100,
    "m3 pro": 150,
    "m3 ultra": 819,
    "m4": 120,
    "m4 pro": 273,
}
# The dense 16-bit tensor rate, of the cards that pipelines run on.
_TFLOP_PER_S = {
    "rtx a5000": 111.1,
    "rtx a6000": 154.8,
    "a40": 149.7,
    "l40s": 362,
    "a100-sxm4-40gb": 312,
    "a100-sxm4-80gb": 312,
    "h100 80gb hbm3": 990,
    "h200": 990,
}
_MAKERS_WORDS = re.compile(r"\([^)]*\)|\b(nvidia|geforce|tesla|amd|radeon|apple|intel|graphics)\b|[\W_]")
# Architectures whose every weight, but for the embeddings, is read for every token, unless the log names experts.
DENSE = ("llama", "qwen2", "qwen3", "gemma", "gemma2", "gemma3", "phi2", "phi3", "mistral3")


@lru_cache
def _listed_name(device: str | None) -> str:
    """Programs differ in whether they print the maker, and in spacing."""
    bare = _MAKERS_WORDS.sub("", (device or "").lower())
    return next((name for name in _GB_PER_S if _MAKERS_WORDS.sub("", name) == bare), "")


def gb_per_s(device: str | None) -> int | None:
    return _GB_PER_S.get(_listed_name(device))


def limits(device: str) -> tuple[int, float] | None:
    """GB/s and TFLOP/s."""
    name = _listed_name(device)
    return (_GB_PER_S[name], _TFLOP_PER_S[name]) if name in _TFLOP_PER_S else None


def active_share(config: LlamaConfig) -> float | None:
    """How much of the weights one token reads; None where the log does not tell."""
    if not config.n_expert:
        is_dense = config.architecture in DENSE and (config.n_expert == 0 or config.architecture != "llama")
        return 1.0 if is_dense else None
    shape = shapes.shape_of(config)
    if not shape or not config.n_expert_used:
        return None
    tensors, count = shapes.layout(shape, config.n_tensors, config.n_params)
    experts = sum(math.prod(size) for name, size in tensors.items() if "_exps." in name)
    return 1 - experts / count * (1 - config.n_expert_used / config.n_expert)
