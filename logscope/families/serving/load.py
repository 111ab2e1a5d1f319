"""What findings need to remember of a server's load, in a fixed amount of memory."""

import re
from dataclasses import dataclass, field

from logscope.families.serving.tables import LoadSample

FULL_CACHE = 0.95
# A server that is silent for longer was idle, or its log has a hole.
_LONGEST_SILENCE_S = 120
_FIGURE = re.compile(r"([^,:]+): (-?[0-9]{1,15}(?:\.[0-9]+)?)(?![0-9.]*…)")


def named_figures(text: str) -> dict[str, float]:
    """Versions add figures between the others, so they are read by name."""
    return {name.strip(): float(number) for name, number in _FIGURE.findall(text)}


@dataclass(slots=True)
class Spell:
    """Samples in a row that show a queue."""

    line: int
    began_s: float | None
    last_s: float | None
    longest: LoadSample
    last_line: int
    samples: int = 1
    peak_sample: int = 1
    last_waiting: int = 0

    @property
    def is_burst(self) -> bool:
        """The queue was longest in its first third, and had shrunk to a quarter of that by its end."""
        return 3 * self.peak_sample <= self.samples and 4 * self.last_waiting <= (self.longest.waiting or 0)

    @property
    def seconds(self) -> float | None:
        return None if self.began_s is None or self.last_s is None else self.last_s - self.began_s


@dataclass(slots=True)
class Tally:
    line: int = 0
    last_line: int = 0
    count: int = 0

    def add(self, line: int, count: int = 1) -> None:
        self.line, self.last_line, self.count = self.line or line, line, self.count + count


@dataclass(slots=True)
class Load:
    samples: int = 0
    spells: dict[int | None, Spell] = field(default_factory=dict)  # by engine
    longest_spell: Spell | None = None
    full: Tally = field(default_factory=Tally)
    preempted: Tally = field(default_factory=Tally)
    truncated: Tally = field(default_factory=Tally)
    drafts: Tally = field(default_factory=Tally)
    accepted: float = 0
    drafted: float = 0
    weighted_lengths: float = 0
    # Requests times seconds, between the samples of each engine:
    running_s: float = 0
    waiting_s: float = 0
    latest: dict[int | None, tuple[LoadSample, float]] = field(default_factory=dict)
    disabled_line: int | None = None  # says that no load is logged

    def add(self, sample: LoadSample, now_s: float | None) -> None:
        self.samples += 1
        if now_s is not None:
            self._integrate(sample, now_s)
        if (sample.kv_used or 0) >= FULL_CACHE:
            self.full.add(sample.line_no)
        spell = self.spells.pop(sample.engine, None)
        if not sample.waiting:
            return
        if spell is None or (now_s or 0) - (spell.last_s or 0) > _LONGEST_SILENCE_S:
            spell = Spell(sample.line_no, now_s, now_s, sample, sample.line_no)
        else:
            spell.samples, spell.last_s, spell.last_line = spell.samples + 1, now_s, sample.line_no
            if sample.waiting > (spell.longest.waiting or 0):
                spell.longest, spell.peak_sample = sample, spell.samples
        spell.last_waiting = sample.waiting
        self.spells[sample.engine] = spell
        self.longest_spell = max(self.longest_spell or spell, spell, key=lambda one: (one.seconds or 0, one.samples))

    def _integrate(self, sample: LoadSample, now_s: float) -> None:
        """By the lower of two samples, since an idle server logs none."""
        before, before_s = self.latest.get(sample.engine, (sample, now_s))
        self.latest[sample.engine] = (sample, now_s)
        if 0 < (seconds := now_s - before_s) <= _LONGEST_SILENCE_S:
            self.running_s += seconds * min(before.running or 0, sample.running or 0)
            self.waiting_s += seconds * min(before.waiting or 0, sample.waiting or 0)

    def add_drafts(self, line: int, accepted: float, drafted: float, length: float | None) -> None:
        """`length` is the tokens that one step of the main model gave, its own included."""
        self.drafts.add(line)
        self.weighted_lengths += drafted * (length or 0)
        self.accepted, self.drafted = self.accepted + accepted, self.drafted + drafted

    @property
    def acceptance(self) -> float | None:
        return self.accepted / self.drafted if self.drafted > 0 else None

    @property
    def tokens_per_step(self) -> float | None:
        return self.weighted_lengths / self.drafted if self.drafted > 0 and self.weighted_lengths else None
