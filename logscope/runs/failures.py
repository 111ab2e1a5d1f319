"""A run's incidents as findings: the line that began each, and a remedy in the words of the user's program."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from logscope.diagnose.error_rules import Rank, Weight
from logscope.diagnose.errors import Incident
from logscope.diagnose.findings import Found, Rule, quote
from logscope.diagnose.fingerprint import shape_of
from logscope.diagnose.remedies import UNKNOWN_PROGRAM, Program
from logscope.runs.open_run import OpenRun
from logscope.tables.core import Finding

_MOST_EVIDENCE = 6
NO_CAUSE = "The log does not hold the cause."
STOPPED = Rule("stopped", "stopped", "note", "A run that shows no finished work ends in an orderly shutdown.")


@dataclass
class Answer:
    """A family may change what its table says of a cause, to fit the log's own figures."""

    message: str
    advice: tuple[str, ...]
    fix: dict[str, object] = field(default_factory=dict)


def failures(
    run: OpenRun, program: Program = UNKNOWN_PROGRAM, refine: Callable[[Incident, Answer], None] | None = None
) -> Iterator[Finding]:
    if run.stop_line and run.run.outcome == "incomplete":
        yield STOPPED.finding(run.id, Found(run.stop_line, "The program was told to stop, or ended in order."))
    for incident in run.incidents.settled.values():
        sign = incident.telling.sign
        answer = Answer(sign.message, sign.advice)
        if refine:
            refine(incident, answer)
        sentences = [answer.message, *_quotations(incident), incident.ending]
        if incident.count > 1:
            sentences.append(f"It happened {incident.count:,} times.")
        found = Found(
            line=incident.root.line,
            message=" ".join(filter(None, sentences)),
            advice=None if incident.severity == "note" else program.say(*answer.advice) or program.say("{fuller_log}"),
            evidence=evidence(incident),
            inferred=sign.inferred or (incident.severity == "failure" and incident.weight < Weight.ERROR),
            signature=incident.signature,
            scope=incident.scope,
            category=sign.kind,
            occurrences=incident.count,
            fix=answer.fix if incident.severity == "failure" else None,
        )
        yield Rule(sign.rule, _kind(incident), incident.severity, sign.message).finding(run.id, found)


def _kind(incident: Incident) -> str:
    if incident.severity != "failure":
        return "retried" if incident.retry_lines else "passed_error"
    kind = incident.telling.sign.kind
    return "other" if kind == "timeout" else kind


def _quotations(incident: Incident) -> Iterator[str]:
    root, telling = incident.root, incident.telling
    if telling is not root and root.sign.quotes:
        yield f"It began with: {_quoted(root.words)}"
    if telling.sign.quotes:
        yield f"The log says: {_quoted(telling.words)}"
    is_bare = root.sign.rule == "segfault" or (root.rank == Rank.FOLLOW_ON and root.sign.quotes)
    if is_bare and len(incident.errors) == 1:
        yield NO_CAUSE


def _quoted(words: str) -> str:
    return quote(words) + ("" if words.endswith((".", "!", "?")) else ".")


def evidence(incident: Incident) -> list[int]:
    """The few lines that say most, each wording once; then where it was tried again or happened again."""
    errors, root = incident.errors, incident.root
    first_of = {(error.sign.rule, shape_of(error.text)): error for error in reversed(errors)}.values()
    others = sorted(first_of, key=lambda e: (e.rank < Rank.THROWN, e.rank == Rank.FOLLOW_ON, -e.weight, e.line))
    ends = [max(errors, key=lambda error: error.weight), *(e for e in errors if e.sign.is_request)][:2]
    lines = [line for e in (root, incident.telling, *ends, *others) for line in (e.line, e.sequel_line) if line]
    return [*list(dict.fromkeys(lines))[:_MOST_EVIDENCE], *incident.retry_lines[-1:], *incident.repeat_lines]
