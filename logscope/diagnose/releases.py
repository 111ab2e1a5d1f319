"""What each published release of an engine knows. scripts/renew_releases.py makes the file."""

import json
import re
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from pathlib import Path

FILE = Path(__file__).with_name("releases.json")


def order(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]{1,9}", version)[:3]))


@dataclass(frozen=True)
class Names:
    """A program's names of one kind. Only some of its releases were read, so of others little is certain."""

    versions: list[str]  # the oldest first
    spans: dict[str, str]

    def having(self, name: str) -> list[str]:
        ends = [tuple(map(order, span.split(".."))) for span in self.spans.get(name, "").split()]
        return [version for version in self.versions if any(first <= order(version) <= last for first, last in ends)]

    def has(self, name: str, version: str | None) -> bool | None:
        """None if the releases on either side of this one differ, or there are none. No version means the newest."""
        if not self.versions:
            return None
        wanted = order(version or self.versions[-1])
        older = [known for known in self.versions if order(known) <= wanted][-1:]
        newer = [known for known in self.versions if order(known) >= wanted][:1]
        having = self.having(name)
        answers = {known in having for known in older + newer}
        # Before the first that was read, only a lack is certain; after the last, a name is taken to stay.
        if len(answers) > 1 or (not older and True in answers) or (not newer and False in answers):
            return None
        return answers.pop()

    def nearest(self, name: str, version: str | None) -> str | None:
        """Another name that this release has, and that looks like a slip for this one."""
        close = get_close_matches(name.lower().replace("_", "-"), self.spans, n=5, cutoff=0.75)
        return next((other for other in close if other != name and self.has(other, version)), None)


@cache
def names(program: str, kind: str) -> Names:
    spans = dict(_read().get(program, {}).get(kind, {}))
    return Names(spans.pop("", "").split(), spans)


@cache
def _read() -> dict[str, dict[str, dict[str, str]]]:
    known: dict[str, dict[str, dict[str, str]]] = json.loads(FILE.read_text("utf-8"))
    return known
