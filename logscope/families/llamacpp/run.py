"""One life of a llama.cpp engine. Its parts read the lines; this holds what they share, and closes the run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from logscope.diagnose.error_rules import ErrorRule
from logscope.diagnose.incidents import Incident
from logscope.diagnose.observations import Error, Seen
from logscope.diagnose.rules import End, Rule
from logscope.families.llamacpp import command, load_times
from logscope.families.llamacpp.bench import Bench
from logscope.families.llamacpp.hosts.koboldcpp import Koboldcpp
from logscope.families.llamacpp.hosts.lm_studio import LmStudio
from logscope.families.llamacpp.hosts.ollama import Ollama
from logscope.families.llamacpp.hosts.ollama_engines import is_of_an_engine
from logscope.families.llamacpp.hosts.python_server import PythonServer
from logscope.families.llamacpp.loading import Loading
from logscope.families.llamacpp.programs import program_of
from logscope.families.llamacpp.server import Server
from logscope.families.llamacpp.tables import LlamaConfig, model_name
from logscope.families.llamacpp.timings import Timings
from logscope.runs.handlers import CUT_MARK, on
from logscope.runs.open_run import Hint, OpenRun
from logscope.tables.core import HttpRequest, Run
from logscope.tables.define import assign

_HINTS = (
    "no_gpu_backend",
    "gpu_init_failed",
    "gpu_driver_old",
    "gpu_unsupported",
    "tensors_on_cpu",
    "prompt_truncated",
    "metal_overcommitted",
    "model_evicted",
    "debug_build",
    "cache_off_gpu",
    "image_encoded",
)
_SERVERS = ("server", "ollama", "lmstudio", "koboldcpp")


def some_engine_died(incident: Incident, end: End) -> bool:
    """A host reports the death of an engine, and the log does not show which. The host has not failed."""
    return bool(end.run.is_host) and is_of_an_engine(incident)


class LlamaRun(OpenRun):
    own_rules = (
        Rule(some_engine_died, (Seen.END,), "failure", "request", "The log does not show which model's engine it was."),
    )
    parts: ClassVar = {
        **OpenRun.parts,
        "load": Loading,
        "timings": Timings,
        "bench": Bench,
        "server": Server,
        "ollama": Ollama,
        "lm_studio": LmStudio,
        "koboldcpp": Koboldcpp,
        "python": PythonServer,
    }

    def __init__(self, row: Run, previous: OpenRun | None) -> None:
        super().__init__(row, previous)
        self.config = LlamaConfig(self.id, self.line)
        self.lines: dict[str, int] = {}  # where each column of the config was logged
        self.hints: dict[str, Hint] = {}
        self.longest_cut_prompt = 0
        self.load_began_s: float | None = None
        self.loaded: tuple[int, float | None] | None = None  # a server's: the line, and the seconds that it took
        self.did_work = self.has_finished_work = False
        self.is_generating = False  # between a prompt and its timings
        self.is_started_by_hand = False  # the next run is a command that somebody typed, or another paste
        self.load, self.timings, self.bench, self.server = Loading(self), Timings(self), Bench(self), Server(self)
        self.ollama, self.lm_studio = Ollama(self), LmStudio(self)
        self.koboldcpp, self.python = Koboldcpp(self), PythonServer(self)
        if isinstance(previous, LlamaRun):  # a host outlives its engines
            self.ollama.go_on_from(previous)
            self.lm_studio.go_on_from(previous)

    def set(self, column: str, value: Any) -> None:
        """The first value of a setting stands."""
        if value is not None and getattr(self.config, column) is None:
            setattr(self.config, column, value)
            self.lines[column] = self.line

    def line_of(self, column: str) -> int:
        return self.lines.get(column, self.row.line_no)

    @property
    def seconds_so_far(self) -> float | None:
        """Since a server began to load its model."""
        began_s, now_s = self.load_began_s, self.now_s
        return None if began_s is None or now_s is None or now_s < began_s else now_s - began_s

    @property
    def is_hosted(self) -> bool:
        """Whether the engine stands behind a host's server, whose lines are then the requests."""
        return self.config.tool in ("ollama", "lmstudio")

    @property
    def is_starting(self) -> bool:
        is_server = self.config.tool == "server" or (self.config.tool == "ollama" and self.ollama.has_begun_load)
        has_begun = bool(self.load.markers) or self.load.is_opened or self.ollama.has_begun_load
        return is_server and has_begun and not (self.has_finished_work or self.diagnosis.has_served or self.did_work)

    @property
    def last_phase(self) -> tuple[str, int]:
        line = max((self.row.line_no, *self.lines.values(), *(buffer.line_no for buffer in self.load.buffers)))
        return "load_model" if self.config.model_path else "launch", line

    def outliving(self) -> Sequence[OpenRun]:
        if self.config.tool != "ollama":
            return () if self.is_hosted or self.is_started_by_hand else super().outliving()
        is_restart = self.is_started_by_hand or any(run.restart_line for run in (self, *self.beside))
        return () if is_restart or not self.ollama.is_server_log else self.ollama.engines.outliving(self)

    def addressee(self, method: object, arguments: tuple[Any, ...], position: int) -> OpenRun:
        return self.ollama.engines.addressee(self, method, arguments, position)

    def succeeded(self, kind: Seen) -> None:
        self.did_work = self.has_finished_work = True
        self.load.in_draft = self.load.is_fitting = False
        self.went_on(kind)

    def went_on(self, kind: Seen) -> None:
        """llama-cli prints the model's text among its own lines, so what looked like an error there was none."""
        if self.is_generating or self.config.tool == "cli":
            self.saw(Seen.DISMISSED)
        is_anothers = self.is_host and self.diagnosis.is_up and kind is Seen.READY  # it undoes no engine's death
        self.saw(Seen.PROGRESS if is_anothers else kind)
        self.is_generating = False

    def is_models_text(self, text: str) -> bool:
        return self.ollama.is_chat_text(text) if self.ollama.is_chatting else self.is_generating

    def on_error(
        self, shape: ErrorRule | None, cause: ErrorRule | None, level: str | None, text: str, fields: Mapping[str, Any]
    ) -> None:
        if cause and cause.name == "bad_grammar" and self.config.tool not in _SERVERS:
            cause = replace(cause, lasts_as="process")  # its one answer is all that such a program makes
        super().on_error(shape, cause, level, text, fields)

    def after_error(self, error: Error) -> None:
        self.lm_studio.after_error(error)

    def on_http_request(self, method: str | None, path: str | None, status: int | None = None) -> None:
        http = HttpRequest(self.id, self.line, method, path, status, None, self.at)
        self.answered(http)
        if status is None or self.is_host or self.is_hosted:
            return
        if self.config.tool == "server":
            self.server.tasks.answered(status, is_work=self.is_work(http))
        elif self.is_work(http):
            self.python.answered(status, path)

    @on(*_HINTS)
    def on_hint(self, rule: str, text: str, number: int | None = None) -> None:
        self.longest_cut_prompt = max(self.longest_cut_prompt, number or 0)
        self.ollama.is_unloaded |= rule == "model_evicted" and self.diagnosis.is_up
        self.hints.setdefault(rule, Hint(self.line, text.removesuffix(CUT_MARK), 0)).count += 1

    @on("log_end", "embedding_printed")
    def on_log_end(self) -> None:
        self.has_finished_work = True

    def close(self) -> None:
        config, load = self.config, self.load
        command.take_settings(self)
        if self.next_line and not (self.is_hosted or self.is_started_by_hand):
            self.restart_line = self.next_line
        for part in (self.lm_studio, self.python, self.server, self.requests, self.timings, load):
            part.close()
        has_model = load.is_opened or config.model_path or self.ollama.requested
        is_idle = self.diagnosis.has_answered and not has_model
        has_succeeded = self.has_finished_work or self.diagnosis.has_served or is_idle
        self.has_finished_work |= is_idle and config.tool == "server"
        self.judge(has_succeeded=has_succeeded, is_server=config.tool in _SERVERS)
        self._complete_config()
        load.buffers = load.buffers or list(self.ollama.planned_buffers.values())
        self.rows += [config, *load.metadata.values(), *load.buffers]
        if config.model_path and not self.row.model:
            is_blob = "sha256" in model_name(config.model_path)  # Ollama names its files by hash
            self.row.model = (is_blob and config.model_name) or model_name(config.model_path)
        self.row.model = self.row.model or config.model_name
        self.row.name = self.row.name or self.row.model
        load_times.count(self)
        self.rows += self.ledger.rows(self.id, lambda *remedies: program_of(self).say(*remedies))

    def _complete_config(self) -> None:
        assign(self.config, self.ollama.requested, overwrite=False)
        self.set("n_ctx_slot", self.load.sequence_context)
        for incident in self.diagnosis.failures:
            if not (self.load.in_draft or incident.has("part_failed")):
                self.set("model_path", incident.figure("path") or incident.figure("bare_path"))
        if self.timings.empty_output and self.hints["end_of_text"].text:
            self.line = self.timings.empty_output[0]
            self.set("prompt", self.hints["end_of_text"].text)  # all that was printed is the prompt's echo
