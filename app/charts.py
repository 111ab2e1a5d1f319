"""Altair charts. Each says in words or shapes what it says in colour."""

from collections.abc import Callable
from typing import Any

import altair as alt
import polars as pl
import streamlit as st

from logscope.app.ui import label

BLUE, ORANGE, RED, GREY, GREEN = "#3b82c4", "#e08a1e", "#d6453d", "#8a8f9c", "#2f9e74"
_ROW_PX = 26
_STATES = {
    "succeeded": BLUE,
    "step": "#8fbbe3",
    "unaccounted": GREY,
    "failed": RED,
    "interrupted": ORANGE,
    "incomplete": ORANGE,
}


def show(chart: Any, **options: Any) -> Any:
    return st.altair_chart(chart, width="stretch", **options)


def side_by_side(*panels: tuple[str, pl.DataFrame, Callable[[pl.DataFrame], Any]]) -> None:
    """Each panel is a title, rows, and what makes a chart of them. One with no rows is left out."""
    if shown := [(title, chart(rows)) for title, rows, chart in panels if not rows.is_empty()]:
        for place, (title, chart) in zip(st.columns(len(shown)), shown, strict=True):
            with place:
                st.subheader(title)
                show(chart)


def _ink() -> str:
    return "#e6e6e6" if st.context.theme.type == "dark" else "#31333f"


def _rows(field: str, order: list[Any]) -> alt.Y:
    return alt.Y(
        f"{field}:N",
        sort=list(dict.fromkeys(row for row in order if row is not None)),
        title=None,
        axis=alt.Axis(labelLimit=380, labelOverlap=False),
    )


def _tips(frame: pl.DataFrame) -> list[alt.Tooltip]:
    kinds = {
        name: "Q" if dtype.is_numeric() else "T" if dtype.is_temporal() else "N" for name, dtype in frame.schema.items()
    }
    return [alt.Tooltip(f"{name}:{kind}", title=label(name)) for name, kind in kinds.items()]


def stage_spread(stages: pl.DataFrame) -> Any:
    """Whiskers from least to most, a bar from the 10th to the 90th percentile, a dot at the median."""
    base = alt.Chart(stages).encode(y=_rows("stage", stages["stage"].to_list()), tooltip=_tips(stages))
    axis = alt.Axis(values=[10.0**n for n in range(-2, 7)], format=",~r")
    x = alt.X("least_s:Q", scale=alt.Scale(type="log"), axis=axis, title="Duration (s, log scale)")
    picked = alt.selection_point(name="picked", fields=["stage"])
    return alt.layer(
        base.mark_rule(color=GREY).encode(x=x, x2="most_s:Q"),
        base.mark_bar(color=BLUE, opacity=0.5, height=14, cursor="pointer").encode(x="p10_s:Q", x2="p90_s:Q"),
        base.mark_circle(color=BLUE, opacity=1, size=110, cursor="pointer").encode(x="median_s:Q").add_params(picked),
    ).properties(height=alt.Step(_ROW_PX + 4))


def bars(frame: pl.DataFrame, name: str, value: str, title: str | None = None) -> Any:
    x = alt.X(f"{value}:Q", title=title or label(value))
    base = alt.Chart(frame).encode(y=_rows(name, frame[name].to_list()), x=x, tooltip=_tips(frame))
    figures = base.mark_text(align="left", dx=4, color=_ink()).encode(text=alt.Text(f"{value}:Q", format=",.4~r"))
    picked = alt.selection_point(name="picked", fields=[name])
    return alt.layer(base.mark_bar(color=BLUE).add_params(picked), figures).properties(height=alt.Step(_ROW_PX))


def trend(days: pl.DataFrame, unit: str) -> Any:
    outcomes, legend = ["succeeded", "incomplete", "failed"], alt.Legend(orient="bottom", title=None)
    base = alt.Chart(days).encode(
        x=alt.X("period:O", title=unit.capitalize(), axis=alt.Axis(labelAngle=0, labelOverlap=True)),
        y=alt.Y("runs:Q", title="Runs", axis=alt.Axis(tickMinStep=1, format=",d")),
        color=alt.Color("outcome:N", scale=alt.Scale(domain=outcomes, range=[BLUE, ORANGE, RED]), legend=legend),
        tooltip=_tips(days),
    )
    shapes = alt.Shape("outcome:N", scale=alt.Scale(domain=outcomes), legend=legend)
    return (base.mark_line() + base.mark_point(filled=True, size=90).encode(shape=shapes)).properties(height=280)


