"""What a digest holds."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from logscope.answers.display import Displayed

# The gravest first.
CHANGES = ("new_failure", "rising_failure", "slower", "steady_failure", "stopped_failure", "faster")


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


@dataclass(frozen=True)
class Digest(Displayed):
    since: datetime | None  # None where no run has a date
    until: datetime | None
    runs: int = 0
    failed: int = 0
    earlier_runs: int = 0
    earlier_failed: int = 0
    undated_runs: int = 0
    newest_run_at: datetime | None = None
    items: list[Item] = field(default_factory=list)

    def _display_lines(self) -> Iterator[str]:
        from logscope.answers.digest import words  # which imports this module

        yield words.headline(self)
        for item in self.items:
            yield f"{words.TITLES[item.change].upper()}  {item.message}"
            yield from (
                f"    {line}" for line in (item.error, item.note and f"Known: {item.note}", words.example(item)) if line
            )
        yield from words.remarks(self)
