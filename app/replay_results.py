"""Show the JSON of `replay` and of `tune`. A result that an older logscope stored lacks some keys."""

from functools import partial
from typing import Any

import polars as pl
import streamlit as st

from logscope.app import bars, markup, tables
from logscope.app.markup import Html, tag
from logscope.replay.plans import from_data
from logscope.replay.tune import TuneResult
from logscope.safe_text import printable


def words(verdict: str) -> str:
    return verdict.replace("_", " ")


def title(replay: tables.Row) -> str:
    """The fix is replayed like the run. So where a failure came back, one that is then not reproduced is gone."""
    verdict, after_fix = replay["verdict"], replay["verdict_after_fix"]
    if not after_fix:
        return words(verdict)
    outcomes = {"not_reproduced": "the failure is gone", "reproduced": "it still fails"}
    came_back = replay["had_failed"] and verdict == "reproduced"
    outcome = outcomes.get(after_fix) if came_back else None
    return f"{words(verdict)}; after the fix, {outcome or words(after_fix)}"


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


def replay(result: dict[str, Any], name: str = "measures") -> Html:
    how = ", ".join(str(result[key]) for key in ("engine", "mode", "device") if result.get(key))
    fixed = result.get("after_fix")
    return tag(
        "div",
        tag("p", tag("b", f"{words(result['verdict']).upper()}: "), result["reason"]),
        markup.aside(how) if how else None,
        _measures(result["measures"], name) if result["measures"] else None,
        _listed(result["notes"]),
        tag("div", tag("p", tag("b", f"After the fix: {result['fix']}")), replay(fixed, "fixed"), kind="card")
        if fixed
        else None,
    )


def tuning(data: dict[str, Any]) -> None:
    result = from_data(TuneResult, data)
    markup.show(markup.paragraph(result.headline), tag("p", result.reason), markup.aside(result.engine))
    if result.command:
        st.code(printable(result.command), language=None, wrap_lines=True)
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
