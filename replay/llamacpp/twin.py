"""A twin: a GGUF with a logged model's shapes and mix of types, filled with valid random blocks."""

import hashlib
import json
import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from logscope.families.llamacpp import shapes
from logscope.families.llamacpp.tables import LlamaConfig
from logscope.replay import cache
from logscope.replay.endpoint import WORDS
from logscope.replay.engine import Budget
from logscope.replay.request import NotReplayable, Progress
from logscope.tables.define import convert

# Where a block keeps its half-precision scales. All its other bytes are valid whatever they hold.
_SCALES_AT = {"Q2_K": (80, 82), "Q3_K": (108,), "Q6_K": (208,), "TQ1_0": (52,), "TQ2_0": (64,)}
_SCALES_AT |= dict.fromkeys(("Q4_1", "Q5_1", "Q4_K", "Q5_K"), (0, 2))
_SCALES_AT |= dict.fromkeys(
    ("Q4_0", "Q5_0", "Q8_0", "IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_NL", "IQ4_XS"), (0,)
)
_PLAIN = ("F32", "F16", "BF16", "MXFP4")  # made by gguf's own quantiser
_WEIGHT_SIZE = 0.02
_POOL_VALUES = 1 << 21
# llama.cpp's quantiser gives its better types to these, in this order.
_FAVOURED = ("output.", "attn_v.|attn_qkv.|ffn_down", "attn_output.", "token_embd.")


@dataclass(frozen=True)
class Twin:
    architecture: str
    metadata: dict[str, int | float]
    tensors: dict[str, tuple[tuple[int, ...], str]]

    @property
    def size(self) -> int:
        return sum(_bytes(math.prod(dims), kind) for dims, kind in self.tensors.values())

    @property
    def key(self) -> str:
        return hashlib.sha256(repr((self, WORDS)).encode()).hexdigest()[:16]


def design(config: LlamaConfig, logged: dict[str, str | None]) -> Twin:
    if config.architecture and config.architecture not in shapes.LAYERS:
        raise NotReplayable(
            f"A twin of the architecture {config.architecture} is not supported (only "
            f"{', '.join(shapes.LAYERS)}); give --model."
        )
    shape = shapes.shape_of(config)
    if shape is None or not config.tensor_types:
        raise NotReplayable(
            "The log does not give the model's shapes and types, so no twin can be built; "
            "give --model, or log with -lv 4."
        )
    dims, _ = shapes.layout(shape, config.n_tensors, config.n_params)
    counts = {kind.upper(): count for kind, count in json.loads(config.tensor_types).items()}
    if unknown := set(counts) - {*_SCALES_AT, *_PLAIN}:
        raise NotReplayable(f"A twin with {', '.join(sorted(unknown))} tensors is not supported; give --model.")
    kinds = _assign_types(dims, counts)
    if config.model_size_mib:
        _approach_size(dims, kinds, config.model_size_mib * 2**20)

    def stated(key: str, kind: type, default: float) -> Any:
        value = convert(logged.get(f"{shape.architecture}.{key}"), kind)
        return value if value and 0 < value < 2**31 else default

    metadata = {
        "vocab_size": shape.n_vocab,
        "context_length": stated("context_length", int, min(abs(config.n_ctx_train or 4096), 2**31)),
        "embedding_length": shape.n_embd,
        "block_count": shape.n_layer,
        "feed_forward_length": shape.n_ff,
        "attention.head_count": shape.n_head,
        "attention.head_count_kv": shape.n_head_kv,
        "attention.key_length": shape.head_k,
        "attention.value_length": shape.head_v,
        "attention.layer_norm_rms_epsilon": stated("attention.layer_norm_rms_epsilon", float, 1e-5),
        "rope.dimension_count": stated("rope.dimension_count", int, shape.head_k),
        "rope.freq_base": stated("rope.freq_base", float, 10000.0),
    }
    if shape.n_expert:
        used = min(max(config.n_expert_used or 2, 1), shape.n_expert)
        metadata |= {
            "expert_count": shape.n_expert,
            "expert_used_count": used,
            "expert_feed_forward_length": shape.n_ff_exp,
        }
    if shape.architecture in ("gemma2", "gemma3"):
        metadata["attention.sliding_window"] = stated("attention.sliding_window", int, 4096)
    return Twin(shape.architecture, metadata, {name: (dims[name], kinds[name]) for name in dims})


def _block(kind: str) -> tuple[int, int]:
    values, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
    return values, size


def _bytes(count: int, kind: str) -> int:
    values, size = _block(kind)
    return count // values * size


def _is_matrix(name: str, dims: tuple[int, ...]) -> bool:
    return len(dims) > 1 and "gate_inp" not in name


