"""One life of a llama.cpp engine. Its parts read the lines; this holds what they share, and closes the run."""

from typing import Any, ClassVar

from logscope.diagnose.observations import Error, Seen
from logscope.families.llamacpp.bench import Bench
from logscope.families.llamacpp.hosts.koboldcpp import Koboldcpp
from logscope.families.llamacpp.hosts.lm_studio import LmStudio
from logscope.families.llamacpp.hosts.ollama import Ollama
from logscope.families.llamacpp.hosts.python_server import PythonServer
from logscope.families.llamacpp.loading import Loading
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
    "prompt_reprocessed",
    "prompt_truncated",
    "metal_overcommitted",
    "model_evicted",
    "debug_build",
)


class LlamaRun(OpenRun):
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
    def is_hosted(self) -> bool:
        """Whether the engine stands behind a host's server, whose lines are then the requests."""
        return self.config.tool in ("ollama", "lmstudio")

    def succeeded(self, kind: Seen) -> None:
        self.did_work = self.has_finished_work = True
        self.load.in_draft = self.load.is_fitting = False
        self.went_on(kind)

    def went_on(self, kind: Seen) -> None:
        """llama-cli prints the model's text among its own lines, so what looked like an error there was none."""
        if self.is_generating or self.config.tool == "cli":
            self.saw(Seen.DISMISSED)
        self.saw(kind)
        self.is_generating = False

    def is_models_text(self, text: str) -> bool:
        return self.ollama.is_chat_text(text) if self.ollama.is_chatting else self.is_generating

    def after_error(self, error: Error) -> None:
        self.ollama.after_error(error)
        self.lm_studio.after_error(error)

    def on_http_request(self, method: str | None, path: str | None, status: int | None = None) -> None:
        http = HttpRequest(self.id, self.line, method, path, status, None, self.at)
        self.answered(http)
        if status is None or self.server.is_router or self.is_hosted:
            return
        if self.config.tool == "server":
            self.server.tasks.answered(status, is_work=self.is_work(http))
        elif self.is_work(http):
            self.python.answered(status, path)

    @on(*_HINTS)
    def on_hint(self, rule: str, text: str, number: int | None = None) -> None:
        self.longest_cut_prompt = max(self.longest_cut_prompt, number or 0)
        self.hints.setdefault(rule, Hint(self.line, text.removesuffix(CUT_MARK), 0)).count += 1

    @on("log_end")
    def on_log_end(self) -> None:
        self.has_finished_work = True

    def close(self) -> None:
        config, load = self.config, self.load
        if self.next_line and not (self.is_hosted or self.is_started_by_hand):
            self.restart_line = self.next_line
        for part in (self.lm_studio, self.python, self.server, self.requests, self.timings, load):
            part.close()
        has_model = load.is_opened or config.model_path or self.ollama.requested
        is_idle = self.diagnosis.has_answered and not has_model
        has_succeeded = self.has_finished_work or self.diagnosis.has_served or is_idle
        is_server = config.tool == "server" or (config.tool == "ollama" and load.is_opened)
        is_starting = is_server and not (has_succeeded or self.did_work) and (bool(load.markers) or load.is_opened)
        self.judge(has_succeeded=has_succeeded, is_starting=is_starting)
        self._complete_config()
        load.buffers = load.buffers or list(self.ollama.planned_buffers.values())
        self.rows += [config, *load.metadata.values(), *load.buffers]
        if config.model_path and not self.row.model:
            is_blob = "sha256" in model_name(config.model_path)  # Ollama names its files by hash
            self.row.model = (is_blob and config.model_name) or model_name(config.model_path)
        self.row.name = self.row.model = self.row.model or config.model_name

    def _complete_config(self) -> None:
        assign(self.config, self.ollama.requested, overwrite=False)
        self.set("n_ctx_slot", self.load.sequence_context)
        for incident in self.diagnosis.failures:
            if not (self.load.in_draft or incident.has("part_failed")):
                self.set("model_path", incident.figure("path") or incident.figure("bare_path"))
        if self.timings.empty_output and self.hints["end_of_text"].text:
            self.line = self.timings.empty_output[0]
            self.set("prompt", self.hints["end_of_text"].text)  # all that was printed is the prompt's echo
