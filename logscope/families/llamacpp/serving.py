"""The slots and requests of llama-server, and the events of LM Studio around it."""

from logscope.families.llamacpp.loading import Loading
from logscope.records.values import key_values
from logscope.runs.durations import Durations
from logscope.runs.open_run import OpenRun, Reply, on
from logscope.runs.signs import Weight
from logscope.tables.core import Run
from logscope.tables.define import assign, convert


def request_ids(attributes: dict[str, str]) -> tuple[int | None, int | None]:
    slot, task = (convert(attributes.get(f"id_{x}", attributes.get(f"{x}_id")), int) for x in ("slot", "task"))
    return slot, task


class Serving(Loading):
    """The part of LlamaRun that only a server uses."""

    def __init__(self, run: Run, previous: OpenRun | None) -> None:
        super().__init__(run, previous)
        self.longest_prompt: int | None = None
        self.http_durations, self.slot_durations = Durations(), Durations()

    @on("server_loading")
    def on_server_loading(self, path: str) -> Reply | None:
        if self.once_per_process("server loading"):
            return Reply.NEXT_RUN
        self.set("tool", "server")
        self.config.model_path = path
        self.incidents.survived(Weight.ERROR)
        return None

    @on("lm_studio_loaded")
    def on_lm_studio_loaded(self, path: str) -> Reply | None:
        if self.has_finished_work and self.config.model_path not in (None, path):
            return Reply.NEXT_RUN
        self.config.tool = "lmstudio"
        self.set("model_path", path)
        self._succeeded()
        return None

    @on("server_ready")
    def on_server_ready(self) -> None:
        self.set("tool", "server")
        self._succeeded()

    @on("slots")
    def on_slots(self, number: int, size: int | None, unified: str | None) -> None:
        self.config.n_slots = number
        self.set("n_ctx_slot", size)
        if size and unified:
            self.set("n_ctx", size if unified == "true" else size * number)

    @on("slot_created")
    def on_slot_created(self, size: int) -> None:
        self.set("tool", "server")
        self.set("n_ctx_slot", size)

    @on("task_started")
    def on_task_started(self, slot: int, task: int) -> None:
        self.set("tool", "server")
        self.did_work = True
        self.timings.start(self.line, slot, task)

    @on("new_prompt")
    def on_new_prompt(self, slot: int, task: int, size: int, number: int) -> None:
        self.set("n_ctx_slot", size)
        self.longest_prompt = max(number, self.longest_prompt or 0)
        self.timings.request(self.line, slot, task).full_prompt_tokens = number

    @on("cache_kept")
    def on_cache_kept(self, slot: int, task: int | None, number: int | None) -> None:
        block = self.timings.request(self.line, slot, task)
        if block.cached_tokens is None:  # later lines count the prompt's progress
            block.cached_tokens = number

    @on("timings_follow")
    def on_timings_follow(self, slot: int, task: int) -> None:
        self.timings.addressed = self.timings.request(self.line, slot, task)

    @on("task_ended")
    def on_task_ended(self, slot: int, task: int | None, number: int | None, truncated: int | None) -> None:
        block = self.timings.request(self.line, slot, task)
        block.context_tokens, block.truncated = number, None if truncated is None else bool(truncated)
        self.timings.busy.pop(slot, None)

    @on("lm_studio_detail", "lm_studio_app", "lm_studio_plan")
    def on_lm_studio(self) -> None:
        self.config.tool = "lmstudio"

    @on("lm_studio_request")
    def on_lm_studio_request(self, method: str, route: str) -> None:
        self.on_http_request(method, route)

    @on("server_event")
    def on_server_event(self) -> None:
        self.set("tool", "server")

    def _values(self, attributes: str) -> dict[str, str]:
        """Of a `message | key=value` line."""
        self.set("tool", "server")
        return key_values(attributes)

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

    @on("started_event", "cache_event", "released_event")
    def on_task_event(self, rule: str, attributes: str) -> None:
        values = self._values(attributes)
        slot, task = request_ids(values)
        if slot is None or task is None:
            return
        if rule == "started_event":
            self.on_task_started(slot, task)
        elif rule == "cache_event":
            self.on_cache_kept(slot, task, convert(values.get("p0"), int))
        else:
            self.on_task_ended(slot, task, convert(values.get("n_past"), int), convert(values.get("truncated"), bool))
