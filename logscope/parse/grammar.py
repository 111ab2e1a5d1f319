"""Load a Lark grammar and compile each of its line rules to one regular expression."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from logscope.cache import kept
from logscope.errors import LogscopeError
from logscope.parse.literals import analysed

_DEFINITION = re.compile(r"^[?!]?([A-Za-z_][A-Za-z0-9_]*)(?:\.-?\d+)?\s*:", re.MULTILINE)
_NOTED = re.compile(r"^//!(.*)\n((?://.*\n)*)[?!]?(\w+)", re.MULTILINE)
_NUMERIC_TERMINALS = {"INT": "int", "SIGNED_INT": "int"} | dict.fromkeys(
    ("NUMBER", "FLOAT", "DECIMAL", "SIGNED_NUMBER", "SIGNED_FLOAT"), "float"
)
_REGEX_SPECIALS = re.compile(r"([\\.+*?()|\[\]{}^$])")
# An escape, a class, or the bracket that opens a group with no name.
_PLAIN_GROUP = re.compile(r"(\\.|\[\^?\]?(?:\\.|[^\]\\])*\])|\((?!\?)")


@dataclass(frozen=True)
class Rule:
    """One kind of line. A field that occurs in several alternatives has a group in each."""

    name: str
    grammar: str
    regex: str
    groups: dict[str, list[str]]
    types: dict[str, str]
    literals: list[str]  # a matching line's template holds one of these; empty where nothing is certain
    tells_digits_apart: bool
    note: str = ""  # what the `//!` lines above it say
    private: list[str] = field(default_factory=list)  # for each field of users' text, a regex whose group 1 is kept

    def __hash__(self) -> int:
        return hash(self.regex)

    @property
    def marks(self) -> frozenset[str]:
        return frozenset(mark.strip() for mark in self.note.partition(":")[0].split(","))


@dataclass(frozen=True)
class Grammar:
    name: str
    text: str  # complete: with the shared terminals and the rule on spaces
    rules: list[Rule]

    def regex(self, name: str) -> str:
        return next(rule.regex for rule in self.rules if rule.name == name)


@cache
def builtin_text(name: str) -> str:
    return (files("logscope.grammars") / f"{name}.lark").read_text("utf-8")


@cache
def builtin(name: str) -> Grammar:
    """Compiling takes longer than most answers, so the rules are kept, by the texts of grammar and compiler."""
    text = builtin_text(name)
    complete = _completed(text)
    key = "\0".join([name, complete, _compiler_text()])
    rules = kept("grammars", key, lambda: json.dumps([vars(rule) for rule in load(name, text).rules]).encode())
    return Grammar(name, complete, [Rule(**rule) for rule in json.loads(rules)])


@cache
def _compiler_text() -> str:
    return "".join(Path(__file__).with_name(name).read_text("utf-8") for name in ("grammar.py", "literals.py"))


def single_spaced(terminal: Any) -> None:
    """Lines are matched with their spaces collapsed, so a literal's must be too."""
    if terminal.pattern.type == "str":
        terminal.pattern.value = re.sub(r"\s+", " ", terminal.pattern.value).strip() or " "


