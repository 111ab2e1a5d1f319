"""The slots and requests of llama-server, and the events of Ollama and LM Studio around it."""

import re
from dataclasses import dataclass, field
from typing import Any

from logscope.families.llamacpp.loading import Loading
from logscope.families.llamacpp.tables import LlamaBuffer
from logscope.records.values import go_duration_ms, key_values, size_mib
from logscope.runs.open_run import OpenRun, Reply
from logscope.tables.core import HttpRequest, Run
from logscope.tables.define import assign, convert

_MOST_ROUTES = 200
_MOST_EVIDENCE = 10
_OLLAMA_REQUEST_COLUMNS = {
    "NumThreads": "n_threads",
    "KvSize": "n_ctx",
    "BatchSize": "n_batch",
    "Parallel": "n_slots",
    "--threads": "n_threads",
    "--ctx-size": "n_ctx",
    "--batch-size": "n_batch",
    "--parallel": "n_slots",
    "--model": "model_path",
}
_OLLAMA_BUFFERS = {"model weights": "model", "kv cache": "kv", "compute graph": "compute"}
_OLLAMA_BEFORE_A_LOAD = ("server config", "system memory", "offload", "starting llama server", "new model will fit")


@dataclass(slots=True)
class Route:
    calls: int = 0
    errors: int = 0
    error_lines: list[int] = field(default_factory=list)


def request_ids(attributes: dict[str, str]) -> tuple[int | None, int | None]:
    slot, task = (convert(attributes.get(f"id_{x}", attributes.get(f"{x}_id")), int) for x in ("slot", "task"))
    return slot, task


