"""What LM Studio logs around its engine. Its lines name no request, so those that overlap get no times."""

from collections.abc import Mapping
from typing import Any

from logscope.diagnose.error_rules import ErrorRule, Weight
from logscope.diagnose.errors import ERROR_LEVELS
from logscope.diagnose.findings import quote
from logscope.families.llamacpp.serving import Serving
from logscope.runs.open_run import INFERENCE_ROUTE, OpenRun, Reply, on
from logscope.tables.core import Request, Run

_MOST_OPEN = 64
# The lines that end one request: a disconnection and the end of the stream come in either order.
_SAME_END = 3


class LmStudio(Serving):
    """The part of LlamaRun that only LM Studio uses."""

    def __init__(self, run: Run, previous: OpenRun | None) -> None:
        super().__init__(run, previous)
        self._open: list[Request] = []
        self._received = 0  # of those, how many have had no "Running" line
        self._overlap_line = 0  # requests up to this line ran beside another
        self._last: Request | None = None  # ended, and held for its usage
        self._last_position = 0
        self._owed_ends = 0  # of cancelled requests, which finish their prompt first
        if isinstance(previous, LmStudio):
            self._open, self._received = previous._open, previous._received  # a request may be what loads a model
            for request in self._open:
                request.run_id, request.start_s = self.id, None

    @on("lm_studio_loaded")
    def on_lm_studio_loaded(self, path: str) -> Reply | None:
        if self.has_finished_work and self.config.model_path not in (None, path):
            return Reply.NEXT_RUN
        self.config.tool = "lmstudio"
        self.set("model_path", path)
        self._succeeded()
        return None

    @on("lm_studio_detail", "lm_studio_app", "lm_studio_plan")
    def on_lm_studio(self) -> None:
        self.config.tool = "lmstudio"

    @on("lm_studio_request")
    def on_lm_studio_request(self, method: str, route: str) -> None:
        self.on_http_request(method, route)
        self.on_lm_studio_received(method, route)

    @on("lm_studio_received")
    def on_lm_studio_received(self, method: str, route: str) -> None:
        self.on_lm_studio()
        if method == "POST" and INFERENCE_ROUTE.search(route):
            self._begin(route)
            self._received += 1

    @on("lm_studio_running")
    def on_lm_studio_running(self) -> None:
        self.on_lm_studio()
        if self._received:
            self._received -= 1
        else:
            self._begin(None)

    def _begin(self, route: str | None) -> None:
        if self._open and self._open[-1].line_no > self._last_end_line:
            self._overlap_line = self.line
        self._open.append(Request(self.id, self.line, start_s=self.dated_s, started_at=self.at, route=route))
        if len(self._open) > _MOST_OPEN:
            self.requests.add(self._open.pop(0), is_gap=True)

    @property
    def _last_end_line(self) -> int:
        return (self._last and self._last.end_line_no) or 0

    @on("lm_studio_answered")
    def on_lm_studio_answered(self) -> None:
        if self._owed_ends and not self._open:
            self._owed_ends -= 1
        elif not self._has_just_ended("cancelled", "failed"):
            self._end("ok")
            self.incidents.has_served = True
            self._succeeded()

    @on("lm_studio_client_left")
    def on_lm_studio_client_left(self) -> None:
        self.on_lm_studio()
        if not self._has_just_ended("ok", "cancelled") and (self._open or self._last is None):
            self._end("cancelled")
            self._owed_ends = 1

    def on_error(
        self, shape: ErrorRule | None, cause: ErrorRule | None, level: str | None, text: str, fields: Mapping[str, Any]
    ) -> None:
        super().on_error(shape, cause, level, text, fields)
        is_error = level in ERROR_LEVELS or any(sign and sign.weight >= Weight.ERROR for sign in (shape, cause))
        if self._open and is_error and not self._has_just_ended("failed"):
            self._end("failed").error = quote(text)

    def _has_just_ended(self, *outcomes: str) -> bool:
        last = self._last
        if not last or last.outcome not in outcomes or self.position - self._last_position > _SAME_END:
            return False
        return not self._open or self._open[-1].line_no < self._last_end_line

    def _end(self, outcome: str) -> Request:
        if self._last:
            self.requests.add(self._last)
        request = self._open.pop() if self._open else Request(self.id, self.line)
        self._last, self._last_position = request, self.position
        self._received = min(self._received, len(self._open))
        request.outcome, request.end_line_no = outcome, self.line
        if request.line_no > self._overlap_line:
            request.end_s = self.dated_s
            if request.started_at and self.at and self.at >= request.started_at:
                request.total_ms = (self.at - request.started_at).total_seconds() * 1000
                request.total_has_wait = True
        self.add_task_figures(request)
        return request

    @on("usage_count")
    def on_usage_count(self, side: str, number: int) -> None:
        if self._last and not self._open:
            setattr(self._last, "input_tokens" if side == "prompt" else "output_tokens", number)

    def close_requests(self) -> None:
        if self._last:
            self.requests.add(self._last)
        goes_on = [r for r in self._open if self.next_line and r.line_no > self._last_end_line]
        for request in self._open[: len(self._open) - len(goes_on)]:
            self.requests.add(request, is_gap=request.line_no < self._last_end_line)
        self._open = goes_on
        super().close_requests()
