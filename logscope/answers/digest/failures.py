"""Failures that are new, rising, steady or gone."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, cached_property
from typing import Any

import polars as pl

from logscope.answers.digest.items import Item, percent, place_words
from logscope.answers.digest.shares import (
    DIMENSIONS,
    LEAST_RUNS,
    Count,
    Past,
    Place,
    Setup,
    Slice,
    find_rise,
    locate,
    merged,
    odds_of_hits,
)
from logscope.answers.digest.window import Window, common_model
from logscope.answers.explain import problem_name
from logscope.diagnose.findings import counted
from logscope.store.reader import Reader

# The chance that a digest of an unchanged fleet calls any failure rising, or gone.
FALSE_RISES = 0.002
FALSE_STOPS = 0.01
_LEAST_RISE = 0.2  # or else twice the share
_NEARLY_ALL = 0.9
_GONE_FOR_GOOD = timedelta(days=7)

Row = dict[str, Any]


class Population:
    """The runs that could have had a failure, by side and setup."""

    def __init__(self, runs: pl.DataFrame) -> None:
        rows = runs.group_by("is_now", *DIMENSIONS).len().rows()
        counts = {(is_now, Setup(*setup)): count for is_now, *setup, count in rows}
        self._with_past = {setup.peers for is_now, setup in counts if not is_now}
        self._by_model: dict[tuple[bool, str | None], Counter[Setup]] = defaultdict(Counter)
        self._merged: dict[bool, Counter[Setup]] = defaultdict(Counter)
        for (is_now, setup), count in counts.items():
            self._by_model[is_now, setup.model][setup] = count
            self._merged[is_now][self._stand_in(setup)] += count
        now = {setup: Count(0, count) for (is_now, setup), count in counts.items() if is_now}
        self.questions = Slice(now, Past({})).questions

    def counts(self, models: Iterable[str | None], *, is_now: bool) -> Counter[Setup]:
        """Models that never had the failure are merged. That changes no answer, and there may be hundreds."""
        runs = self._merged[is_now].copy()
        for model in models:
            for setup, count in self._by_model[is_now, model].items():
                runs[setup] = count
                runs[self._stand_in(setup)] -= count
        return +runs

    def _stand_in(self, setup: Setup) -> Setup:
        return setup._replace(model="(other known models)" if setup.peers in self._with_past else "(other new models)")


@dataclass(frozen=True)
class Group:
    """A fingerprint's failures, the oldest first."""

    failures: list[Row]
    population: Population

    def on_side(self, *, is_now: bool) -> list[Row]:
        return [failure for failure in self.failures if failure["is_now"] == is_now]

    def counts(self, *, is_now: bool) -> dict[Setup, Count]:
        hits = Counter(map(_setup, self.on_side(is_now=is_now)))
        runs = self.population.counts({failure["model"] for failure in self.failures}, is_now=is_now) | hits
        return {setup: Count(hits[setup], count) for setup, count in runs.items()}

    @cached_property
    def whole(self) -> Slice:
        return Slice(self.counts(is_now=True), Past(self.counts(is_now=False)))


def failure_items(reader: Reader, runs: pl.DataFrame, failures: pl.DataFrame, window: Window) -> Iterator[Item]:
    groups = _groups(reader, runs.with_columns(common_model("kind")), window.sides(failures, "at"))
    present = [group for group in groups if group.failures[-1]["is_now"]]
    recent = [
        group
        for group in groups
        if len(group.failures) >= LEAST_RUNS and window.first - group.failures[-1]["last_at"] <= _GONE_FOR_GOOD
    ]
    questions = sum(group.population.questions for group in present if not group.failures[0]["is_now"])
    for group in present:
        yield _present(group, FALSE_RISES / max(questions, 1))
    for group in recent:
        if not group.failures[-1]["is_now"] and _chance_of_none(group.whole) < FALSE_STOPS / len(recent):
            yield _stopped(group)


