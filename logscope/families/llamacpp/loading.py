"""How a llama.cpp process starts and what it loads. This decides where one run ends and the next begins."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from logscope.diagnose.observations import Seen
from logscope.families.llamacpp.tables import LlamaBuffer, LlamaConfig, LlamaMetadata
from logscope.parse.records.values import scaled_count, size_mib
from logscope.runs.handlers import CUT_MARK, Reply, on
from logscope.tables.define import TABLE_OF, convert, to_json

if TYPE_CHECKING:
    from logscope.families.llamacpp.run import LlamaRun

# Where the summary of the model is missing, these keys of its metadata give the same facts.
_METADATA_COLUMNS = {
    "block_count": "n_layer",
    "context_length": "n_ctx_train",
    "embedding_length": "n_embd",
    "feed_forward_length": "n_ff",
    "expert_feed_forward_length": "n_ff_exp",
    "attention.head_count": "n_head",
    "attention.head_count_kv": "n_head_kv",
}
_FACT_COLUMNS = {
    "arch": "architecture",
    "general.name": "model_name",
    "n_ctx_seq": "n_ctx_slot",
    "n_ctx_per_seq": "n_ctx_slot",
    "n_seq_max": "n_slots",
    "model ftype": "file_type",
    "file type": "file_type",
    "ftype": "file_type",
}
_PROGRAM = re.compile(r"(batched-bench|bench|server|perplexity|quantize)(?:\.exe)?$")
_OPTION = re.compile(r""" (-m|--model|-p|--prompt) ("[^"]*"|'[^']*'|[^ ]+)""")
_SETTING = re.compile(r"([a-z_]+) = (-?[0-9]+(?:[.,][0-9]+)?)(?=,? |,?$)")


@lru_cache(maxsize=4096)
def _fact(fact: str, text: str) -> tuple[str, Any]:
    if fact == "model params":
        return "n_params", scaled_count(text)
    if fact in ("model size", "file size"):
        # In the GGML era "model size" was the class, such as 7B.
        return "model_size_mib", size_mib(text) if " " in text else None
    column = _FACT_COLUMNS.get(fact, fact)
    return column, convert(text, TABLE_OF[LlamaConfig].columns[column].kind)


@lru_cache(maxsize=256)
def _sampler_settings(text: str) -> dict[str, float]:
    return {key: convert(value, int if value.lstrip("-").isdigit() else float) for key, value in _SETTING.findall(text)}