class Serving(Loading):
    """The part of LlamaRun that only a server uses."""

    def __init__(self, run: Run, previous: OpenRun | None) -> None:
        super().__init__(run, previous)
        self.routes: dict[str, Route] = {}
        self.longest_prompt: int | None = None
        self.requested: dict[str, Any] = {}  # by Ollama; the engine's own figures win
        self.planned_buffers: dict[tuple[str, str], LlamaBuffer] = {}
        self.earlier_loads: dict[str, tuple[int, int | None]] = {}  # by model: its line and context
        if isinstance(previous, Serving) and previous.config.tool == "ollama":
            self.config.tool = "ollama"
            self.earlier_loads = dict(previous.earlier_loads)
            if previous.config.model_path and previous.has_finished_work:
                self.earlier_loads[previous.config.model_path] = (previous.run.line_no, previous.config.n_ctx)

    def on_server_loading(self, path: str) -> Reply | None:
        if self.once_per_process("server loading"):
            return Reply.NEXT_RUN
        self.set("tool", "server")
        self.config.model_path = path
        return None

    def on_lm_studio_loaded(self, path: str) -> Reply | None:
        if self.has_finished_work and self.config.model_path not in (None, path):
            return Reply.NEXT_RUN
        self.config.tool = "lmstudio"
        self.set("model_path", path)
        self._succeeded()
        return None

    def on_server_ready(self) -> None:
        self.set("tool", "server")
        self._succeeded()

    def on_slots(self, number: int, size: int | None, unified: str | None) -> None:
        self.config.n_slots = number
        self.set("n_ctx_slot", size)
        if size and unified:
            self.set("n_ctx", size if unified == "true" else size * number)

    def on_slot_created(self, size: int) -> None:
        self.set("tool", "server")
        self.set("n_ctx_slot", size)

    def on_task_started(self, slot: int, task: int) -> None:
        self.set("tool", "server")
        self.did_work = True
        self.timings.start(self.line, slot, task)

    def on_new_prompt(self, slot: int, task: int, size: int, number: int) -> None:
        self.set("n_ctx_slot", size)
        self.longest_prompt = max(number, self.longest_prompt or 0)
        self.timings.request(self.line, slot, task).full_prompt_tokens = number

    def on_cache_kept(self, slot: int, task: int | None, number: int | None) -> None:
        block = self.timings.request(self.line, slot, task)
        if block.cached_tokens is None:  # later lines count the prompt's progress
            block.cached_tokens = number

    def on_timings_follow(self, slot: int, task: int) -> None:
        self.timings.addressed = self.timings.request(self.line, slot, task)

    def on_task_ended(self, slot: int, task: int | None, number: int | None, truncated: int | None) -> None:
        block = self.timings.request(self.line, slot, task)
        block.context_tokens, block.truncated = number, None if truncated is None else bool(truncated)
        self.timings.busy.pop(slot, None)

    def on_http_request(
        self, method: str | None, path: str | None, route: str | None, status: str | None, duration: str | None
    ) -> None:
        path, code = path or route, convert(status, int)
        self.rows.append(
            HttpRequest(self.id, self.line, method, path, code, go_duration_ms(duration) if duration else None, self.at)
        )
        if duration:
            self.set("tool", "ollama")
        if code is None or (code == 503 and method == "GET"):  # a health probe while the model loads
            return
        key = f"{method} {path}"
        tally = self.routes.setdefault(
            key if key in self.routes or len(self.routes) < _MOST_ROUTES else "other", Route()
        )
        tally.calls += 1
        if code >= 500:
            tally.errors += 1
            tally.error_lines = [*tally.error_lines, self.line][:_MOST_EVIDENCE]

    def on_server_event(self, message: str, attributes: str) -> Reply | None:
        """The `message | key=value` lines of the servers of 2024."""
        values = key_values(attributes)
        slot, task = request_ids(values)
        if message == "build info":
            return self.on_build(convert(values.get("build"), int), values.get("commit"), None)
        self.set("tool", "server")
        if message == "system info":
            facts = {"n_threads": "n_threads", "n_cpus": "total_threads", "cpu_features": "system_info"}
            for column, key in facts.items():
                self.set(column, convert(values.get(key), str if key == "system_info" else int))
        elif message == "request":
            self.on_http_request(values.get("method"), values.get("path"), None, values.get("status"), None)
        elif message == "new slot":
            self.set("n_ctx_slot", convert(values.get("n_ctx_slot"), int))
        elif message == "initializing slots":
            assign(self.config, {"n_slots": values.get("n_slots")})
        elif slot is None or task is None:
            return None
        elif message.startswith("slot is processing"):
            self.on_task_started(slot, task)
        elif message.startswith("kv cache rm"):
            self.on_cache_kept(slot, task, convert(values.get("p0"), int))
        elif message == "slot released":
            self.on_task_ended(slot, task, convert(values.get("n_past"), int), convert(values.get("truncated"), bool))
        return None

    def on_ollama_event(self, text: str) -> Reply | None:
        values = key_values(text)
        message = values.get("msg", "")
        offloaded = re.fullmatch(r"offloaded ([0-9]{1,9})/([0-9]{1,9}) layers to GPU", message)
        starts_model = message in ("starting runner", "starting llama-server") and "--model" in values.get("cmd", "")
        if self.has_run and not offloaded and (starts_model or message.startswith(_OLLAMA_BEFORE_A_LOAD)):
            return None if message.startswith("offloading") else Reply.NEXT_RUN
        self.config.tool = "ollama"
        if "cmd" in values or ("request" in values and "Operation:close" not in text):  # a close holds zeros
            pairs = re.findall(r"(--[a-z-]+|[A-Za-z]+)[ :]([^ -][^ }]*)", values.get("cmd") or values["request"])
            self.requested |= {_OLLAMA_REQUEST_COLUMNS[k]: v for k, v in pairs if k in _OLLAMA_REQUEST_COLUMNS}
        if "layers.offload" in values:
            self.requested |= {"gpu_layers": values["layers.offload"], "gpu_layers_max": values.get("layers.model")}
        self.lines = dict.fromkeys(self.requested, self.line) | self.lines
        if offloaded:
            self.on_offloaded(int(offloaded[1]), int(offloaded[2]))
        elif "architecture" in values:
            self.requested |= {"architecture": values["architecture"], "file_type": values.get("file_type")}
        elif message == "system":
            self.set("n_threads", convert(values.get("threads"), int))
            self.set("cpu_features", text.removeprefix("msg=system "))
        elif message == "system info":
            self.set("n_threads", convert(values.get("threads"), int))
            self.set("cpu_features", values.get("system"))
        elif message == "system memory":
            self.set("host_free_mib", size_mib(values.get("free", "")))
        elif message == "inference compute" and values.get("library", "cpu") != "cpu":
            self.set("gpu", values.get("description") or values.get("name") or None)
        elif message in _OLLAMA_BUFFERS and (device := values.get("device") or values.get("buffer")):
            buffer = LlamaBuffer(self.id, self.line, device, _OLLAMA_BUFFERS[message], size_mib(values.get("size", "")))
            self.planned_buffers[device, buffer.purpose] = buffer
        elif message.startswith(("llama runner started", "llama-server started")):
            self._succeeded()
        return None
