"""What Ollama logs around its engine."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from logscope.diagnose.error_rules import ErrorRule, Weight
from logscope.diagnose.errors import ERROR_LEVELS
from logscope.families.llamacpp.lm_studio import LmStudio
from logscope.families.llamacpp.serving import reason_of
from logscope.families.llamacpp.tables import LlamaBuffer
from logscope.parse.records.values import go_duration_ms, key_values, size_mib
from logscope.runs.open_run import OpenRun, Reply, on
from logscope.runs.requests import outcome_of, place_by_end, shifted
from logscope.tables.core import HttpRequest, Request, Run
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
_MOST_HELD = 64
_ZONE_STEP_S, _ZONE_SLACK_S, _LARGEST_ZONE_S = 900, 10, 14 * 3600
_CANCEL_WITHIN = 6  # messages after an answer
_OPTION = re.compile(r"(--[a-z-]+|[A-Za-z]+)[ :]([^ -][^ }]*)")


class Ollama(LmStudio):
    """The part of LlamaRun that only Ollama uses."""

    def __init__(self, run: Run, previous: OpenRun | None) -> None:
        super().__init__(run, previous)
        self.requested: dict[str, Any] = {}  # the engine's own figures win
        self.planned_buffers: dict[tuple[str, str], LlamaBuffer] = {}
        self.earlier_loads: dict[str, tuple[int, int | None]] = {}  # by model: its line and context
        self._answers: list[tuple[Request, datetime | None]] = []  # held, each with its time as Gin wrote it
        self._answer_position = -_CANCEL_WITHIN
        self.is_chatting = False  # in `ollama run`, below its prompt
        self._first_answer_after_death: datetime | None = None
        self._clients_left = 0  # whose answers have not come
        self._sure_at: datetime | None = None  # a time in UTC, until the first answer after it
        self._zone_s: float = 0  # Gin writes local time with no zone, and every other line is read as UTC
        if isinstance(previous, Ollama) and previous.config.tool == "ollama":
            self._zone_s = previous._zone_s
            self.config.tool = "ollama"
            self.earlier_loads = dict(previous.earlier_loads)
            if previous.config.model_path and previous.has_finished_work and previous.run.outcome != "failed":
                self.earlier_loads[previous.config.model_path] = (previous.run.line_no, previous.config.n_ctx)

    @on("ollama_event", "ollama_detail")
    def on_ollama_event(self) -> None:
        self.config.tool, self.is_chatting = "ollama", False

    @on("ollama_command")
    def on_ollama_command(self) -> None:
        """The shell is back, so an error in the chat before was the client's last word."""
        if self.is_chatting and (error := self.incidents.latest()) and error.weight == Weight.ERROR:
            error.weight = Weight.GAVE_UP
        self.on_ollama_event()

    @on("chat_prompt")
    def on_chat_prompt(self) -> Reply | None:
        """The client ends at an error, so all that stands between two of its prompts is the model's."""
        if self.config.tool != "ollama":
            return Reply.DECLINED
        if self.is_chatting:
            self.incidents.survived(Weight.ERROR, quietly=True)
        self.is_chatting = True
        return None

    def _request(self, **columns: Any) -> None:
        self.on_ollama_event()
        self.requested |= columns
        self.lines = dict.fromkeys(columns, self.line) | self.lines

    def _request_options(self, command: str) -> None:
        self._request(**{_REQUEST_COLUMNS[k]: v for k, v in _OPTION.findall(command) if k in _REQUEST_COLUMNS})

    @on("ollama_request", "gin_request")
    def on_ollama_request(self, method: str, status: int, duration: str, own_route: str = "", route: str = "") -> None:
        self.set("tool", "ollama")
        if own_route.startswith("/api/"):  # also below lines of its engine
            self.on_ollama_event()
        ms = go_duration_ms(duration)
        http = HttpRequest(self.id, self.line, method, own_route or route, status, ms, self.at)
        self.answered(http)
        if not self.is_work(http):
            return
        if self.incidents.has_given_up and self.at:
            self._answered_after_death(self.at, (ms or 0) / 1000, status)
        request = Request(
            self.id, self.line, outcome_of(status), status, total_ms=ms, total_has_wait=True, route=http.path
        )
        self.add_task_figures(request)
        if status >= 400 and (incident := self.incident_of_answer()):
            request.error, self._answered_incident = request.error or reason_of(incident), incident
        if self._clients_left:
            request.outcome, self._clients_left = "cancelled", self._clients_left - 1
        if self._sure_at and self.at:
            self._find_zone((self.at - self._sure_at).total_seconds(), (ms or 0) / 1000)
        self._answers.append((request, self.at))
        self._answer_position = self.position
        if len(self._answers) > _MOST_HELD:
            self._add_answer(*self._answers.pop(0))

    def _answered_after_death(self, at: datetime, duration_s: float, status: int) -> None:
        """A stream that broke off has the status 200 too, so only a request that began later shows a working server."""
        first = self._first_answer_after_death = self._first_answer_after_death or at
        if status < 400 and (at - first).total_seconds() > duration_s + 1:
            self.incidents.outlived()
            self._first_answer_after_death = None

    def _find_zone(self, later_s: float, duration_s: float) -> None:
        """The first request to end after a load or an error was under way at it, so only a zone can part them."""
        self._sure_at = None
        zone_s = (later_s + 1) // _ZONE_STEP_S * _ZONE_STEP_S  # Gin drops the fraction of a second
        if later_s - zone_s <= duration_s + _ZONE_SLACK_S < _ZONE_STEP_S and abs(zone_s) <= _LARGEST_ZONE_S:
            self._zone_s = zone_s

    def _add_answer(self, request: Request, written_at: datetime | None) -> None:
        if at := written_at and shifted(written_at, -self._zone_s):
            place_by_end(request, ((at - (self.run.started_at or at)).total_seconds(), at))
        self.requests.add(request)

    def on_error(
        self, shape: ErrorRule | None, cause: ErrorRule | None, level: str | None, text: str, fields: Mapping[str, Any]
    ) -> None:
        super().on_error(shape, cause, level, text, fields)
        if level in ERROR_LEVELS and self.dated_line == self.line:
            self._sure_at = self.at

    @on("ollama_client_left")
    def on_ollama_client_left(self) -> None:
        self.on_ollama_event()
        self._clients_left += 1

    def on_task_cancelled(self, task: int) -> None:
        """Ollama answers a client that has left before its engine notices."""
        super().on_task_cancelled(task)
        if self._answers and self.position - self._answer_position <= _CANCEL_WITHIN:
            request = self._answers[-1][0]
            if request.task is None and request.outcome != "refused":
                self.add_task_figures(request)

    def close_requests(self) -> None:
        for answer in self._answers:
            self._add_answer(*answer)
        self._answers = []
        super().close_requests()

    @on("ollama_preparing")
    def on_ollama_preparing(self, text: str = "") -> Reply | None:
        """A line that comes only before a load."""
        is_start = "server config" in text
        if self.has_run or (is_start and self.is_opened):
            self.restart_line = self.line if is_start and not self.is_started_by_hand else None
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
        layers = values.get("layers.offload", values.get("layers.real"))
        if layers is not None and not self.has_run:
            self._request(gpu_layers=layers, gpu_layers_max=values.get("layers.model"))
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
        self._sure_at = self.at if self.dated_line == self.line else None
        self._succeeded()
