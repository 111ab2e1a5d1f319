"""Stages, steps, start-ups and token rates that became slower or faster."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple

import polars as pl

from logscope.answers.digest.items import Item, percent, place_words
from logscope.answers.digest.shares import DIMENSIONS, LEAST_RUNS, Count, Past, Place, Setup, Slice, find_rise
from logscope.answers.digest.window import Window, common_model
from logscope.diagnose.findings import counted
from logscope.families import FAMILIES
from logscope.store.reader import Reader

# The chance that a digest of an unchanged fleet calls anything slower or faster.
FALSE_CHANGES = 0.01
# A run is a hit where its time is this many times its usual time, or that fraction of it.
FACTORS = (1.15, 1.3, 1.6, 2.5)
_LEAST_RISE = 0.2
_LEAST_SECONDS = 1.0  # for a stage or step
_HITS = {(change, factor): f"{change} {factor}" for change in ("slower", "faster") for factor in FACTORS}
_COMMON = """
    SELECT run_id, name AS subject, 'stage' AS level, name, 's' AS unit, duration_s AS value,
        NULL::VARCHAR AS workload, NULL::VARCHAR AS model, NULL::TIMESTAMP AS logged_at
    FROM stages WHERE outcome = 'succeeded'
    UNION ALL
    SELECT run_id, coalesce(stage, name), 'step', name, 's', sum(duration_s), NULL, NULL, NULL
    FROM steps t ANTI JOIN (FROM stages WHERE outcome <> 'succeeded') s
        ON s.run_id = t.run_id AND s.name = t.stage AND s.attempt = t.attempt
    GROUP BY run_id, stage, attempt, name"""


class Series(NamedTuple):
    kind: str
    subject: str
    level: str  # stage, step or model
    name: str
    unit: str


@dataclass(frozen=True)
class Shift:
    series: Series
    item: Item
    slowdown: float  # its time over the usual time


def speed_items(reader: Reader, runs: pl.DataFrame, window: Window) -> list[Item]:
    measured = _against_usual(_measurements(reader, runs, window))
    slices = _slices(measured)
    questions = sum(whole.questions for by_hit in slices.values() for whole in by_hit.values())
    chance = FALSE_CHANGES / max(questions, 1)
    shifts = [
        _shift(series, change, factor, place, measured.filter(is_now=True, **series._asdict()))
        for series, by_hit in slices.items()
        for change in ("slower", "faster")
        for factor, place in _places({factor: by_hit[change, factor] for factor in FACTORS}, chance)
    ]
    return _told_once(shifts)


def _measurements(reader: Reader, runs: pl.DataFrame, window: Window) -> pl.DataFrame:
    """One value for each series, workload and hour of a run, so that a long-lived server is followed too."""
    declared = (
        f"SELECT *, model AS subject, 'model' AS level FROM ({family.fleet.speeds})"
        for family in FAMILIES
        if family.fleet.speeds
    )
    query = f"""SELECT run_id, subject, level, t.name, unit, workload, t.model AS own_model, median(value) AS value,
            coalesce(floor(epoch(greatest(logged_at, started_at) - started_at) / 3600), 0) AS hour,
            min(greatest(logged_at, started_at)) AS at
        FROM ({" UNION ALL BY NAME ".join(f"({part})" for part in [_COMMON, *declared])}) t JOIN runs USING (run_id)
        WHERE value > 0 AND isfinite(value) AND subject IS NOT NULL GROUP BY ALL"""
    values = reader.select(query, timeout_s=3600).join(runs.select("run_id", "kind", *DIMENSIONS), on="run_id")
    return window.sides(values, "at").with_columns(model=pl.coalesce("own_model", common_model(*Series._fields)))


def _against_usual(values: pl.DataFrame) -> pl.DataFrame:
    """One row for each series and hour of a run, with the median of its earlier peers and its time over theirs."""
    peers = [*Series._fields, "gpu", "model", "workload"]
    value, usual = pl.col("value"), pl.col("usual")
    medians = values.filter(~pl.col("is_now")).group_by(peers).agg(usual=value.median(), count=pl.len())
    slowdown = pl.when(unit="s").then(value / usual).otherwise(usual / value)
    return (
        values.join(medians.filter(pl.col("count") >= LEAST_RUNS), on=peers, nulls_equal=True)
        .with_columns(slowdown=slowdown)
        .group_by("run_id", "hour", "is_now", *Series._fields, *DIMENSIONS)
        .agg(pl.col("value", "usual", "slowdown").median())
    )


def _is_hit(change: str, factor: float) -> pl.Expr:
    matters = (pl.col("level") == "model") | ((pl.col("value") - pl.col("usual")).abs() >= _LEAST_SECONDS)
    return matters & (pl.col("slowdown") >= factor if change == "slower" else pl.col("slowdown") <= 1 / factor)


def _slices(measured: pl.DataFrame) -> dict[Series, dict[tuple[str, float], Slice]]:
    """For each series with enough runs in the window, its counts by direction and factor."""
    hits = (_is_hit(*hit).sum().alias(column) for hit, column in _HITS.items())
    counted_rows = measured.group_by("is_now", *Series._fields, *DIMENSIONS).agg(*hits, runs=pl.len())
    in_order = counted_rows.sort(*Series._fields, *DIMENSIONS)
    slices = {}
    for key, rows in in_order.rows_by_key(Series._fields, named=True).items():
        now = {Setup(*(row[name] for name in DIMENSIONS)): row for row in rows if row["is_now"]}
        before = {Setup(*(row[name] for name in DIMENSIONS)): row for row in rows if not row["is_now"]}
        if sum(row["runs"] for row in now.values()) >= LEAST_RUNS:
            slices[Series(*key)] = {
                hit: Slice(_counts(now, column), Past(_counts(before, column))) for hit, column in _HITS.items()
            }
    return slices


def _counts(rows: dict[Setup, dict[str, int]], column: str) -> dict[Setup, Count]:
    return {setup: Count(row[column], row["runs"]) for setup, row in rows.items()}


def _places(by_factor: dict[float, Slice], chance: float) -> Iterator[tuple[float, Place]]:
    """The largest change, then the largest among the runs that are left, and so on."""

    def has_risen(runs: Slice) -> bool:
        return runs.now.hits >= LEAST_RUNS and runs.excess >= _LEAST_RISE * runs.now.runs and runs.chance < chance

    while found := {factor: place for factor, whole in by_factor.items() if (place := find_rise(whole, has_risen))}:
        gravest = max(found, key=lambda factor: found[factor].runs.excess * math.log(factor))
        yield gravest, found[gravest]
        by_factor = {factor: whole.without([found[gravest].runs]) for factor, whole in by_factor.items()}


def _shift(series: Series, change: str, factor: float, place: Place, measured: pl.DataFrame) -> Shift:
    setups = pl.DataFrame(list(place.runs.counts), schema=dict.fromkeys(DIMENSIONS, pl.String), orient="row")
    there = measured.join(setups, on=DIMENSIONS, how="semi", nulls_equal=True)
    # The median of all would hide a change in a minority.
    is_general = there.filter(_is_hit(change, FACTORS[0])).height > there.height / 2
    changed = (there if is_general else there.filter(_is_hit(change, factor))).sort("slowdown", "run_id")
    before, slowdown = median(changed["usual"]), median(changed["slowdown"])
    now = before * slowdown if series.unit == "s" else before / slowdown
    hits = changed.filter(_is_hit(change, FACTORS[0]))
    run_count = there["run_id"].n_unique()
    extent = counted(run_count, "run")
    if there.height > run_count:
        extent = f"{there.height:,} hours of {extent}"
    message = (
        f"{_title(series)}{place_words(place.within)}: {_figure(now)} {series.unit} against {_figure(before)} before "
        f"({_difference(now, before)}), in {hits.height:,} of {extent}."
    )
    item = Item(
        change=change,
        subject=series.subject,
        message=message,
        runs=hits["run_id"].n_unique(),
        before=before,
        now=now,
        unit=series.unit,
        within=place.within,
        example_run_id=changed["run_id"][changed.height // 2],
    )
    return Shift(series, item, slowdown)


def _title(series: Series) -> str:
    if series.level == "stage":
        return series.subject
    return f"{'step ' if series.level == 'step' else ''}{series.name} of {series.subject}"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _difference(now: float, before: float) -> str:
    return f"{'+' if now > before else '-'}{percent(abs(now / before - 1))}"


def _told_once(shifts: list[Shift]) -> list[Item]:
    """A step is part of its stage's change, and a model's rates that move together are one change."""
    told: list[Shift] = []
    for shift in sorted(shifts, key=lambda s: (s.series.level == "step", -abs(math.log(s.slowdown)), s.series)):
        index = next((index for index, main in enumerate(told) if _is_part_of(shift, main)), None)
        if index is None:
            told.append(shift)
            continue
        main, name = told[index], f"{'step ' if shift.series.level == 'step' else ''}{shift.series.name}"
        message = f"{main.item.message} Also {name} ({_difference(shift.item.now, shift.item.before)})."
        told[index] = replace(main, item=replace(main.item, message=message))
    return [shift.item for shift in told]


def _is_part_of(shift: Shift, main: Shift) -> bool:
    ours, theirs = shift.item, main.item
    is_alike = (shift.series.kind, ours.subject, ours.change) == (main.series.kind, theirs.subject, theirs.change)
    is_inside = shift.series.level == "step" and all(theirs.within.get(k, v) == v for k, v in ours.within.items())
    return is_alike and shift.series != main.series and (is_inside or ours.within == theirs.within)
