"""An SGLang server and its ranks."""

import re
from collections.abc import Mapping

from logscope.diagnose import releases
from logscope.diagnose.observations import Seen
from logscope.families.serving import settings as reprs
from logscope.families.serving.load import named_figures
from logscope.families.serving.run import ServingRun
from logscope.families.serving.startup import CAPTURE, LAUNCH, LOAD
from logscope.families.serving.tables import LoadSample
from logscope.families.sglang.program import PROGRAM
from logscope.runs.handlers import Reply, on
from logscope.runs.open_run import OpenRun
from logscope.tables.core import Run
from logscope.tables.define import assign

CONNECT, DRAFT, POOL, WARM_UP = "distributed", "load_draft", "memory_pool", "warm_up"
_COLUMNS = {
    "context_length": "n_ctx",
    "tp_size": "tensor_parallel",
    "pp_size": "pipeline_parallel",
    "dp_size": "data_parallel",
    "mem_fraction_static": "memory_fraction",
    "max_running_requests": "max_running",
    "dtype": "dtype",
    "quantization": "quantization",
    "kv_cache_dtype": "kv_cache_dtype",
    "disable_cuda_graph": "eager",
    "speculative_algorithm": "speculative",
}
_REQUEST_COLUMNS = {
    "prompt_tokens": "input_tokens",
    "cached_tokens": "cached_tokens",
    "completion_tokens": "output_tokens",
}
_POOLS = ("token usage", "mamba usage")
_DEVICE_WORDS = ("cuda", "cpu", "npu", "xpu", "target")


