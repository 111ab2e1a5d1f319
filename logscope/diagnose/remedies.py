"""From facts to a remedy. A remedy names a setting once, and each program has its own words for it.

A remedy is a sentence, with any conditions before it:

    if amd, not windows: Try {gpu_layers:0}.
    if "too many open files": Raise the limit with `ulimit -n`.

A condition names a fact, or quotes words of the error. In the sentence, {n_ctx} is the program's word for a setting,
{n_ctx:512} is that word with a value, and any other name is a fact. A remedy that names what is not there is left out.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any

from logscope.diagnose import releases
from logscope.parse.grammar import builtin

_CONDITIONS = re.compile(r'if ((?:"[^"]*"|[\w, ])+): (.*)')
_CONDITION = re.compile(r'(not )?(?:"([^"]*)"|(\w+))')
_LONGEST_CLUE = 600
_MOST_REMEDIES = 4


@dataclass(frozen=True)
class Facts:
    """What a run shows. A fact is a given value, or else a rule of grammars/shared/clues.lark that a clue matches."""

    given: Mapping[str, Any] = field(default_factory=dict)
    words: Sequence[str] = ()  # of the error's lines
    clues: Sequence[str] = ()  # other texts of the run, such as its GPU's name and its model's path

    def get(self, name: str) -> Any:
        if name in self.given or name not in _clue_rules():
            return self.given.get(name)
        return next(filter(None, (_clue(name, text[:_LONGEST_CLUE]) for text in (*self.words, *self.clues))), None)

    def holds(self, conditions: str) -> bool:
        said = "\n".join(self.words).lower()
        return all(
            bool(words.lower() in said if words else self.get(name)) != bool(negated)
            for negated, words, name in _CONDITION.findall(conditions)
        )

    def plus(self, **given: Any) -> "Facts":
        return replace(self, given={**self.given, **given})


@cache
def _clue_rules() -> dict[str, str]:
    return {rule.name: rule.regex for rule in builtin("shared/clues").rules}


@lru_cache(maxsize=4096)
def _clue(name: str, text: str) -> str | bool:
    """The rule's field, or True if it has none."""
    found = re.match(_clue_rules()[name], text)
    return next(filter(None, found.groupdict().values()), True) if found else False


@dataclass(frozen=True)
class Remedy:
    text: str
    settings: dict[str, object]  # those that it gives a value


@dataclass(frozen=True)
class Program:
    """A word may hold {} where its value goes; else the value follows it after `joiner`."""

    words: Mapping[str, str]
    joiner: str = " "
    name: str | None = None  # as releases.json has it
    version: str | None = None
    tracker: str | None = None  # OWNER/NAME on GitHub
    spellings: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of the flags that changed, the newest first
    facts: Callable[[], Facts] = Facts  # of the run that it is speaking to

    def remedies(self, sentences: Iterable[str], facts: Facts | None = None) -> list[Remedy]:
        """Those that fit, the likeliest first."""
        facts, found = facts or self.facts(), []
        for sentence in sentences:
            parts = _CONDITIONS.fullmatch(sentence)
            if not parts or facts.holds(parts[1]):
                with suppress(KeyError):
                    wording = _Wording(self, facts)
                    found.append(Remedy((parts[2] if parts else sentence).format_map(wording), wording.settings))
        return found[:_MOST_REMEDIES]

    def say(self, *sentences: str) -> str:
        return " ".join(remedy.text for remedy in self.remedies(sentences))

    def at(self, version: str | None) -> "Program":
        """With the words that this release takes."""
        words = {setting: _spelled(self.name or "", version, *ways) for setting, ways in self.spellings.items()}
        words = {name: word for name, word in {**self.words, **words}.items() if not _lacks(self.name, version, word)}
        return replace(self, version=version, words=words)

    def without(self, settings: Collection[str]) -> "Program":
        return replace(self, words={name: word for name, word in self.words.items() if name not in settings})


@lru_cache(maxsize=4096)
def _lacks(program: str | None, version: str | None, word: str) -> bool:
    is_flag = version and word.startswith("--")
    return bool(is_flag) and releases.names(program or "", "flags").has(word.split()[0], version) is False


@lru_cache(maxsize=1024)
def _spelled(program: str, version: str | None, new: str, old: str) -> str:
    """Both, if the version does not decide."""
    flags = releases.names(program, "flags")
    has_new = flags.has(new.split()[0], version) if version else None
    if has_new is None:
        return f"{new} (before {flags.having(new.split()[0])[0]}, {old})"
    return new if has_new else old


@dataclass
class _Wording:
    program: Program
    facts: Facts
    settings: dict[str, object] = field(default_factory=dict)

    def __getitem__(self, name: str) -> object:
        if name in self.program.words:
            return _Setting(name, self)
        if (fact := self.facts.get(name)) is None or fact is False:
            raise KeyError(name)
        return fact


@dataclass(frozen=True)
class _Setting:
    name: str
    wording: _Wording

    def __format__(self, value: str) -> str:
        program = self.wording.program
        word = program.words[self.name]
        if value:
            number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", value)
            self.wording.settings[self.name] = (
                (float if number[1] else int)(value) if number else value == "on" or value
            )
        if value in ("", "on"):  # a switch's word turns it on
            return word.replace(" {}", "").replace("={}", "")
        return word.replace("{}", value) if "{}" in word else f"{word}{program.joiner}{value}"


# What fits any program. The others start from these words.
PLAIN_WORDS = {
    "n_ctx": "the context length",
    "port": "its port",
    "template": "the program's template setting",
    "hub_token": "HF_TOKEN",
    "update": "Update the program, or the engine that it bundles.",
    "cpu_build": "a build made for this CPU, or building it on this machine",
    "fuller_log": "Run it again with the program's most detailed logging, and read the lines before the error.",
}
UNKNOWN_PROGRAM = Program(PLAIN_WORDS, " at ")
