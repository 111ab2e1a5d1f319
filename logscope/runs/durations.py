"""How long a run's requests took, in a fixed amount of memory."""

from dataclasses import dataclass, field

SLOW_MS = 60_000
_MOST_CITED = 5


@dataclass(slots=True)
class Durations:
    count: int = 0
    slow_count: int = 0
    slow_lines: list[int] = field(default_factory=list)
    longest_ms: float = 0
    longest_line: int = 0
    under_way: str | None = None  # what the longest was still at, where the log ends before it does

    def add(self, line: int, ms: float, *, under_way: str | None = None) -> None:
        self.count += 1
        if ms > self.longest_ms:
            self.longest_ms, self.longest_line, self.under_way = ms, line, under_way
        if ms >= SLOW_MS:
            self.slow_count += 1
            self.slow_lines = [*self.slow_lines, line][:_MOST_CITED]
