"""Which of Ollama's engines a line is about. All print to one stream, and a request's lines name no model.

While one engine is alive, it gets every line. While several may be, requests and errors go to a run of the host's
own, which is made when a second engine begins.
"""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from logscope.diagnose.error_rules import Weight
from logscope.diagnose.incidents import Incident
from logscope.diagnose.observations import Seen
from logscope.tables.define import short_hash

if TYPE_CHECKING:
    from logscope.families.llamacpp.run import LlamaRun

_MOST_ENGINES = 8
_ENGINE_WORDS = ("runner", "llama-server", "instance name=", "GGML_ASSERT", "ggml", "CUDA error")
# An engine that is still loading cannot have printed these.
_WORK = frozenset(
    {"ollama_request", "ollama_client_left", "http_request", "task_queued", "task_started", "new_prompt", "cache_kept"}
    | {"prompt_progress", "answer_progress", "timings_follow", "prompt_time", "total_time", "draft_acceptance"}
    | {"task_ended", "task_cancelled", "task_refused"}
)


@dataclass(slots=True)
class Engines:
    """What the runs of one life of Ollama share."""

    host: "LlamaRun | None" = None
    earlier: list["LlamaRun"] = field(default_factory=list)  # those before the latest that may still be loaded

    def alive(self, latest: "LlamaRun") -> list["LlamaRun"]:
        """A model is loaded only once, so a new load replaces the engine that had it."""
        others = (run for run in self.earlier if not _have_same_model(run, latest))
        return [run for run in (*others, latest) if not (run.diagnosis.has_given_up or run.ollama.is_unloaded)]

    def addressee(self, latest: "LlamaRun", method: Any, arguments: tuple[Any, ...], position: int) -> "LlamaRun":
        if not (self.earlier and self.host):
            return latest
        if not latest.diagnosis.is_up:
            self._find_the_dead(self.host, latest)
            incident = latest.diagnosis.latest
            if not _is_work(method, arguments) or (incident and incident.reaches(position)):
                return latest
        alive = self.alive(latest) or [latest]
        return alive[0] if len(alive) == 1 else self.host

    def _find_the_dead(self, host: "LlamaRun", loading: "LlamaRun") -> None:
        """After a report of some engine's death, the model that Ollama loads again shows whose it was."""
        incident = host.diagnosis.latest
        if not (incident and is_of_an_engine(incident)):
            return
        if dead := next((run for run in self.earlier if _have_same_model(run, loading)), None):
            dead.diagnosis.adopt(host.diagnosis)
            dead.position = max(dead.position, incident.last_position)
            loading.ollama.earlier_loads.pop(dead.config.model_path or "", None)

    def outliving(self, latest: "LlamaRun") -> list["LlamaRun"]:
        """The runs that stay open when another engine begins."""
        if self.host is None:
            row = replace(latest.row, run_id=short_hash(latest.id, "host"), model=None, name="Ollama")
            self.host = host = type(latest)(row, None)
            host.is_host, host.config.tool, host.ollama.engines = True, "ollama", self
            host.succeeded(Seen.READY)
            latest.row.parent_run_id = host.id
        self.earlier = [run for run in self.alive(latest) if run.diagnosis.is_up][-_MOST_ENGINES:]
        return [self.host, *self.earlier]


def is_of_an_engine(incident: Incident) -> bool:
    """Whether a host's incident is the death of an engine, and not its own."""
    has_died = incident.weight >= Weight.GAVE_UP or incident.has("runner_killed", "runner_ended")
    return has_died and any(word in error.text for error in incident.errors for word in _ENGINE_WORDS)


def _have_same_model(one: "LlamaRun", other: "LlamaRun") -> bool:
    return one.ollama.model_path is not None and one.ollama.model_path == other.ollama.model_path


def _is_work(method: Any, arguments: tuple[Any, ...]) -> bool:
    is_server_error = bool(arguments) and getattr(arguments[0], "name", None) == "http_5xx"
    return is_server_error or not _WORK.isdisjoint(getattr(method, "handles", ()))
