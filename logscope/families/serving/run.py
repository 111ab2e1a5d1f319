"""What a run of vLLM and one of SGLang have in common: a start in phases, samples of load, and requests."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

from logscope.diagnose.error_rules import Rank
from logscope.diagnose.observations import Error, Seen
from logscope.diagnose.remedies import Facts, Program
from logscope.diagnose.rules import End, Rule
from logscope.families.serving import settings as reprs
from logscope.families.serving.load import Load, Tally
from logscope.families.serving.load_tests import LoadTests
from logscope.families.serving.startup import LAUNCH, LOAD, Startup
from logscope.families.serving.tables import LoadSample, ServingConfig
from logscope.families.serving.traffic import Traffic
from logscope.runs.handlers import Reply, on
from logscope.runs.ledger import FAILED_START, QUEUE, REQUESTS, WAITING, Reason
from logscope.runs.open_run import OpenRun
from logscope.tables.core import HttpRequest, Run, Stage, TimeSpent
from logscope.tables.define import assign, to_json

_ACTIVITIES = {
    "loading": re.compile(r"load_model|create_weights|load_weights|process_weights_after_loading"),
    "preparing": re.compile(r"profile_run|determine_\w+|_?capture\w*|_?dummy\w*run|compile_or_warm_up_model"),
    "allocating": re.compile(r"_?(allocate|initialize)_kv_cache\w*|init_memory_pool|_init_cache_engine"),
    "serving": re.compile(r"run_busy_loop|event_loop_\w+|step(_async)?|run_engine_loop"),
}
_OWN_ROUTE = re.compile(r"/(score|pooling|classify|encode|invocations|transcriptions|translations)\b")
_NAMED_MODEL = re.compile(
    r"(?:configuration of|tokenizer for|repo_name':|found in|specified:|to model|OSError:) '?([\w./-]*/[\w.-]*\w)"
)
# Of both engines, for what a captured command gives and the log does not print.
_FLAGS = {
    **dict.fromkeys(("--max-model-len", "--context-length"), "n_ctx"),
    **dict.fromkeys(("--tensor-parallel-size", "-tp", "--tp-size", "--tp"), "tensor_parallel"),
    **dict.fromkeys(("--gpu-memory-utilization", "--mem-fraction-static"), "memory_fraction"),
    **dict.fromkeys(("--max-num-seqs", "--max-running-requests"), "max_running"),
    **{f"--{name.replace('_', '-')}": name for name in ("dtype", "quantization", "kv_cache_dtype")},
}
_ALL_MEMORY = 0.96
_QUEUE = replace(QUEUE, remedies=("If the KV cache has room, raise {max_running}; else add replicas.",))
_PREEMPTED = Reason(
    "discarded",
    "The KV cache ran out, and running requests began again.",
    ("Raise {more_memory}.", "Lower {max_running}."),
)
_PREPARING_STAGES = ("init_engine", "graph_capture", "warm_up")


def benchmark_failed(end: End) -> bool:
    """No request of a benchmark succeeded."""
    tests = end.run.load_tests.tests
    return bool(tests) and not end.has_succeeded and all(test.requests == 0 for test in tests)


class ServingRun(OpenRun):
    engine: ClassVar[Program]
    own_rules: ClassVar[tuple[Rule, ...]] = (Rule(benchmark_failed, outcome="failed"),)

    def __init__(self, row: Run, previous: OpenRun | None) -> None:
        super().__init__(row, previous)
        self.config = ServingConfig(self.id, self.line)
        self.arguments: dict[str, Any] = {}
        self.startup, self.load, self.load_tests = Startup(), Load(), LoadTests()
        self.traffic = Traffic(self)
        self.cache_line: int | None = None
        self.silences = Tally()  # minutes for which the engine has heard nothing of a worker
        self.is_server = self.is_script = False  # neither, where the log does not show it
        self.is_ready = False
        self.has_compiled = False  # as against loading compiled graphs from the cache
        self.has_even_cache = False  # every layer keeps every token
        self.traced_activity: str | None = None  # what the first traceback's frames show the engine doing

    def set(self, **values: Any) -> None:
        """The first value wins, so a draft model's figures do not replace the main one's."""
        assign(self.config, values, overwrite=False)

    @property
    def version(self) -> str | None:
        """As logged, or else one that has the same flags."""
        return self.config.version

    @property
    def program(self) -> Program:
        config, program = self.config, self.engine.at(self.version)
        features = {
            "speculative decoding": config.speculative,
            "the quantised cache": (config.kv_cache_dtype or "auto") != "auto",
            f"CUDA graphs ({program.words.get('eager')})": not config.eager and self.activity != "loading",
            "the custom all-reduce (--disable-custom-all-reduce)": (config.tensor_parallel or 1) > 1,
        }
        given = {
            "on_cpu": config.platform == "cpu",
            "features": ", or ".join(name for name, is_used in features.items() if is_used) or None,
        }
        facts = Facts(given, clues=[*filter(None, (config.platform, config.gpu)), str(self.arguments.values())])
        words = {"visible_gpus": "HIP_VISIBLE_DEVICES" if config.platform == "rocm" else "CUDA_VISIBLE_DEVICES"}
        if (config.memory_fraction or self.usual_memory_fraction) < _ALL_MEMORY:
            words["more_memory"] = self.engine.words["memory_fraction"]
        return replace(program, words={**program.words, **words}, facts=lambda: facts)

    @property
    def usual_memory_fraction(self) -> float:
        return 0.9

    @property
    def activity(self) -> str | None:
        """What the engine was doing when the log ends or fails."""
        if self.traced_activity:
            return self.traced_activity
        if self.is_ready:
            return "serving"
        return "loading" if self.stage_name == LOAD else "preparing" if self.stage_name in _PREPARING_STAGES else None

    @property
    def is_over(self) -> bool:
        """Whether the first line of a start would be another run's."""
        return bool(self.is_ready or (self.stop_line and self.startup.phases) or self.diagnosis.has_given_up)

    @property
    def is_starting(self) -> bool:
        return bool(self.startup.phases) and not (self.is_ready or self.is_script or self._has_served_a_client)

    @property
    def _has_served_a_client(self) -> bool:
        return self.diagnosis.has_served and not self.is_warming_up()

    @property
    def last_phase(self) -> tuple[str, int]:
        name, phase = next(reversed(self.startup.phases.items()))
        return name, max(phase.end_line or phase.line, *(step.line for step in phase.steps.values()), 0)

    @property
    def has_died_at_start(self) -> bool:
        """Work that follows such a start, with no progress between, is another server's."""
        return self.is_starting and not self.diagnosis.is_up and self.diagnosis.has_exception

    def outliving(self) -> Sequence[OpenRun]:
        return super().outliving() if self.is_server else ()

    def listens(self) -> None:
        if (self.config.data_parallel or 1) == 1:  # else it has several API servers
            super().listens()

    def begin(self, phase: str) -> None:
        self.startup.begin(phase, self.line, self.now_s)
        self._progressed()

    def end(self, phase: str, seconds: float | None = None) -> None:
        self.startup.end(phase, self.line, self.now_s, seconds)
        self._progressed()

    def step(self, phase: str, step: str, seconds: float | None) -> None:
        self.startup.step(phase, step, self.line, self.now_s, seconds)
        self._progressed()

    def launched(self) -> None:
        if not self.startup.phases:
            self.stop_line = None
            self.startup.begin(LAUNCH, self.row.line_no, self.now_s)
        self._progressed()

    def _progressed(self) -> None:
        self.stage_name, self.silences = self.startup.current, Tally()
        self.went_on(Seen.PROGRESS)

    def ready(self) -> None:
        self.startup.finish(self.line)
        self.is_ready, self.stage_name = True, None
        self.went_on(Seen.READY)

    def went_on(self, kind: Seen) -> None:
        """Workers and requests go on for a while after a signal, which is then part of the stop."""
        self.saw(Seen.STOP if self.diagnosis.is_stopping(self.position) else kind)
        if not self.diagnosis.has_given_up:
            self.traced_activity = None

    def sampled(self, sample: LoadSample) -> None:
        self.rows.append(sample)
        self.load.add(sample, self.now_s)
        if sample.output_tokens_per_s:
            self._worked()

    def _worked(self) -> None:
        if self.silences.count:
            self.silences = Tally()
        self.went_on(Seen.ANSWERED)
        if not (self.is_ready or self.diagnosis.has_given_up):
            self.ready()

    def is_work(self, request: HttpRequest) -> bool:
        return super().is_work(request) or (request.method == "POST" and bool(_OWN_ROUTE.search(request.path or "")))

    def is_warming_up(self) -> bool:
        """Whether the requests so far are the server's own, and so do not show that it is up."""
        return False

    def on_http_request(self, method: str | None, path: str | None, status: int | None = None) -> Reply | None:
        if method == "POST" and status == 200 and self.has_died_at_start:
            return Reply.NEXT_RUN
        return super().on_http_request(method, path, status)

    def answered(self, request: HttpRequest) -> None:
        self.is_server = True
        is_work, status = self.is_work(request), request.status or 0
        is_good_work = is_work and 0 < status < 400
        if is_good_work:
            self.rows.append(request)
        else:
            super().answered(request)
        if is_work and status:
            self.traffic.answered(status, request.path)
        if is_good_work and self.is_warming_up():
            self.went_on(Seen.ANSWERED)
        elif is_good_work:
            self._worked()

    def traced(self, module: str, function: str) -> None:
        """A frame in the engine's own code."""
        self.error_lines.frame().raised_in = f"{function} ({module})"
        latest = self.diagnosis.latest
        if not (self.traced_activity and self.diagnosis.has_given_up and latest and latest.root.rank >= Rank.THROWN):
            found = (activity for activity, names in _ACTIVITIES.items() if names.fullmatch(function))
            self.traced_activity = next(found, self.traced_activity)

    @on("side_thread_failed")
    def on_side_thread_failed(self) -> None:
        self.error_lines.on_ignored_frame()

    @on("progress_frame")
    def on_progress_frame(self, label: str | None, done: str, total: str, unit: str) -> None:
        if self.is_ready or not (unit.startswith(("B/", "kB/", "MB/", "GB/")) or "shards" in (label or "")):
            return
        if done == total:
            self.waits.what = None
        else:
            self.waits.begin("weights" if "checkpoint" in (label or "") else "download")

    @on("server_command")
    def on_server_command(self, given_model: str | None) -> None:
        self.name_model(given_model)

    def after_error(self, error: Error) -> None:
        if error.rule.kind == "missing_file" and (named := _NAMED_MODEL.search(error.text)):
            self.name_model(named[1])

    @on("uvicorn_starting")
    def on_uvicorn_starting(self) -> None:
        self.is_server = True

    @on("moe_config")
    def on_moe_config(self, gpu: str | None) -> None:
        self.set(gpu=gpu and gpu.replace("_", " "))

    @on("load_test_arguments")
    def on_load_test_arguments(self, settings: str) -> None:
        arguments = reprs.parsed(settings)
        self.load_tests.take_arguments(arguments)
        self.name_model(arguments.get("model"))

    @on("load_test_figure")
    def on_load_test_figure(self, figure_name: str, figure: float | None) -> None:
        self.load_tests.take_figure(self.id, self.line, figure_name, figure)
        if figure_name == "Successful requests" and figure:
            self.saw(Seen.ANSWERED)

    def name_model(self, model: object) -> None:
        if isinstance(model, str) and model:
            self.row.model = self.row.model or model

    def close(self) -> None:
        has_succeeded = self.is_ready or self._has_served_a_client
        self.traffic.close()
        if self.capture.facts:
            options = self.capture.options
            self.set(**{column: options[flag] for flag, column in _FLAGS.items() if options.get(flag)})
            self.set(gpu=self.capture.facts.get("gpu"))
            self.name_model(options.get("--model") or options.get("--model-path"))
        if self.is_server:
            self.restart_line = self.next_line
        self.judge(has_succeeded=has_succeeded, is_server=not self.is_script)
        has_failed = self.row.outcome == "failed"
        self.row.name = self.row.model and _short_name(self.row.model)
        self.config.draft_acceptance = self.load.acceptance
        plain = {name: value for name, value in self.arguments.items() if reprs.is_plain(value)}
        self.config.arguments = to_json(plain) if plain else None
        phases = list(self.startup.rows(self.id, has_failed=has_failed))
        fatal = next(iter(self.diagnosis.failures), None)
        for stage in phases:
            if isinstance(stage, Stage) and stage.outcome == "failed" and fatal:
                stage.error, stage.end_line_no = fatal.root.text, fatal.root.line
        self._count_time([stage for stage in phases if isinstance(stage, Stage)])
        self.rows += [self.config, *phases, *self.load_tests.tests]
        self.rows += self.ledger.rows(self.id, lambda *remedies: self.program.say(*remedies))

    def _count_time(self, stages: list[Stage]) -> None:
        """Where requests have no times of their own, the samples of load stand in."""
        load, ledger, line = self.load, self.ledger, self.row.line_no
        if stages and self.row.outcome == "failed" and not self.is_ready:
            ledger.lose(FAILED_START, line, sum(stage.duration_s or stage.least_s or 0 for stage in stages) or None)
        waiting_s, requests = load.waiting_s, ledger.spent.get(REQUESTS)
        if requests and requests.seconds:  # their totals hold the wait
            wasted_s = sum(loss.seconds or 0 for loss in ledger.losses.values())
            waiting_s = max(0, min(waiting_s, requests.seconds - wasted_s))
            requests.seconds -= waiting_s
        elif load.running_s:
            ledger.spent[REQUESTS] = TimeSpent(self.id, line, REQUESTS, load.running_s, self.requests.count)
        if waiting_s and load.longest_spell:
            ledger.spend(WAITING, load.longest_spell.line, waiting_s)
            ledger.lose(_QUEUE, load.longest_spell.line, waiting_s, is_estimate=True)
        if load.preempted.line:
            ledger.lose(_PREEMPTED, load.preempted.line, None)


def _short_name(model: str) -> str:
    """The last part of a repository or path. In the hub's cache that is a hash, and the name stands before it."""
    path = model.rstrip("/\\").replace("\\", "/")
    cached = re.search(r"/models--[^/]+?--([^/]+)/snapshots/[^/]+$", path)
    return cached[1] if cached else path.rpartition("/")[2]
