"""The rules that give every run its verdict, in order. docs/verdicts.md is generated from this file.

An incident waits until an observation comes at which a rule fits it, and the first that fits says what it was. The
run's outcome is that of the first rule here which has an outcome and has fitted.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from logscope.diagnose.distances import FAR, LAST_WORDS, NEXT_TO
from logscope.diagnose.error_rules import Rank, Weight
from logscope.diagnose.incidents import Incident
from logscope.diagnose.observations import Seen

# Answers to requests that were already under way can follow a crash.
ANSWERS_THAT_PROVE_LIFE = 5
SUCCESS = (Seen.ALIVE, Seen.PROGRESS, Seen.ANSWERED, Seen.READY, Seen.SERVED, Seen.DISMISSED)
UNPROVEN = "The log does not show that it mattered."


@dataclass(frozen=True)
class Rule:
    fits: Callable[..., bool]  # its name is the rule's, and its docstring says when
    at: tuple[Seen, ...] = ()  # where it is tried on an incident; a rule with none is tried on the run, at its end
    severity: str | None = None  # of the incident's finding; with None it has none
    scope: str = "process"
    ending: str = ""  # the last sentence of the finding's message
    outcome: str | None = None

    @property
    def name(self) -> str:
        return self.fits.__name__


@dataclass(frozen=True, slots=True)
class Decision:
    incident: Incident
    severity: str
    scope: str
    ending: str


@dataclass(frozen=True)
class End:
    """What a run has shown when its lines end."""

    run: Any  # for a family's own rules
    position: int
    decided: Collection[Decision] = ()  # it grows as the rules are tried
    last_known: int = 0  # the position of the last line that its family knows
    has_succeeded: bool = False
    has_served: bool = False
    is_server: bool = False
    is_busy: bool = False  # a server's start, or a request, is under way
    was_stopped: bool = False
    is_restarted: bool = False
    has_user_failure: bool = False

    def has_failure(self, scope: str) -> bool:
        return any(found.severity == "failure" and found.scope == scope for found in self.decided)


def is_overcome(incident: Incident, seen: Seen) -> bool:
    """Whether a success shows that the incident is over."""
    if seen is Seen.ALIVE:  # a health check shows that the process lives, not that an exception is over
        return incident.weight <= Weight.ERROR and incident.root.rank < Rank.THROWN
    if incident.weight <= Weight.ERROR or seen in (Seen.READY, Seen.SERVED, Seen.DISMISSED):
        return not incident.is_final
    return incident.answers_since >= ANSWERS_THAT_PROVE_LIFE and not (incident.has_exited or incident.is_final)


def shutdown_noise(incident: Incident, _: Seen) -> bool:
    """It is within 40 messages of an orderly stop or its noise, and is no memory fault, assertion or known cause."""
    error = incident.root
    is_fault = error.rule.kind == "assert" or error.rule.name == "segfault"
    return error.follows_stop and not (is_fault or error.is_own_cause or (error.is_request and not error.is_http_line))


def ignored_exception(incident: Incident, _: Seen) -> bool:
    """Python raised it while cleaning up, or in a thread that only reports usage."""
    return incident.root.is_ignored


def interrupted(incident: Incident, _: Seen) -> bool:
    """A stop follows a mere complaint, or the traceback of Ctrl-C."""
    return incident.root.rank <= Rank.HINT and incident.weight <= Weight.ERROR


def request_failed(incident: Incident, _: Seen) -> bool:
    """The error is a request's own, or a status of 400 or more, on any route, follows within 12 messages."""
    return incident.weight <= Weight.ERROR


def client_left(incident: Incident, _: object) -> bool:
    """A client closed its connection."""
    return incident.root.rule.name == "client_left" and incident.weight <= Weight.ERROR


def lasting_damage(incident: Incident, seen: Seen) -> bool:
    """A success follows a lost GPU, a failed Metal job or a result of NaN, and does not undo it."""
    return incident.lasts_as == "process" and is_overcome(incident, seen)


def request_refused(incident: Incident, seen: Seen) -> bool:
    """A success follows an error that costs one request, such as a prompt that is too long."""
    return incident.lasts_as == "request" and is_overcome(incident, seen)


def outlived(incident: Incident, seen: Seen) -> bool:
    """An engine at work gave up or died, and then new work is served, or five requests are answered before an exit."""
    was_at_work = incident.was_up or incident.is_request or incident.has_exited
    return incident.weight >= Weight.GAVE_UP and was_at_work and is_overcome(incident, seen)


def retry_worked(incident: Incident, seen: Seen) -> bool:
    """A retry and then a success follow it."""
    return bool(incident.retry_lines) and incident.root.rank > Rank.HINT and is_overcome(incident, seen)


def harmless(incident: Incident, seen: Seen) -> bool:
    """It came from a trial load or is the model's own text, or a success follows a mere complaint."""
    return (seen is Seen.DISMISSED or incident.weight < Weight.ERROR) and is_overcome(incident, seen)


def passed(incident: Incident, seen: Seen) -> bool:
    """A success follows it."""
    return is_overcome(incident, seen)


def exited(incident: Incident, _: Seen) -> bool:
    """`ollama run` returns to the shell after an error."""
    return incident.weight >= Weight.ERROR


def died(incident: Incident, _: End) -> bool:
    """The process died or gave up."""
    return incident.weight >= Weight.GAVE_UP


