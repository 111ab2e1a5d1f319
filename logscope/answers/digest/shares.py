"""The digest's one test: does a larger share of runs show something now than before, and where?

A run is a hit if it has the failure, or is slower than usual by some factor. Runs are compared only with earlier
ones of their GPU and model, so a change in the mix of work is no change.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

LEAST_RUNS = 3
DIMENSIONS = ("gpu", "model", "build")
_CHANCE_OF_A_WRONG_PLACE = 0.01
_MOST_RUNS = 0.75
_STRAY_SHARE = 0.1


class Setup(NamedTuple):
    gpu: str | None
    model: str | None
    build: str | None

    @property
    def peers(self) -> "Setup":
        """What it is compared with. That leaves out the build, since a new one has no past."""
        return Setup(self.gpu, self.model, None)


class Count(NamedTuple):
    hits: int = 0
    runs: int = 0


Counts = Mapping[Setup, Count]


def total(counts: Iterable[Count]) -> Count:
    return Count(*map(sum, zip(*counts, strict=True)))


def merged(pairs: Iterable[tuple[Setup, Count]]) -> dict[Setup, Count]:
    groups = defaultdict(list)
    for setup, count in pairs:
        groups[setup].append(count)
    return {setup: total(counts) for setup, counts in groups.items()}


class Past:
    """The counts before the window. A setup that has none is compared with all of them."""

    def __init__(self, counts: Counts) -> None:
        self.by_peers = merged((setup.peers, count) for setup, count in counts.items())
        self.whole = total(counts.values())
        self.builds = {setup.build for setup in counts if setup.build}

    def share(self, setup: Setup) -> float:
        count = self.by_peers.get(setup.peers, self.whole)
        return count.hits / count.runs if count.runs else 0


@dataclass(frozen=True)
class Slice:
    """Some of the window's runs, and the past to hold them against."""

    counts: Counts
    past: Past

    @cached_property
    def now(self) -> Count:
        return total(self.counts.values())

    @cached_property
    def expected(self) -> float:
        return math.fsum(count.runs * self.past.share(setup) for setup, count in self.counts.items())

    @property
    def excess(self) -> float:
        return self.now.hits - self.expected

    @cached_property
    def parts(self) -> dict[tuple[str, str], "Slice"]:
        """By dimension and value, without those that are the whole."""
        groups: dict[tuple[str, str], dict[Setup, Count]] = defaultdict(dict)
        for setup, count in self.counts.items():
            for dimension, value in zip(DIMENSIONS, setup, strict=True):
                if value is not None:
                    groups[dimension, value][setup] = count
        return {key: Slice(counts, self.past) for key, counts in groups.items() if len(counts) < len(self.counts)}

    @property
    def questions(self) -> int:
        """How many tests it takes to look at this slice and its parts."""
        return 1 + sum(part.now.runs >= LEAST_RUNS for part in self.parts.values())

    def without(self, parts: Iterable["Slice"]) -> "Slice":
        gone = {setup for part in parts for setup in part.counts}
        return Slice({setup: count for setup, count in self.counts.items() if setup not in gone}, self.past)

    @cached_property
    def chance(self) -> float:
        """Of this many hits or more, had nothing changed: Fisher's exact test, summed over the groups of peers."""
        no_past = Setup("", "", "")
        groups = merged((s.peers if s.peers in self.past.by_peers else no_past, c) for s, c in self.counts.items())
        odds = np.ones(1)
        for peers, now in groups.items():
            odds = np.convolve(odds, odds_of_hits(now, self.past.by_peers.get(peers, self.past.whole)))
        return float(odds[self.now.hits :].sum())


def odds_of_hits(side: Count, other: Count) -> list[float]:
    """The chances that 0, 1, 2, ... of both sides' hits fall to `side`, were they dealt out at random."""
    hits = side.hits + other.hits
    return [math.exp(_log_odds(share, hits, side.runs, other.runs)) for share in range(min(hits, side.runs) + 1)]


def _log_odds(share: int, hits: int, runs: int, other_runs: int) -> float:
    if hits - share > other_runs:
        return -math.inf
    return _log_ways(runs, share) + _log_ways(other_runs, hits - share) - _log_ways(runs + other_runs, hits)


def _log_ways(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)


@dataclass(frozen=True)
class Place:
    within: dict[str, str]
    runs: Slice
    is_alone: bool = True  # False where other values of its dimension show the same


def locate(whole: Slice, shows_it: Callable[[Slice], bool]) -> Place:
    """The GPU, model or build that a change is confined to; else the whole, with an empty `within`."""
    showing = {key: part for key, part in whole.parts.items() if part.now.hits >= LEAST_RUNS and shows_it(part)}
    contrasts = {}
    for dimension in DIMENSIONS:
        parts = {key: part for key, part in showing.items() if key[0] == dimension}
        rest = whole.without(parts.values())
        strays = max(_STRAY_SHARE * sum(part.excess for part in parts.values()), 3 * math.sqrt(rest.expected))
        if rest.counts and rest.excess <= strays:
            for key, part in parts.items():
                chance = sum(odds_of_hits(part.now, rest.now)[part.now.hits :])
                if chance * whole.questions < _CHANCE_OF_A_WRONG_PLACE:
                    contrasts[key] = (chance, -part.excess, len(parts))
    if not contrasts:
        return _new_build(whole) or Place({}, whole)
    best = min(contrasts, key=lambda key: contrasts[key])
    # Where one model has a GPU to itself, the log cannot tell which of them matters.
    within = dict(key for key, part in showing.items() if part.counts == showing[best].counts)
    inner = locate(showing[best], shows_it)
    if not inner.is_alone:
        inner = Place({}, showing[best])
    return Place(within | inner.within, inner.runs, is_alone=contrasts[best][2] == 1)


def _new_build(whole: Slice) -> Place | None:
    """A build that replaced the others has too little in the window to stand out from."""
    if not whole.past.builds:
        return None
    for build in {setup.build for setup in whole.counts if setup.build} - whole.past.builds:
        runs = whole.parts.get(("build", build), whole)
        if runs.now.runs >= _MOST_RUNS * whole.now.runs:
            has_the_hits = runs.now.hits >= LEAST_RUNS and whole.excess - runs.excess <= _STRAY_SHARE * runs.excess
            return Place({"build": build}, runs) if has_the_hits else None
    return None


def find_rise(whole: Slice, has_risen: Callable[[Slice], bool]) -> Place | None:
    if whole.now.hits < LEAST_RUNS:
        return None
    place = locate(whole, has_risen)
    if has_risen(place.runs):
        return place
    # Too few other runs to call it confined, and still the one place where it shows.
    risen = [Place(dict([key]), part) for key, part in whole.parts.items() if has_risen(part)]
    return min(risen, key=lambda place: place.runs.chance, default=None)