def load(name: str, text: str) -> Grammar:
    """Compile a grammar. Its line rules are those that no other rule, `start` aside, uses."""
    from lark.exceptions import LarkError
    from lark.load_grammar import load_grammar

    complete = _completed(text)
    try:
        parsed, _ = load_grammar(complete, name, [], False)  # type: ignore[no-untyped-call]
        declared = [str(rule_name) for rule_name, *_ in parsed.rule_defs]
        terminals, productions, _ = parsed.compile(declared, set())
    except (LarkError, OSError, re.error) as error:
        raise LogscopeError(f"{name}, line {_line_of_error(text, error)}: {_first_line(error)}") from error
    compiler = _Compiler(name, terminals, productions)
    used = {s.name for p in productions if p.origin.name != "start" for s in p.expansion if s != p.origin}
    own = [n for n in _DEFINITION.findall(text) if n in declared and n != "start"]
    line_rules = [n for n in own if n not in used and not n.startswith("_")]
    if not line_rules:
        unnamed = next(iter(own), "start")
        raise LogscopeError(
            f"{name}, line {line_of(text, unnamed)}: no line rule. One is a rule, other than `start`, "
            f"that no rule uses; `{unnamed}` is not"
        )
    rules, notes = [], {found[3]: found[1].strip() for found in _NOTED.finditer(text)}
    for rule_name in line_rules:
        try:
            rule = compiler.line_rule(rule_name)
            private = [found for n in rule.groups if notes.get(n) == "private" for found in compiler.hiding(n)]
            rules.append(replace(rule, note=notes.get(rule_name, ""), private=private))
        except ValueError as error:
            raise LogscopeError(f"{name}, line {line_of(text, rule_name)}: rule {rule_name} {error}") from error
    return Grammar(name, complete, rules)


def line_of(text: str, symbol: str) -> int:
    """The line that defines a symbol, else the first that mentions it."""
    places = [m for m in _DEFINITION.finditer(text) if m[1] == symbol]
    place = places[-1] if places else re.search(rf"^(?!\s*//).*{re.escape(symbol)}", text, re.MULTILINE)
    return text.count("\n", 0, place.start()) + 1 if place else 1


def _completed(text: str) -> str:
    # Additions go below the text, so that line numbers in errors are the author's.
    own = set(_DEFINITION.findall(text))
    own.update(word for line in text.splitlines() if line.startswith("%import") for word in re.findall(r"\w+", line))
    shared = [
        line
        for line in builtin_text("shared/terminals").splitlines()
        if (defined := _DEFINITION.match(line)) and defined[1] not in own
    ]
    return "\n".join([text, *shared, '%ignore " "', ""])


def _line_of_error(text: str, error: Exception) -> int:
    if stated := re.search(r"at line (\d+)", str(error)):
        return min(int(stated[1]), len(text.splitlines()) or 1)
    named = re.search(r"'([^']+)'", str(error))
    return line_of(text, named[1]) if named else 1


def _first_line(error: Exception) -> str:
    return str(error).strip().splitlines()[0]


def _either(regexes: list[str]) -> str:
    """With no needless group, since every batch compiles its rules again."""
    return regexes[0] if len(regexes) == 1 else f"(?:{'|'.join(regexes)})"


