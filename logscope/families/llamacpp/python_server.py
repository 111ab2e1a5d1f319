"""llama-cpp-python's server, which runs one request at a time. A stream's HTTP line precedes its timings."""

from dataclasses import dataclass

from logscope.families.llamacpp.tables import Timing
from logscope.runs.requests import Moment, Requests, place_by_end
from logscope.tables.core import Request


@dataclass(slots=True)
class PythonServer:
    requests: Requests
    block: Timing | None = None  # whose HTTP line has not come
    stream: Request | None = None  # whose timings have not
    has_uncounted_prefix: bool = False  # old versions say that they reuse the cache, and not how much of it
    logs_timings: bool = False

    def timed(self, block: Timing, moment: Moment) -> None:
        self.logs_timings = True
        if self.stream:
            self._finish(self.stream, block, moment)
            self.stream = None
        else:
            self.block = block

    def answered(self, request: Request, moment: Moment) -> None:
        """With a status below 400."""
        if self.block:
            self._finish(request, self.block, moment)
            request.line_no, request.end_line_no = self.block.line_no, request.line_no
            self.block = None
        else:
            self._end_stream()
            request.start_s, request.started_at = moment
            self.stream = request

    def client_left(self, line: int, moment: Moment) -> None:
        if self.stream:
            self.stream.outcome, self.stream.end_line_no, self.stream.end_s = "cancelled", line, moment[0]
            self._end_stream()

    def _end_stream(self) -> None:
        if self.stream:
            self.requests.add(self.stream)
        self.stream, self.has_uncounted_prefix = None, False

    def _finish(self, request: Request, block: Timing, moment: Moment) -> None:
        request.total_ms, request.total_has_wait, request.end_line_no = block.total_ms, False, block.total_line_no
        request.prompt_ms, request.generation_ms = block.prompt_ms, block.eval_ms
        if block.prompt_tokens is not None and not self.has_uncounted_prefix:
            request.cached_tokens = block.cached_tokens or 0
            request.input_tokens = block.prompt_tokens + request.cached_tokens
        if block.eval_tokens is not None and "embed" not in (request.route or ""):
            # The first token comes from the prompt's pass, unless that was a single token and counted as a run.
            request.output_tokens = block.eval_tokens + (1 if block.prompt_ms else 0)
        self.has_uncounted_prefix = False
        place_by_end(request, moment)
        self.requests.add(request)

    def close(self) -> None:
        if self.stream and self.logs_timings:
            self.stream.outcome = "unfinished"
        self._end_stream()
