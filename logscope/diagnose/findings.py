"""How a finding's rule is declared. docs/findings.md is generated from these declarations."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

from logscope.parse.grammar import builtin
from logscope.tables.core import Finding
from logscope.tables.define import to_json

_LONGEST_QUOTE = 300


@dataclass(slots=True)
class Found:
    line: int
    message: str
    advice: str | None = None
    evidence: Sequence[int] = ()
    inferred: bool = False
    subject: str | None = None
    signature: str = ""  # what tells two problems of one rule apart
    group: str | None = None  # for rules whose findings are one problem, the name that they share
    severity: str | None = None  # where it differs from the rule's
    scope: str | None = None  # likewise
    category: str | None = None
    occurrences: int = 1
    fix: Mapping[str, object] | None = None
    other_fixes: Sequence[Mapping[str, object]] = ()


@dataclass(frozen=True)
class Rule:
    name: str
    kind: str
    severity: str
    summary: str
    scope: str = "process"

    def finding(self, run_id: str, found: Found) -> Finding:
        return Finding(
            run_id=run_id,
            line_no=found.line,
            severity=found.severity or self.severity,
            kind=self.kind,
            rule=self.name,
            message=found.message,
            advice=found.advice,
            fingerprint=_fingerprint(found.group or self.name, found.signature),
            evidence=sorted({found.line, *found.evidence}),
            inferred=found.inferred,
            subject=found.subject,
            scope=found.scope or self.scope,
            category=found.category,
            occurrences=found.occurrences,
            fix=to_json(found.fix) if found.fix else None,
            other_fixes=to_json(found.other_fixes) if found.other_fixes else None,
        )


Finder = TypeVar("Finder", bound=Callable[..., Iterable[Found]])


class RuleSet:
    """A family's findings. `failures` gives those that come from errors, whose rules are the causes."""

    def __init__(self, scope: str = "process", failures: Callable[[Any], Iterable[Finding]] = lambda _: ()) -> None:
        self.scope, self.failures = scope, failures
        self.finders: dict[Rule, Callable[..., Iterable[Found]]] = {}

    def rule(self, kind: str, severity: str = "warning", scope: str | None = None) -> Callable[[Finder], Finder]:
        def declare(finder: Finder) -> Finder:
            self.finders[Rule(finder.__name__, kind, severity, finder.__doc__ or "", scope or self.scope)] = finder
            return finder

        return declare

    def of(self, run: Any) -> list[Finding]:
        findings = [*self.failures(run), *_of_user_rules(run)]
        findings += [rule.finding(run.id, found) for rule, finder in self.finders.items() for found in finder(run)]
        if failures := [finding for finding in findings if finding.severity == "failure"]:
            min(failures, key=lambda failure: (failure.scope == "request", failure.line_no)).is_root = True
        return findings


def _of_user_rules(run: Any) -> Iterator[Finding]:
    """A user's rule is marked `//! failure` or `//! warning`, with any advice after a colon."""
    for (name, note), seen in run.user_rules.items():
        marks, _, advice = note.partition(":")
        repeats = f" (it happened {seen.count:,} times)" if seen.count > 1 else ""
        found = Found(seen.line, f"{name}{repeats}: {quote(seen.text)}", advice.strip() or None, occurrences=seen.count)
        yield Rule(name, name, "failure" if "failure" in marks else "warning", "").finding(run.id, found)


@lru_cache(maxsize=4096)
def _fingerprint(rule: str, signature: str) -> str:
    return hashlib.sha256(f"{rule} {signature}".encode()).hexdigest()[:12]


def quote(text: str) -> str:
    """Of a long line both ends, as a wrapped error gives its cause last."""
    half = _LONGEST_QUOTE // 2
    if len(text) <= _LONGEST_QUOTE:
        return text
    # Users' text is masked by the words before it, so it is not quoted without them.
    leads = (found for rule in builtin("shared/user_text").rules for r in rule.private if (found := re.search(r, text)))
    lead = min(leads, key=re.Match.start, default=None)
    start = min(lead.start(), len(text) - half) if lead and lead.end(1) > half else len(text) - half
    return f"{text[:half]} … {text[start : start + half]}"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