class _Compiler:
    """Lark's own productions, turned into regular expressions."""

    def __init__(self, grammar: str, terminals: list[Any], productions: list[Any]) -> None:
        self.grammar = grammar
        for terminal in terminals:
            single_spaced(terminal)
        self.patterns = {terminal.name: terminal.pattern for terminal in terminals}
        self.alternatives: dict[str, list[list[str]]] = defaultdict(list)
        for production in productions:
            self.alternatives[str(production.origin.name)].append([str(s.name) for s in production.expansion])
        self.groups: dict[str, list[str]] = {}

    def line_rule(self, name: str) -> Rule:
        self.groups = {}
        regex, _ = self._choice(name, ())
        types = {field: self._type(field) for field in self.groups}
        return Rule(name, self.grammar, f"^{regex}$", self.groups, types, *analysed(f"^{regex}"))

    def hiding(self, private: str) -> list[str]:
        """A message may quote part of a line, so a field is found by the fixed words before it, or else after it."""
        found = []
        for symbols in (symbols for ways in self.alternatives.values() for symbols in ways if private in symbols):
            place = symbols.index(private)
            before, after = (self._first_words(side) for side in (symbols[place::-1], symbols[place:]))
            if not (before or after):
                raise ValueError(f"needs some fixed words beside its private field {private}")
            found.append(f"({before} ?).+" if before else f"(?m)^().+(?={after})")
        return list(dict.fromkeys(found))

    def _first_words(self, symbols: list[str]) -> str:
        """As a regex. Punctuation alone would match any line."""
        texts = (p.value for symbol in symbols if (p := self.patterns.get(symbol)) and p.type == "str")
        words = next((text for text in texts if re.search(r"\w", text)), "").split()
        return r"\s+".join(re.escape(word).replace('"', r'\\*"') for word in words)

    def _symbol(self, name: str, path: tuple[str, ...]) -> tuple[str, set[str]]:
        """A symbol's regex and the fields in it."""
        if name in self.patterns:
            return self._terminal(name), set()
        regex, fields = self._choice(name, path)
        if name.startswith("_"):
            return regex, fields
        groups = self.groups.setdefault(name, [])
        groups.append(f"{name}__{len(groups)}")
        return f"(?P<{groups[-1]}>{regex})", fields | {name}

    def _choice(self, name: str, path: tuple[str, ...]) -> tuple[str, set[str]]:
        if name in path:
            raise ValueError(f"cannot be compiled: {name} is recursive")
        alternatives = self.alternatives[name]
        # Lark writes `x+` as a generated rule, `helper: x | helper x`.
        repeats = name.startswith("__") and any(symbols[:1] == [name] for symbols in alternatives)
        sequences = [tuple(s) for s in alternatives if not (repeats and s[:1] == [name])]
        regex, fields = self._factored(sequences, (*path, name), "")
        if repeats and fields:
            raise ValueError(f"cannot be compiled: the field {min(fields)} repeats; capture the list whole")
        return (f"{regex}(?: ?{regex})*" if repeats else regex), fields

    def _factored(self, sequences: list[tuple[str, ...]], path: tuple[str, ...], gap: str) -> tuple[str, set[str]]:
        """Lark spells out every combination of optional parts; this folds them back, to keep the regex small."""
        branches, fields, left = [], set[str](), list(filter(None, sequences))
        while left:
            tails: dict[str, list[tuple[str, ...]]] = defaultdict(list)
            for sequence in left:
                tails[sequence[0]].append(sequence[1:])
            shared = tails[left[0][0]]
            heads = [head for head, own in tails.items() if own == shared]
            left = [sequence for sequence in left if sequence[0] not in heads]
            is_optional = all(tail in left for tail in shared)
            starts = [self._symbol(head, path) for head in heads]
            tail, later = self._factored(shared, path, "" if is_optional else " ?")
            first = {field for _, found in starts for field in found}
            if first & later:
                raise ValueError(f"cannot be compiled: the field {min(first & later)} repeats; give each its own name")
            start = _either([regex for regex, _ in starts])
            if is_optional:
                start, left = f"(?:{start} ?)?", [sequence for sequence in left if sequence not in shared]
            branches.append(start + tail)
            fields |= first | later
        if not branches:
            return "", fields
        return (f"(?:{gap}{_either(branches)})?" if () in sequences else gap + _either(branches)), fields

    def _terminal(self, name: str) -> str:
        pattern = self.patterns[name]
        if pattern.type == "re" and re.search(r"(?<!\\)\(\?<?[=!]", pattern.value):
            raise ValueError(f"cannot be compiled: /{pattern.value}/ looks ahead or behind")
        if pattern.type == "re" and pattern.min_width == 0:
            raise ValueError(f"cannot be compiled: /{pattern.value}/ can be empty; write it with + and put ? after it")
        if pattern.type == "str":
            body = _REGEX_SPECIALS.sub(r"\\\1", pattern.value)
        else:  # Polars would make a column of each group
            body = _PLAIN_GROUP.sub(lambda found: found[1] or "(?:", pattern.value)
        return f"(?{''.join(sorted(pattern.flags))}:{body})"

    def _type(self, field: str) -> str:
        only, *others = self.alternatives[field]
        return _NUMERIC_TERMINALS.get(only[0], "str") if len(only) == 1 and not others else "str"
