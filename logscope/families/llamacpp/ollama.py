"""What Ollama logs around its engine."""

import re
from typing import Any

from logscope.families.llamacpp.serving import Serving
from logscope.families.llamacpp.tables import LlamaBuffer
from logscope.records.values import go_duration_ms, key_values, size_mib
from logscope.runs.open_run import OpenRun, Reply, on
from logscope.tables.core import HttpRequest, Run
from logscope.tables.define import convert

_REQUEST_COLUMNS = {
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
_BUFFERS = {"model weights": "model", "kv cache": "kv", "compute graph": "compute"}
_OPTION = re.compile(r"(--[a-z-]+|[A-Za-z]+)[ :]([^ -][^ }]*)")


class Ollama(Serving):
    """The part of LlamaRun that only Ollama uses."""

    def __init__(self, run: Run, previous: OpenRun | None) -> None:
        super().__init__(run, previous)
        self.requested: dict[str, Any] = {}  # the engine's own figures win
        self.planned_buffers: dict[tuple[str, str], LlamaBuffer] = {}
        self.earlier_loads: dict[str, tuple[int, int | None]] = {}  # by model: its line and context
        if isinstance(previous, Ollama) and previous.config.tool == "ollama":
            self.config.tool = "ollama"
            self.earlier_loads = dict(previous.earlier_loads)
            if previous.config.model_path and previous.has_finished_work and previous.run.outcome != "failed":
                self.earlier_loads[previous.config.model_path] = (previous.run.line_no, previous.config.n_ctx)

    @on("ollama_event", "ollama_detail", "ollama_command")
    def on_ollama_event(self) -> None:
        self.config.tool = "ollama"

    def _request(self, **columns: Any) -> None:
        self.on_ollama_event()
        self.requested |= columns
        self.lines = dict.fromkeys(columns, self.line) | self.lines

    def _request_options(self, command: str) -> None:
        self._request(**{_REQUEST_COLUMNS[k]: v for k, v in _OPTION.findall(command) if k in _REQUEST_COLUMNS})

    @on("ollama_request", "gin_request")
    def on_ollama_request(self, method: str, status: int, duration: str, own_route: str = "", route: str = "") -> None:
        self.set("tool", "ollama")
        ms = go_duration_ms(duration)
        request = HttpRequest(self.id, self.line, method, own_route or route, status, ms, self.at)
        if ms is not None and self.is_work(request):
            self.http_durations.add(self.line, ms)
        self.answered(request)

    @on("ollama_preparing")
    def on_ollama_preparing(self) -> Reply | None:
        """A line that comes only before a load."""
        if self.has_run:
            return Reply.NEXT_RUN
        self.on_ollama_event()
        return None

    @on("ollama_starting")
    def on_ollama_starting(self, command: str) -> Reply | None:
        if "--model" in command and self.has_run:  # without one it only looks for GPUs
            return Reply.NEXT_RUN
        self._request_options(command)
        return None

    @on("ollama_memory")
    def on_ollama_memory(self, size: str) -> Reply | None:
        if not self.has_run:
            self.set("host_free_mib", size_mib(size))
        return self.on_ollama_preparing()

    @on("ollama_offload")
    def on_ollama_offload(self, attributes: str) -> Reply | None:
        values = key_values(attributes)
        if "layers.offload" in values and not self.has_run:
            self._request(gpu_layers=values["layers.offload"], gpu_layers_max=values.get("layers.model"))
        return self.on_ollama_preparing()

    @on("ollama_offloaded")
    def on_ollama_offloaded(self, number: int, total: int) -> None:
        self.on_ollama_event()
        self.on_offloaded(number, total)

    @on("ollama_load")
    def on_ollama_load(self, operation: str, command: str) -> None:
        self._request_options("" if operation == "close" else command)  # a close holds zeros

    @on("ollama_model")
    def on_ollama_model(self, architecture: str, file_type: str) -> None:
        self._request(architecture=architecture, file_type=file_type)

    @on("ollama_system", "ollama_system_info")
    def on_ollama_system(self, rule: str, attributes: str) -> None:
        values = key_values(attributes)
        self.on_ollama_event()
        self.set("n_threads", convert(values.get("threads"), int))
        self.set("cpu_features", attributes if rule == "ollama_system" else values.get("system"))

    @on("ollama_device")
    def on_ollama_device(self, attributes: str) -> None:
        values = key_values(attributes)
        self.on_ollama_event()
        if values.get("library", "cpu") != "cpu":
            self.set("gpu", values.get("description") or values.get("name") or None)

    @on("ollama_buffer")
    def on_ollama_buffer(self, purpose: str, device: str, size: str) -> None:
        self.on_ollama_event()
        self.planned_buffers[device, purpose] = LlamaBuffer(
            self.id, self.line, device, _BUFFERS[purpose], size_mib(size)
        )

    @on("ollama_started")
    def on_ollama_started(self) -> None:
        self.on_ollama_event()
        self._succeeded()
