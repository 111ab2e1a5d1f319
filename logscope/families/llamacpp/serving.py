"""The slots and requests of llama-server."""

from datetime import datetime

from logscope.diagnose.error_rules import Weight
from logscope.diagnose.errors import Incident
from logscope.diagnose.findings import quote
from logscope.families.llamacpp.loading import Loading
from logscope.families.llamacpp.python_server import PythonServer
from logscope.families.llamacpp.tables import Timing
from logscope.families.llamacpp.tasks import FRONTS, Tasks
from logscope.parse.records.values import key_values
from logscope.runs.open_run import OpenRun, Reply, on
from logscope.runs.requests import Moment, outcome_of, shifted
from logscope.tables.core import HttpRequest, Request, Run
from logscope.tables.define import assign, convert

_TASK_FIGURES = (
    "slot", "task", "prompt_ms", "generation_ms", "input_tokens", "cached_tokens", "output_tokens", "truncated"
)  # fmt: skip
_EPOCH = datetime(1970, 1, 1)


def request_ids(attributes: dict[str, str]) -> tuple[int | None, int | None]:
    slot, task = (convert(attributes.get(f"id_{x}", attributes.get(f"{x}_id")), int) for x in ("slot", "task"))
    return slot, task


def reason_of(incident: Incident | None) -> str | None:
    """None where the log has only the HTTP line."""
    return quote(incident.root.words) if incident and incident.root.sign.rule != "http_5xx" else None


