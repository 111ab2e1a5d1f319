"""A vLLM process and its workers."""

import re
from collections.abc import Mapping
from typing import Any

from logscope.diagnose.findings import quote
from logscope.diagnose.incidents import Incident
from logscope.diagnose.observations import Seen
from logscope.diagnose.releases import order
from logscope.diagnose.rules import End, Rule
from logscope.families.serving import settings as reprs
from logscope.families.serving.load import named_figures
from logscope.families.serving.run import ServingRun
from logscope.families.serving.startup import CAPTURE, LAUNCH, LOAD
from logscope.families.serving.tables import LoadSample
from logscope.families.vllm.program import PROGRAM
from logscope.runs.handlers import Reply, on
from logscope.runs.open_run import OpenRun
from logscope.tables.core import Run
from logscope.tables.define import assign

INIT = "init_engine"
_COLUMNS = {
    "max_seq_len": "n_ctx",
    "tensor_parallel_size": "tensor_parallel",
    "pipeline_parallel_size": "pipeline_parallel",
    "data_parallel_size": "data_parallel",
    "gpu_memory_utilization": "memory_fraction",
    "max_num_seqs": "max_running",
    "dtype": "dtype",
    "quantization": "quantization",
    "kv_cache_dtype": "kv_cache_dtype",
    "enforce_eager": "eager",
}
_DRAFTER = re.compile(r"(?:method|model)'?[=:] ?'([^']+)'")
_EVEN_ARCHITECTURES = re.compile(r"(Llama|OPT|Qwen2|Qwen3|Qwen3Moe|DeepseekV[23])ForCausalLM")
_FIRST_HYBRID_VERSION = (0, 9, 1)
_FIRST_TIMED_INIT = (0, 6, 5)
_RANDOM_NAME = re.compile(r"[0-9a-f]{16,}")


def _client_request(name: str) -> str:
    """Each prompt and each choice of one request is an engine's request, named by adding to the same random name."""
    return found[0] if (found := _RANDOM_NAME.search(name)) else name


def script_ended(incident: Incident, end: End) -> bool:
    """The engine vanishes after a script's work succeeded, as it does when the script ends."""
    return end.has_succeeded and not end.is_server and incident.root.rule.name == "engine_vanished"


