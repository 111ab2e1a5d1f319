"""What a digest holds, and its words."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from logscope.answers.parts import Text, Worded, known, one_line
from logscope.diagnose.findings import counted

# The most serious first.
CHANGES = ("new_failure", "rising_failure", "slower", "steady_failure", "stopped_failure", "faster")
_TONES = {"new_failure": "failed", "rising_failure": "failed", "slower": "warning", "steady_failure": "plain"}
_PLACES = {"gpu": "on", "model": "with model", "build": "with build"}


@dataclass(frozen=True)
class Item:
    change: str
    subject: str  # a fingerprint, stage or model
    message: str
    runs: int  # those of the window that show it
    before: float
    now: float
    unit: str  # of `before` and `now`: share (of runs, 0 to 1), s or tokens/s
    within: dict[str, str]
    example_run_id: str
    note: str | None = None
    category: str | None = None
    error: str | None = None  # the example run's

    @property
    def title(self) -> str:
        return self.change.replace("_", " ").capitalize()

    @property
    def example(self) -> str:
        return f"Example run {self.example_run_id}" + (f"; fingerprint {self.subject}" if self.unit == "share" else "")


@dataclass(frozen=True)
class Digest(Worded):
    since: datetime | None  # None where no run has a date
    until: datetime | None
    runs: int = 0
    failed: int = 0
    never_ready: int = 0
    earlier_runs: int = 0
    earlier_failed: int = 0
    undated_runs: int = 0
    newest_run_at: datetime | None = None
    items: list[Item] = field(default_factory=list)

    @property
    def headline(self) -> str:
        if self.since is None:
            return "No stored run has a date, so there is nothing to compare."
        text = f"{self.since:%Y-%m-%d %H:%M} to {self.until:%Y-%m-%d %H:%M} UTC: "
        if not self.runs:
            return text + f"no runs. The newest began at {self.newest_run_at:%Y-%m-%d %H:%M}."
        text += f"{counted(self.runs, 'run')}, {self.failed:,} failed ({percent(self.failed / self.runs)})"
        text += f", {self.never_ready:,} never ready." if self.never_ready else "."
        if not self.earlier_runs:
            return text + " There are no earlier runs, so every failure is new and no speed is compared."
        share = percent(self.earlier_failed / self.earlier_runs)
        return text + f" Before: {counted(self.earlier_runs, 'run')}, {share} failed."

    @property
    def remarks(self) -> Iterator[str]:
        if self.runs and self.earlier_runs and all(item.change == "steady_failure" for item in self.items):
            yield "No change stands out from the noise."
        if self.undated_runs:
            yield f"Left out: {counted(self.undated_runs, 'run')} with no date."

    def parts(self, room: float = math.inf) -> Iterator[Text]:
        """`room` is how many lines the items may take."""
        yield Text(self.headline, tone="plain")
        for number, item in enumerate(self.items):
            details = [one_line(text) for text in (item.error, item.note and str(known(item.note))) if text]
            room -= 2 + len(details)
            if room < 0:
                left = Counter(item.title.lower() for item in self.items[number:])
                listed = ", ".join(f"{title} ({count:,})" for title, count in left.items())
                yield Text(f"Not shown: {listed}. --all prints them.")
                break
            yield Text(f"{item.title.upper()}  {item.message}", tone=_TONES.get(item.change, "succeeded"))
            yield from (Text(line, indent=4, wraps=False) for line in (*details, item.example))
        yield from map(Text, self.remarks)


def percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.005 else f"{share:,.0%}"


def place_words(within: dict[str, str]) -> str:
    return "".join(f" {words} {within[dimension]}" for dimension, words in _PLACES.items() if dimension in within)