class Serving(Loading):
    """The part of LlamaRun that only a server uses."""

    def __init__(self, run: Run, previous: OpenRun | None) -> None:
        super().__init__(run, previous)
        self.longest_prompt: int | None = None
        self.tasks = Tasks(self.config, self.requests)
        self.python_server = PythonServer(self.requests)
        self.is_router = False
        self.is_unified = False  # the slots share one context
        self.is_started_by_hand = False  # the next run is a command that somebody typed, or another paste
        self._stamp: tuple[int, datetime | None] = (0, None)  # the last line with a `timestamp=`, and its date
        self._answered_incident: Incident | None = None
        self._failed: tuple[Request, Incident | None] | None = None  # held, since its traceback may follow

    @property
    def moment(self) -> Moment:
        """Of this line. The engine's clock says nothing of the requests of a program in front of it."""
        if self.config.tool in FRONTS:
            return None, None
        at = self.at if self.dated_line == self.line else self._stamp[1] if self._stamp[0] == self.line else None
        if self.clock_s is not None or at is None:
            return self.clock_s, at
        return (at - (self.run.started_at or at)).total_seconds(), at

    def once_per_process(self, marker: str) -> Reply | None:
        reply = super().once_per_process(marker)
        self.is_started_by_hand |= reply is not None and marker == "typed command"
        return reply

    @on("fence")
    def on_fence(self) -> None:
        self.is_started_by_hand |= bool(self.markers) or self.did_work

    @on("server_loading")
    def on_server_loading(self, path: str) -> Reply | None:
        if self.once_per_process("server loading"):
            return Reply.NEXT_RUN
        self.set("tool", "server")
        self.config.model_path = path
        self.incidents.survived(Weight.ERROR)
        return None

    @on("server_ready")
    def on_server_ready(self, text: str) -> None:
        self.set("tool", "server")
        if self.tasks.in_slot and "idle" in text:
            self.tasks.idle(self.line, self.moment[0])
        self._succeeded()

    @on("slots")
    def on_slots(self, number: int, size: int | None, unified: str | None) -> None:
        self.config.n_slots = number
        self.set("n_ctx_slot", size)
        if size and unified:
            self.set("n_ctx", size if unified == "true" else size * number)

    @on("slots_unified")
    def on_slots_unified(self) -> None:
        self.is_unified = True

    @on("slot_created")
    def on_slot_created(self, size: int) -> None:
        self.set("tool", "server")
        self.set("n_ctx_slot", size)
        if self.is_unified:
            self.set("n_ctx", size)

    @on("task_started")
    def on_task_started(self, slot: int, task: int, child: int | None = None) -> None:
        self.set("tool", "server")
        self.did_work = True
        self.timings.start(self.line, slot, task)
        self.tasks.started(slot, self.timings.busy[slot], self.line, self.moment, is_child=bool(child))

    @on("new_prompt")
    def on_new_prompt(self, slot: int, task: int, size: int, number: int) -> None:
        self.set("n_ctx_slot", size)
        self.longest_prompt = max(number, self.longest_prompt or 0)
        self._at_work(slot, task).full_prompt_tokens = number

    @on("cache_kept")
    def on_cache_kept(self, slot: int, task: int | None, number: int | None) -> None:
        block = self._at_work(slot, task)
        if block.cached_tokens is None:  # later lines count the prompt's progress
            block.cached_tokens = number

    def _at_work(self, slot: int, task: int | None) -> Timing:
        block = self.timings.request(self.line, slot, task)
        if task is not None and task not in self.tasks.live:
            self.set("tool", "server")
            self.tasks.at_work(task, slot, self.line)
        return block

    @on("timings_follow")
    def on_timings_follow(self, slot: int, task: int) -> None:
        self.timings.addressed = self.timings.request(self.line, slot, task)

    @on("task_ended")
    def on_task_ended(self, slot: int, task: int | None, number: int | None, truncated: int | None) -> None:
        self._release(slot, task, number, truncated, logs_cancels=task is not None)

    def _release(
        self, slot: int, task: int | None, number: int | None, truncated: int | None, *, logs_cancels: bool
    ) -> None:
        block = self.timings.request(self.line, slot, task)
        block.context_tokens, block.truncated = number, None if truncated is None else bool(truncated)
        self.timings.busy.pop(slot, None)
        self.tasks.released(slot, block, self.line, self.moment, logs_cancels=logs_cancels)

    def timed(self, block: Timing) -> None:
        """A block of timings has ended."""
        if block.task is not None:
            self.tasks.timed(block, self.line, self.moment)
        elif block.slot is None and not self.tasks.has_tasks:
            self.python_server.timed(block, self.moment)

    @on("task_queued")
    def on_task_queued(self, task: int) -> None:
        self.tasks.queued(task, self.line, self.moment)

    @on("prompt_progress")
    def on_prompt_progress(self, slot: int, task: int, number: int, share: float | None, seconds: float | None) -> None:
        self.set("tool", "server")
        work = f"{share or 0:.0%} through its prompt, at {number:,} tokens"
        self.tasks.at_work(task, slot, self.line).progress = (self.line, seconds or 0, work)

    @on("answer_progress")
    def on_answer_progress(self, slot: int, task: int, number: int, rate: float | None) -> None:
        self.set("tool", "server")
        work = f"generating, at {number:,} tokens"
        self.tasks.at_work(task, slot, self.line).progress = (self.line, number / rate if rate else 0, work)

    @on("task_cancelled")
    def on_task_cancelled(self, task: int) -> None:
        self.set("tool", "server")
        self.tasks.cancelled(task, self.line, self.moment)

    @on("task_refused", "task_failed")
    def on_task_failed(self, task: int, refusal: str | None = None, reason: str | None = None) -> None:
        self.set("tool", "server")
        self.tasks.failed(task, self.line, self.moment, 400 if refusal else None, refusal or reason)

    @on("handler_failed")
    def on_handler_failed(self, status: int, quoted_reason: str) -> None:
        self.set("tool", "server")
        self.tasks.failed(None, self.line, self.moment, status, quoted_reason)

    @on("answer_unparsed")
    def on_answer_unparsed(self, status: int, unparsed: str) -> None:
        self.set("tool", "server")
        self.tasks.answer_failed(self.line, self.moment, status, unparsed)

    @on("key_refused")
    def on_key_refused(self) -> None:
        self.on_handler_failed(401, "Invalid API Key")

    @on("router_detail")
    def on_router_detail(self) -> None:
        self.set("tool", "server")
        self.is_router = True

    @on("server_stopping")
    def on_server_stopping(self) -> None:
        """It says this on its way out of an error too, so it excuses none."""
        self.stop_line = self.line

    @on("python_client_left")
    def on_python_client_left(self) -> None:
        self.python_server.client_left(self.line, self.moment)

    def on_http_request(self, method: str | None, path: str | None, status: int | None = None) -> None:
        http = HttpRequest(self.id, self.line, method, path, status, None, self.at)
        self.answered(http)
        if status is None or self.is_router or self.config.tool in FRONTS:
            return
        if self.config.tool == "server":
            self.tasks.answered(self.line, self.moment, status, is_work=self.is_work(http))
        elif self.is_work(http):
            request = Request(self.id, self.line, outcome_of(status), status, route=path)
            if status < 400:
                self.python_server.answered(request, self.moment)
            else:
                request.end_s = self.moment[0]
                self._add_failed()
                self._failed = (request, self.incident_of_answer())

    def incident_of_answer(self) -> Incident | None:
        """The errors that this HTTP line has been taken to answer."""
        incident = self.incidents.request
        return incident if incident and incident is not self._answered_incident else None

    def _add_failed(self) -> None:
        if self._failed:
            request, incident = self._failed
            request.error = reason_of(incident)
            self.requests.add(request)
            self._answered_incident = incident or self._answered_incident
        self._failed = None

    def add_task_figures(self, request: Request) -> None:
        """Give the request of a program in front what the server logged of it."""
        task = self.tasks.take(request)
        if task is None:
            return
        for name in _TASK_FIGURES:
            setattr(request, name, getattr(task, name))
        if task.outcome != "ok" and request.outcome == "ok":  # a stream's status is sent before its end is known
            request.outcome = task.outcome
        if request.outcome != "ok":
            request.error = task.error

    def close_requests(self) -> None:
        self._add_failed()
        self.python_server.close()
        # A program in front loads other models while this one works, and logs the answer in a later run.
        is_in_front = self.config.tool in FRONTS
        if self.next_line and not (is_in_front or self.is_started_by_hand):
            self.restart_line = self.next_line
        goes_on = is_in_front and ((self.next_line and not self.restart_line) or self.requests.unfinished)
        self.tasks.close(with_live=not goes_on)

    @on("server_event")
    def on_server_event(self) -> None:
        self.set("tool", "server")

    def _values(self, attributes: str) -> dict[str, str]:
        """Of a `message | key=value` line."""
        self.set("tool", "server")
        values = key_values(attributes)
        if seconds := convert(values.get("timestamp"), int):
            self._stamp = (self.line, shifted(_EPOCH, seconds))
            self.run.started_at = self.run.started_at or self._stamp[1]
        return values

    @on("build_event")
    def on_build_event(self, attributes: str) -> Reply | None:
        values = key_values(attributes)
        return self.on_build(convert(values.get("build"), int), values.get("commit"), None)

    @on("system_event")
    def on_system_event(self, attributes: str) -> None:
        values = self._values(attributes)
        self.set("n_threads", convert(values.get("n_threads"), int))
        self.set("n_cpus", convert(values.get("total_threads"), int))
        self.set("cpu_features", values.get("system_info") or None)

    @on("request_event")
    def on_request_event(self, attributes: str) -> None:
        values = self._values(attributes)
        self.on_http_request(values.get("method"), values.get("path"), convert(values.get("status"), int))

    @on("slots_event")
    def on_slots_event(self, attributes: str) -> None:
        values = self._values(attributes)
        self.set("n_ctx_slot", convert(values.get("n_ctx_slot"), int))
        assign(self.config, {"n_slots": values.get("n_slots")})

    @on("started_event", "cache_event", "released_event", "failed_event")
    def on_task_event(self, rule: str, attributes: str) -> None:
        values = self._values(attributes)
        slot, task = request_ids(values)
        if rule == "failed_event":
            self.tasks.failed(task, self.line, self.moment, None, values.get("error"))
        if slot is None or task is None:
            return
        if rule == "started_event":
            self.on_task_started(slot, task)
        elif rule == "cache_event":
            self.on_cache_kept(slot, task, convert(values.get("p0"), int))
        elif rule == "released_event":
            depth, truncated = convert(values.get("n_past"), int), convert(values.get("truncated"), bool)
            self._release(slot, task, depth, truncated, logs_cancels=False)
