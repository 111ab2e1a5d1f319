"""Take what is private out of text that is about to be shared."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any, Self, TypeVar

from logscope.families import FAMILIES
from logscope.parse.grammar import Grammar, builtin, load
from logscope.redact import THEN, redacted
from logscope.runs.family import cause_grammars, line_grammars
from logscope.safe_text import printable
from logscope.store.reader import Reader
from logscope.tables.core import Finding, UserGrammar

T = TypeVar("T", bound=Finding)

_HOST_KEYS = "(?:host(?:name)?|node_?name|_HOSTNAME)"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_HEX = "[0-9a-f]{1,4}"
_DOMAINS = "com|net|org|io|ai|dev|cloud|local|internal|lan|corp|edu|example|gov|app|uk|de|fr|nl|ch|eu|us|ca|jp|cn|ru|br"
_HOMES = r"/home[0-9]?|/Users|[A-Z]:[\\/]+Users|(?<![\w.])(?:/run)?/media|/scratch[0-9]?(?:/users?|/gpfs)?"
_HOME = re.compile(rf"""(?i)((?:{_HOMES})[\\/]+)([^\\/'"\n]+(?=[\\/])|[^\\/\s'"]+)""")
# The address that a remedy gives, which holds only a program's own words.
_SEARCH = re.compile(r"(?<=it: )(https://github\.com/[\w.-]+/[\w.-]+/issues\?q=[A-Za-z_.+-]+(?!\S))")
_BYTES = re.compile(r'("MESSAGE" ?: ?)\[([0-9, ]+)\]?')
# Accounts that are nobody's, and whose names a report needs for other things.
_COMMON_ACCOUNTS = {"admin", "app", "data", "debian", "models", "root", "runner", "ubuntu", "user", "vllm"}
# These are hidden from strangers. An operator needs them.
_NAMES = {
    r"(?i)\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\barn:aws\S+": "<id>",
    r"""\b([a-z][a-z0-9+]*://)[^/\s'"]+""": r"\1<host>",
    r"\b[\w.+-]+@[\w.-]+": "<user>@<host>",
    rf"""((?:\b{_HOST_KEYS}\\?["']?(?:[=:] ?| : )|--host{THEN})\\?["']?)[^\s'",\\]+""": r"\1<host>",
    r"""(\b_(?:MACHINE|BOOT)_ID"? ?[=:] ?"?)[0-9a-f]+""": r"\1<id>",
    r"""(--rpc[ =]["']?)[^\s'",]+(?:,? +[\w.-]+:\d{2,5}\b)+""": r"\1<host>",
    rf"""((?:--rpc{THEN}|\bRPC\d*\[|\bRPC\d* \(|_RPC=|\brpc_servers?["']? ?[=:] ?)["']?)[^\s'"\])]+""": r"\1<host>",
    r"(?i)(\bconnect(?:ed|ing|ion)? to )[\w.-]+(?=:\d{2,5}\b)|(?<![\w.<-])[a-z][\w.-]*(?=:5005\d\b)": r"\1<host>",
    r"(\bLinux )\S+( \d+\.\d+\S* #)": r"\1<host>\2",
    r"(<\d{1,3}>1 \S+ )\S+": r"\1<host>",
    r"((?:\d\d:\d\d (?:[A-Z]{2,5}|[+-]\d+)|\d\.\d{6}[ >]*\]?) )[\w.-]+( [\w.@/()-]+(?:\[\d+\])?: )": r"\1<host>\2",
    r"(\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-][\d:]+)? )(?!srv |slot )[\w.-]+( [\w.@/-]+(?:\[\d+\])?: )": r"\1<host>\2",
    rf"(?<![\w.])(?!0\.[1-9])(?:{_OCTET}\.){{3}}{_OCTET}(?!\w|\.\d)": "<address>",
    rf"(?i)(?<![\w:])(?:(?:{_HEX}:){{7}}{_HEX}|(?:{_HEX}:){{1,6}}(?::{_HEX}){{1,6}})(?![\w:])": "<address>",
    rf"\b(?:[a-z0-9-]+\.)+(?:{_DOMAINS})\b(?!\.?\w)": "<host>",
    r"\b(?:[a-z0-9-]+\.)+(?!(?:cc|cpp|cu|cuh|go|py|rs|js):)[a-z]{2,}(?=:\d{2,5}\b)": "<host>",
}


@dataclass(frozen=True)
class Masking:
    """`users`, `prompts` and `hosts` are known values, which are masked wherever they stand."""

    for_operators: bool = False  # then only secrets and users' text are hidden
    grammars: Sequence[Grammar] = ()  # the user's own
    users: Collection[str] = ()
    prompts: Collection[str] = ()
    hosts: Collection[str] = ()

    @classmethod
    def of(cls, reader: Reader, *, for_operators: bool = False) -> Self:
        return cls(for_operators, [_loaded(row.name, row.text) for row in reader.rows(UserGrammar)])

    def __call__(self, text: str) -> str:
        pieces = _SEARCH.split(text)
        pieces[::2] = map(self._masked, pieces[::2])
        if any(piece.endswith("<prompt>") for piece in pieces[:-1:2]):  # then the address is part of a user's text
            return self._masked(text)
        return "".join(pieces)

    def _masked(self, text: str) -> str:
        text = _BYTES.sub(_as_text, text)
        names = dict.fromkeys(self.hosts, "<host>") | dict.fromkeys({*self.users, *home_users(text)}, "<user>")
        for prompt in self.prompts:
            text = text.replace(prompt, "<prompt>") if len(prompt) > 8 else text
        rules = (rule for grammar in (*_built_in(), *self.grammars) for rule in grammar.rules)
        for pattern in dict.fromkeys(pattern for rule in rules for pattern in rule.private):
            text = re.sub(pattern, r"\1<prompt>", text)
        text = redacted(text)
        if self.for_operators:
            return text
        text = _HOME.sub(r"\1<user>", text)
        for pattern, replacement in _NAMES.items():
            text = re.sub(pattern, replacement, text)
        for name in sorted(names, key=len, reverse=True):
            if len(name) > 2 and name.lower() not in _programs_words():
                text = re.sub(rf"(?<![A-Za-z0-9<]){re.escape(name)}(?![A-Za-z0-9])", names[name], text)
        return text

    def of_row(self, row: T) -> T:
        """The row with each of its texts masked."""
        texts = {field.name: value for field in fields(row) if isinstance(value := getattr(row, field.name), str)}
        masked: dict[str, Any] = {name: type(text)(self(text)) for name, text in texts.items()}
        return replace(row, **masked)


_loaded = cache(load)


@cache
def _built_in() -> list[Grammar]:
    every = [builtin("shared/user_text"), *line_grammars(FAMILIES), *cause_grammars(FAMILIES)]
    return [replace(grammar, rules=[rule for rule in grammar.rules if rule.private]) for grammar in every]


def _as_text(message: re.Match[str]) -> str:
    """The journal's JSON may give a message as a list of bytes, in which no pattern would see a name."""
    data = bytes(int(number[:3]) % 256 for number in re.findall("[0-9]+", message[2]))
    return f'{message[1]}"{printable(data.decode("utf-8", "replace"))}"'


@cache
def _programs_words() -> set[str]:
    """A user may be named llama, and that word still means the program outside of the user's home."""
    rules = (rule for grammar in (*line_grammars(FAMILIES), *cause_grammars(FAMILIES)) for rule in grammar.rules)
    return _COMMON_ACCOUNTS | {word for rule in rules for word in re.findall("[a-z]+", rule.regex.lower())}


def home_users(text: str) -> set[str]:
    return {found[2] for found in _HOME.finditer(text)}
