"""Carry out a pipeline plan with torch: python worker.py PLAN RESULT.

It needs only torch and transformers, so it can be copied to a GPU machine. It never loads pickles or remote code.
"""

from __future__ import annotations

import copy
import gc
import inspect
import json
import math
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from logscope.replay.pipeline.plans import Done, Job, PipelinePlan, Serving

STARTED = time.monotonic()

import torch  # noqa: E402 - the import is part of the budget, and of a cold start
from huggingface_hub import snapshot_download  # noqa: E402
from safetensors import safe_open  # noqa: E402
from safetensors.torch import save_file  # noqa: E402
from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache  # noqa: E402

MOST_PROXY_LAYERS, MOST_PASSES = 4, 3
PROXY_BYTES = 4e9
TWIN_BYTES_PER_BUDGET_S = {"cpu": 1e7, "cuda": 2e8}
SHORT_PROMPT, SHORT_STEPS = 128, 4


class Record(SimpleNamespace):
    """Stands in for logscope's dataclasses: a field that the JSON leaves out is None."""

    def __getattr__(self, name: str) -> Any:
        return None


records = json.JSONDecoder(object_hook=lambda values: Record(**values)).decode


def now(device: str) -> float:
    if device == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def weights_of(config: Any) -> dict[str, torch.Size]:
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    return {name: weight.shape for name, weight in model.named_parameters()}


def count_of(config: Any) -> int:
    return sum(math.prod(shape) for shape in weights_of(config).values())


def cache_values(config: Any, plan: PipelinePlan) -> int:
    """Keys and values of the plan's largest batch, at full length."""
    heads, s = config.num_attention_heads, plan.serving
    head = getattr(config, "head_dim", None) or config.hidden_size // heads
    rows = s.best_of * max([1, *(point.batch_size for job in plan.jobs for point in job.points or ())])
    width = head * (getattr(config, "num_key_value_heads", None) or heads)
    return int(2 * config.num_hidden_layers * width * rows * (s.max_input_tokens + s.max_output_tokens))


def with_layers(config: Any, layers: int) -> Any:
    smaller = copy.deepcopy(config)
    # A lookup costs nothing, so the embedding can share the output's memory.
    smaller.num_hidden_layers, smaller.tie_word_embeddings = layers, True
    if getattr(config, "layer_types", None):
        smaller.layer_types = config.layer_types[:layers]
    return smaller


