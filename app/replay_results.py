"""Show the JSON of `replay`, `tune` and `bisect`. A result that an older logscope stored lacks some keys."""

import json
import shlex
from functools import partial
from itertools import groupby
from typing import Any

import polars as pl
import streamlit as st

from logscope.answers.parts import Table
from logscope.app import bars, markup, tables, ui
from logscope.app.markup import Html, tag
from logscope.diagnose.findings import counted
from logscope.replay.plans import from_data
from logscope.replay.results import described
from logscope.replay.tune import TuneResult


def words(verdict: str) -> str:
    return verdict.replace("_", " ")


def title(row: tables.Row) -> str:
    """Of a row of `one_run.experiments`."""
    result = json.loads(row["result"])
    if row["kind"] == "tune":
        return f"faster with {described(result['best'])}" if result["best"] else "no faster setting"
    if row["kind"] == "bisect":
        change = result["change"].replace("none", "no change")
        return f"{change} between {result['before']} and {result['after']}" if result["after"] else str(change)
    if result.get("cure"):
        return f"fixed with {result['fix']}"
    verdict, after_fix = result["verdict"], (result.get("after_fix") or {}).get("verdict")
    said = words(verdict) + (f", with {row['differs_by']}" if row["differs_by"] else "")
    if not after_fix:
        return f"{said}; no cure was found" if result.get("tried") else said
    # The fix is replayed like the run. So where a failure came back, one that is then not reproduced is gone.
    outcomes = {"not_reproduced": "the failure is gone", "reproduced": "it still fails"}
    outcome = outcomes.get(after_fix) if row["had_failed"] and verdict == "reproduced" else None
    return f"{said}; after the fix, {outcome or words(after_fix)}"


def _listed(notes: list[str]) -> Html:
    return tag("ul", *(tag("li", note) for note in notes))


def _figure(column: str, row: tables.Row) -> str:
    """Counts are stored as floats too."""
    value = row[column]
    return tables.written(int(value) if value is not None and value.is_integer() else value)


def _measures(found: list[dict[str, Any]], name: str) -> Html:
    measures = pl.DataFrame(found, infer_schema_length=None).with_columns(
        pl.col("logged", "replayed", "low", "high").cast(pl.Float64),
        pl.col("of").cast(pl.String),
        measure=pl.Series([tables.label(measure["name"]) for measure in found]),
        verdict=pl.col("verdict").str.replace_all("_", " "),
    )
    ratios = measures.filter(pl.col("low") > 0, pl.col("logged") > 0).select(
        pl.col("low", "high") / pl.col("logged"),
        name=pl.concat_str("measure", "of", separator=", ", ignore_nulls=True),
        value=pl.col("replayed") / pl.col("logged"),
        state=pl.lit(""),
        caption=pl.format("{}×, {}", (pl.col("replayed") / pl.col("logged")).round_sig_figs(3), "verdict"),
    )
    cells = {column: partial(_figure, column) for column in ("logged", "replayed")}
    chart = "Replayed ÷ logged, with the 95% interval (log scale)"
    return tag(
        "div",
        bars.intervals(ratios, chart, 1, is_log=True) if len(ratios) else None,
        tables.table(measures, name, ["measure", "of", "logged", "replayed", "low", "high", "verdict"], cells),
    )


def _verdict(result: dict[str, Any], name: str = "measures") -> Html:
    how = ", ".join(str(result[key]) for key in ("engine", "mode", "device") if result.get(key))
    fixed = result.get("after_fix")
    return tag(
        "div",
        tag("p", tag("b", f"{words(result['verdict']).upper()}: "), result["reason"]),
        markup.aside(how) if how else None,
        _measures(result["measures"], name) if result["measures"] else None,
        _listed(result["notes"]),
        tag("div", tag("p", tag("b", f"After the fix: {result['fix']}")), _verdict(fixed, "fixed"), kind="card")
        if fixed
        else None,
    )


def cure(result: dict[str, Any]) -> None:
    """What a search found, the command first."""
    found, notes = result.get("cure"), result["notes"]
    tried = [(described(one["settings"]), one["build"], one["outcome"]) for one in result.get("tried", ())]
    if found:
        cost = found["cost"] or "It has no known cost."
        markup.show(markup.row(markup.badge("succeeded", "Fixed"), tag("b", result["fix"])), tag("p", cost))
        ui.code(shlex.join(found["command"]))
        notes = [result["reason"], *notes]
    else:
        verdict = "No cure was found" if tried else words(result["verdict"]).capitalize()
        markup.show(markup.row(markup.badge("warning", verdict)), tag("p", result["reason"]))
    if tried:
        markup.show(markup.grid(Table(("Tried", "Build" if any(row[1] for row in tried) else "", "Outcome"), tried)))
    if notes:
        with st.expander("How it was tested"):
            markup.show(_listed(notes))


def replay(result: dict[str, Any]) -> None:
    cure(result) if result.get("tried") or result.get("cure") else markup.show(_verdict(result))


def bisection(result: dict[str, Any]) -> None:
    """Each build's time is measured against an earlier one's, so the ratios are chained back to the first."""
    steps, times = result["steps"], dict[object, float]()
    outcomes = {step["build"]: step["outcome"] for step in steps}
    cells: list[tuple[object, str]] = []
    for is_tried, group in groupby(result["builds"], outcomes.__contains__):
        builds = list(group)
        cells += [(b, outcomes[b]) for b in builds] if is_tried else [(counted(len(builds), "build"), "untried")]
    for step in steps:
        if step["ratio"]:
            times[step["build"]] = step["ratio"] * times.setdefault(step["against"], 1)
    timed = [(str(build), times[build]) for build in result["builds"] if build in times]
    frame = pl.DataFrame(timed, {"build": pl.String, "time": pl.Float64}, orient="row")
    rows = [(step["build"], step["outcome"], step["reason"]) for step in steps]
    markup.show(
        tag("p", result["reason"]),
        bars.strip(cells),
        bars.bars(frame, "build", "time", "Time ÷ the oldest build's time") if timed else None,
        markup.grid(Table(("Build", "Outcome", "Why"), rows)),
    )


def tuning(data: dict[str, Any]) -> None:
    result = from_data(TuneResult, data)
    markup.show(markup.paragraph(result.headline), tag("p", result.reason), markup.aside(result.engine))
    if result.command:
        ui.code(result.command)
    rows = [
        (t.name, t.ratio, t.low, t.high, t.verdict, f"{tables.written(t.ratio)}×, {words(t.verdict)}")
        for t in result.trials
        if t.ratio
    ]
    trials = pl.DataFrame(rows, ["name", "value", "low", "high", "state", "caption"], orient="row")
    unmeasured = [f"{t.name}: {words(t.verdict)}" for t in result.trials if not (t.ratio or t.error)]
    chart = "Time ÷ the logged settings' time, with its interval (log scale); left is faster"
    drawn = bars.intervals(trials, chart, 1, is_log=True) if rows else None
    markup.show(drawn, _listed([*unmeasured, *result.remarks]))


def show(row: tables.Row) -> None:
    {"replay": replay, "tune": tuning, "bisect": bisection}[row["kind"]](json.loads(row["result"]))
