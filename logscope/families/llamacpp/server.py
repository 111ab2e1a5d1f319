"""The lines of llama-server: its slots, and the tasks that they work on."""

from datetime import datetime
from typing import TYPE_CHECKING

from logscope.diagnose.observations import Seen
from logscope.families.llamacpp.load_times import WOKE
from logscope.families.llamacpp.tables import Timing
from logscope.families.llamacpp.tasks import Task, Tasks
from logscope.families.llamacpp.timings import request_ids
from logscope.parse.records.values import key_values
from logscope.runs.handlers import Reply, on
from logscope.runs.ledger import RELOADS
from logscope.runs.requests import MOST_OPEN, shifted
from logscope.tables.define import assign, convert

if TYPE_CHECKING:
    from logscope.families.llamacpp.run import LlamaRun

_EPOCH = datetime(1970, 1, 1)


class Server:
    def __init__(self, run: "LlamaRun") -> None:
        self.run = run
        self.tasks = Tasks(run)
        self.longest_prompt: int | None = None
        self.is_unified = False  # the slots share one context

    def close(self) -> None:
        """A host loads other models while this one works, and logs the answers in a later run."""
        run = self.run
        is_answered_later = run.is_hosted and ((run.next_line and not run.restart_line) or run.lm_studio.open)
        self.tasks.close(with_open=not is_answered_later)

    @on("server_loading")
    def on_server_loading(self, path: str) -> Reply | None:
        if self.run.load.is_waking:
            return None
        if self.run.load.once_per_process("server loading"):
            return Reply.NEXT_RUN
        self.run.set("tool", "server")
        self.run.config.model_path, self.run.load_began_s = path, self.run.now_s
        self.run.saw(Seen.PROGRESS)
        return None

    @on("server_ready")
    def on_server_ready(self, text: str) -> None:
        self.run.set("tool", "server")
        if self.tasks.in_slot and "idle" in text:
            self.tasks.idle()
        if "idle" not in text and not self.run.is_hosted:
            self.run.listens()
            if not (self.run.loaded or self.run.did_work):
                self.run.loaded = (self.run.line, self.run.seconds_so_far)
        self.run.succeeded(Seen.READY)

    @on("server_waking")
    def on_server_waking(self) -> None:
        """After a sleep the server loads its model again. The figures of the first load stand."""
        self.run.set("tool", "server")
        self.run.did_work = self.run.has_finished_work = True
        self.run.load.is_waking = self.run.load.is_later_load = True
        self.run.load_began_s = self.run.now_s

    @on("slots")
    def on_slots(self, number: int, size: int | None, unified: str | None) -> None:
        if not self.run.load.is_waking:  # every slot's task can end before the first is released
            self.run.requests.most_held += min(number, MOST_OPEN)
        else:
            seconds = self.run.seconds_so_far
            self.run.ledger.spend(RELOADS, self.run.line, seconds)
            self.run.ledger.lose(WOKE, self.run.line, seconds)
        self.run.config.n_slots, self.run.load.is_waking = number, False
        self.run.set("n_ctx_slot", size)
        if size and unified:
            self.run.set("n_ctx", size if unified == "true" else size * number)

    @on("slots_unified")
    def on_slots_unified(self) -> None:
        self.is_unified = True

    @on("slot_created")
    def on_slot_created(self, size: int) -> None:
        self.run.set("tool", "server")
        self.run.set("n_ctx_slot", size)
        if self.is_unified:
            self.run.set("n_ctx", size)

    @on("task_started")
    def on_task_started(self, slot: int, task: int, child: int | None = None) -> Reply | None:
        run = self.run
        if run.diagnosis.has_given_up and run.is_starting and not run.is_hosted:
            return Reply.NEXT_RUN  # a start that gave up serves nothing, so this is another server's line
        self.run.set("tool", "server")
        self.run.did_work = True
        self.run.timings.start(slot, task)
        self.tasks.started(slot, self.run.timings.busy[slot], is_child=bool(child))
        return None

    @on("new_prompt")
    def on_new_prompt(self, slot: int, task: int, size: int, number: int) -> None:
        self.run.set("n_ctx_slot", size)
        self.longest_prompt = max(number, self.longest_prompt or 0)
        self._at_work(slot, task).full_prompt_tokens = number

    @on("cache_kept")
    def on_cache_kept(self, slot: int, task: int | None, number: int | None) -> None:
        block = self._at_work(slot, task)
        if block.cached_tokens is None:  # later lines count the prompt's progress
            block.cached_tokens = number

    def _at_work(self, slot: int, task: int | None) -> Timing:
        block = self.run.timings.request(slot, task)
        if task is not None and task not in self.run.requests.open:
            self.run.set("tool", "server")
            self.tasks.at_work(task, slot)
        return block

    @on("prompt_reprocessed")
    def on_prompt_reprocessed(self, task: int, text: str) -> None:
        self.run.on_hint("prompt_reprocessed", text)
        if isinstance(found := self.run.requests.find(task), Task):
            found.was_not_rewound = True

    @on("rewind_needed")
    def on_rewind_needed(self, task: int | None, number: int) -> None:
        if task is not None and isinstance(found := self.run.requests.find(task), Task):
            found.shared_tokens = number

    @on("timings_follow")
    def on_timings_follow(self, slot: int, task: int) -> None:
        self.run.timings.addressed = self.run.timings.request(slot, task)

    @on("task_ended")
    def on_task_ended(self, slot: int, task: int | None, number: int | None, truncated: int | None) -> None:
        self._release(slot, task, number, truncated, logs_cancels=task is not None)

    def _release(
        self, slot: int, task: int | None, number: int | None, truncated: int | None, *, logs_cancels: bool
    ) -> None:
        block = self.run.timings.request(slot, task)
        block.context_tokens, block.truncated = number, None if truncated is None else bool(truncated)
        self.run.timings.busy.pop(slot, None)
        self.tasks.released(slot, block, logs_cancels=logs_cancels)

    @on("task_queued")
    def on_task_queued(self, task: int) -> None:
        self.tasks.queued(task)

    @on("prompt_progress")
    def on_prompt_progress(self, slot: int, task: int, number: int, share: float | None, seconds: float | None) -> None:
        self.run.set("tool", "server")
        work = f"{share or 0:.0%} through its prompt, at {number:,} tokens"
        self.tasks.at_work(task, slot).progress = (self.run.line, seconds or 0, work)

    @on("answer_progress")
    def on_answer_progress(self, slot: int, task: int, number: int, rate: float | None) -> None:
        self.run.set("tool", "server")
        work = f"generating, at {number:,} tokens"
        self.tasks.at_work(task, slot).progress = (self.run.line, number / rate if rate else 0, work)

    @on("task_cancelled")
    def on_task_cancelled(self, task: int) -> None:
        self.run.set("tool", "server")
        self.tasks.cancelled(task)
        self.run.ollama.task_cancelled()

    @on("task_refused", "task_failed")
    def on_task_failed(self, task: int, refusal: str | None = None, reason: str | None = None) -> None:
        self.run.set("tool", "server")
        self.tasks.failed(task, 400 if refusal else None, refusal or reason)

    @on("handler_failed", "key_refused")
    def on_handler_failed(self, status: int = 401, quoted_reason: str = "Invalid API Key") -> None:
        self.run.set("tool", "server")
        self.tasks.failed(None, status, quoted_reason)

    @on("answer_unparsed")
    def on_answer_unparsed(self, status: int, unparsed: str) -> None:
        self.run.set("tool", "server")
        self.tasks.answer_failed(status, unparsed)

    @on("router_starting", "instance_stopped")
    def on_router_line(self) -> None:
        self.run.set("tool", "server")
        self.run.is_host, self.run.row.name = True, "llama-server router"

    @on("server_listening")
    def on_server_listening(self, text: str) -> None:
        """Any other server may listen before its model is loaded."""
        if self.run.is_host or "router" in text:
            self.on_router_line()
            self.run.succeeded(Seen.READY)

    @on("instance_spawned", "request_proxied")
    def on_instance(self, rule: str, name: str, port: str) -> None:
        self.on_router_line()
        if self.run.engine_ports.get(name, port) != port:
            self.run.port_started_again = port
        self.run.engine_ports[name] = port
        self.run.succeeded(Seen.ANSWERED if rule == "request_proxied" else Seen.READY)

    @on("memory_measured")
    def on_memory_measured(self, name: str) -> None:
        """The router starts a process for this alone."""
        self.run.row.model = self.run.row.model or name
        self.run.succeeded(Seen.READY)

    @on("server_stopping")
    def on_server_stopping(self) -> None:
        """The server also prints this after a fatal error, so it is not reported as an orderly stop."""
        self.run.stop_line = self.run.line

    @on("server_event")
    def on_server_event(self) -> None:
        self.run.set("tool", "server")

    def _values(self, attributes: str) -> dict[str, str]:
        """The fields of a `message | key=value` line."""
        self.run.set("tool", "server")
        values = key_values(attributes)
        if seconds := convert(values.get("timestamp"), int):
            self.tasks.stamp = (self.run.line, shifted(_EPOCH, seconds))
            self.run.row.started_at = self.run.row.started_at or self.tasks.stamp[1]
        return values

    @on("build_event")
    def on_build_event(self, attributes: str) -> Reply | None:
        values = key_values(attributes)
        return self.run.load.on_build(convert(values.get("build"), int), values.get("commit"), None)

    @on("system_event")
    def on_system_event(self, attributes: str) -> None:
        values = self._values(attributes)
        self.run.set("n_threads", convert(values.get("n_threads"), int))
        self.run.set("n_cpus", convert(values.get("total_threads"), int))
        self.run.set("cpu_features", values.get("system_info") or None)

    @on("request_event")
    def on_request_event(self, attributes: str) -> None:
        values = self._values(attributes)
        self.run.on_http_request(values.get("method"), values.get("path"), convert(values.get("status"), int))

    @on("slots_event")
    def on_slots_event(self, attributes: str) -> None:
        values = self._values(attributes)
        self.run.set("n_ctx_slot", convert(values.get("n_ctx_slot"), int))
        assign(self.run.config, {"n_slots": values.get("n_slots")})

    @on("started_event", "cache_event", "released_event", "failed_event")
    def on_task_event(self, rule: str, attributes: str) -> None:
        values = self._values(attributes)
        slot, task = request_ids(values)
        if rule == "failed_event":
            self.tasks.failed(task, None, values.get("error"))
        if slot is None or task is None:
            return
        if rule == "started_event":
            self.on_task_started(slot, task)
        elif rule == "cache_event":
            self.on_cache_kept(slot, task, convert(values.get("p0"), int))
        elif rule == "released_event":
            depth, truncated = convert(values.get("n_past"), int), convert(values.get("truncated"), bool)
            self._release(slot, task, depth, truncated, logs_cancels=False)
