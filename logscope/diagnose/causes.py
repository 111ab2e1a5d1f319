"""What a known cause means. That is written above its rule in the grammar, beside the words that it matches:

    //= oom, weight=gave_up, quotes: The message.
    //- if amd: A remedy, such as to lower {n_ctx}.

The kind comes first, and then any other fields of ErrorRule. A line goes on in one that begins with `//    `.
"""

import re
from functools import cache
from typing import Any

from logscope.diagnose.error_rules import ErrorRule, Rank, Weight
from logscope.parse.grammar import builtin_text

_MEANING = re.compile(r"^//= ([^:]+): (.*)\n((?://- .*\n)*)(?://.*\n)*(\w+):", re.MULTILINE)
_VALUES: dict[str, dict[str, Any]] = {
    "weight": {weight.name.lower(): weight for weight in Weight},
    "rank": {rank.name.lower(): rank for rank in Rank} | {"shape": None},
    "lasts_as": {"process": "process", "request": "request"},
}


@cache
def meanings(*grammars: str) -> dict[str, ErrorRule]:
    """By rule. Where several of the grammars have one rule, the first counts."""
    found: dict[str, ErrorRule] = {}
    for grammar in grammars:
        for traits, message, advice, name in _MEANING.findall(builtin_text(grammar).replace("\n//    ", " ")):
            kind, *others = traits.split(", ")
            settings = (trait.partition("=") for trait in others)
            fields: dict[str, Any] = {field: _VALUES[field][value] if value else True for field, _, value in settings}
            if advice:
                fields["advice"] = tuple(line.removeprefix("//- ") for line in advice.splitlines())
            found.setdefault(name, ErrorRule(name, kind, message, **fields))
    return found


CAUSES = meanings("shared/causes", "shared/weak_causes")