class SglangRun(ServingRun):
    engine = PROGRAM

    def __init__(self, row: Run, previous: OpenRun | None) -> None:
        super().__init__(row, previous)
        self.has_limits = self.logs_a_dict = False
        self.last_retraction = ""  # since the last load sample
        self.new_tokens = self.cached_tokens = 0  # since the last load sample
        self.fullest: LoadSample | None = None  # the prefill batch with the longest queue since then

    @property
    def version(self) -> str | None:
        """SGLang logs none, but the names of its settings show its age, and so does logging them as a dict."""
        flags = releases.names("sglang", "flags")
        if self.logs_a_dict or "disable_decode_cuda_graph" in self.arguments:
            return flags.versions[-1]
        older = flags.versions.index(flags.having("--disable-decode-cuda-graph")[0]) - 1
        return flags.versions[older] if "disable_cuda_graph" in self.arguments else None

    @on("sglang_arguments")
    def on_arguments(self, settings: str, text: str) -> Reply | None:
        if self.is_over or self.startup.current not in (None, LAUNCH):
            return Reply.NEXT_RUN
        if not self.arguments:
            # The lines above it are vLLM's or a library's, whose times have no year.
            self.row.started_at = self.at
            self.launched()
        self.arguments, self.logs_a_dict = reprs.parsed(settings), "server_args={" in text
        self.set(eager=self.arguments.get("disable_decode_cuda_graph") or None)
        self.name_model(self.arguments.get("model_path"))
        self.set(**{column: self.arguments.get(name) for name, column in _COLUMNS.items()})
        return None

    @on("sglang_connecting")
    def on_connecting(self) -> None:
        self.begin(CONNECT)
        self.waits.begin("peer")

    @on("sglang_connected")
    def on_connected(self, seconds: float | None) -> None:
        self.end(CONNECT, seconds)

    @on("sglang_loading")
    def on_loading(self) -> None:
        self.begin(DRAFT if self.config.speculative and self.config.architecture else LOAD)

    @on("sglang_loaded")
    def on_loaded(self, architecture: str, gib: float | None, seconds: float | None) -> None:
        """A fast rank may begin on the draft model while a slow one still reads the main one."""
        is_other = self.config.architecture not in (None, architecture)
        is_smaller = bool(gib and self.config.weights_gib and gib < 0.8 * self.config.weights_gib)
        if is_other or (is_smaller and DRAFT in self.startup.phases):
            self.end(DRAFT, seconds)
        else:
            self.set(architecture=architecture, weights_gib=gib)
            self.end(LOAD, seconds)

    @on("sglang_pool")
    def on_pool(self, tokens: int | None) -> None:
        if not self.has_limits and tokens:  # a sliding window has a second, smaller pool
            self.config.kv_cache_tokens = max(tokens, self.config.kv_cache_tokens or 0)
        self.startup.begin(POOL, self.line, self.startup.last_s)
        self.end(POOL)

    @on("sglang_capturing")
    def on_capturing(self) -> None:
        self.begin(CAPTURE)

    @on("sglang_captured")
    def on_captured(self, graph: str | None, seconds: float | None) -> None:
        words = [word for word in re.split(r"[ _-]", (graph or "").lower()) if word and word not in _DEVICE_WORDS]
        self.step(CAPTURE, "_".join([*(words or ["decode"]), "graphs"]), seconds)
        if phase := self.startup.phases.get(CAPTURE):
            phase.end_line = self.line
            self.end(CAPTURE, sum(step.seconds for step in phase.steps.values()))

    @on("sglang_limits")
    def on_limits(self, tokens: int, settings: str) -> None:
        if self.startup.current == CAPTURE and self.startup.phases[CAPTURE].end_line is None:
            self.end(CAPTURE)  # older versions log no end
        if not self.has_limits:
            self.has_limits, self.cache_line = True, self.line
            values = reprs.parsed(settings)
            limits = {"n_ctx": values.get("context_len"), "max_running": values.get("max_running_requests")}
            assign(self.config, limits | {"kv_cache_tokens": tokens})
        self.went_on(Seen.READY)
        if self.arguments.get("node_rank"):  # only the first node has a server
            self.ready()

    @on("sglang_timings")
    def on_timings(self, settings: str) -> None:
        seconds = reprs.parsed(settings).get("kv_cache_allocation")
        if POOL in self.startup.phases and isinstance(seconds, float):
            self.startup.phases[POOL].logged_s = seconds

    @on("uvicorn_ready")
    def on_uvicorn_ready(self) -> None:
        self.is_server = True
        if self.startup.phases:
            self.begin(WARM_UP)

    @on("sglang_ready", "sglang_node_ready")
    def on_ready(self) -> None:
        if self.startup.current == WARM_UP:
            self.end(WARM_UP)
        self.startup.saw(self.now_s)
        self.is_server = True
        self.listens()
        self.ready()

    def is_warming_up(self) -> bool:
        """The warm-up sends one request to each engine."""
        return self.startup.current == WARM_UP and self.requests.count <= 1 + (self.config.data_parallel or 1)

    def _sample(self, named: Mapping[str, float]) -> LoadSample:
        """A hybrid model has several pools, and the fullest is the limit."""
        sample = LoadSample(self.id, self.line, logged_at=self.at)
        values = {
            "running": named.get("#running-req"),
            "waiting": named.get("#queue-req"),
            "kv_used": max((value for name, value in named.items() if name.endswith(_POOLS)), default=None),
            "output_tokens_per_s": named.get("gen throughput (token/s)"),
        }
        assign(sample, values)
        return sample

    @on("sglang_prefill")
    def on_prefill(self, tokens: int, cached: int, prefill_figures: str) -> None:
        self.new_tokens, self.cached_tokens = self.new_tokens + tokens, self.cached_tokens + cached
        sample = self._sample(named_figures(prefill_figures))
        if self.arguments.get("disaggregation_mode") == "prefill":  # it logs no other batch
            self._add(sample)
        elif (sample.waiting or 0) > ((self.fullest and self.fullest.waiting) or 0):
            self.fullest = sample

    @on("sglang_load")
    def on_load(self, figures: str) -> Reply | None:
        if self.has_died_at_start:
            return Reply.NEXT_RUN
        sample = self._sample(named := named_figures(figures))
        if self.fullest:
            sample.waiting = max(sample.waiting or 0, self.fullest.waiting or 0)
        self._count_drafts(named, sample.running or 1)
        self._add(sample)
        return None

    def _add(self, sample: LoadSample) -> None:
        prompt_tokens = self.new_tokens + self.cached_tokens
        sample.cache_hit_rate = self.cached_tokens / prompt_tokens if prompt_tokens > 0 else None
        self.new_tokens, self.cached_tokens, self.last_retraction, self.fullest = 0, 0, "", None
        self.sampled(sample)

    def _count_drafts(self, named: Mapping[str, float], running: int) -> None:
        """The accepted length includes the one token that the main model makes by itself."""
        length = named.get("accept len")
        steps, tokens = (self.arguments.get(f"speculative_num_{name}") for name in ("steps", "draft_tokens"))
        # A drafter that makes a whole block at once takes one step.
        depth = tokens - 1 if steps in (None, 1) and isinstance(tokens, int) else steps
        if length and isinstance(depth, int) and depth > 0:
            self.load.add_drafts(self.line, running * min(max(0, length - 1), depth), running * depth, length)
        elif "accept rate" in named:
            self.load.add_drafts(self.line, running * named["accept rate"], running, length)

    @on("sglang_retracted")
    def on_retracted(self, text: str, count: int) -> None:
        """Every rank logs it."""
        if text != self.last_retraction:
            self.load.preempted.add(self.line, max(1, count))
        self.last_retraction = text

    @on("sglang_truncated")
    def on_truncated(self) -> None:
        self.load.truncated.add(self.line)

    @on("sglang_request_began")
    def on_request_began(self, request: str) -> None:
        if not request.startswith("HEALTH_CHECK"):
            self.traffic.shows_ends = True
            self.traffic.began(request, is_accepted=False)

    @on("sglang_request_finished")
    def on_request_finished(self, request: str, settings: str) -> None:
        figures = reprs.parsed(settings)
        outcome = "cancelled" if "'abort'" in str(figures.get("finish_reason")) else "ok"
        if row := self.traffic.ended(request, outcome):
            assign(row, {column: figures.get(name) for name, column in _REQUEST_COLUMNS.items()})
            if isinstance(seconds := figures.get("e2e_latency"), float):
                row.total_ms = 1000 * seconds
                row.end_s = None if row.start_s is None else row.start_s + seconds

    @on("sglang_bench_arguments")
    def on_bench_arguments(self, settings: str) -> None:
        self.on_load_test_arguments(settings)

    @on("sglang_frame")
    def on_own_frame(self, module: str, function: str) -> None:
        self.traced(module, function)

    def close(self) -> None:
        if self.fullest and not self.load.samples:
            self._add(self.fullest)
        super().close()
