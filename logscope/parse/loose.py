"""A second, looser try at the cause of an error that no rule has named: in any letter case, and behind any label."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from logscope.parse.grammar import Rule

_LONGEST = 600
_ZEROS = str.maketrans("123456789", "0" * 9)


class LooseMatcher:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self._by_literal = [(literal.lower(), rule) for rule in rules for literal in rule.literals]
        self.match = lru_cache(maxsize=4096)(self._match)

    def _match(self, text: str) -> tuple[Rule, dict[str, Any]] | None:
        text = text[:_LONGEST]
        template = text.lower().translate(_ZEROS)
        for rule in dict.fromkeys(rule for literal, rule in self._by_literal if literal in template):
            regex = re.compile(rule.regex, re.IGNORECASE)
            ends = (text[label.end() :] for label in re.finditer(r'^|: |="', text))
            if found := next(filter(None, map(regex.match, ends)), None):
                values = {name: next(filter(None, map(found.group, own)), None) for name, own in rule.groups.items()}
                return rule, {name: _typed(value, rule.types[name]) for name, value in values.items() if value}
        return None


def _typed(value: str, kind: str) -> object:
    if kind == "str":
        return value
    return (int if kind == "int" else float)(value) if re.fullmatch(r"[0-9]{1,15}(\.[0-9]+)?", value) else None