def _assign_types(dims: shapes.Tensors, counts: dict[str, int]) -> dict[str, str]:
    """The log counts tensors by type and does not say which has which."""

    def rank(name: str) -> int:
        is_output = name.startswith("token_embd") and "output.weight" not in dims
        name = "output." if is_output else re.sub(r"blk\.\d+\.", "", name)
        return next((place for place, pattern in enumerate(_FAVOURED) if re.match(pattern, name)), len(_FAVOURED))

    waiting = sorted((name for name in dims if _is_matrix(name, dims[name])), key=rank)
    kinds = {name: "F32" for name in dims if name not in waiting}
    left = Counter(counts) - Counter(kinds.values())
    # A type with large blocks fits only some rows, so where that binds it chooses first.
    binds = any(dims[name][0] % 256 for name in waiting)
    for kind in sorted(left, key=lambda k: (binds and _block(k)[0] < 256, -_bytes(256, k))):
        for name in [name for name in waiting if dims[name][0] % _block(kind)[0] == 0][: left[kind]]:
            kinds[name] = kind
            waiting.remove(name)
    for name in waiting:
        kinds[name] = next((k for k, _ in left.most_common() if dims[name][0] % _block(k)[0] == 0), "F16")
    return kinds


def _approach_size(dims: shapes.Tensors, kinds: dict[str, str], size: float) -> None:
    """Swap tensors' types, keeping the counts, while that brings the size nearer the logged one."""

    def growth(shape: tuple[int, ...], old: str, new: str) -> int:
        return _bytes(math.prod(shape), new) - _bytes(math.prod(shape), old)

    for _ in dims:
        excess = sum(_bytes(math.prod(dims[name]), kind) for name, kind in kinds.items()) - size
        if abs(excess) < 0.002 * size:
            return
        classes = {(dims[name], kind): name for name, kind in kinds.items() if _is_matrix(name, dims[name])}
        swaps = [
            (abs(excess + growth(p, x, y) + growth(q, y, x)), a, b)
            for (p, x), a in classes.items()
            for (q, y), b in classes.items()
            if p[0] % _block(y)[0] == 0 and q[0] % _block(x)[0] == 0
        ]
        after, a, b = min(swaps)
        if after >= abs(excess):
            return
        kinds[a], kinds[b] = kinds[b], kinds[a]


def ensure(twin: Twin, budget: Budget) -> None:
    def on_step(text: str) -> None:
        if budget.left < 0:
            raise NotReplayable("The budget was spent before the twin was written; raise --budget.")
        budget.progress(text)

    cache.ensure(twin.key, twin.size, lambda path: write(twin, path, on_step))


def write(twin: Twin, path: Path, progress: Progress = lambda _: None) -> None:
    """Streams the file from one small pool of blocks for each type."""
    writer = gguf.GGUFWriter(path, twin.architecture)
    writer.add_name("twin")
    _add_vocabulary(writer, int(twin.metadata["vocab_size"]))
    for key, value in twin.metadata.items():
        (writer.add_float32 if isinstance(value, float) else writer.add_uint32)(f"{twin.architecture}.{key}", value)
    for name, (dims, kind) in twin.tensors.items():
        writer.add_tensor_info(
            name, dims[::-1], np.dtype(np.float32), _bytes(math.prod(dims), kind), gguf.GGMLQuantizationType[kind]
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    pools = {kind: _pool(kind) for _, kind in twin.tensors.values()}
    ones = np.ones(_POOL_VALUES, np.float32).tobytes()
    total, shown = twin.size, -1
    with path.open("ab") as file:
        for name, (dims, kind) in twin.tensors.items():
            file.write(bytes(-file.tell() % writer.data_alignment))
            if (fifth := 5 * file.tell() // total) > shown:
                progress(f"Writing the twin, {total / 2**30:.2f} GiB: {20 * (shown := fifth)}%")
            pool = memoryview(ones if len(dims) == 1 and name.endswith(".weight") else pools[kind])
            size = _bytes(math.prod(dims), kind)
            for start in range(0, size, len(pool)):
                file.write(pool[: size - start])
        file.write(bytes(-file.tell() % writer.data_alignment))


def _add_vocabulary(writer: gguf.GGUFWriter, size: int) -> None:
    """The programs take text, so each word that a replay sends is one token; the other tokens only fill the size."""
    kinds = gguf.TokenType
    tokens = {"<unk>": kinds.UNKNOWN, "<s>": kinds.CONTROL, "</s>": kinds.CONTROL, "<0x0A>": kinds.BYTE}
    # The tokenizer reaches a word by way of each of its beginnings.
    tokens |= {f"▁{word[:length]}": kinds.NORMAL for word in WORDS for length in range(len(word) + 1)}
    tokens |= {f"▁{number}": kinds.NORMAL for number in range(size - len(tokens))}
    writer.add_tokenizer_model("llama")
    writer.add_add_bos_token(False)
    writer.add_token_list(list(tokens)[:size])
    writer.add_token_types(list(tokens.values())[:size])


def _pool(kind: str) -> bytes:
    random, quantisation = np.random.default_rng(0), gguf.GGMLQuantizationType[kind]
    if kind in _PLAIN:
        weights = random.normal(0, _WEIGHT_SIZE, (_POOL_VALUES // 256, 256)).astype(np.float32)
        return bytes(gguf.quants.quantize(weights, quantisation).tobytes())
    values, size = _block(kind)
    blocks = random.integers(0, 256, (_POOL_VALUES // values, size), dtype=np.uint8)

    def set_scales(scale: float) -> None:
        for at in _SCALES_AT[kind]:
            blocks[:, at : at + 2] = np.array([scale], np.float16).view(np.uint8)

    set_scales(1)
    set_scales(_WEIGHT_SIZE / float(np.sqrt(np.mean(gguf.quants.dequantize(blocks[:256], quantisation) ** 2))))
    return blocks.tobytes()