def waterfall(rows: pl.DataFrame) -> Any:
    colour = alt.Color("state:N", scale=alt.Scale(domain=list(_STATES), range=list(_STATES.values())), legend=None)
    end = float(rows.select(pl.col("end_s").max()).item() or 1)
    base = alt.Chart(rows).encode(
        y=_rows("row", rows["row"].to_list()), tooltip=_tips(rows.select("row", "caption", "line_no"))
    )
    x = alt.X(
        "start_s:Q",
        title="Logged time, one stage after another (s)",
        axis=alt.Axis(tickCount=8),
        scale=alt.Scale(domain=[0, end * 1.5], nice=False),
    )
    return alt.layer(
        base.transform_filter("datum.is_timed").mark_bar(minBandSize=1).encode(x=x, x2="end_s:Q", color=colour),
        base.transform_filter("!datum.is_timed")
        .mark_point(shape="diamond", filled=True, size=110, opacity=1)
        .encode(x=x, color=colour),
        base.mark_text(align="left", dx=9, color=_ink()).encode(x="end_s:Q", text="caption:N"),
    ).properties(height=alt.Step(_ROW_PX))


def points(frame: pl.DataFrame, x: str, y: str, series: str | None = None, *, joined: bool = False) -> Any:
    chart = alt.Chart(frame).encode(
        x=alt.X(f"{x}:Q", title=label(x), axis=alt.Axis(tickMinStep=1)),
        y=alt.Y(f"{y}:Q", title=label(y)),
        color=alt.value(BLUE),
        tooltip=_tips(frame),
    )
    legend = alt.Legend(orient="bottom", title=None)
    if series:
        chart = chart.encode(
            color=alt.Color(f"{series}:N", legend=legend, scale=alt.Scale(range=[BLUE, ORANGE, GREEN, RED, GREY]))
        )
    dots = chart.mark_point(filled=True, size=60 if len(frame) < 60 else 14, opacity=0.9)
    dots = dots.encode(shape=alt.Shape(f"{series}:N", legend=legend)) if series else dots
    return (chart.mark_line() + dots if joined else dots).properties(height=280)


def loading_curve(frames: pl.DataFrame) -> Any:
    stalls = alt.Chart(frames.filter(pl.col("stall").is_not_null())).encode(x="elapsed_s:Q", y="percent_done:Q")
    marks = stalls.mark_point(shape="triangle", filled=True, size=140, color=RED, opacity=1)
    words = stalls.mark_text(align="right", dx=-8, dy=-12, color=_ink()).encode(text="stall:N")
    curve = (
        alt.Chart(frames)
        .mark_line(color=BLUE)
        .encode(
            x=alt.X("elapsed_s:Q", title="Elapsed (s)"),
            y=alt.Y("percent_done:Q", title="Done (%)", scale=alt.Scale(domain=[0, 105], nice=False)),
            order="line_no:Q",
        )
    )
    return (curve + marks + words).properties(height=280)


def intervals(rows: pl.DataFrame, title: str, centre: float, *, log: bool = False) -> Any:
    """A dot with its interval for each `row`, against a dashed line at `centre`."""
    base = alt.Chart(rows).encode(y=_rows("row", rows["row"].to_list()), tooltip=_tips(rows))
    scale = alt.Scale(type="log" if log else "linear", padding=20)
    return alt.layer(
        alt.Chart(pl.DataFrame({"value": [centre]}))
        .mark_rule(color=GREY, strokeDash=[4, 4])
        .encode(x=alt.X("value:Q", title=title, scale=scale)),
        base.mark_rule(color=BLUE, strokeWidth=2).encode(x="low:Q", x2="high:Q"),
        base.mark_circle(color=BLUE, size=90, opacity=1).encode(x="value:Q"),
    ).properties(height=alt.Step(_ROW_PX))
