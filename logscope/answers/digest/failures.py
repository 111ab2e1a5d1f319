"""Failures that are new, rising, steady or gone."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, cached_property
from typing import Any

import polars as pl

from logscope.answers.digest.items import Item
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
    total,
)
from logscope.answers.digest.window import Window, common_model
from logscope.answers.digest.words import percent, place_words
from logscope.runs.findings import counted
from logscope.store.reader import Reader

# The chance that a digest of an unchanged fleet calls any failure rising, or gone.
FALSE_RISES = 0.002
FALSE_STOPS = 0.01
_LEAST_RISE = 0.2  # or else twice the share
_NEARLY_ALL = 0.9
_GONE_FOR_GOOD = timedelta(days=7)

Row = dict[str, Any]


@dataclass(frozen=True)
class Group:
    """A fingerprint's failures, the oldest first, and the runs that could have had it, by side and setup."""

    failures: list[Row]
    population: Counter[tuple[bool, Setup]]

    def on_side(self, *, is_now: bool) -> list[Row]:
        return [failure for failure in self.failures if failure["is_now"] == is_now]

    def counts(self, *, is_now: bool) -> dict[Setup, Count]:
        hits = Counter(map(_setup, self.on_side(is_now=is_now)))
        runs = Counter({setup: count for (side, setup), count in self.population.items() if side == is_now}) | hits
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
        if len(group.failures) >= LEAST_RUNS and window.first - group.failures[-1]["at"] <= _GONE_FOR_GOOD
    ]
    questions = sum(group.whole.questions for group in present if group.whole.past.whole.hits)
    for group in present:
        yield _present(group, FALSE_RISES / max(questions, 1))
    for group in recent:
        if not group.failures[-1]["is_now"] and _chance_of_none(group.whole) < FALSE_STOPS / len(recent):
            yield _stopped(group)


def _groups(reader: Reader, runs: pl.DataFrame, failures: pl.DataFrame) -> list[Group]:
    stages = reader.select("SELECT DISTINCT run_id, name FROM stages", timeout_s=3600)

    @cache
    def population(kind: str, stage: str | None) -> Counter[tuple[bool, Setup]]:
        """A run that never reached a stage says nothing about that stage's failure."""
        could_fail = runs.filter(kind=kind)
        if stage and (reached := stages.filter(name=stage)).height:
            could_fail = could_fail.join(reached, on="run_id", how="semi")
        rows = could_fail.group_by("is_now", *DIMENSIONS).len().rows()
        return Counter({(is_now, Setup(*setup)): count for is_now, *setup, count in rows})

    members = (
        failures.sort("at", "run_id", "line_no")
        .unique(["fingerprint", "run_id", "is_now"], keep="first", maintain_order=True)
        .join(runs, on=["run_id", "is_now"], maintain_order="left")
    )
    groups = []
    for rows in members.rows_by_key("fingerprint", named=True, include_key=True).values():
        places = {(row["kind"], row["stage"]) for row in rows}
        if len(places) > 1:
            places = {(kind, None) for kind, _ in places}
        groups.append(Group(rows, sum((population(*place) for place in places), Counter())))
    return groups


def _setup(failure: Row) -> Setup:
    return Setup(failure["gpu"], failure["model"], failure["build"])


def _present(group: Group, chance: float) -> Item:
    whole = group.whole

    def has_risen(runs: Slice) -> bool:
        is_large = runs.excess >= min(runs.expected, _LEAST_RISE * runs.now.runs)
        return runs.now.hits >= LEAST_RUNS and is_large and runs.chance < chance

    if not whole.past.whole.hits:
        return _item("new_failure", group, _home(whole))
    if rise := find_rise(whole, has_risen):
        return _item("rising_failure", group, rise if rise.is_alone else Place({}, whole))
    return _item("steady_failure", group, _home_at_all_times(group))


def _home(runs: Slice) -> Place:
    return locate(runs, lambda part: part.now.hits >= _NEARLY_ALL * runs.now.hits)


def _home_at_all_times(group: Group) -> Place:
    counts = merged([*group.whole.counts.items(), *group.counts(is_now=False).items()])
    home = _home(Slice(counts, Past({})))
    now = Slice({s: count for s, count in group.whole.counts.items() if s in home.runs.counts}, group.whole.past)
    is_still_there = now.now.runs and now.now.hits >= _NEARLY_ALL * group.whole.now.hits
    return Place(home.within, now) if is_still_there else Place({}, group.whole)


def _item(change: str, group: Group, place: Place) -> Item:
    now, count = place.runs.now, group.whole.now.hits
    example = [failure for failure in group.on_side(is_now=True) if _setup(failure) in place.runs.counts][-1]
    before = place.runs.expected / now.runs
    message = f"{_title(group)}: {now.hits:,} of {counted(now.runs, 'run')}{place_words(place.within)}"
    message += f" ({percent(now.hits / now.runs)})"
    if count > now.hits:
        message += f" and {count - now.hits:,} elsewhere"
    if change == "new_failure":
        message += f", first at {group.failures[0]['at']:%Y-%m-%d %H:%M}."
    else:
        message += f", against {percent(before)} before."
    return _about(example, change, message, runs=count, before=before, now=now.hits / now.runs, within=place.within)


def _chance_of_none(whole: Slice) -> float:
    """Only runs with peers count: a failure of one model is not gone because that model did not run."""
    now = merged((setup.peers, count) for setup, count in whole.counts.items())
    past = whole.past.by_peers
    return math.prod(odds_of_hits(count, past[peers])[0] for peers, count in now.items() if peers in past)


def _stopped(group: Group) -> Item:
    last, home = group.failures[-1], _home_at_all_times(group)
    before = total(
        count for setup, count in group.counts(is_now=False).items() if home.within.items() <= setup._asdict().items()
    )
    share = before.hits / before.runs
    message = (
        f"{_title(group)}: none of {counted(home.runs.now.runs, 'run')}{place_words(home.within)}, "
        f"against {percent(share)} before; last at {last['at']:%Y-%m-%d %H:%M}."
    )
    return _about(last, "stopped_failure", message, runs=0, before=share, now=0.0, within=home.within)


def _title(group: Group) -> str:
    names = sorted({failure["category"] for failure in group.failures})
    stage, *others = {failure["stage"] for failure in group.failures}
    return " or ".join(names) + (f" in {stage}" if stage and not others else "")


def _about(
    example: Row, change: str, message: str, *, runs: int, before: float, now: float, within: dict[str, str]
) -> Item:
    return Item(
        change=change,
        subject=example["fingerprint"],
        message=message,
        runs=runs,
        before=before,
        now=now,
        unit="share",
        within=within,
        example_run_id=example["run_id"],
        note=example["note"],
        category=example["category"],
        error=example["message"],
    )
