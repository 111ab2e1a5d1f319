"""What LM Studio logs around its engine. Its lines name no request, so those that overlap get no times."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from logscope.diagnose.distances import NEXT_TO
from logscope.diagnose.error_rules import Weight
from logscope.diagnose.findings import quote
from logscope.diagnose.observations import Error, Seen
from logscope.runs.handlers import Reply, on
from logscope.runs.open_run import INFERENCE_ROUTE
from logscope.runs.requests import Now, Tracked
from logscope.tables.core import Request

if TYPE_CHECKING:
    from logscope.families.llamacpp.run import LlamaRun

_MOST_AT_ONCE = 64


@dataclass(slots=True)
class LmStudio:
    run: "LlamaRun"
    open: list[Tracked] = field(default_factory=list)  # an end is taken as the newest one's
    received: int = 0  # of those, how many have had no "Running" line
    overlap_line: int = 0  # requests up to this line ran beside another
    last: Tracked | None = None  # the last request that ended; its token counts may follow
    owed_ends: int = 0  # end lines still to come from cancelled requests

    def go_on_from(self, previous: "LlamaRun") -> None:
        """A request may be what loads a model."""
        self.received = previous.lm_studio.received
        for tracked in previous.lm_studio.open:
            tracked.row.run_id, tracked.row.start_s = self.run.id, None
            self.open.append(self.run.requests.begin(Tracked(tracked.row), tracked.position))

    @on("lm_studio_loaded")
    def on_loaded(self, path: str) -> Reply | None:
        if self.run.has_finished_work and self.run.config.model_path not in (None, path):
            return Reply.NEXT_RUN
        self.on_own_line()
        self.run.set("model_path", path)
        self.run.succeeded(Seen.READY)
        return None

    @on("lm_studio_detail", "lm_studio_app", "lm_studio_plan")
    def on_own_line(self) -> None:
        self.run.config.tool = "lmstudio"

    @on("lm_studio_request")
    def on_request(self, method: str, route: str) -> None:
        self.run.on_http_request(method, route)
        self.on_received(method, route)

    @on("lm_studio_received")
    def on_received(self, method: str, route: str) -> None:
        self.on_own_line()
        if method == "POST" and INFERENCE_ROUTE.search(route):
            self._begin(route)
            self.received += 1

    @on("lm_studio_running")
    def on_running(self) -> None:
        self.on_own_line()
        if self.received:
            self.received -= 1
        else:
            self._begin(None)

    def _begin(self, route: str | None) -> None:
        run = self.run
        if self.open and self.open[-1].row.line_no > self._last_end_line:
            self.overlap_line = run.line
        row = Request(run.id, run.line, start_s=run.dated_s, started_at=run.at, route=route)
        self.open.append(run.requests.begin(Tracked(row), run.position))
        if len(self.open) > _MOST_AT_ONCE:
            run.requests.end(self.open.pop(0), "unfinished")

    @property
    def _last_end_line(self) -> int:
        return (self.last and self.last.row.end_line_no) or 0

    @on("lm_studio_answered")
    def on_answered(self) -> None:
        if self.owed_ends and not self.open:
            self.owed_ends -= 1
        elif not self._has_just_ended("cancelled", "failed"):
            self._end("ok")
            self.run.succeeded(Seen.SERVED)

    @on("lm_studio_client_left")
    def on_client_left(self) -> None:
        self.on_own_line()
        if not self._has_just_ended("ok", "cancelled") and (self.open or self.last is None):
            self._end("cancelled")
            self.owed_ends = 1

    def after_error(self, error: Error) -> None:
        if self.open and error.weight >= Weight.ERROR and not self._has_just_ended("failed"):
            self._end("failed").error = quote(error.text)

    def _has_just_ended(self, *outcomes: str) -> bool:
        """A disconnection and the end of the stream come in either order, and end one request."""
        last = self.last
        if not last or last.row.outcome not in outcomes or self.run.position - last.position > NEXT_TO:
            return False
        return not self.open or self.open[-1].row.line_no < self._last_end_line

    def _end(self, outcome: str) -> Request:
        run = self.run
        self.last = self.open.pop() if self.open else run.requests.begin(Tracked(Request(run.id, run.line)), 0)
        self.received, row = min(self.received, len(self.open)), self.last.row
        is_alone = row.line_no > self.overlap_line
        run.requests.end(self.last, outcome, Now(run.line, run.position, run.dated_s if is_alone else None))
        if is_alone and row.started_at and run.at and run.at >= row.started_at:
            row.total_ms, row.total_has_wait = (run.at - row.started_at).total_seconds() * 1000, True
        run.server.tasks.give_figures(row)
        return row

    @on("usage_count")
    def on_usage_count(self, side: str, number: int) -> None:
        if self.last and not self.open:
            setattr(self.last.row, "input_tokens" if side == "prompt" else "output_tokens", number)

    def close(self) -> None:
        """A request older than the last ended one has lost its end line. Newer ones go on in the next run."""
        for tracked in self.open:
            if tracked.row.line_no < self._last_end_line:
                self.run.requests.end(tracked, "unfinished")
            elif self.run.next_line:
                tracked.is_row = False
        self.open = [tracked for tracked in self.open if tracked.row.line_no > self._last_end_line]
