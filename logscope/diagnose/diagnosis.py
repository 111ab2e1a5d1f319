"""Group one run's errors into incidents, and try the rules on them. A log of any length takes little memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from logscope.diagnose.distances import FAR, NEAR, SHUTDOWN
from logscope.diagnose.error_rules import Rank, Weight
from logscope.diagnose.incidents import Incident
from logscope.diagnose.observations import Error, Seen
from logscope.diagnose.rules import RULES, SUCCESS, Decision, End, Rule

_MOST_PROBLEMS = 100
_RULES_AT = {kind: [rule for rule in RULES if kind in rule.at] for kind in Seen}


@dataclass(slots=True)
class Diagnosis:
    latest: Incident | None = None  # later errors may still join it
    waiting: list[Incident] = field(default_factory=list)  # earlier ones that no rule has fitted yet
    decided: dict[tuple[str, ...], Decision] = field(default_factory=dict)  # one for each problem
    fitted: set[str] = field(default_factory=set)  # the names of rules
    request: Incident | None = None  # of the latest request that failed
    awaited: int = 0  # failed requests whose HTTP line may still come
    stop_position: int | None = None  # of an orderly stop, or of the latest noise after it
    is_up: bool = False  # it has been ready or at work
    has_answered: bool = False  # it has answered a health check or listed its models
    has_served: bool = False

    def add(self, error: Error) -> None:
        alone = Incident([error], error.position, error.weight, self.is_up)
        if self._decide(alone, Seen.ERROR):
            self.goes_on(error.position)
            return
        if error.is_http_line and not self.has_given_up and self._is_awaited(error.position):
            return
        if self.latest and self.latest.takes(error):
            self.latest.add(error)
        else:
            self._set_aside()
            self.latest = alone
        if error.is_request:
            self._blame_request(self.latest, error.position if error.is_http_line else None)

    def goes_on(self, position: int) -> None:
        """Count distances from this line on, so that a long traceback does not split an incident or a shutdown."""
        if self.is_stopping(position):
            self.stop_position = position
        if self.latest and position - self.latest.last_position <= NEAR:
            self.latest.last_position = position

    def complete(self, error: Error) -> None:
        """Replace the latest error with a fuller one, once the line after it has been read."""
        assert self.latest
        self.latest.errors[-1] = error

    def withdraw(self, rule: str) -> None:
        """Drop the latest incident if its only line is of this rule: a later line has shown that it was no error."""
        if self.latest and [error.rule.name for error in self.latest.errors] == [rule]:
            self.latest = None

    def adopt(self, other: "Diagnosis") -> None:
        """Take over another run's latest incident, which has proved to be this run's."""
        self._set_aside()
        self.latest, other.latest = other.latest, None

    @property
    def has_exception(self) -> bool:
        """Whether an exception or a known cause stands that no success has followed."""
        incidents = (i for i in (self.latest, *self.waiting) if i and not i.is_request)
        return any(i.weight >= Weight.ERROR and i.root.rank >= Rank.THROWN for i in incidents) or self.has_given_up

    def observe(self, kind: Seen, line: int, position: int) -> None:
        if kind in SUCCESS:
            self._succeeded(kind)
        elif kind is Seen.REFUSED:
            self._refused(position)
        elif kind in (Seen.STOP, Seen.EXIT):
            self._ended(kind, position)
        elif self.latest:
            self.latest.retry(line, position, is_certain=kind is Seen.RELOAD)

    def _succeeded(self, kind: Seen) -> None:
        if kind is Seen.ALIVE:
            self.has_answered = True
        else:
            self.stop_position = None
            self.has_served |= kind is Seen.ANSWERED or kind is Seen.SERVED
            self.is_up |= self.has_served or kind is Seen.READY
        latest = self.latest
        if latest and latest.weight >= Weight.GAVE_UP:
            latest.answers_since += kind is Seen.ANSWERED
            self.latest = None if self._decide(latest, kind) else latest
        elif latest and not latest.is_request:  # another request's answer may stand between a 500 and its traceback
            self._set_aside()
        if self.waiting:
            self.waiting = [i for i in self.waiting if not self._decide(i, kind)]

    def _refused(self, position: int) -> None:
        """An HTTP line from 400 to 499, which answers an error before it."""
        latest = self.latest
        if self._is_awaited(position) or not latest or latest.is_request:
            return
        if Weight.SUSPECT <= latest.weight <= Weight.ERROR and latest.reaches(position):
            self._blame_request(latest, position)

    def _ended(self, kind: Seen, position: int) -> None:
        """A stop or an exit. A stop is orderly unless an error led to it."""
        latest = self.latest
        if latest and not latest.is_request and self._decide(latest, kind):
            self.latest = latest = None
        is_forced = latest and latest.reaches(position) and (latest.weight > Weight.ERROR or not latest.is_request)
        if kind is Seen.STOP and not is_forced:
            self.stop_position = position

    def is_stopping(self, position: int) -> bool:
        return self.stop_position is not None and position - self.stop_position <= SHUTDOWN

    @property
    def has_given_up(self) -> bool:
        return any(i.weight >= Weight.GAVE_UP for i in (self.latest, *self.waiting[-1:]) if i)

    @property
    def failures(self) -> list[Incident]:
        return [found.incident for found in self.decided.values() if found.severity == "failure"]

    def answered_at(self, position: int) -> Incident | None:
        """The incident that this HTTP line was taken to answer."""
        return next((i for i in (self.latest, self.request) if i and i.status_position == position), None)

    def take(self) -> Incident | None:
        """For a pipeline, whose errors are its stages': the best of the incidents that wait, which are all dropped."""
        self._set_aside()
        waiting, self.waiting = [i for i in self.waiting if i.weight >= Weight.ERROR], []
        return max(reversed(waiting), key=lambda incident: min(incident.root.rank, Rank.THROWN), default=None)

    def verdict(self, end: End, rules: Sequence[Rule]) -> Rule:
        """Decide all that waits, and return the rule that gives the run's outcome."""
        self._set_aside()
        for rule in rules:
            if self.waiting and Seen.END in rule.at:
                self.waiting = [i for i in self.waiting if not self._try(rule, i, end)]
            elif not rule.at and rule.fits(end):
                self.fitted.add(rule.name)
        return next(rule for rule in rules if rule.outcome and rule.name in self.fitted)

    def _blame_request(self, incident: Incident, status_position: int | None) -> None:
        incident.is_request, incident.status_position = True, status_position
        if incident.weight <= Weight.ERROR:
            is_recent = self.request and incident.last_position - self.request.last_position <= FAR
            self.request, self.awaited = incident, 0 if status_position else 1 + (self.awaited if is_recent else 0)

    def _is_awaited(self, position: int) -> bool:
        """Take an HTTP line as the answer to a request whose error has been logged, if there is one."""
        if not (self.awaited and self.request and position - self.request.last_position <= FAR):
            return False
        self.awaited -= 1
        self.request.status_position = position
        return True

    def _set_aside(self) -> None:
        """Close the latest incident to further errors, and decide it, drop it, merge it or let it wait."""
        incident, self.latest = self.latest, None
        if incident is None or (incident.is_request and self._decide(incident, Seen.REFUSED)):
            return
        if incident.weight == Weight.HINT and not incident.retry_lines:
            return
        before = next((other for other in reversed(self.waiting) if other.weight >= Weight.ERROR), None)
        if before and incident.root.rank == Rank.FOLLOW_ON:
            for error in incident.errors:
                before.add(error)
            return
        problem = incident.problem
        if same := next((other for other in self.waiting if other.problem == problem), None):
            self.waiting.remove(same)
            same.repeat(incident)
            same.add(max(incident.errors, key=lambda error: error.weight))
            same.last_position = incident.last_position
        elif len(self.waiting) >= _MOST_PROBLEMS:
            self.waiting.remove(min(self.waiting[1:], key=lambda other: other.weight))
        self.waiting.append(same or incident)

    def _decide(self, incident: Incident, seen: Seen) -> bool:
        return any(self._try(rule, incident, seen) for rule in _RULES_AT[seen])

    def _try(self, rule: Rule, incident: Incident, seen: Seen | End) -> bool:
        if not rule.fits(incident, seen):
            return False
        self.fitted.add(rule.name)
        if rule.severity:
            key: tuple[str, ...] = (rule.severity, rule.scope, *incident.problem)
            if key not in self.decided and len(self.decided) >= _MOST_PROBLEMS:
                key = key[:3]  # all further wordings of this error count as one
            first = self.decided.setdefault(key, Decision(incident, rule.severity, rule.scope, rule.ending))
            if first.incident is not incident:
                first.incident.repeat(incident)
        return True
