"""Carry out a plan with llama.cpp: python worker.py PLAN RESULT. It needs llama-cpp-python alone.

The engine's log goes to stderr, where logscope reads it with the grammars that read any other.
"""

from __future__ import annotations

import ctypes
import json
import os
import random
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import llama_cpp as engine

if TYPE_CHECKING:
    from logscope.replay.llamacpp.logits import LogitsPlan
    from logscope.replay.llamacpp.plans import Item, LlamaPlan, Settings

SAMPLER = {"temp": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "typical_p": 1, "repeat_last_n": 64}
CONTEXT_KEYS = ("n_ctx", "n_batch", "n_ubatch", "n_threads", "n_threads_batch")
# ggml's numbers for them; llama-cpp-python has no name for some.
CACHE_TYPES = {"f32": 0, "f16": 1, "q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7, "q8_0": 8, "iq4_nl": 20, "bf16": 30}


class Record(SimpleNamespace):
    """Stands in for logscope's dataclasses: a field that the JSON leaves out is None."""

    def __getattr__(self, name: str) -> Any:
        return None


def merged(*layers: object) -> Any:
    return Record(**{key: value for layer in layers for key, value in vars(layer).items()})


class Failed(Exception):
    """The engine refused; its log says why."""


class OutOfTime(Exception):
    pass


class Model:
    def __init__(self, path: str, settings: Settings, *, vocab_only: bool = False) -> None:
        params = engine.llama_model_default_params()
        params.n_gpu_layers, params.vocab_only = settings.gpu_layers or 0, vocab_only
        no_devices = (ctypes.c_void_p * 1)()
        if not params.n_gpu_layers:  # or a GPU build would still hand large batches to the GPU
            params.devices = ctypes.addressof(no_devices)
        self.handle = engine.llama_model_load_from_file(os.fsencode(path), params)
        if not self.handle:
            raise Failed("unable to load model")
        self.vocab = engine.llama_model_get_vocab(self.handle)
        self.n_vocab: int = engine.llama_vocab_n_tokens(self.vocab)

    def sizes(self) -> dict[str, int]:
        return {
            "n_params": engine.llama_model_n_params(self.handle),
            "size_bytes": engine.llama_model_size(self.handle),
        }

    def tokenize(self, text: str, *, add_start: bool = True) -> list[int]:
        data = text.encode()
        tokens = (engine.llama_token * (len(data) + 8))()
        return list(tokens[: engine.llama_tokenize(self.vocab, data, len(data), tokens, len(tokens), add_start, True)])

    def as_chat(self, prompt: str) -> str:
        template = engine.llama_model_chat_template(self.handle, None)
        message = engine.llama_chat_message(b"user", prompt.encode())
        text = ctypes.create_string_buffer(2 * len(prompt.encode()) + 4096)
        length = engine.llama_chat_apply_template(template, ctypes.pointer(message), 1, True, text, len(text))
        if not template or length < 0:
            raise Failed("the model has no chat template that llama.cpp knows")
        return text.raw[:length].decode()

    def metadata(self, key: str) -> str | None:
        text = ctypes.create_string_buffer(256)
        length = engine.llama_model_meta_val_str(self.handle, key.encode(), text, len(text))
        return text.value.decode() if length >= 0 else None


class Context:
    def __init__(self, model: Model, settings: Settings) -> None:
        params = engine.llama_context_default_params()
        for key in CONTEXT_KEYS:
            if (value := getattr(settings, key)) is not None:
                setattr(params, key, value)
        params.n_seq_max, params.no_perf = settings.n_slots or 1, False
        params.swa_full = False  # as llama.cpp's own tools have it
        params.kv_unified = bool(settings.kv_unified)
        params.type_k, params.type_v = CACHE_TYPES[settings.type_k or "f16"], CACHE_TYPES[settings.type_v or "f16"]
        if settings.flash_attn is not None:
            params.flash_attn_type = int(settings.flash_attn)
        self.model, self.settings = model, settings
        self.handle = engine.llama_init_from_model(model.handle, params)
        if not self.handle:
            raise Failed("unable to create context")
        self.memory = engine.llama_get_memory(self.handle)
        self.n_batch: int = engine.llama_n_batch(self.handle)
        self.batch = engine.llama_batch_init(max(self.n_batch, params.n_seq_max), 0, 1)
        self.deadline = float("inf")

    def length(self, sequence: int = 0) -> int:
        return int(engine.llama_memory_seq_pos_max(self.memory, sequence)) + 1

    def decode(self, entries: list[tuple[int, int, int]], *, all_logits: bool = False) -> float:
        """Entries are (token, position, sequence). Returns milliseconds."""
        if time.monotonic() > self.deadline:
            raise OutOfTime
        batch = self.batch
        batch.n_tokens = len(entries)
        for place, (token, position, sequence) in enumerate(entries):
            batch.token[place], batch.pos[place], batch.n_seq_id[place] = token, position, 1
            batch.seq_id[place][0], batch.logits[place] = sequence, all_logits or place == len(entries) - 1
        started = time.perf_counter()
        status = engine.llama_decode(self.handle, batch)
        engine.llama_synchronize(self.handle)
        if status:
            raise Failed(
                f"failed to decode the batch, ret = {status}" if status == 1 else f"llama_decode returned {status}"
            )
        return (time.perf_counter() - started) * 1000

    def read(self, tokens: list[int]) -> float:
        entries = [(token, position, 0) for position, token in enumerate(tokens, self.length())]
        return sum(self.decode(entries[at : at + self.n_batch]) for at in range(0, len(entries), self.n_batch))

    def clear(self) -> None:
        engine.llama_memory_clear(self.memory, False)

    def logits(self) -> list[float]:
        return list(engine.llama_get_logits_ith(self.handle, -1)[: self.model.n_vocab])

    def sampler(self, seed: int) -> Any:
        s = merged(Record(**SAMPLER), self.settings)
        penalties = (s.repeat_penalty or 1, s.frequency_penalty or 0, s.presence_penalty or 0)
        links = [engine.llama_sampler_init_penalties(self.model.n_vocab, max(0, s.repeat_last_n), *penalties)]
        if s.temp <= 0:
            links.append(engine.llama_sampler_init_greedy())
        else:
            links += [
                engine.llama_sampler_init_top_k(s.top_k),
                engine.llama_sampler_init_typical(s.typical_p, 1),
                engine.llama_sampler_init_top_p(s.top_p, 1),
                engine.llama_sampler_init_min_p(s.min_p, 1),
                engine.llama_sampler_init_temp(s.temp),
                engine.llama_sampler_init_dist(seed % 2**32),
            ]
        chain = engine.llama_sampler_chain_init(engine.llama_sampler_chain_default_params())
        for link in links:
            engine.llama_sampler_chain_add(chain, link)
        return chain

    def close(self) -> None:
        engine.llama_batch_free(self.batch)
        engine.llama_free(self.handle)


def time_item(context: Context, item: Item) -> dict[str, float]:
    """One pass over a request, on random tokens. End-of-text does not stop it, so the counts are exact."""
    vocabulary, depth = range(context.model.n_vocab), item.depth
    if not (depth and context.length() >= depth and engine.llama_memory_seq_rm(context.memory, 0, depth, -1)):
        context.clear()
        context.read(random.choices(vocabulary, k=depth))
    prompt_ms = context.read(random.choices(vocabulary, k=item.prompt_tokens))
    after_prompt, eval_ms = context.length(), 0.0
    sampler = context.sampler(context.settings.seed or 0)
    room = engine.llama_n_ctx_seq(context.handle)
    shifted = 0
    for step in range(item.decodes):
        started = time.perf_counter()
        has_logits = step or item.prompt_tokens
        token = engine.llama_sampler_sample(sampler, context.handle, -1) if has_logits else random.choice(vocabulary)
        eval_ms += (time.perf_counter() - started) * 1000 if item.times_sampling else 0
        if item.shifts_context and context.length() >= room:  # as the CLI does, drop half
            shifted += room - room // 2
            for sequence in range(item.concurrency):
                engine.llama_memory_seq_rm(context.memory, sequence, room // 2, -1)
        # Other slots generate in the same batch, as they did on the server.
        eval_ms += context.decode([(token, context.length(s), s) for s in range(item.concurrency)], all_logits=True)
    engine.llama_sampler_free(sampler)
    for sequence in range(1, item.concurrency):
        engine.llama_memory_seq_rm(context.memory, sequence, 0, -1)
    read, decodes = after_prompt - depth, context.length() + shifted - after_prompt
    counts = {"prompt_tokens": read, "eval_tokens": decodes + int(item.times_sampling)}
    rate = 1000 * (read + decodes) / ((prompt_ms + eval_ms) or 1)
    return {"prompt_ms": prompt_ms, "eval_ms": eval_ms, "tokens_per_s": rate, **counts}


def first_tokens(context: Context, prompt: str, seeds: list[int]) -> dict[str, Any]:
    """For each seed, whether the text ends at once; and how the first seed's text begins."""
    model = context.model
    is_chat = context.settings.chat_template
    tokens = model.tokenize(model.as_chat(prompt) if is_chat else prompt)
    context.clear()
    context.read(tokens)
    empty, text = [], b""
    for seed in reversed(seeds):
        sampler = context.sampler(seed)
        for token in tokens:
            engine.llama_sampler_accept(sampler, token)
        token = engine.llama_sampler_sample(sampler, context.handle, -1)
        empty.append(bool(engine.llama_vocab_is_eog(model.vocab, token)))
    piece = ctypes.create_string_buffer(256)
    for _ in range(min(16, engine.llama_n_ctx_seq(context.handle) - len(tokens))):
        if engine.llama_vocab_is_eog(model.vocab, token):
            break
        length = engine.llama_token_to_piece(model.vocab, token, piece, len(piece), 0, False)
        text += piece.raw[:length]
        context.read([token])
        token = engine.llama_sampler_sample(sampler, context.handle, -1)
    return {"empty": empty, "text": text.decode("utf-8", "replace")}


class Worker:
    def __init__(self, plan: LlamaPlan, result_file: Path) -> None:
        self.plan, self.result_file = plan, result_file
        self.deadline = time.monotonic() + plan.budget_s
        self.result: dict[str, Any] = {"items": {}}
        self.context: Context | None = None

    def save(self, progress: str | None = None) -> None:
        self.result_file.with_suffix(".tmp").write_text(json.dumps(self.result | {"progress": progress}))
        self.result_file.with_suffix(".tmp").replace(self.result_file)

    def loaded(self, settings: Settings) -> Context:
        old = self.context
        if old and old.settings == settings:
            return old
        keeps_model = old and old.settings.gpu_layers == settings.gpu_layers
        if old:
            old.close()
            if not keeps_model:
                engine.llama_model_free(old.model.handle)
        self.save("Loading the model")
        started = time.perf_counter()
        model = old.model if old and keeps_model else Model(self.plan.model, settings)
        self.context = context = Context(model, settings)
        context.read([0, 0])  # a logged load time includes this first touch of the weights
        self.result.setdefault("load_ms", (time.perf_counter() - started) * 1000)
        self.result |= model.sizes()
        context.deadline = self.deadline
        return context

    def inspect(self) -> None:
        from llama_cpp._ggml import libggml

        libggml.ggml_commit.restype = ctypes.c_char_p
        self.result["engine"] = f"llama-cpp-python {engine.__version__} (llama.cpp {libggml.ggml_commit().decode()})"
        self.result["gpu_kind"] = "metal" if sys.platform == "darwin" else "cuda"
        self.result["has_gpu"] = bool(engine.llama_supports_gpu_offload())
        self.save()
        if self.plan.model:
            self.result |= Model(self.plan.model, merged(), vocab_only=True).sizes()

    def logits(self, plan: LogitsPlan) -> None:
        context, inputs = self.loaded(plan.settings), plan.inputs
        model, values = context.model, dict(vars(inputs))
        if not all(0 <= token < model.n_vocab for token in (*inputs.prefill_token_ids, inputs.decode_token_id)):
            raise Failed("a token id is outside the model's vocabulary")
        context.clear()
        context.read(inputs.prefill_token_ids)
        values["prefill_last_logits"] = context.logits()
        context.read([inputs.decode_token_id])
        values["decode_logits"] = context.logits()
        for name, key in (("bos", "bos"), ("eos", "eos"), ("pad", "padding")):
            values[f"{name}_token_id"] = getattr(engine, f"llama_vocab_{name}")(model.vocab)
            values[f"declared_{name}_token_id"] = int(model.metadata(f"tokenizer.ggml.{key}_token_id") or -1)
        has_vocabulary = bool(engine.llama_vocab_type(model.vocab))
        file_type = model.metadata("general.file_type")
        self.result["logits"] = values | {
            "model_type": model.metadata("general.architecture"),
            "file_type": file_type and int(file_type),
            "tokenizer_model": model.metadata("tokenizer.ggml.model"),
            "vocab_size": model.n_vocab,
            "eog_token_ids": [token for token in range(model.n_vocab) if engine.llama_vocab_is_eog(model.vocab, token)],
            "smoke_token_ids": model.tokenize(inputs.smoke_text, add_start=False) if has_vocabulary else [],
        }

    def replay(self) -> None:
        plan, items = self.plan, self.plan.items
        context = self.loaded(merged(plan.settings, items[0].settings))
        if plan.prompt is not None:
            self.save("Sampling the first token")
            self.result["prompt_tokens"] = len(context.model.tokenize(plan.prompt))
            if plan.seeds:
                self.result["output"] = first_tokens(context, plan.prompt, plan.seeds)
        for item in items:
            context = self.loaded(merged(plan.settings, item.settings))
            self.save(item.name)
            short = Record(depth=0, prompt_tokens=min(item.prompt_tokens, 16), decodes=min(item.decodes, 2))
            time_item(context, merged(item, short))
            self.result["items"][item.name] = time_item(context, item)


def leave_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def main(plan_file: Path, result_file: Path) -> int:
    plan = json.loads(plan_file.read_text(), object_hook=lambda values: Record(**values))
    if parent := os.environ.get("LOGSCOPE_PARENT"):
        threading.Thread(target=leave_with_parent, args=(int(parent),), daemon=True).start()
    engine.llama_log_set(engine.llama_log_callback(), None)  # the engine's own logger
    engine.llama_backend_init()
    print(engine.llama_print_system_info().decode(), file=sys.stderr, flush=True)
    worker = Worker(plan, result_file)
    try:
        {"inspect": worker.inspect, "logits": lambda: worker.logits(plan), "replay": worker.replay}[plan.task]()
    except OutOfTime:
        pass
    except Failed as error:
        print(f"\nworker: {error}", file=sys.stderr)
        return 1
    finally:
        worker.save()
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2])))
