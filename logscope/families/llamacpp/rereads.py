"""Prompts that were read again. A log holds no prompt's text, so its lengths must show that it had been read before."""

import math
from collections import deque
from dataclasses import dataclass, field
from itertools import islice

from logscope.runs.ledger import Ledger, Reason
from logscope.tables.core import Request

_CHANGES_EARLY = Reason(
    "cache_miss",
    "The reused length stays the same while prompts grow, so something changes early in each.",
    ("Move what changes, such as the time or an id, to the end of the prompt.",),
)
_FEW_SLOTS = Reason(
    "cache_miss",
    "More conversations take turns than there are slots.",
    ("Raise {more_slots}.", "Or raise {prompt_cache}."),
)
_EVICTED = Reason("cache_miss", "Another request had taken the conversation's slot.", _FEW_SLOTS.remedies)
_NO_REWIND = Reason(
    "cache_miss",
    "A sliding window or a recurrent state cannot be rewound to where prompts part.",
    (
        "For a sliding window, try {full_window}.",
        "For a recurrent model, try more {checkpoints}.",
        "Only add to a prompt.",
    ),
)
_LEAST_TOKENS = 32
_SLACK = 8  # tokens by which a template or a tokenizer can move a length
_LEAST_SHARED = 3  # unrelated prompts share the first token, and by chance the next
_MOST_CONVERSATIONS = 6
_CHANCE = 0.02


@dataclass(slots=True)
class Prompt:
    line: int
    slot: int | None
    length: int
    cached: int
    output: int
    read_s: float
    growth: int = 0  # over the prompt that the cache shows it to continue
    is_settled: bool = False

    def could_follow(self, other: "Prompt") -> bool:
        """As the next turn of a conversation, of which too little was reused."""
        return other.length + _SLACK / 2 <= self.length < 2 * other.length and 2 * self.cached < other.length

    def shared_with(self, other: "Prompt") -> int:
        return other.length + (other.output if self.length > other.length + other.output else 0)


@dataclass(slots=True)
class Streak:
    """Prompts in a row that could each follow the one that came `lag` before."""

    lag: int
    tried: int = 1  # streaks since the last that was no chance
    length: int = 0
    pairs: list[tuple[Prompt, Prompt]] = field(default_factory=list)  # not yet counted

    @property
    def is_no_chance(self) -> bool:
        """N unrelated lengths are in order once in N factorial. The bar rises, or a long log would pass by chance."""
        return self.lag * math.lgamma(self.length / self.lag + 2) >= math.log(self.lag * self.tried**2 / _CHANCE)


@dataclass(slots=True)
class Rereads:
    recent: deque[Prompt] = field(default_factory=lambda: deque(maxlen=16))  # the newest first
    streaks: list[Streak] = field(default_factory=lambda: [Streak(n + 1) for n in range(_MOST_CONVERSATIONS)])

    def add(
        self, row: Request, ledger: Ledger, slots: int, shared: int | None = None, *, was_not_rewound: bool
    ) -> None:
        """`shared` is how much of it the slot had read before, where the log says so."""
        if shared is not None:
            _lose_logged(ledger, row, shared - (0 if was_not_rewound else row.cached_tokens or shared))
        elif was_not_rewound and not self.recent:
            ledger.lose(_NO_REWIND, row.line_no, None)
        if row.outcome != "ok" or row.cached_tokens is None or (row.input_tokens or 0) < _LEAST_TOKENS:
            return
        read_s = (row.prompt_ms or 0) / 1000
        new = Prompt(row.line_no, row.slot, row.input_tokens or 0, row.cached_tokens, row.output_tokens or 0, read_s)
        new.is_settled = shared is not None and shared >= _LEAST_TOKENS
        before = next((old for old in self.recent if old.slot == new.slot), None)
        if before and new.length > before.length <= new.cached + _SLACK:
            new.growth, before.growth = new.length - before.length, 0
        elif before and was_not_rewound and shared is None and new.could_follow(before):
            _lose(ledger, _NO_REWIND, new, before)
        elif evicted := next((old for old in self.recent if old.growth and _continues(new, old, before)), None):
            _lose(ledger, _EVICTED, new, evicted)
            new.growth, evicted.growth = evicted.growth, 0
        for streak, old in zip(self.streaks, islice(self.recent, _MOST_CONVERSATIONS), strict=False):
            if new.could_follow(old) and (
                not streak.length or abs(new.cached - old.cached) <= _SLACK or not old.cached
            ):
                streak.length += 1
                streak.pairs.append((new, old))
                if streak.is_no_chance:
                    _settle(streak, ledger, slots)
            elif streak.length:
                streak.tried, streak.length, streak.pairs = 1 if streak.is_no_chance else streak.tried + 1, 0, []
        self.recent.appendleft(new)


def _continues(new: Prompt, old: Prompt, last_in_slot: Prompt | None) -> bool:
    is_replaced = old.slot == new.slot and old is not last_in_slot
    return is_replaced and new.could_follow(old) and new.length <= old.length + 2 * old.growth


def _settle(streak: Streak, ledger: Ledger, slots: int) -> None:
    for new, old in streak.pairs:
        if streak.lag > slots:
            _lose(ledger, _FEW_SLOTS, new, old)
        elif new.cached >= _LEAST_SHARED:
            _lose(ledger, _CHANGES_EARLY, new, old)
        new.is_settled = True
    streak.pairs = []


def _lose(ledger: Ledger, reason: Reason, new: Prompt, old: Prompt) -> None:
    if not new.is_settled:
        new.is_settled, tokens = True, new.shared_with(old) - new.cached
        ledger.lose(reason, new.line, new.read_s * tokens / (new.length - new.cached), is_estimate=True, tokens=tokens)


def _lose_logged(ledger: Ledger, row: Request, tokens: int) -> None:
    if tokens >= _LEAST_TOKENS:
        read = max(tokens, (row.input_tokens or 0) - (row.cached_tokens or 0))
        seconds = row.prompt_ms / 1000 * tokens / read if row.prompt_ms and row.outcome == "ok" else None
        ledger.lose(_NO_REWIND, row.line_no, seconds, is_estimate=True, tokens=tokens)
