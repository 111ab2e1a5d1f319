"""How a finding's rule is declared. docs/findings.md is generated from these declarations."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

from logscope.tables.core import Finding

_LONGEST_QUOTE = 300
# A quoted word, or any word with a digit, a path separator or the joints of a name in it.
_VARIABLE = re.compile(r"""'[^' ]*'|"[^" ]*"|[^\s'"(),=:]*(?:[0-9/\\_]|[a-z][-.][a-z])[^\s'"(),=]*""")


@dataclass(slots=True)
class Found:
    line: int
    message: str
    advice: str | None = None
    evidence: Sequence[int] = ()
    inferred: bool = False
    subject: str | None = None
    signature: str = ""  # what tells two problems of one rule apart
    severity: str | None = None  # where it differs from the rule's


@dataclass(frozen=True)
class Rule:
    name: str
    kind: str
    severity: str
    summary: str

    def finding(self, run_id: str, found: Found) -> Finding:
        return Finding(
            run_id,
            found.line,
            found.severity or self.severity,
            self.kind,
            self.name,
            found.message,
            found.advice,
            _fingerprint(self.name, found.signature),
            sorted({found.line, *found.evidence}),
            found.inferred,
            found.subject,
        )


Finder = TypeVar("Finder", bound=Callable[..., Iterable[Found]])


class RuleSet:
    def __init__(self) -> None:
        self.finders: dict[Rule, Callable[..., Iterable[Found]]] = {}

    def rule(self, kind: str, severity: str = "warning") -> Callable[[Finder], Finder]:
        def declare(finder: Finder) -> Finder:
            self.finders[Rule(finder.__name__, kind, severity, finder.__doc__ or "")] = finder
            return finder

        return declare

    def findings(self, run: Any) -> Iterator[Finding]:
        for rule, finder in self.finders.items():
            for found in finder(run):
                yield rule.finding(run.id, found)


@lru_cache(maxsize=4096)
def _fingerprint(rule: str, signature: str) -> str:
    return hashlib.sha256(f"{rule} {signature}".encode()).hexdigest()[:12]


@lru_cache(maxsize=1024)
def shape_of(error: str) -> str:
    """An error without its names, paths and numbers."""
    return _VARIABLE.sub("*", quote(error))


def quote(text: str) -> str:
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "…"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