def last_request(incident: Incident, end: End) -> bool:
    """A server's log ends with an error that costs one request."""
    return end.is_server and incident.lasts_as == "request"


def uncaught_exception(incident: Incident, end: End) -> bool:
    """A run that never succeeded has an exception or a known cause within its last 200 messages."""
    is_thrown = incident.weight == Weight.ERROR and incident.root.rank >= Rank.THROWN
    return is_thrown and not end.has_succeeded and end.position - incident.last_position <= FAR


def last_words(incident: Incident, end: End) -> bool:
    """An error is within the last 25 messages."""
    return incident.weight == Weight.ERROR and end.position - incident.last_position <= LAST_WORDS


def last_complaint(incident: Incident, end: End) -> bool:
    """An error's words with no level are within the last 4 messages, and no known line or retry follows them."""
    if end.has_succeeded and incident.root.is_warning:
        return False
    is_last = end.position - incident.last_position <= NEXT_TO and end.last_known <= incident.last_position
    return incident.weight == Weight.SUSPECT and is_last and not incident.retry_lines


def remark(incident: Incident, end: End) -> bool:
    """The run succeeded, and only the level marks these lines as errors; some libraries log remarks at that level."""
    return end.has_succeeded and all(error.is_level_only for error in incident.errors)


def failed_later(incident: Incident, end: End) -> bool:
    """The run went on after an error, and failed for another reason."""
    return incident.weight >= Weight.ERROR and end.has_failure("process")


def user_rule(end: End) -> bool:
    """A line fits a rule of your own that is marked as a failure."""
    return end.has_user_failure


def all_requests_failed(end: End) -> bool:
    """An incident was a request's failure, and no request was served."""
    return end.has_failure("request") and not end.has_served


def restarted(end: End) -> bool:
    """A server starts again with its start or a request unfinished, and no stop between."""
    return end.is_busy and end.is_restarted and not end.was_stopped


def retry_open(incident: Incident, _: End) -> bool:
    """One or two retries follow it, and then no success."""
    return bool(incident.retry_lines) and incident.weight < Weight.ERROR


def error_open(incident: Incident, _: End) -> bool:
    """The log goes on after an error, and shows no success."""
    return incident.weight >= Weight.ERROR


def doubtful_complaint(incident: Incident, end: End) -> bool:
    """A complaint names a known cause, or stands in a run that shows neither success nor failure."""
    return (incident.root.rank == Rank.KNOWN or not end.has_succeeded) and not end.has_failure("process")


def late_complaint(incident: Incident, end: End) -> bool:
    """A complaint follows the run's last success."""
    return not end.has_failure("process")


def under_way(end: End) -> bool:
    """A server's start or a request is unfinished, and no stop was logged."""
    return end.is_busy and not end.was_stopped


def finished(end: End) -> bool:
    """The log shows finished work, or a server that is ready."""
    return end.has_succeeded


def stopped(end: End) -> bool:
    """The program was told to stop before it was ready or had finished any work."""
    return end.was_stopped


def no_end(_: End) -> bool:
    """The log shows no error and no end."""
    return True


_END = (Seen.END,)
RULES = (
    Rule(shutdown_noise, (Seen.ERROR,)),
    Rule(ignored_exception, (Seen.ERROR,), "note", ending="It was raised while cleaning up, and Python ignored it."),
    Rule(interrupted, (Seen.STOP,)),
    Rule(request_failed, (Seen.REFUSED,), "failure", "request"),
    Rule(client_left, (*SUCCESS, Seen.END), "note", ending="The run went on."),
    Rule(lasting_damage, SUCCESS, "failure", outcome="failed"),
    Rule(request_refused, SUCCESS, "failure", "request"),
    Rule(outlived, (Seen.ANSWERED, Seen.SERVED), "failure", "request"),
    Rule(retry_worked, SUCCESS, "warning", ending="It was tried again, and the run went on."),
    Rule(harmless, SUCCESS),
    Rule(passed, SUCCESS, "note", ending="The run went on."),
    Rule(exited, (Seen.EXIT,), "failure", outcome="failed"),
    Rule(died, _END, "failure", outcome="failed"),
    Rule(last_request, _END, "failure", "request"),
    Rule(uncaught_exception, _END, "failure", outcome="failed"),
    Rule(last_words, _END, "failure", outcome="failed"),
    Rule(last_complaint, _END, "failure", outcome="failed"),
    Rule(remark, _END, "note", ending="The run went on."),
    Rule(failed_later, _END, "warning", ending="The run went on, and failed later."),
    Rule(user_rule, outcome="failed"),
    Rule(all_requests_failed, outcome="failed"),
    Rule(restarted, outcome="failed"),
    Rule(
        retry_open,
        _END,
        "warning",
        ending="It was tried again; this run does not show whether that worked.",
        outcome="incomplete",
    ),
    Rule(error_open, _END, "failure", outcome="incomplete"),
    Rule(doubtful_complaint, _END, "warning", ending=UNPROVEN),
    Rule(late_complaint, _END, "note", ending=UNPROVEN),
    Rule(under_way, outcome="incomplete"),
    Rule(finished, outcome="succeeded"),
    Rule(stopped, outcome="incomplete"),
    Rule(no_end, outcome="incomplete"),
)


def is_fatal(incident: Incident, end: End) -> bool:
    """Whether a run that ends here has failed by this incident."""
    return next(rule for rule in RULES if Seen.END in rule.at and rule.fits(incident, end)).outcome == "failed"
