"""Which request a line of vLLM or SGLang is about. With request logging off, there are only HTTP lines."""

from dataclasses import dataclass, field

from logscope.diagnose.distances import NEXT_TO
from logscope.runs.open_run import OpenRun
from logscope.runs.requests import MOST_OPEN, Tracked, outcome_of
from logscope.tables.core import Request


@dataclass(slots=True)
class Traffic:
    """An HTTP line names no request, so it answers the oldest one that has had none."""

    run: OpenRun
    unanswered: dict[str, Tracked] = field(default_factory=dict)
    unaccepted: str = ""  # the latest request, while the engine may still refuse it
    shows_ends: bool = False
    shows_answers: bool = False

    def began(self, name: str, *, is_accepted: bool) -> None:
        run, self.unaccepted = self.run, "" if is_accepted else name
        run.requests.most_held = MOST_OPEN  # a whole batch can end before the first of its HTTP lines
        if not run.requests.find(name):
            request = Request(run.id, run.line, start_s=run.now_s, started_at=run.at, total_has_wait=True)
            self.unanswered[name] = run.requests.begin(Tracked(request), run.position, name)
        if len(self.unanswered) > MOST_OPEN:
            del self.unanswered[next(iter(self.unanswered))]

    def ended(self, name: str, outcome: str) -> Request | None:
        tracked = self.run.requests.find(name)
        if tracked and tracked.row.outcome != "refused":
            self.shows_ends |= outcome == "ok"
            self.run.requests.end(tracked, outcome, self.run.now)
            start_s, end_s = tracked.row.start_s, tracked.row.end_s
            if end_s is not None and start_s is not None and end_s >= start_s:
                tracked.row.total_ms = 1000 * (end_s - start_s)
            if outcome == "cancelled":
                self.unanswered.pop(name, None)
        return tracked.row if tracked else None

    def answered(self, status: int, route: str | None) -> None:
        """A stream's HTTP line comes at its start and any other's at its end, so it gives no duration."""
        run, outcome, self.shows_answers = self.run, outcome_of(status), True
        incident = run.diagnosis.answered_at(run.position) if status >= 400 else None
        name = self._refused(is_explained=bool(incident)) if outcome == "refused" else next(iter(self.unanswered), "")
        tracked = self.unanswered.pop(name, None)
        if tracked is None:
            end_s = run.now_s if run.dated_line == run.line else None
            row = Request(run.id, run.line, outcome, status, end_s=end_s, route=route)
            run.requests.answer(Tracked(row, incident=incident), run.position)
            return
        tracked.row.status, tracked.row.route, tracked.incident = status, route, incident
        if outcome != "ok" or not (tracked.has_ended or self.shows_ends):
            tracked.row.outcome = outcome

    def _refused(self, *, is_explained: bool) -> str:
        tracked = self.unanswered.get(self.unaccepted)
        return self.unaccepted if tracked and (is_explained or self.run.position - tracked.position <= NEXT_TO) else ""

    def close(self) -> None:
        self.run.requests.close(shows_ends=self.shows_ends or self.shows_answers or self.run.diagnosis.has_given_up)