class VllmRun(ServingRun):
    engine = PROGRAM

    @property
    def usual_memory_fraction(self) -> float:
        takes_all = order(self.config.version or "0") >= (0, 36) and self.config.platform != "cpu"
        return 1.0 if takes_all else 0.9

    own_rules = (*ServingRun.own_rules, Rule(script_ended, (Seen.END,)))

    def __init__(self, row: Run, previous: OpenRun | None) -> None:
        super().__init__(row, previous)
        self.has_config = self.has_drafter = False
        self.engine_line = 0  # where the engine became ready
        self.compile_step = "compile"
        self.traced_s = self.graphs_s = 0.0

    @property
    def is_starting(self) -> bool:
        return super().is_starting and (self.is_server or not self.engine_line)

    def _older_than(self, version: tuple[int, ...]) -> bool:
        """A build from source reports version 0.1, which says nothing of its age."""
        own = tuple(map(int, re.findall(r"[0-9]{1,9}", self.config.version or "")[:3]))
        return (0, 2) <= own < version

    def _front_line(self) -> Reply | None:
        if self.is_over or self.startup.current not in (None, LAUNCH):
            return Reply.NEXT_RUN
        self.launched()
        return None

    @on("vllm_version")
    def on_version(self, version: str, model: str | None) -> Reply | None:
        if self._front_line():
            return Reply.NEXT_RUN
        self.is_server = True
        self.set(version=version)
        self.name_model(model)
        return None

    @on("vllm_banner_model")
    def on_banner_model(self, model: str) -> None:
        self.name_model(model)

    @on("vllm_arguments")
    def on_arguments(self, settings: str | None, server_settings: str | None) -> Reply | None:
        if self._front_line():
            return Reply.NEXT_RUN
        self.arguments = reprs.parsed(settings or server_settings or "")
        self.name_model(self.arguments.get("model_tag") or self.arguments.get("model"))
        self._configure(self.arguments, overwrite=False)
        return None

    @on("vllm_config")
    def on_config(self, version: str | None, settings: str) -> Reply | None:
        """Each data-parallel engine prints this line, and Ray may show another worker's much later."""
        values = reprs.parsed(settings)
        if self.has_config and settings.endswith("across cluster]"):
            return None
        is_sibling = (self.config.data_parallel or 1) > 1 and not self.is_ready
        if not is_sibling and (self.is_over or self.engine_line or self._is_other_model(values)):
            return Reply.NEXT_RUN
        self.launched()
        self.has_config = True
        self.set(version=version)
        self.row.model = values.get("model") if isinstance(values.get("model"), str) else self.row.model
        self._configure(values, overwrite=True)
        self.arguments = values | self.arguments
        return None

    def _is_other_model(self, values: Mapping[str, Any]) -> bool:
        return self.has_config and values.get("model") != self.row.model

    @on("vllm_dumped_config")
    def on_dumped_config(self, version: str, settings: str) -> None:
        values = reprs.parsed(settings)
        self.set(version=version)
        self.name_model(values.get("model"))
        self._configure(values, overwrite=False)

    def _configure(self, values: Mapping[str, Any], *, overwrite: bool) -> None:
        assign(self.config, {column: values.get(name) for name, column in _COLUMNS.items()}, overwrite=overwrite)
        if drafter := _DRAFTER.search(str(values.get("speculative_config"))):
            self.set(speculative=drafter[1])

    @on("cpu_cache")
    def on_cpu_cache(self) -> None:
        self.set(platform="cpu")

    @on("platform_detected")
    def on_platform(self, platform: str | None) -> None:
        self.set(platform=platform)
        if not self.startup.phases and not self.is_over:
            self.launched()

    @on("vllm_architecture")
    def on_architecture(self, architecture: str) -> None:
        self.set(architecture=architecture)

    @on("vllm_context")
    def on_context(self, tokens: int) -> None:
        self.set(n_ctx=tokens)

    @on("vllm_context_fitted")
    def on_context_fitted(self, tokens: int) -> None:
        self.config.n_ctx = tokens

    @on("vllm_loading")
    def on_loading(self, model: str | None) -> None:
        self.name_model(model)
        self.begin(LOAD)

    @on("vllm_loading_draft")
    def on_loading_draft(self) -> None:
        self.has_drafter = True

    @on("vllm_downloaded")
    def on_downloaded(self, seconds: float | None) -> None:
        self.step(LOAD, "draft_download" if self._is_at_draft else "download", seconds)

    @on("vllm_weights_read")
    def on_weights_read(self, seconds: float | None) -> None:
        self.step(LOAD, "draft_weights" if self._is_at_draft else "weights", seconds)

    @property
    def _is_at_draft(self) -> bool:
        """Whether these weights are the draft model's: there is one, and the main model's have been timed."""
        is_announced = self.has_drafter or bool(self.config.speculative and self.config.tensor_parallel == 1)
        return is_announced and self.startup.seconds(LOAD, "weights") > 0

    @on("vllm_loaded")
    def on_loaded(self, gib: float | None, seconds: float | None) -> None:
        self.set(weights_gib=gib)
        if seconds is None and LOAD not in self.startup.phases:
            self.startup.begin(LOAD, self.line, self.startup.last_s)  # the oldest versions do not announce it
        self.end(LOAD, seconds)
        self.begin(INIT)

    @on("vllm_compiling")
    def on_compiling(self, part: str) -> None:
        is_main = part == "backbone" or part.startswith("rank")
        step = (
            "compile"
            if is_main
            else "draft_compile"
            if self.config.speculative or self.has_drafter
            else "encoder_compile"
        )
        if step != self.compile_step:
            self.compile_step, self.traced_s, self.graphs_s = step, 0.0, 0.0

    @on("vllm_traced")
    def on_traced(self, seconds: float | None) -> None:
        self.traced_s = max(self.traced_s, seconds or 0)

    @on("vllm_graph_compiled", "vllm_graph_cached")
    def on_graph(self, rule: str, seconds: float | None) -> None:
        self.has_compiled |= rule == "vllm_graph_compiled"
        self.graphs_s = max(self.graphs_s, seconds or 0)

    @on("vllm_compiled")
    def on_compiled(self, seconds: float | None) -> None:
        """Older versions leave the loading of cached graphs out of their total."""
        self.step(INIT, self.compile_step, max(seconds or 0, self.traced_s + self.graphs_s))

    @on("vllm_first_pass")
    def on_first_pass(self, seconds: float | None) -> None:
        self.step(INIT, self.compile_step.replace("compile", "profiling"), seconds)
        if self.compile_step == "compile" and (self.config.speculative or self.has_drafter):
            self.on_compiling("draft")

    @on("vllm_profiled")
    def on_profiled(self, seconds: float | None) -> None:
        """Compiling happens inside the profiling run."""
        steps = self.startup.phases[INIT].steps if INIT in self.startup.phases else {}
        inside = sum(timed.seconds for name, timed in steps.items() if name not in ("profiling", CAPTURE))
        self.step(INIT, "profiling", (seconds or 0) - inside)

    @on("vllm_cache_size")
    def on_cache_size(self, grouped: str, context: str | None, concurrency: float | None) -> None:
        self.cache_line = self.cache_line or self.line
        self.set(kv_cache_tokens=int(grouped.replace(",", "")))
        if context:
            self.on_concurrency(context, concurrency)
        self.begin(INIT)

    @on("vllm_concurrency")
    def on_concurrency(self, context: str, concurrency: float | None) -> None:
        self.set(n_ctx=int(context.replace(",", "")), max_concurrency=concurrency)

    @on("vllm_cache_blocks")
    def on_cache_blocks(self, blocks: int) -> None:
        self.set(kv_cache_blocks=blocks)
        self.begin(INIT)
        if self.config.eager and self._older_than(_FIRST_TIMED_INIT):
            self.on_initialised(None)

    @on("vllm_captured")
    def on_captured(self, seconds: float | None) -> None:
        self.step(INIT, CAPTURE, seconds)
        if self._older_than(_FIRST_TIMED_INIT):
            self.on_initialised(None)

    @on("vllm_warmed")
    def on_warmed(self, seconds: float | None) -> None:
        self.step(INIT, "warm_up", seconds)

    @on("vllm_initialised")
    def on_initialised(self, seconds: float | None) -> None:
        self.end(INIT, seconds)
        self.engine_line = self.line
        if not self.is_server:
            self.went_on(Seen.READY)

    @on("vllm_server_starting")
    def on_server_starting(self) -> None:
        self.is_server = True
        self.startup.saw(self.now_s)

    @on("uvicorn_ready", "vllm_grpc_ready")
    def on_uvicorn_ready(self) -> None:
        self.is_server = True
        self.listens()
        self.ready()

    @on("vllm_load")
    def on_load(self, engine: str | None, prompt_rate: float | None, rate: float | None, figures: str) -> Reply | None:
        if self.has_died_at_start:
            return Reply.NEXT_RUN
        named = named_figures(figures)
        usage = next((value for name, value in named.items() if name.endswith("KV cache usage")), None)
        hits = named.get("Prefix cache hit rate")
        sample = LoadSample(self.id, self.line, prompt_tokens_per_s=prompt_rate, output_tokens_per_s=rate)
        sample.logged_at = self.at
        values = {
            "running": named.get("Running"),
            "waiting": named.get("Waiting", named.get("Pending")),
            "kv_used": None if usage is None else round(usage / 100, 6),
            "cache_hit_rate": None if hits is None else round(hits / 100, 6),
            "engine": engine and engine.removeprefix("Engine "),
        }
        assign(sample, values)
        if preempted := int(named.get("Preemptions", 0)):
            self.load.preempted.add(self.line, preempted)
        self.sampled(sample)
        return None

    @on("vllm_drafts")
    def on_drafts(self, text: str, accepted: int, drafted: int, length: float | None) -> None:
        if text.startswith("Speculative"):  # V0 counts from the start
            self.load.accepted = self.load.drafted = 0
        self.load.add_drafts(self.line, accepted, drafted, length)

    @on("vllm_preempted")
    def on_preempted(self, total: int) -> None:
        self.load.preempted.add(self.line, max(0, total - self.load.preempted.count))

    @on("vllm_waiting")
    def on_waiting(self) -> None:
        self.silences.add(self.line)
        self.waits.begin("peer")

    @on("vllm_stats_disabled")
    def on_stats_disabled(self) -> None:
        self.load.disabled_line = self.line

    @on("vllm_request_began")
    def on_request_began(self, request: str | None, added: str | None) -> None:
        self.traffic.began(_client_request(request or added or ""), is_accepted=bool(added))

    @on("vllm_request_finished")
    def on_request_finished(self, request: str) -> None:
        self.traffic.ended(_client_request(request), "ok")

    @on("vllm_request_aborted")
    def on_request_aborted(self, requests: str) -> None:
        for request in requests.split(","):
            self.traffic.ended(_client_request(request), "cancelled")

    @on("vllm_request_failed")
    def on_request_failed(self, request: str, reason: str) -> None:
        outcome = "refused" if reason.startswith(("(bad request", "(input error")) else "failed"
        if row := self.traffic.ended(_client_request(request), outcome):
            row.error = row.error or quote(reason)

    @on("shutdown", "vllm_stopping")
    def on_stopping(self, text: str) -> None:
        """V0's workers are sent SIGTERM when their engine ends, also where it ends with an exception."""
        if self.engine_line or self.is_ready or "died, exit code" not in text:
            self.on_shutdown()

    @on("vllm_frame")
    def on_own_frame(self, module: str, function: str) -> None:
        self.is_script |= module == "entrypoints/llm.py"
        self.traced(module, function)

    def close(self) -> None:
        if self.engine_line and not self.is_server:
            self.is_ready = self.is_script = True
            self.startup.finish(self.engine_line)
        is_even = _EVEN_ARCHITECTURES.fullmatch(self.config.architecture or "")
        self.has_even_cache = bool(is_even) or self._older_than(_FIRST_HYBRID_VERSION)
        super().close()
