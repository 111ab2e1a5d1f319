"""What Ollama and its client log around the engine."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any

from logscope.diagnose.distances import NEAR
from logscope.diagnose.observations import Seen
from logscope.families.llamacpp.hosts.ollama_engines import Engines
from logscope.families.llamacpp.load_times import OPTIONS
from logscope.families.llamacpp.tables import LlamaBuffer
from logscope.families.llamacpp.waits import Turns, whole_load_s
from logscope.parse.records.values import go_duration_ms, key_values, size_mib
from logscope.runs.handlers import Reply, on
from logscope.runs.requests import Tracked, outcome_of, place_by_end
from logscope.tables.core import HttpRequest, Request
from logscope.tables.define import convert

if TYPE_CHECKING:
    from logscope.families.llamacpp.run import LlamaRun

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
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ "


@dataclass(slots=True)
class Ollama:
    run: "LlamaRun"
    requested: dict[str, Any] = field(default_factory=dict)  # settings; the engine's own figures win
    planned_buffers: dict[tuple[str, str], LlamaBuffer] = field(default_factory=dict)
    # By model, the latest last: its line and options.
    earlier_loads: dict[str, tuple[int, dict[str, str]]] = field(default_factory=dict)
    turns: Turns = field(default_factory=Turns)
    cpu_share: tuple[int, int] | None = None  # a line of `ollama ps`, and its percentage
    is_chatting: bool = False  # in `ollama run`, below its prompt
    last_answer: Tracked | None = None
    first_answer_after_death: datetime | None = None
    clients_left: int = 0  # clients that disconnected, and whose HTTP lines have not come
    is_unloaded: bool = False
    ready_s: float | None = None  # until its first answer
    is_load_estimated: bool = False
    version: str | None = None
    engines: Engines = field(default_factory=Engines)

    @property
    def model_path(self) -> str | None:
        return self.run.config.model_path or self.requested.get("model_path")

    @property
    def options(self) -> dict[str, str]:
        values = {name: self.requested.get(name) or getattr(self.run.config, name) for name in OPTIONS}
        return {name: str(value) for name, value in values.items() if value}

    @property
    def has_begun_load(self) -> bool:
        return self.run.load.is_opened or "model_path" in self.requested

    @property
    def is_server_log(self) -> bool:
        """As against its client's output."""
        return self.run.row.started_at is not None and not self.cpu_share

    def go_on_from(self, previous: "LlamaRun") -> None:
        config, before = previous.config, previous.ollama
        if config.tool != "ollama":
            return
        self.run.config.tool, self.earlier_loads = "ollama", dict(before.earlier_loads)
        self.version = before.version
        if (host := before.engines.host) and not host.row.decided_by:
            self.engines, self.run.row.parent_run_id = before.engines, host.id
        if before.model_path and previous.has_finished_work and previous.row.outcome != "failed":
            self.earlier_loads.pop(before.model_path, None)
            self.earlier_loads[before.model_path] = (previous.row.line_no, before.options)

    @on("ollama_event", "ollama_detail")
    def on_ollama_event(self) -> None:
        self.run.config.tool, self.is_chatting = "ollama", False

    @on("ollama_command")
    def on_ollama_command(self) -> None:
        if self.is_chatting:
            self.run.saw(Seen.EXIT)
        self.on_ollama_event()

    @on("chat_prompt")
    def on_chat_prompt(self) -> Reply | None:
        """The client ends at an error, so all that stands between two of its prompts is the model's."""
        if self.run.config.tool != "ollama":
            return Reply.DECLINED
        if self.is_chatting and not self.run.diagnosis.has_given_up:
            self.run.saw(Seen.DISMISSED)
        self.is_chatting = True
        return None

    def is_chat_text(self, text: str) -> bool:
        return not text.lstrip(_SPINNER).startswith("Error: ")

    def _request(self, **columns: Any) -> None:
        self.on_ollama_event()
        self.requested |= columns
        self.run.lines = dict.fromkeys(columns, self.run.line) | self.run.lines

    def _request_options(self, command: str) -> None:
        self._request(**{_REQUEST_COLUMNS[k]: v for k, v in _OPTION.findall(command) if k in _REQUEST_COLUMNS})

    @on("ollama_request", "gin_request")
    def on_ollama_request(self, method: str, status: int, duration: str, own_route: str = "", route: str = "") -> None:
        run, ms = self.run, go_duration_ms(duration)
        run.set("tool", "ollama")
        if own_route.startswith("/api/"):  # also below lines of its engine
            self.on_ollama_event()
        http = HttpRequest(run.id, run.line, method, own_route or route, status, ms, run.at)
        run.answered(http)
        if not run.is_work(http):
            return
        if run.diagnosis.has_given_up and run.at:
            self._answered_after_death(run.at, (ms or 0) / 1000, status)
        row = Request(run.id, run.line, outcome_of(status), status, total_ms=ms, total_has_wait=True, route=http.path)
        run.server.tasks.give_figures(row)
        if self.clients_left:
            row.outcome, self.clients_left = "cancelled", self.clients_left - 1
        if run.at:
            place_by_end(row, (run.at - (run.row.started_at or run.at)).total_seconds(), run.at)
            self._add_waits(row)
        incident = run.diagnosis.answered_at(run.position)
        self.last_answer = Tracked(row, incident=incident)
        run.requests.answer(self.last_answer, run.position)

    def _add_waits(self, row: Request) -> None:
        """The first answer of an engine waited for its load. A host's own requests may be any engine's."""
        run = self.run
        if row.start_s is None or row.end_s is None or row.outcome == "refused" or run.is_host:
            return
        (line, logged_s), ready_s, self.ready_s = run.loaded or (0, None), self.ready_s, None
        if logged_s and ready_s is not None and (seconds := whole_load_s(ready_s, logged_s, row)):
            run.loaded, row.load_ms, self.is_load_estimated = (line, seconds), round(1000 * seconds, 3), True
        if slots := convert(self.options.get("n_slots"), int):
            row.likely_queue_ms = round(1000 * self.turns.wait_s(row.start_s, row.end_s, slots), 3) or None

    def _answered_after_death(self, at: datetime, duration_s: float, status: int) -> None:
        """A stream that broke off has the status 200 too, so only a request that began later shows a working server."""
        first = self.first_answer_after_death = self.first_answer_after_death or at
        if status < 400 and (at - first).total_seconds() > duration_s + 1:
            self.run.saw(Seen.SERVED)
            self.first_answer_after_death = None

    @on("ollama_client_left")
    def on_ollama_client_left(self) -> None:
        self.on_ollama_event()
        self.clients_left += 1

    def task_cancelled(self) -> None:
        """Ollama answers a client that has left before its engine notices."""
        answer = self.last_answer
        is_near = answer and self.run.position - answer.position <= NEAR
        if answer and is_near and answer.row.task is None and answer.row.outcome != "refused":
            self.run.server.tasks.give_figures(answer.row)

    @on("ollama_preparing")
    def on_ollama_preparing(self, text: str = "") -> Reply | None:
        """A line that comes only before a load."""
        is_start = "server config" in text
        if self.run.load.has_run or (is_start and self.run.load.is_opened):
            self.run.restart_line = self.run.line if is_start and not self.run.is_started_by_hand else None
            return Reply.NEXT_RUN
        self.on_ollama_event()
        return None

    @on("ollama_starting")
    def on_ollama_starting(self, command: str) -> Reply | None:
        if "--model" in command and self.run.load.has_run:  # without one it only looks for GPUs
            return Reply.NEXT_RUN
        self._request_options(command)
        return None

    @on("mlx_starting")
    def on_mlx_starting(self, name: str) -> Reply | None:
        if self.run.load.has_run:
            return Reply.NEXT_RUN
        self._request(model_path=name)
        self.run.row.model = name
        return None

    @on("mlx_stopping")
    def on_mlx_stopping(self) -> None:
        self.is_unloaded = True

    @on("ollama_listening")
    def on_ollama_listening(self, version: str) -> None:
        self.version = version
        self.on_ollama_event()
        self.run.saw(Seen.ALIVE)

    @on("runners_counted")
    def on_runners_counted(self, number: int) -> None:
        self.on_ollama_event()
        if number == 1:
            self.engines.earlier = []

    @on("ollama_memory")
    def on_ollama_memory(self, size: str) -> Reply | None:
        if not self.run.load.has_run:
            self.run.set("host_free_mib", size_mib(size))
        return self.on_ollama_preparing()

    @on("ollama_offload")
    def on_ollama_offload(self, attributes: str) -> Reply | None:
        values = key_values(attributes)
        layers = values.get("layers.offload", values.get("layers.real"))
        if layers is not None and not self.run.load.has_run:
            self._request(gpu_layers=layers, gpu_layers_max=values.get("layers.model"))
        return self.on_ollama_preparing()

    @on("ollama_offloaded")
    def on_ollama_offloaded(self, number: int, total: int) -> None:
        self.on_ollama_event()
        self.run.load.on_offloaded(number, total)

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
        self.run.set("n_threads", convert(values.get("threads"), int))
        self.run.set("cpu_features", attributes if rule == "ollama_system" else values.get("system"))

    @on("ollama_device")
    def on_ollama_device(self, attributes: str) -> None:
        values = key_values(attributes)
        self.on_ollama_event()
        if values.get("library", "cpu") != "cpu":
            self.run.set("gpu", values.get("description") or values.get("name") or None)

    @on("ollama_buffer")
    def on_ollama_buffer(self, purpose: str, device: str, size: str) -> None:
        self.on_ollama_event()
        self.planned_buffers[device, purpose] = LlamaBuffer(
            self.run.id, self.run.line, device, _BUFFERS[purpose], size_mib(size)
        )

    @on("ollama_started")
    def on_ollama_started(self, seconds: float | None) -> None:
        self.on_ollama_event()
        if not self.run.loaded:
            self.run.loaded, self.ready_s = (self.run.line, seconds), self.run.dated_s
        self.run.succeeded(Seen.READY)

    @on("ollama_words", "ollama_blamed")
    def on_ollama_words(self) -> None:
        """Ollama's paths also show when llama.cpp is run on its files, so llama.cpp's own start lines win."""
        if not self.run.load.markers:
            self.run.set("tool", "ollama")

    @on("ollama_statistic")
    def on_ollama_statistic(self, phase: str, duration: str | None, tokens: int | None, figure: float | None) -> None:
        self.on_ollama_event()
        name = phase.split()[0]
        if duration:
            self.run.timings.reported(f"{name}_ms", go_duration_ms(duration))
        elif name in ("prompt", "eval"):
            self.run.timings.reported(
                *((f"{name}_tokens_per_s", figure) if tokens is None else (f"{name}_tokens", tokens))
            )

    @on("ollama_process")
    def on_ollama_process(
        self, name: str, cpu_share: int | None, processor: str | None, context: int | None
    ) -> Reply | None:
        if self.cpu_share:
            return Reply.NEXT_RUN
        self.on_ollama_event()
        self.run.row.model = self.run.row.model or name
        self.cpu_share = (self.run.line, cpu_share if cpu_share is not None else 100 if processor == "CPU" else 0)
        self.run.set("n_ctx_slot", context)
        self.run.has_finished_work = True
        return None
