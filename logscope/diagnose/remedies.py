"""A remedy names a setting once; each program has its own words for it."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass


@dataclass(frozen=True)
class Program:
    """In a sentence, {n_ctx} is the program's word for a setting and {n_ctx:512} that word with a value."""

    words: Mapping[str, str]
    joiner: str = " "

    def say(self, *sentences: str) -> str:
        """Leaves out each sentence that names a setting which the program lacks."""
        return " ".join(self._worded(sentences))

    def without(self, settings: Collection[str]) -> "Program":
        return Program({name: word for name, word in self.words.items() if name not in settings}, self.joiner)

    def _worded(self, sentences: Iterable[str]) -> Iterable[str]:
        for sentence in sentences:
            with suppress(KeyError):
                yield sentence.format_map(self)

    def __getitem__(self, setting: str) -> "_Setting":
        return _Setting(self.words[setting], self.joiner)


@dataclass(frozen=True, slots=True)
class _Setting:
    word: str
    joiner: str

    def __format__(self, value: str) -> str:
        return f"{self.word}{self.joiner}{value}" if value else self.word


# What fits any program. The others start from these words.
PLAIN_WORDS = {
    "n_ctx": "the context length",
    "port": "its port",
    "hub_token": "HF_TOKEN",
    "cpu_build": "a build made for this CPU, or building it on this machine",
    "fuller_log": "Run it again with the program's most detailed logging, and read the lines before the error.",
}
UNKNOWN_PROGRAM = Program(PLAIN_WORDS, " at ")
