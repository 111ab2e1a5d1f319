"""What a run of either engine is made of, and how the errors of its many processes become one failure."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from logscope.diagnose.error_rules import ErrorRule, Rank, Weight
from logscope.diagnose.errors import ERROR_LEVELS, MILD_LEVELS, Incident
from logscope.diagnose.remedies import Program
from logscope.diagnose.shapes import SHAPES
from logscope.families.serving import settings as reprs
from logscope.families.serving.load import Load, Tally
from logscope.families.serving.load_tests import LoadTests
from logscope.families.serving.startup import LAUNCH, LOAD, Startup
from logscope.families.serving.tables import LoadSample, ServingConfig
from logscope.families.serving.traffic import Traffic
from logscope.runs.open_run import OpenRun, on
from logscope.runs.request_findings import settled
from logscope.runs.requests import outcome_of
from logscope.tables.core import HttpRequest, Request, Run, Stage
from logscope.tables.define import assign, to_json

DEATHS = ("engine_dead", "engine_vanished")
_AFTERMATH = ("device", "timeout")  # the kinds of error that a worker meets when its peers are gone
_ACTIVITIES = {
    "loading": re.compile(r"load_model|create_weights|load_weights|process_weights_after_loading"),
    "preparing": re.compile(r"profile_run|determine_\w+|_?capture\w*|_?dummy\w*run|compile_or_warm_up_model"),
    "allocating": re.compile(r"_?(allocate|initialize)_kv_cache\w*|init_memory_pool|_init_cache_engine"),
    "serving": re.compile(r"run_busy_loop|event_loop_\w+|step(_async)?|run_engine_loop"),
}
_OWN_ROUTE = re.compile(r"/(score|pooling|classify|encode|invocations|transcriptions|translations)\b")
_PREPARING_STAGES = ("init_engine", "graph_capture", "warm_up")
# Answers to requests that were already under way can follow a crash.
_SUCCESSES_THAT_PROVE_LIFE = 5
_TRACEBACK_REACH = 3
_SHUTDOWN_REACH = 40


class ServingRun(OpenRun):
    program: ClassVar[Program]

    def __init__(self, run: Run, previous: OpenRun | None) -> None:
        super().__init__(run, previous)
        self.config = ServingConfig(self.id, self.line)
        self.arguments: dict[str, Any] = {}
        self.startup, self.load, self.load_tests = Startup(), Load(), LoadTests()
        self.traffic = Traffic(self.requests)
        self.cache_line: int | None = None
        self.waits = Tally()  # minutes for which the engine has heard nothing of a worker
        self.is_server = self.is_script = False  # neither, where the log does not show it
        self.is_ready = False
        self.has_compiled = False  # as against loading compiled graphs from the cache
        self.has_even_cache = False  # every layer keeps every token
        self.traced_activity: str | None = None  # what the first traceback's frames show the engine doing
        self._successes_since_error = 0
        self._is_in_side_thread = False
        self._own_frame: str | None = None

    def set(self, **values: Any) -> None:
        """The first value wins, so a draft model's figures do not replace the main one's."""
        assign(self.config, values, overwrite=False)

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
        return bool(self.is_ready or (self.stop_line and self.startup.phases) or self.incidents.has_given_up)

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
            self.startup.begin(LAUNCH, self.run.line_no, self.now_s)
        self._progressed()

    def _progressed(self) -> None:
        self.stage_name, self.waits = self.startup.current, Tally()
        if not self._dying and not self._is_stopping:
            self.incidents.survived(Weight.ERROR)
            self.traced_activity = None

    def ready(self) -> None:
        self.startup.finish(self.line)
        self.is_ready, self.stage_name = True, None
        self.survived_start()

    def survived_start(self) -> None:
        if not self._is_dead and not self._is_stopping:
            self.incidents.survived()
            self.traced_activity = None

    def sampled(self, sample: LoadSample) -> None:
        self.rows.append(sample)
        self.load.add(sample, self.now_s)
        if sample.output_tokens_per_s:
            self._worked()

    def _worked(self) -> None:
        self._successes_since_error += 1
        if self.waits.count:
            self.waits = Tally()
        if not self._dying:
            self.incidents.has_served = True
        if not self._dying or self._successes_since_error >= _SUCCESSES_THAT_PROVE_LIFE:
            if not self.is_ready:
                self.ready()
            elif not self._is_dead and not self._is_stopping:
                self.incidents.survived()

    def new_request(self) -> Request:
        return Request(self.id, self.line, start_s=self.now_s, started_at=self.at, total_has_wait=True)

    def is_work(self, request: HttpRequest) -> bool:
        return super().is_work(request) or (request.method == "POST" and bool(_OWN_ROUTE.search(request.path or "")))

    def answered(self, request: HttpRequest) -> None:
        self.is_server = True
        is_work, status = self.is_work(request), request.status
        if self._is_stopping and is_work:
            self._prolong()
        if self._dying or self._is_stopping:
            self.rows.append(request)
        else:
            super().answered(request)
        if is_work and status is not None:
            answer = Request(self.id, self.line, outcome_of(status), status, self._why(status), route=request.path)
            self.traffic.answered(answer, self.now_s if self.dated_line == self.line else None)
            if status < 400:
                self._answered_well()

    def _answered_well(self) -> None:
        self._worked()

    def _why(self, status: int) -> str | None:
        incident = self._dying or self.incidents.request
        is_near = incident and self.position - incident.last_position <= _TRACEBACK_REACH
        return (
            incident.root.text
            if status >= 400 and incident and is_near and incident.root.rank > Rank.FOLLOW_ON
            else None
        )

    @property
    def _dying(self) -> Incident | None:
        incident = self.incidents.open
        return incident if incident and incident.weight >= Weight.GAVE_UP else None

    @property
    def _is_stopping(self) -> bool:
        """Requests still end for a while after a signal."""
        began = self.incidents.stopping_at
        return bool(self.stop_line) and began is not None and self.position - began <= _SHUTDOWN_REACH

    @property
    def _is_dead(self) -> bool:
        return bool(self._dying and self._dying.has(*DEATHS))

    def on_error(
        self, shape: ErrorRule | None, cause: ErrorRule | None, level: str | None, text: str, fields: Mapping[str, Any]
    ) -> None:
        if shape is SHAPES["complaint"] and level not in ERROR_LEVELS and not (cause and cause.rank == Rank.KNOWN):
            shape = None  # the libraries below complain all the time, and every real failure is an exception
        if level in MILD_LEVELS and cause and cause.weight == Weight.GAVE_UP and cause.rule not in DEATHS:
            cause = replace(cause, weight=Weight.SUSPECT)  # tuning kernels runs out of memory and goes on
        if self._is_in_side_thread and self.position - self._frame_position <= _TRACEBACK_REACH:
            self._is_in_side_thread = shape is not SHAPES["exception"]
        elif self._is_aftermath(shape, cause):
            self._prolong()
        elif shape is None and cause is None and self.position - self._frame_position <= _TRACEBACK_REACH:
            self.on_frame()  # a line of source, which has the level of its logged traceback
        else:
            self._prolong()
            super().on_error(shape, cause, level, text, {**fields, "raised_in": self._own_frame})
            if shape is SHAPES["exception"]:
                self._own_frame = None
            if cause and cause.rule == "client_left" and not self._dying and (left := self.incidents.open):
                left.errors = [error for error in left.errors if error.sign.rule != "request_broke"]
                self.incidents.survived(Weight.ERROR)

    def _is_aftermath(self, shape: ErrorRule | None, cause: ErrorRule | None) -> bool:
        """Workers that lose their peers, to a shutdown or to another's exception, abort and time out."""
        is_cause = bool(cause and cause.rank == Rank.KNOWN and cause.kind not in _AFTERMATH)
        if self._is_stopping:
            return not is_cause
        if not (dying := self._dying):
            return False
        if shape and shape.rule == "oom_killed":
            return dying.root.rank > Rank.FOLLOW_ON
        return not is_cause and dying.root.rank >= Rank.THROWN and dying.errors[-1].sign.rule in DEATHS

    def _prolong(self) -> None:
        """However much stands between them, the errors of a death or a shutdown belong together."""
        if self._dying:
            self._dying.last_position, self._successes_since_error = self.position, 0
        elif self._is_stopping:
            self.incidents.stopping(self.position)

    def traced(self, module: str, function: str) -> None:
        """A frame in the engine's own code."""
        self._own_frame = f"{function} ({module})"
        if not (self._dying and self._dying.root.rank >= Rank.THROWN and self.traced_activity):
            found = (activity for activity, names in _ACTIVITIES.items() if names.fullmatch(function))
            self.traced_activity = next(found, self.traced_activity)

    @on("side_thread_failed")
    def on_side_thread_failed(self) -> None:
        self._is_in_side_thread, self._frame_position = True, self.position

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
            self.incidents.has_served = True
            self.incidents.survived(Weight.ERROR)

    def name_model(self, model: object) -> None:
        if isinstance(model, str) and model:
            self.run.model = self.run.model or model

    def close(self) -> None:
        self._settle_open_errors()
        has_succeeded = self.is_ready or self.incidents.has_served
        self.run.outcome = self.incidents.close(self.position, has_succeeded=has_succeeded)
        tests = self.load_tests.tests
        if tests and not has_succeeded and all(test.requests == 0 for test in tests):
            self.run.outcome = "failed"
        self.traffic.close(has_failed=self.run.outcome == "failed")
        if self.is_server:
            self.restart_line = self.next_line
        is_starting = self.is_server and bool(self.startup.phases) and not has_succeeded
        self.run.outcome = settled(self, self.run.outcome, is_starting=is_starting)
        has_failed = self.run.outcome == "failed"
        self.run.name = self.run.model and self.run.model.rstrip("/\\").replace("\\", "/").rpartition("/")[2]
        self.config.draft_acceptance = self.load.acceptance
        plain = {name: value for name, value in self.arguments.items() if reprs.is_plain(value)}
        self.config.arguments = to_json(plain) if plain else None
        phases = list(self.startup.rows(self.id, has_failed=has_failed))
        fatal = next((i for i in self.incidents.settled.values() if i.severity == "failure"), None)
        for stage in phases:
            if isinstance(stage, Stage) and stage.outcome == "failed" and fatal:
                stage.error, stage.end_line_no = fatal.root.text, fatal.root.line
        self.rows += [self.config, *phases, *tests]

    def _settle_open_errors(self) -> None:
        incident = self.incidents.open
        if not incident or incident.weight != Weight.ERROR:
            return
        if not self.is_script and any(error.sign.lasts_as == "request" for error in incident.errors):
            self.incidents.survived(Weight.ERROR)
        elif not self.is_ready and incident.root.rank >= Rank.THROWN and not incident.retry_lines:
            incident.last_position = self.position  # no progress followed, however much other output did
