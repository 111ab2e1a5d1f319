"""Requests, from HTTP lines and, where request logging is on, from the engine's lines about each of them."""

from collections import deque
from dataclasses import dataclass, field

from logscope.runs.requests import Requests, outcome_of
from logscope.tables.core import Request

_MOST_OPEN = 4096


@dataclass(slots=True)
class Traffic:
    """An HTTP line names no request, so it answers the oldest one that has had none."""

    done: Requests
    open: dict[str, Request] = field(default_factory=dict)
    unanswered: deque[Request] = field(default_factory=lambda: deque(maxlen=_MOST_OPEN))
    shows_ends: bool = False

    def began(self, name: str, request: Request) -> None:
        if name not in self.open:
            self.open[name] = request
            self.unanswered.append(request)
        if len(self.open) > _MOST_OPEN:
            self.done.add(self.open.pop(next(iter(self.open))))

    def ended(self, name: str, outcome: str, now_s: float | None) -> Request | None:
        request = self.open.get(name)
        if request and request.end_s is None:
            self.shows_ends |= outcome == "ok"
            request.outcome, request.end_s = outcome, now_s
            if now_s is not None and request.start_s is not None and now_s >= request.start_s:
                request.total_ms = 1000 * (now_s - request.start_s)
            if outcome == "cancelled" and request.status is None:
                self.unanswered = deque((other for other in self.unanswered if other is not request), _MOST_OPEN)
        return request

    def answered(self, answer: Request) -> None:
        """A refusal comes before the engine sees the request. A stream's HTTP line comes at its start."""
        assert answer.status is not None
        answer.outcome = outcome_of(answer.status)
        if answer.outcome == "refused" or not self.unanswered:
            self.done.add(answer)
            return
        request = self.unanswered.popleft()
        request.status, request.error = answer.status, answer.error
        if answer.outcome == "failed" or (request.outcome == "unfinished" and not self.shows_ends):
            request.outcome = answer.outcome

    def close(self, *, knows_ends: bool) -> None:
        """Where a log shows the end of no request, one without an end proves nothing."""
        for request in self.open.values():
            if knows_ends or self.shows_ends or request.outcome != "unfinished":
                self.done.add(request)
        self.open.clear()
