"""Requests, from HTTP lines and, where request logging is on, from the engine's lines about each of them."""

from dataclasses import dataclass, field

from logscope.runs.requests import Requests
from logscope.tables.core import Request

_MOST_OPEN = 4096
_REFUSAL_REACH = 2  # lines


@dataclass(slots=True)
class Traffic:
    """An HTTP line names no request, so it answers the oldest one that has had none."""

    done: Requests
    open: dict[str, Request] = field(default_factory=dict)
    unanswered: dict[str, Request] = field(default_factory=dict)
    unaccepted: str | None = None  # the latest request, while the engine may still refuse it
    shows_ends: bool = False
    shows_answers: bool = False

    def began(self, name: str, request: Request, *, is_accepted: bool) -> None:
        self.unaccepted = None if is_accepted else name
        if name not in self.open:
            self.open[name] = self.unanswered[name] = request
        if len(self.open) > _MOST_OPEN:
            oldest = next(iter(self.open))
            self.unanswered.pop(oldest, None)
            self.done.add(self.open.pop(oldest), is_gap=True)

    def ended(self, name: str, outcome: str, line: int, now_s: float | None) -> Request | None:
        request = self.open.get(name)
        if request and request.outcome != "refused":
            self.shows_ends |= outcome == "ok"
            request.outcome, request.end_s, request.end_line_no = outcome, now_s, line
            if now_s is not None and request.start_s is not None and now_s >= request.start_s:
                request.total_ms = 1000 * (now_s - request.start_s)
            if outcome == "cancelled":
                self.unanswered.pop(name, None)
        return request

    def answered(self, answer: Request, now_s: float | None) -> None:
        """A stream's HTTP line comes at its start and any other's at its end, so it gives no duration."""
        self.shows_answers = True
        request = self._refused(answer) if answer.outcome == "refused" else self._oldest()
        if request is None:
            answer.end_s = now_s
            self.done.add(answer)
            return
        request.status, request.error, request.route = answer.status, answer.error, answer.route
        if answer.outcome != "ok" or (request.outcome == "unfinished" and not self.shows_ends):
            request.outcome = answer.outcome

    def _oldest(self) -> Request | None:
        return self.unanswered.pop(next(iter(self.unanswered))) if self.unanswered else None

    def _refused(self, answer: Request) -> Request | None:
        request = self.unanswered.get(self.unaccepted or "")
        if request and (answer.error or answer.line_no - request.line_no <= _REFUSAL_REACH):
            return self.unanswered.pop(self.unaccepted or "")
        return None

    def close(self, *, has_failed: bool) -> None:
        """Where a log shows the end of no request, one without an end was not cut off."""
        for request in self.open.values():
            self.done.add(request, is_gap=not (self.shows_ends or self.shows_answers or has_failed))
        self.open.clear()
