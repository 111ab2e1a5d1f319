"""A run's incidents as findings: the line that began each, and the remedies that fit, in its program's words."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from logscope.diagnose.error_rules import ErrorRule, Rank, Weight
from logscope.diagnose.findings import Found, Rule, quote
from logscope.diagnose.fingerprint import shape_of
from logscope.diagnose.incidents import Incident
from logscope.diagnose.knowledge import looked_up
from logscope.diagnose.remedies import UNKNOWN_PROGRAM, Program, Remedy
from logscope.diagnose.shapes import BUG_IN_PYTHON, NO_REMEDY, SHAPES
from logscope.runs.open_run import OpenRun
from logscope.tables.core import Finding

_MOST_EVIDENCE = 6
_PYTHONS_OWN = re.compile(r"\b(Attribute|Name|UnboundLocal|Index|Key|Type|ZeroDivision)Error\b")
NO_CAUSE = "The log does not hold the cause."
STOPPED = Rule("stopped", "stopped", "note", "A run that shows no finished work ends in an orderly shutdown.")


@dataclass
class Answer:
    """A cause's message and remedies, which a family may change to fit the log's own figures."""

    message: str
    advice: tuple[str, ...]
    kind: str
    facts: dict[str, object] = field(default_factory=dict)
    moot: list[str] = field(default_factory=list)  # settings that it would not help to change


def failures(
    run: OpenRun, program: Program = UNKNOWN_PROGRAM, refine: Callable[[Incident, Answer], None] | None = None
) -> Iterator[Finding]:
    if run.stop_line and run.row.outcome == "incomplete" and not run.is_starting:
        yield STOPPED.finding(run.id, Found(run.stop_line, "The program was told to stop, or ended in order."))
    for decision in run.diagnosis.decided.values():
        incident, severity = decision.incident, decision.severity
        rule = incident.most_specific.rule
        answer = Answer(rule.message, rule.advice, rule.kind, moot=["fuller_log"] if run.is_verbose else [])
        if rule.name == "exception" and _PYTHONS_OWN.search(incident.most_specific.text):
            answer.advice = BUG_IN_PYTHON
        if refine:
            refine(incident, answer)
        sentences = [answer.message, *_quotations(incident), decision.ending]
        if incident.count > 1:
            sentences.append(f"It happened {incident.count:,} times.")
        remedies = [] if severity == "note" else _remedies(program, incident, answer)
        fixes = [remedy.settings for remedy in remedies if remedy.settings and severity == "failure"]
        found = Found(
            line=incident.root.line,
            message=" ".join(filter(None, sentences)),
            advice=" ".join(remedy.text for remedy in remedies) or None,
            evidence=evidence(incident),
            inferred=rule.inferred or (severity == "failure" and incident.weight < Weight.ERROR),
            signature=incident.problem[1],
            scope=decision.scope,
            category=category(replace(rule, kind=answer.kind)),
            occurrences=incident.count,
            fix=fixes[0] if fixes else None,
            other_fixes=fixes[1:],
        )
        yield Rule(rule.name, _kind(incident, severity, answer.kind), severity, rule.message).finding(run.id, found)


def _remedies(program: Program, incident: Incident, answer: Answer) -> list[Remedy]:
    named = incident.most_specific
    words = [error.text for error in (named, *incident.errors)]
    facts = replace(program.facts(), words=words).plus(**answer.facts)
    facts = facts.plus(**looked_up(program, facts, named.words))
    program = program.without(answer.moot)
    return program.remedies(answer.advice, facts) or program.remedies(NO_REMEDY, facts)


def advice_for(incident: Incident) -> str:
    """In plain words, for a family that words its own findings."""
    rule = incident.most_specific.rule
    remedies = _remedies(UNKNOWN_PROGRAM, incident, Answer(rule.message, rule.advice, rule.kind, moot=["fuller_log"]))
    return " ".join(remedy.text for remedy in remedies)


def category(rule: ErrorRule) -> str:
    """A known cause that is of none of the kinds goes by its own name."""
    is_known = rule.name not in SHAPES and rule.rank != Rank.FOLLOW_ON
    return rule.name if rule.kind == "other" and is_known else rule.kind


def _kind(incident: Incident, severity: str, kind: str) -> str:
    if severity != "failure":
        return "retried" if incident.retry_lines else "passed_error"
    return "other" if kind == "timeout" else kind


def _quotations(incident: Incident) -> Iterator[str]:
    root, named = incident.root, incident.most_specific
    if named is not root and root.rule.quotes:
        yield f"It began with: {_quoted(root.words)}"
    if named.rule.quotes:
        yield f"The log says: {_quoted(named.words)}"
    is_bare = root.rule.name == "segfault" or (root.rank == Rank.FOLLOW_ON and root.rule.quotes)
    if is_bare and len(incident.errors) == 1:
        yield NO_CAUSE


def _quoted(words: str) -> str:
    return quote(words) + ("" if words.endswith((".", "!", "?")) else ".")


def evidence(incident: Incident) -> list[int]:
    """The few lines that say most, each wording once; then where it was tried again or happened again."""
    errors, root = incident.errors, incident.root
    first_of = {(error.rule.name, shape_of(error.text)): error for error in reversed(errors)}.values()
    others = sorted(first_of, key=lambda e: (e.rank < Rank.THROWN, e.rank == Rank.FOLLOW_ON, -e.weight, e.line))
    ends = [max(errors, key=lambda error: error.weight), *(e for e in errors if e.is_request)][:2]
    lines = [line for e in (root, incident.most_specific, *ends, *others) for line in (e.line, e.second_line) if line]
    return [*list(dict.fromkeys(lines))[:_MOST_EVIDENCE], *incident.retry_lines[-1:], *incident.repeat_lines]
