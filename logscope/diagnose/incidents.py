"""The errors of one run. What follows an error decides whether it was a failure, and whose."""

from dataclasses import dataclass, field

from logscope.diagnose.error_rules import Rank, Weight
from logscope.diagnose.errors import Error, Incident
from logscope.diagnose.fingerprint import shape_of

# Distances, in messages of one stream.
_SAME_INCIDENT = 12
_ADJACENT = 4
_LAST_WORDS = 25
_SHUTDOWN = 40
_ANSWER = 60
_MOST_PROBLEMS = 100
_RETRIES_THAT_MAY_WORK = 2


@dataclass(slots=True)
class Incidents:
    open: Incident | None = None
    passed: list[Incident] = field(default_factory=list)  # the log went on, and has shown no success since
    request: Incident | None = None  # the latest failed request, which its traceback may still follow
    settled: dict[tuple[str, ...], Incident] = field(default_factory=dict)  # by problem, so a long log stays small
    unanswered: int = 0  # failed requests whose HTTP line may still come
    has_answered: bool = False
    has_served: bool = False  # it answered a request that runs the model
    stopping_at: int | None = None
    last_event: int = 0  # at the run's end, the position of the last line that a handler took

    def add(self, error: Error) -> None:
        if self._is_part_of_shutdown(error):
            self.stopping_at = error.position
        elif self.open is None and self._follows_request(error):
            assert self.request
            self.request.add(error)
        elif self.open is None and self.request and _explains(error, self.request):
            self.open, self.request = Incident([error, *self.request.errors], error.position), None
        else:
            if self.open and (not _reaches(self.open, error.position) or _is_next_request(self.open, error)):
                self._pass()
            if self.open:
                self.open.add(error)
            else:
                self.open = Incident([error], error.position)

    def _is_part_of_shutdown(self, error: Error) -> bool:
        if self.stopping_at is None or error.position - self.stopping_at > _SHUTDOWN:
            return False
        return error.sign.rule == "oom_killed" or (error.rank < Rank.KNOWN and error.weight < Weight.DIED)

    def _follows_request(self, error: Error) -> bool:
        """An echo of a failed request's error, or the cause of one that was logged without any."""
        request = self.request
        if not request or error.weight > Weight.ERROR or error.position - request.last_position > _ADJACENT:
            return False
        if request.errors[0].sign.is_request and request.errors[0].rank == Rank.FOLLOW_ON:
            return True
        return self.unanswered > 0 and (error.rank <= Rank.LINE or error.sign == request.telling.sign)

    def goes_on(self, position: int) -> None:
        """A frame of a traceback keeps its incident near."""
        latest = self.open or self.request
        if latest and position - latest.last_position <= _SAME_INCIDENT:
            latest.last_position = position
        elif self.stopping_at is not None and position - self.stopping_at <= _SHUTDOWN:
            self.stopping_at = position

    def withdraw(self, rule: str) -> None:
        """The latest error was none after all, if it is of this rule."""
        if self.open and self.open.errors[-1].sign.rule == rule:
            self.open.errors.pop()
            self.open = self.open if self.open.errors else None

    def note(self, error: Error, ending: str) -> None:
        self._settle(Incident([error], error.position), "note", ending)

    def latest(self) -> Error | None:
        incident = self.open or self.request
        return incident.errors[-1] if incident else None

    def request_failed(self, error: Error, *, is_answer: bool) -> None:
        """The errors just before are this request's, unless they ended the process. `is_answer` is for an HTTP line."""
        if self.open and self.open.weight > Weight.ERROR:
            self.open.add(error)
        elif is_answer and self._awaits_answer(error.position):
            self.unanswered -= 1
        else:
            self._take_as_request(error.position, error)
            self.unanswered = self.unanswered + 1 if not is_answer else 0

    def answered(self, position: int, status: int, *, is_work: bool) -> None:
        """An HTTP line below 500, which shows that the process lives."""
        if status < 400:
            self.has_answered = True
            self.has_served |= is_work
            self.survived(Weight.ERROR, lightly=not is_work)
        elif self._awaits_answer(position):
            self.unanswered -= 1
        elif self.open and Weight.SUSPECT <= self.open.weight <= Weight.ERROR and _reaches(self.open, position):
            self._take_as_request(position, None)

    def _awaits_answer(self, position: int) -> bool:
        return bool(self.unanswered and self.request and position - self.request.last_position <= _ANSWER)

    def _take_as_request(self, position: int, error: Error | None) -> None:
        if self.open and not _reaches(self.open, position):
            self._pass()
        if self.request and not self._awaits_answer(position):
            self.unanswered = 0
        self.end_request()
        self.request, self.open = self.open or Incident([], position), None
        self.request.scope = "request"
        if error:
            self.request.add(error)

    def end_request(self) -> None:
        if self.request:
            self._settle(self.request)
            self.request = None

    def retried(self, line: int, position: int, *, surely: bool = False) -> None:
        """Until the retry fails too, the errors before it prove nothing."""
        if self.open and (surely or (_reaches(self.open, position) and self.open.weight <= Weight.ERROR)):
            self.open.retry_lines.append(line)
            self.open.last_position = position
            if surely or len(self.open.retry_lines) <= _RETRIES_THAT_MAY_WORK:
                for error in self.open.errors:
                    error.weight = min(error.weight, Weight.SUSPECT)

    def stopping(self, position: int) -> bool:
        """A shutdown is orderly when no error led to it. Ctrl-C's own traceback is none."""
        if self.open and self.open.root.rank <= Rank.HINT and self.open.weight <= Weight.ERROR:
            self.open = None
        if not (self.open and _reaches(self.open, position)):
            self.stopping_at = position
        return self.stopping_at == position

    def survived(self, up_to: Weight = Weight.DIED, *, lightly: bool = False, quietly: bool = False) -> None:
        """The work went on to succeed. `lightly` is for a mere sign of life, which clears no known cause."""
        if not lightly:
            self.stopping_at = None
        if not (self.open or self.passed):
            return
        self._pass()
        waiting, self.passed = self.passed, []
        for incident in waiting:
            lasting = next((error.sign.lasts_as for error in incident.errors if error.sign.lasts_as), None)
            if incident.weight > up_to or (lightly and incident.root.rank >= Rank.THROWN):
                self.passed.append(incident)
            elif lasting and incident.weight >= Weight.ERROR:
                incident.scope = lasting
                self._settle(incident)
            elif incident.retry_lines and (incident.root.rank > Rank.HINT):
                self._settle(incident, "warning", "It was tried again, and the run went on.")
            elif incident.weight >= Weight.ERROR and not quietly:
                self._settle(incident, "note", "The run went on.")

    def outlived(self) -> None:
        """A server answers again after the death of an engine, which therefore cost only the requests that it had."""
        self._pass()
        for incident in [i for i in self.passed if i.weight >= Weight.GAVE_UP]:
            self.passed.remove(incident)
            incident.scope = "request"
            self._settle(incident)

    def take(self) -> Incident | None:
        """For a family that decides by itself: the best of what is open, which is then forgotten."""
        self._pass()
        waiting, self.passed = [i for i in self.passed if i.weight >= Weight.ERROR], []
        return max(reversed(waiting), key=lambda incident: min(incident.root.rank, Rank.THROWN), default=None)

    @property
    def has_given_up(self) -> bool:
        return any(incident.weight >= Weight.GAVE_UP for incident in (self.open, *self.passed[-1:]) if incident)

    def _pass(self) -> None:
        incident, self.open = self.open, None
        if incident is None or (incident.weight == Weight.HINT and not incident.retry_lines):
            return
        before = next((other for other in reversed(self.passed) if other.weight >= Weight.ERROR), None)
        if before and incident.root.rank == Rank.FOLLOW_ON:
            for error in incident.errors:
                before.add(error)
            return
        same = next((other for other in self.passed if _problem(other) == _problem(incident)), None)
        if same:
            self.passed.remove(same)
            if not same.weight == Weight.GAVE_UP < incident.weight:  # else it is the death that was announced
                same.repeat(incident)
            same.add(max(incident.errors, key=lambda error: error.weight))
            same.last_position = incident.last_position
        elif len(self.passed) >= _MOST_PROBLEMS:
            self.passed.remove(min(self.passed[1:], key=lambda other: other.weight))
        self.passed.append(same or incident)

    def _settle(self, incident: Incident, severity: str = "failure", ending: str = "") -> None:
        incident.severity, incident.ending = severity, ending
        key: tuple[str, ...] = (severity, incident.scope, *_problem(incident))
        if key not in self.settled and len(self.settled) >= _MOST_PROBLEMS:
            key = key[:3]  # all further wordings of this rule count as one
        if self.settled.setdefault(key, incident) is not incident:
            self.settled[key].repeat(incident)

    def close(self, position: int, *, has_succeeded: bool, trusts_suspects: bool = True) -> str:
        """Settle what is open at the run's end, and give the run's outcome."""
        self.end_request()
        self._pass()
        reach = (2 if has_succeeded else _ADJACENT + 1) if trusts_suspects else -1
        fatal = [incident for incident in self.passed if self._is_fatal(incident, position, reach)]
        is_open = False
        for incident in self.passed:
            if incident in fatal:
                self._settle(incident)
            elif incident.retry_lines and incident.weight < Weight.ERROR:
                is_open = True
                self._settle(incident, "warning", "It was tried again; this run does not show whether that worked.")
            elif has_succeeded and all(error.is_level_only for error in incident.errors):
                self._settle(incident, "note", "The run went on.")  # some libraries log remarks at that level
            elif incident.weight >= Weight.ERROR:
                is_open = True
                self._settle(incident, *(("warning", "The run went on, and failed later.") if fatal else ()))
            elif not fatal:
                is_doubtful = incident.root.rank == Rank.KNOWN or not has_succeeded
                self._settle(incident, "warning" if is_doubtful else "note", "The log does not show that it mattered.")
        scopes = {i.scope for i in self.settled.values() if i.severity == "failure" and i not in self.passed}
        if fatal or "process" in scopes or ("request" in scopes and not self.has_served):
            return "failed"
        return "succeeded" if has_succeeded and not is_open else "incomplete"

    def _is_fatal(self, incident: Incident, end: int, reach_of_suspects: int) -> bool:
        distance = end - incident.last_position
        if incident.weight == Weight.SUSPECT:
            is_last_word = distance <= reach_of_suspects and self.last_event <= incident.last_position
            return is_last_word and not incident.retry_lines
        return incident.weight >= Weight.GAVE_UP or (incident.weight == Weight.ERROR and distance <= _LAST_WORDS)


def _problem(incident: Incident) -> tuple[str, str]:
    return incident.telling.sign.rule, incident.signature


def _explains(death: Error, request: Incident) -> bool:
    """A server may log its 5xx just before the death of the engine that caused it."""
    is_bare = request.root.sign.is_request and request.root.rank == Rank.FOLLOW_ON
    return is_bare and death.weight > Weight.ERROR and death.position - request.last_position <= _ADJACENT


def _is_next_request(incident: Incident, error: Error) -> bool:
    """The same refusal in the same form is another request; an echo has another form."""
    root = incident.root
    return error.sign.lasts_as == "request" and error.sign == root.sign and shape_of(error.text) == shape_of(root.text)


def _reaches(incident: Incident, position: int) -> bool:
    is_weak = incident.weight < Weight.ERROR and incident.root.rank < Rank.KNOWN
    return position - incident.last_position <= (_ADJACENT if is_weak else _SAME_INCIDENT)