class Loading:
    def __init__(self, run: "LlamaRun") -> None:
        self.run = run
        self.markers: set[str] = set()  # the lines seen that a process prints only once
        self.sampler: dict[str, float] = {}
        self.retried_context: tuple[int, int] | None = None  # before and after
        self.sequence_context: int | None = None  # all that a new build logs of its context by default
        self.free_mib: dict[str, float] = {}
        self.is_later_load = False  # llama-bench loads again for each model and setting; the first load stands
        self.in_draft = self.in_version = self.is_waking = False
        self.is_quoted = False  # a launcher reports the death first, and then what the process had printed
        self.is_fitting = self.fits_itself = False
        self.columns: list[str] = []  # of the config, which this load has set
        self._forget_load()

    def _forget_load(self) -> None:
        for column in self.columns:
            setattr(self.run.config, column, None)
        self.columns = []
        self.metadata: dict[str, LlamaMetadata] = {}
        self.tensor_types: dict[str, int] = {}
        self.buffers: list[LlamaBuffer] = []
        self.kv_caches = 0
        self.is_opened = self.is_trial = False

    def keep(self, column: str, value: Any) -> None:
        """A figure of the load, which a trial load holds only until the real one."""
        if value is not None and self.is_main_load and getattr(self.run.config, column) is None:
            self.run.set(column, value)
            self.columns.append(column)

    @property
    def is_main_load(self) -> bool:
        return not (self.in_draft or self.is_later_load)

    @property
    def has_experts_on_cpu(self) -> bool:
        config, weights = self.run.config, [buffer for buffer in self.buffers if buffer.purpose == "model"]
        on_gpu, on_cpu = (sum(b.size_mib or 0 for b in weights if b.on_gpu is side) for side in (True, False))
        is_offloaded = config.gpu_layers and config.gpu_layers == config.gpu_layers_max
        if not (config.n_expert and is_offloaded and on_gpu and on_cpu):
            return False
        # A mapped buffer spans the file between its tensors, so its own size can overstate them.
        size = config.model_size_mib or max(on_cpu, on_gpu)
        return on_gpu < 0.8 * size or ("tensors_on_cpu" in self.run.hints and on_cpu > 0.2 * size)

    @property
    def has_run(self) -> bool:
        """Whether this load is over, so that a line which precedes a load begins the next run."""
        if self.run.config.tool == "bench" or self.is_waking:
            return False
        if self.is_trial or self.is_fitting:
            return self.run.did_work
        return self.run.did_work or "n_ctx" in self.columns or self.has_failed

    @property
    def has_failed(self) -> bool:
        return self.run.diagnosis.has_given_up and not self.is_quoted

    @on("output_follows")
    def on_output_follows(self) -> None:
        self.is_quoted = not (self.markers or self.is_opened)

    def once_per_process(self, marker: str) -> Reply | None:
        has_loaded = self.has_run or (self.is_opened and not self.is_trial)
        if marker in self.markers or has_loaded or self.run.config.tool == "bench":
            self.run.is_started_by_hand |= marker == "typed command"
            return Reply.NEXT_RUN
        self.markers.add(marker)
        return None

    @on("log_start", "backend_init", "verbosity")
    def on_log_start(self, rule: str) -> Reply | None:
        return self.once_per_process(rule)

    @on("command_line")
    def on_command_line(self, command: str | None, typed_command: str | None) -> Reply | None:
        text = (command or typed_command or "").removesuffix(CUT_MARK)
        program = _PROGRAM.search(text.split(" -")[0])
        tool = program[1].removeprefix("batched-") if program else "cli"
        # A report often gives its command, and its --version, above the log.
        is_repeat = text == self.run.config.command and self.markers <= {"typed command"} and not self.has_run
        self.in_version = text.endswith(" --version")
        if tool == self.run.config.tool == "bench" or is_repeat or self.in_version:
            return None
        if self.once_per_process("logged command" if command else "typed command"):
            return Reply.NEXT_RUN
        self.run.set("command", text)
        self.run.set("tool", tool)
        for option, value in _OPTION.findall(text):
            self.run.set("model_path" if option in ("-m", "--model") else "prompt", value.strip("\"'"))
        return None

    @on("build")
    def on_build(self, number: int | None, commit: str | None, compiler: str | None) -> Reply | None:
        if self.once_per_process("build"):
            return Reply.NEXT_RUN
        self.run.config.build, self.run.config.build_commit = number, commit
        if compiler:
            self.run.config.compiler = compiler.removeprefix("with ")
        return None

    @on("version")
    def on_version(self, number: int | None, commit: str | None) -> None:
        self.in_version = False
        self.run.set("build", number)
        self.run.set("build_commit", commit)

    @on("built_with")
    def on_built_with(self, compiler: str) -> None:
        self.run.set("compiler", compiler)

    @on("seed")
    def on_seed(self, number: int) -> None:
        self.run.set("seed", number)

    @on("system_info")
    def on_system_info(self, threads: int, batch_threads: int | None, cpus: int, features: str | None) -> Reply | None:
        if self.run.config.n_cpus is not None and self.has_run:
            return Reply.NEXT_RUN
        self.run.set("n_threads", threads)
        self.run.set("n_threads_batch", batch_threads)
        self.run.set("n_cpus", cpus)
        self.run.set("cpu_features", features)
        return None

    @on("cpu_features")
    def on_cpu_features(self, text: str) -> None:
        self.run.set("cpu_features", text)

    @on("threadpool")
    def on_threadpool(self, threads: int) -> None:
        self.run.set("n_threads", threads)

    @on("gpus_found")
    def on_gpus_found(self, number: int | None) -> Reply | None:
        got_far = self.run.did_work or self.buffers or self.run.diagnosis.has_given_up
        if self.has_run and got_far and not self.in_version:
            return Reply.NEXT_RUN
        self.run.set("n_gpus", number or 0)
        return None

    @on("gpu_named")
    def on_gpu_named(self, name: str) -> None:
        self.run.set("gpu", name)

    @on("gpu_used")
    def on_gpu_used(self, device: str, described: str, mib: float | None) -> None:
        self.on_device_listed(device, re.sub(r"\) \([^()]*$", "", described[1:-1]), mib)

    @on("device_listed")
    def on_device_listed(self, device: str, name: str, mib: float | None) -> None:
        if device == "CPU":
            self.run.set("cpu", name)
            self.run.set("host_free_mib", mib)
        elif device != "BLAS":
            self.run.set("gpu", name)
            self.free_mib.setdefault(device, mib or 0)
            self.run.config.gpu_free_mib = sum(self.free_mib.values())

    @on("memory_projected")
    def on_memory_projected(self, mib: float | None, text: str) -> None:
        self.run.set("host_free_mib" if "host memory" in text else "gpu_free_mib", mib)

    @on("fit_started")
    def on_fit_started(self) -> Reply | None:
        if self.has_run and not self.in_draft:
            return Reply.NEXT_RUN
        self.is_fitting = self.fits_itself = True
        return None

    @on("weights_chosen")
    def on_weights_chosen(self, chosen: str) -> Reply | None:
        """text-generation-webui names the file before the engine opens it."""
        if self.has_run:
            return Reply.NEXT_RUN
        self.run.set("model_path", chosen)
        return None

    @on("fit_announced")
    def on_fit_announced(self) -> None:
        self.fits_itself = True

    @on("context_compared")
    def on_context_compared(self, number: int, total: int) -> None:
        if self.is_main_load:
            self.sequence_context = number
            self.run.set("n_ctx_train", total)

    @on("fit_ended")
    def on_fit_ended(self) -> None:
        self.is_fitting = False
        self.is_trial = self.is_opened and not self.in_draft

    @on("draft_loading")
    def on_draft_loading(self) -> None:
        self.in_draft = True

    @on("model_opened", "ggml_opened")
    def on_model_opened(self, path: str, number: int | None = None) -> Reply | None:
        if self.in_draft or self.is_waking:
            return None
        if self.has_run or (self.is_opened and not self.is_trial and self.run.config.tool != "bench"):
            return Reply.NEXT_RUN
        if self.is_later_load or (self.run.config.tool == "bench" and self.run.did_work and self.is_opened):
            self.is_later_load = True
            return None
        self._forget_load()
        self.run.saw(Seen.PROGRESS)
        self.is_opened, self.is_trial = True, self.is_fitting
        self.run.config.model_path = path
        self.keep("n_tensors", number)
        return None

    @on("metadata")
    def on_metadata(self, key: str, value: str | None, value_type: str) -> None:
        if self.is_main_load:
            whole = None if value and value.endswith(CUT_MARK) else value
            self.metadata[key] = LlamaMetadata(self.run.id, self.run.line, key, whole, value_type)

    @on("tensor_type")
    def on_tensor_type(self, key: str, number: int) -> None:
        if self.is_main_load:
            self.tensor_types[key] = number

    @on("model_fact")
    def on_model_fact(self, fact: str, value: str) -> None:
        if fact not in ("vocab_only", "no_alloc"):
            if value != "0" or not self.is_trial:  # a load of the vocabulary alone prints zeros
                self.keep(*_fact(fact, value))
        elif value == "1" and not self.in_draft:
            self.is_trial = True

    @on("offloaded", "offloading")
    def on_offloaded(self, number: int, total: int | None = None) -> None:
        self.keep("gpu_layers", number)
        self.keep("gpu_layers_max", total)

    @on("buffer")
    def on_buffer(self, device: str | None, card: str | None, purpose: str | None, mib: float | None) -> None:
        if self.is_later_load:
            return
        device = device or card or ""
        purpose = ("draft_" if self.in_draft else "") + (purpose or "model").lower()
        if purpose == "model":
            self.is_trial = not (mib or any(b.size_mib for b in self.buffers))
            self.is_fitting &= self.is_trial
        elif purpose.endswith(("compute", "output")):
            # These are logged again whenever they are reserved again.
            self.buffers = [b for b in self.buffers if (b.device, b.purpose) != (device, purpose)]
        self.buffers.append(LlamaBuffer(self.run.id, self.run.line, device, purpose, mib))

    @on("kv_size")
    def on_kv_size(self, mib: float | None, type_k: str | None, type_v: str | None) -> None:
        if not self.is_main_load or "graph_splits" in self.columns:
            return
        self.kv_caches += 1
        if self.run.config.kv_size_mib is not None:  # a sliding-window model has two
            self.run.config.kv_size_mib += mib or 0
        self.keep("kv_size_mib", mib)
        self.keep("type_k", type_k)
        self.keep("type_v", type_v)

    @on("graph_splits")
    def on_graph_splits(self, number: int) -> None:
        self.keep("graph_splits", number)

    @on("sampler_settings")
    def on_sampler_settings(self, settings: str) -> None:
        self.sampler = _sampler_settings(settings) | self.sampler

    @on("generate")
    def on_generate(self, number: int, batch: int, predict: int) -> None:
        self.in_draft, self.run.is_generating = False, True
        self.run.set("tool", "cli")
        self.keep("n_ctx", number)
        self.keep("n_batch", batch)
        self.run.set("n_predict", predict)

    @on("prompt")
    def on_prompt(self, user_text: str) -> None:
        self.run.config.prompt, self.run.lines["prompt"] = user_text, self.run.line

    @on("fence")
    def on_fence(self) -> None:
        """In a pasted report, a start after the end of a code block is another log, not a restart."""
        self.run.is_started_by_hand |= bool(self.markers) or self.run.did_work

    @on("load_retried")
    def on_load_retried(self, number: int | None, smaller: int | None) -> None:
        self.run.saw(Seen.RELOAD)
        if number and smaller and smaller < number:
            self.retried_context = (number, smaller)

    @on("trial_failed", "probe_failed")
    def on_trial_failed(self, rule: str) -> None:
        self.run.saw(Seen.DISMISSED)
        self.is_trial = self.is_opened and (rule == "trial_failed" or self.is_trial)

    def close(self) -> None:
        run, config = self.run, self.run.config
        for key, column in (("general.architecture", "architecture"), ("general.name", "model_name")):
            if key in self.metadata:
                run.set(column, self.metadata[key].value)
        for key, column in _METADATA_COLUMNS.items():
            if getattr(config, column) is None and (row := self.metadata.get(f"{config.architecture}.{key}")):
                run.set(column, convert(row.value, int))
        config.tensor_types = to_json(self.tensor_types) if self.tensor_types else None
        config.sampler = to_json(self.sampler) if self.sampler else None