def write_twin(config: Any, folder: Path) -> None:
    """Random bf16 weights, one tensor to a file so that memory stays small."""
    pool, index = (torch.randn(1_000_003) * 0.02).bfloat16(), {}
    for number, (name, shape) in enumerate(weights_of(config).items()):
        size = math.prod(shape)
        weight = torch.ones(size).bfloat16() if len(shape) == 1 else pool.repeat(size // len(pool) + 1)[:size]
        index[name] = f"model-{number:05d}.safetensors"
        save_file({name: weight.view(shape)}, folder / index[name], {"format": "pt"})
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": index}))
    config.save_pretrained(folder)


class Server:
    """Answers as the platform does: read each prompt once, then sample `best_of` answers from its cache."""

    def __init__(self, folder: str, device: str, serving: Serving) -> None:
        dtype = dtype_for(device)
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, use_safetensors=True, trust_remote_code=False)
        self.model, self.device, self.serving = model.to(device).eval(), device, serving
        self.layers: int = self.model.config.num_hidden_layers
        # transformers renamed this argument, and ignores the name that it does not know.
        self.cache_as = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    def forward(self, tokens: torch.Tensor, cache: Any) -> Any:
        return self.model(tokens, use_cache=True, logits_to_keep=1, **{self.cache_as: cache}).logits[:, -1].float()

    def prefill(self, batch: int, length: int) -> tuple[Any, Any]:
        cache = DynamicCache()
        tokens = torch.randint(self.model.config.vocab_size, (batch, length), device=self.device)
        return self.forward(tokens, cache), cache

    def sample(self, logits: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
        s = self.serving
        if s.frequency_penalty or s.presence_penalty:
            logits = logits - s.frequency_penalty * counts - s.presence_penalty * (counts > 0)
        kept = 1 if s.temperature <= 0 else s.top_k if 0 < s.top_k < logits.shape[-1] else logits.shape[-1]
        values, tokens = logits.topk(kept)
        chances = (values / max(s.temperature, 1e-6)).softmax(-1)
        is_cut = (chances.cumsum(-1) - chances > s.top_p) | (chances < s.min_p * chances[:, :1])
        is_cut[:, 0] = False
        chosen = tokens.gather(-1, torch.multinomial(chances.masked_fill(is_cut, 0), 1))
        counts.scatter_add_(-1, chosen, torch.ones_like(chosen, dtype=counts.dtype))
        return chosen

    def generate(self, logits: torch.Tensor, cache: Any, steps: int) -> None:
        tokens = self.sample(logits, counts := torch.zeros_like(logits))
        for _ in range(steps):
            tokens = self.sample(self.forward(tokens, cache), counts)

    @torch.inference_mode()
    def answer(self, batch: int) -> float:
        started, copies = now(self.device), self.serving.best_of
        logits, cache = self.prefill(batch, self.serving.max_input_tokens)
        cache.batch_repeat_interleave(copies)
        self.generate(logits.repeat_interleave(copies, 0), cache, self.serving.max_output_tokens - 1)
        return now(self.device) - started

    @torch.inference_mode()
    def estimate(self, batch: int, all_layers: int, prompt_tokens: int) -> float:
        """The same from fewer layers and tokens. The layers are timed apart from the head and the sampler."""
        s, deeper = self.serving, all_layers / self.layers
        length, rows = min(prompt_tokens, s.max_input_tokens), batch * s.best_of
        (logits, cache), inside, outside = self.split(lambda: self.prefill(1, length))
        total = batch * (inside * deeper * s.max_input_tokens / length + outside)
        depth = s.max_input_tokens + s.max_output_tokens // 2  # attention's cost grows evenly, so take the middle
        for layer in cache.layers:
            grown = (x.repeat(rows, 1, depth // length + 1, 1)[:, :, :depth] for x in (layer.keys, layer.values))
            layer.keys, layer.values = (x.contiguous() for x in grown)
        logits = logits.repeat(rows, 1)
        self.generate(logits, cache, 1)
        _, inside, outside = self.split(lambda: self.generate(logits, cache, SHORT_STEPS))
        return float(total + (inside * deeper + outside) * (s.max_output_tokens - 1) / SHORT_STEPS)

    def split(self, work: Callable[[], Any]) -> tuple[Any, float, float]:
        stack = next(m for m in self.model.modules() if isinstance(m, torch.nn.ModuleList) and len(m) == self.layers)
        marks: list[float] = []
        hooks = [
            stack[0].register_forward_pre_hook(lambda *_: marks.append(-now(self.device))),
            stack[-1].register_forward_hook(lambda *_: marks.append(now(self.device))),
        ]
        started, value = now(self.device), work()
        elapsed = now(self.device) - started
        for hook in hooks:
            hook.remove()
        return value, sum(marks), elapsed - sum(marks)


def dtype_for(device: str) -> torch.dtype:
    """Without hardware for it, bf16 is many times slower."""
    if device == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if re.search(r"\b(avx512_|amx_)bf16\b", system_file("cpuinfo")) else torch.float32


def system_file(name: str) -> str:
    return Path("/proc", name).read_text() if Path("/proc", name).exists() else ""


def quantized(weight: torch.Tensor, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Symmetric int8 with one scale for each row."""
    rows = weight.flatten(1)
    values, scales = torch.empty(rows.shape, dtype=torch.int8), torch.empty(len(rows), 1)
    step = max(1, (1 << 22) // rows.shape[1])
    for at in range(0, len(rows), step):
        part = rows[at : at + step].to(device, torch.float32)
        scale = part.abs().amax(1, keepdim=True).clamp_min(1e-12) / 127
        values[at : at + step], scales[at : at + step] = (part / scale).round().to(torch.int8), scale
    return values.view(weight.shape), scales


def quantize_folder(folder: str, target: Path, device: str) -> Record:
    """Load, quantise and save tensor by tensor, timing each."""
    took = Record(load_s=0.0, quantize_s=0.0, save_s=0.0, tensors=[])
    for file in sorted(Path(folder).glob("*.safetensors")):
        with safe_open(file, "pt") as tensors:
            for name in tensors.keys():  # noqa: SIM118 - not a dict
                started = now(device)
                parts = {name: (weight := tensors.get_tensor(name).clone())}
                loaded = now(device)
                if weight.dim() > 1:
                    parts[name], parts[f"{name}.scale"] = quantized(weight, device)
                converted = now(device)
                save_file(parts, target / "quantized.safetensors")
                took.load_s += loaded - started
                took.quantize_s += converted - loaded
                took.save_s += now(device) - converted
                took.tensors.append([weight.numel(), converted - started])
    return took


class Worker:
    def __init__(self, plan_text: str, result_file: Path, scratch: Path) -> None:
        self.plan: PipelinePlan = records(plan_text)
        self.result_file, self.scratch = result_file, scratch
        self.deadline = self.share_ends = STARTED + self.plan.budget_s
        self.device = "cuda" if self.plan.device != "cpu" and torch.cuda.is_available() else "cpu"
        self.result = Record(plan=json.loads(plan_text), device=self.device, jobs={})
        self.server: Server | None = None

    def save(self, progress: str | None = None) -> None:
        if self.device == "cuda":
            self.result.peak_gpu_mib = torch.cuda.max_memory_allocated() >> 20
        draft = self.result_file.with_name(self.result_file.name + ".tmp")
        draft.write_text(json.dumps(vars(self.result) | {"progress": progress}, default=vars))
        draft.replace(self.result_file)

    def usable_bytes(self) -> float:
        free = re.search(r"MemAvailable: *(\d+)", system_file("meminfo"))
        host = int(free[1]) * 1024 if free else os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2
        host = min(host, (self.plan.memory_mib or math.inf) * 2**20)
        # On its way to a GPU the model passes through RAM, but its cache does not.
        return float(min(0.75 * torch.cuda.mem_get_info()[0], 0.7 * host) if self.device == "cuda" else 0.5 * host)

    def fitted(self, config: Any) -> Any:
        """The config itself, or a proxy with fewer layers, as memory, the disk and the budget allow."""
        plan, usable, all_layers = self.plan, self.usable_bytes(), config.num_hidden_layers
        disk, twin = 0.9 * shutil.disk_usage(self.scratch).free, 2 * count_of(config)

        def held(built: Any) -> int:
            return int((count_of(built) + cache_values(built, plan)) * dtype_for(self.device).itemsize)

        can_be_written = twin < min(disk, TWIN_BYTES_PER_BUDGET_S[self.device] * plan.budget_s)
        layers = min(plan.proxy_layers or all_layers, all_layers)
        if layers == all_layers and held(config) < usable and (plan.model or can_be_written):
            return config
        if not plan.proxy_layers:
            options = range(min(MOST_PROXY_LAYERS, all_layers), 0, -1)
            layers = next((n for n in options if held(with_layers(config, n)) < min(PROXY_BYTES, usable, disk)), 1)
        proxy = with_layers(config, layers)
        if held(proxy) > 2 * usable:
            raise MemoryError(f"even {layers} of its layers do not fit")
        if 2 * count_of(proxy) > disk:
            raise OSError(f"even {layers} of its layers do not fit on the disk of {self.scratch}")
        return proxy

    def prepare(self) -> None:
        cpu, source = re.search(r"model name\s*: (.*)", system_file("cpuinfo")), self.plan.model
        self.result.machine = Record(
            system=f"{platform.system()} {platform.machine()}",
            cpu=cpu[1] if cpu else platform.processor(),
            cores=torch.get_num_threads(),
            gpu=torch.cuda.get_device_name() if self.device == "cuda" else None,
            engine=f"torch {torch.__version__}, transformers {version('transformers')}, {dtype_for(self.device)}",
        )
        if source:
            config = AutoConfig.from_pretrained(source, trust_remote_code=False)
        else:
            config = AutoConfig.for_model(**self.result.plan["model_config"])
        built, self.all_layers = self.fitted(config), config.num_hidden_layers
        self.scale = count_of(config) / count_of(built)
        sizes = {"parameters": count_of(config), "tensors": len(weights_of(config)), "all_layers": self.all_layers}
        self.result.model = Record(**sizes, layers=built.num_hidden_layers, is_whole=built is config)
        if not source or built is not config:
            self.save(f"Writing {built.num_hidden_layers} of {self.all_layers} layers of random weights")
            source = tempfile.mkdtemp(dir=self.scratch)
            write_twin(built, Path(source))
        elif not Path(source).is_dir():
            self.save(f"Fetching {source}")
            source = snapshot_download(source, allow_patterns=["*.safetensors", "*.safetensors.*.json", "config.json"])
            if not list(Path(source).glob("*.safetensors")):
                raise ValueError("it has no .safetensors files, and pickled weights are never loaded")
        self.folder: str = source

    def repeat(self, label: str, samples: list[Any], work: Callable[[], Any], count: int | None = None) -> None:
        """At least once, and again while the job's share of the budget lasts."""
        for number in range(count := count or min(MOST_PASSES, self.plan.repeats)):
            self.save(f"{label}: {number + 1} of {count}")
            started = time.monotonic()
            samples.append(work())
            if 2 * time.monotonic() - started > self.share_ends:
                break

    def quantize(self, job: Job, out: Done) -> None:
        out.scale = self.scale
        self.repeat(job.name, out.samples, lambda: quantize_folder(self.folder, self.scratch, self.device))

    def deploy(self, job: Job, out: Done) -> None:
        def cold_start() -> float:
            arguments, started = json.dumps([self.folder, self.device, vars(self.plan.serving)]), time.time()
            done = subprocess.run([sys.executable, __file__, "--cold-start", arguments], capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(done.stderr.strip().rpartition("\n")[2] or "the process was killed")
            ready, answered = json.loads(done.stdout.splitlines()[-1])
            return float(ready - started + (answered - ready) * self.scale)

        self.server = None
        if self.device == "cuda":  # the new process needs the memory that this one's model had
            gc.collect()
            torch.cuda.empty_cache()
        self.repeat(job.name, out.samples, cold_start)

    def timer(self, label: str, out: Done, requests: int, estimates: int) -> Callable[[int], float]:
        """Real requests where they fit the share, else estimates with as long a prompt as fits."""
        self.save(f"{label}: warming up")
        server = self.server = self.server or Server(self.folder, self.device, self.plan.serving)
        server.estimate(1, self.all_layers, 16)
        started, expected = time.monotonic(), server.estimate(1, self.all_layers, SHORT_PROMPT)
        took, left = time.monotonic() - started, self.share_ends - time.monotonic()
        out.is_estimate = not self.result.model.is_whole or expected * (requests + 1) > left
        if not out.is_estimate:
            server.answer(1)
            return server.answer
        affordable = SHORT_PROMPT * max(1, int(left / took / estimates / 2))
        out.prompt_tokens = tokens = min(self.plan.serving.max_input_tokens, affordable)
        return lambda batch: server.estimate(batch, self.all_layers, tokens)

    def stress(self, job: Job, out: Done) -> None:
        count = sum(map(len, job.rounds))
        latency = self.timer(job.name, out, count, count)
        self.repeat(f"{job.name}, request", out.samples, lambda: latency(1), count)

    def curve(self, job: Job, out: Done) -> None:
        sizes = [point.batch_size for point in job.points]
        latency, out.samples = self.timer(job.name, out, sum(sizes), len(sizes) * MOST_PASSES), {}

        def one_pass() -> None:
            for size in sizes:
                out.samples.setdefault(str(size), []).append(latency(size))
                self.save(f"{job.name}: batch {size}")

        self.repeat(job.name, [], one_pass)

    def run(self) -> None:
        if self.plan.device == "cuda" and self.device != "cuda":
            self.result.refused = "--device cuda: torch sees no GPU. Check nvidia-smi, then pip install a CUDA torch."
            return
        try:
            self.prepare()
        except (MemoryError, torch.OutOfMemoryError) as error:
            self.result.error = f"Out of memory: {error}"
            return
        except Exception as error:  # transformers has no narrower class for a model that it cannot take
            self.result.refused = f"{self.plan.model or 'the model config'}: {str(error).strip().splitlines()[0]}"
            return
        jobs = [job for job in self.plan.jobs if job.kind != "command"]
        for number, job in enumerate(jobs):
            self.share_ends = time.monotonic() + (self.deadline - time.monotonic()) / (len(jobs) - number)
            if time.monotonic() < self.deadline:
                out = self.result.jobs.setdefault(job.name, Record(samples=[]))
                try:
                    getattr(self, job.kind)(job, out)
                except Exception as error:  # a stage's failure is a result
                    out.error = f"{type(error).__name__}: {error}"[:400]


def leave_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def cold_start(folder: str, device: str, serving: Any) -> None:
    ready, serving.max_input_tokens, serving.max_output_tokens, serving.best_of = time.time(), 16, 1, 1
    Server(folder, device, serving).answer(1)
    print(json.dumps([ready, time.time()]))


def main(plan_file: str, result_file: str) -> None:
    plan = records(text := Path(plan_file).read_text())
    if plan.mode not in ("model", "twin", "proxy") or not plan.serving:
        sys.exit(f"{plan_file}: not a plan for this worker. {plan.not_replayable or ''}")
    if parent := os.environ.get("LOGSCOPE_PARENT"):
        threading.Thread(target=leave_with_parent, args=(int(parent),), daemon=True).start()
    with tempfile.TemporaryDirectory() as scratch, suppress(KeyboardInterrupt):
        worker = Worker(text, Path(result_file), Path(scratch))
        worker.run()
    worker.save()
    sys.exit(worker.result.refused)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    cold_start(*records(sys.argv[2])) if sys.argv[1] == "--cold-start" else main(*sys.argv[1:])
