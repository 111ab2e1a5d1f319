"""llama-cpp-python, whose server runs one request at a time. A stream's HTTP line precedes its timings."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from logscope.families.llamacpp.tables import Timing
from logscope.runs.handlers import on
from logscope.runs.requests import Tracked, outcome_of, place_by_end
from logscope.tables.core import Request

if TYPE_CHECKING:
    from logscope.families.llamacpp.run import LlamaRun


@dataclass(slots=True)
class PythonServer:
    run: "LlamaRun"
    block: Timing | None = None  # timings whose HTTP line has not come
    stream: Tracked | None = None  # a streamed request whose timings have not come
    cached_tokens: int | None = None  # of the next prompt
    has_uncounted_prefix: bool = False  # old versions say that they reuse the cache, and not how much of it
    logs_timings: bool = False

    @on("python_detail", "python_frame")
    def on_own_line(self) -> None:
        self.run.set("tool", "python")

    @on("prefix_match")
    def on_prefix_match(self, number: int | None) -> None:
        self.on_own_line()
        self.cached_tokens, self.has_uncounted_prefix = number, number is None

    @on("python_client_left")
    def on_client_left(self) -> None:
        if self.stream:
            self.run.requests.end(self.stream, "cancelled", self.run.server.tasks.now)
            self.stream, self.has_uncounted_prefix = None, False

    def timed(self, block: Timing) -> None:
        self.logs_timings = True
        if self.stream:
            self._add_figures(self.stream.row, block)
            self._end_stream()
        else:
            self.block = block

    def answered(self, status: int, route: str | None) -> None:
        run, now = self.run, self.run.server.tasks.now
        tracked = Tracked(row := Request(run.id, run.line, outcome_of(status), status, route=route))
        if status >= 400:
            row.end_s, tracked.incident = now.seconds, run.diagnosis.answered_at(run.position)
            run.requests.answer(tracked, run.position)
        elif self.block:
            self._add_figures(row, self.block)
            row.line_no, row.end_line_no, self.block = self.block.line_no, run.line, None
            run.requests.answer(tracked, run.position)
        else:
            self._end_stream()
            row.start_s, row.started_at = now.seconds, now.at
            self.stream = run.requests.begin(tracked, run.position)

    def _end_stream(self) -> None:
        if self.stream:
            self.run.requests.end(self.stream, "ok")
        self.stream, self.has_uncounted_prefix = None, False

    def _add_figures(self, row: Request, block: Timing) -> None:
        row.total_ms, row.total_has_wait, row.end_line_no = block.total_ms, False, block.total_line_no
        row.prompt_ms, row.generation_ms = block.prompt_ms, block.eval_ms
        if block.prompt_tokens is not None and not self.has_uncounted_prefix:
            row.cached_tokens = block.cached_tokens or 0
            row.input_tokens = block.prompt_tokens + row.cached_tokens
        if block.eval_tokens is not None and "embed" not in (row.route or ""):
            # The first token comes from the prompt's pass, unless that was a single token and counted as a run.
            row.output_tokens = block.eval_tokens + (1 if block.prompt_ms else 0)
        self.has_uncounted_prefix = False
        now = self.run.server.tasks.now
        place_by_end(row, now.seconds, now.at)

    def close(self) -> None:
        if self.stream and self.logs_timings:
            self.stream.row.outcome = "unfinished"