def _groups(reader: Reader, runs: pl.DataFrame, failures: pl.DataFrame) -> list[Group]:
    stages = reader.select("SELECT DISTINCT run_id, name FROM stages", timeout_s=3600)

    @cache
    def population(kinds: frozenset[str], stage: str | None) -> Population:
        """A run that never reached a stage says nothing about that stage's failure."""
        could_fail = runs.filter(pl.col("kind").is_in(kinds))
        if stage and (reached := stages.filter(name=stage)).height:
            could_fail = could_fail.join(reached, on="run_id", how="semi")
        return Population(could_fail)

    members = (
        failures.sort("at", "run_id", "line_no")
        .with_columns(last_at=pl.max("at").over("fingerprint"))
        .unique(["fingerprint", "run_id", "is_now"], keep="first", maintain_order=True)
        .join(runs, on=["run_id", "is_now"], maintain_order="left")
    )
    return [
        Group(rows, population(frozenset(row["kind"] for row in rows), _common_stage(rows)))
        for rows in members.rows_by_key("fingerprint", named=True, include_key=True).values()
    ]


def _common_stage(failures: list[Row]) -> str | None:
    stage, *others = {failure["stage"] for failure in failures}
    return None if others else stage


def _setup(failure: Row) -> Setup:
    return Setup(failure["gpu"], failure["model"], failure["build"])


def _present(group: Group, chance: float) -> Item:
    whole = group.whole

    def has_risen(runs: Slice) -> bool:
        is_large = runs.excess >= min(runs.expected, _LEAST_RISE * runs.now.runs)
        return runs.now.hits >= LEAST_RUNS and is_large and runs.chance < chance

    if not whole.past.whole.hits:
        return _item("new_failure", group, _place_of(whole))
    if rise := find_rise(whole, has_risen):
        return _item("rising_failure", group, rise if rise.is_alone else Place({}, whole))
    return _item("steady_failure", group, _usual_place(group))


def _place_of(runs: Slice) -> Place:
    return locate(runs, lambda part: part.now.hits >= _NEARLY_ALL * runs.now.hits)


def _usual_place(group: Group) -> Place:
    """Where nearly all of its runs have been, before the window and in it."""
    counts = merged([*group.whole.counts.items(), *group.counts(is_now=False).items()])
    place = _place_of(Slice(counts, Past({})))
    now = Slice({s: count for s, count in group.whole.counts.items() if s in place.runs.counts}, group.whole.past)
    is_still_there = now.now.runs and now.now.hits >= _NEARLY_ALL * group.whole.now.hits
    return Place(place.within, now) if is_still_there else Place({}, group.whole)


def _item(change: str, group: Group, place: Place) -> Item:
    now, count = place.runs.now, group.whole.now.hits
    example = [failure for failure in group.on_side(is_now=True) if _setup(failure) in place.runs.counts][-1]
    message = f"{_title(group)}: {now.hits:,} of {counted(now.runs, 'run')}{place_words(place.within)}"
    message += f" ({percent(now.hits / now.runs)})"
    if count > now.hits:
        message += f" and {count - now.hits:,} elsewhere"
    if change == "new_failure":
        message += f", first at {group.failures[0]['at']:%Y-%m-%d %H:%M}."
    else:
        message += f", against {percent(place.runs.expected / now.runs)} before."
    return _about(example, change, message, count, place)


def _chance_of_none(whole: Slice) -> float:
    """Only runs with peers count: a failure of one model is not gone because that model did not run."""
    now = merged((setup.peers, count) for setup, count in whole.counts.items())
    past = whole.past.by_peers
    return math.prod(odds_of_hits(count, past[peers])[0] for peers, count in now.items() if peers in past)


def _stopped(group: Group) -> Item:
    last, place = group.failures[-1], _usual_place(group)
    share = place.runs.expected / place.runs.now.runs
    message = (
        f"{_title(group)}: none of {counted(place.runs.now.runs, 'run')}{place_words(place.within)}, "
        f"against {percent(share)} before; last at {last['last_at']:%Y-%m-%d %H:%M}."
    )
    return _about(last, "stopped_failure", message, 0, place)


def _title(group: Group) -> str:
    names = sorted({problem_name(failure["finding_kind"], failure["category"]) for failure in group.failures})
    stage = _common_stage(group.failures)
    return " or ".join(names) + (f" in {stage}" if stage else "")


def _about(example: Row, change: str, message: str, runs: int, place: Place) -> Item:
    return Item(
        change=change,
        subject=example["fingerprint"],
        message=message,
        runs=runs,
        before=place.runs.expected / place.runs.now.runs,
        now=place.runs.now.hits / place.runs.now.runs,
        unit="share",
        within=place.within,
        example_run_id=example["run_id"],
        note=example["note"],
        category=example["category"],
        error=example["message"],
    )
