"""Charts with two axes. Each says in words or shapes what it says in colour, and no colour depends on the theme."""

from typing import Any, Literal

import altair as alt
import polars as pl
import streamlit as st

from logscope.answers.pages import downsampling, serving
from logscope.app import markup
from logscope.app.tables import label

BLUE, ORANGE, RED, GREY, GREEN, PURPLE = "#3b82c4", "#e08a1e", "#d6453d", "#8a8f9c", "#2f9e74", "#9467bd"
MOST_POINTS = 1000
HEIGHT = 300
_FEW_MARKS = 30
_MOST_DOTS_ON_LINES = 60
# A legend does not wrap, and a phone has room for this many names.
_LEGEND_COLUMNS = 3
_LEGEND = alt.Legend(orient="bottom", title=None, symbolOpacity=1, columns=_LEGEND_COLUMNS, offset=4)
_OUTCOMES = {
    "ok": (BLUE, "circle"),
    "unfinished": (ORANGE, "square"),
    "cancelled": (GREY, "diamond"),
    "refused": (PURPLE, "triangle-up"),
    "failed": (RED, "cross"),
}


def _show(chart: Any, *remarks: str | None, height: int = HEIGHT, series: int = 1) -> None:
    st.altair_chart(chart, width="stretch", height=height + 20 * ((series - 1) // _LEGEND_COLUMNS))
    if any(remarks):
        markup.show(markup.aside(" ".join(filter(None, remarks))))


def _type(dtype: pl.DataType) -> str:
    return "Q" if dtype.is_numeric() else "T" if dtype.is_temporal() else "N"


def _tips(frame: pl.DataFrame) -> list[alt.Tooltip]:
    return [
        alt.Tooltip(
            f"{name}:{_type(dtype)}", title=label(name), format="%Y-%m-%d %H:%M:%S" if dtype.is_temporal() else ""
        )
        for name, dtype in frame.schema.items()
    ]


def _x(frame: pl.DataFrame, name: str, title: str) -> alt.X:
    """Dates and times lie on a continuous axis too."""
    if frame.schema[name].is_temporal():
        formats = {"hours": "%H:%M", "minutes": "%H:%M", "seconds": "%H:%M:%S", "milliseconds": "%H:%M:%S.%L"}
        return alt.X(f"{name}:T", title=title, axis=alt.Axis(format=formats), scale=alt.Scale(padding=8))
    axis = alt.Axis(tickMinStep=1) if frame.schema[name].is_integer() else alt.Axis()
    return alt.X(f"{name}:Q", title=title, axis=axis, scale=alt.Scale(zero=False))


def _series(frame: pl.DataFrame, name: str) -> tuple[alt.Color, alt.Shape]:
    """An outcome has the same colour and shape in every chart."""
    if name != "outcome":
        colours = alt.Scale(range=[BLUE, ORANGE, GREEN, PURPLE, GREY])
        return alt.Color(f"{name}:N", legend=_LEGEND, scale=colours), alt.Shape(f"{name}:N", legend=_LEGEND)
    present = [outcome for outcome in _OUTCOMES if outcome in frame["outcome"]]
    colour, shape = (alt.Scale(domain=present, range=[_OUTCOMES[name][n] for name in present]) for n in (0, 1))
    return alt.Color("outcome:N", scale=colour, legend=_LEGEND), alt.Shape("outcome:N", scale=shape, legend=_LEGEND)


def _marks(base: alt.Chart, rows: pl.DataFrame) -> alt.Chart:
    """What did not end well is larger, and the worse lies on top, or a crowd would hide it."""
    size = 60 if len(rows) < 200 else 30
    marks: alt.Chart = base.mark_point(filled=True, size=size, opacity=1)
    if "outcome" not in rows.columns:
        return marks
    marks = marks.transform_calculate(gravity=f"indexof({list(_OUTCOMES)}, datum.outcome)")
    larger = 130 if (rows["outcome"] != "ok").sum() < _FEW_MARKS else size
    return marks.encode(order="gravity:Q", size=alt.condition("datum.gravity", alt.value(larger), alt.value(size)))


def _shade(spans: pl.DataFrame, axis: str) -> alt.Chart:
    shade: alt.Chart = alt.Chart(spans).mark_rect(color=ORANGE)
    return shade.encode(
        x=_x(spans, "begin", axis),
        x2="end",
        opacity=alt.Opacity("share:Q", scale=alt.Scale(domain=[0, 1], range=[0, 0.25]), legend=None),
    )


def points(
    frame: pl.DataFrame,
    x: str,
    y: str,
    series: str | None = None,
    *,
    line: Literal["linear", "step-after"] | None = None,
    titles: tuple[str, str] | None = None,
    busy: pl.DataFrame | None = None,
) -> None:
    """`busy` are the stretches in which all slots were busy. A failure with no figure lies on the top edge."""
    x_title, y_title = titles or (label(x), label(y))
    has_failed = pl.col("outcome") == "failed" if series == "outcome" else False
    placed = frame.filter(pl.col(x).is_not_null(), pl.col(y).is_finite() | has_failed)
    placed = placed if placed[x].is_sorted() else placed.sort(x, maintain_order=True)  # a million rows often are
    rows, omitted = downsampling.thinned(placed, y, MOST_POINTS, within=series)
    lacking = len(frame) - len(placed)
    remarks = [f"{lacking:,} of {len(frame):,} lack a figure and have no point." if lacking else None, omitted]
    y_axis = alt.Axis(tickMinStep=1) if frame.schema[y].is_integer() else alt.Axis()
    colour, shape = _series(rows, series) if series else (alt.value(BLUE), alt.value("circle"))
    base = alt.Chart(rows).encode(
        x=_x(rows, x, x_title), y=alt.Y(f"{y}:Q", title=y_title, axis=y_axis), color=colour, tooltip=_tips(rows)
    )
    dots = _marks(base, rows).encode(shape=shape)
    layers = [base.mark_line(interpolate=line)] if line else []
    layers += [] if line == "step-after" or (line and len(rows) > _MOST_DOTS_ON_LINES) else [dots]
    if unanswered := placed[y].null_count():
        layers.append(dots.transform_filter(f"!isValid(datum.{y})").encode(y=alt.value(0)))
        remarks.append(f"{unanswered:,} failed with no time logged, and lie on the top edge.")
    if busy is not None and len(busy):
        layers.insert(0, _shade(busy, x_title))
        paler = " It is paler where they were for only part of the time." * (busy["share"] < 0.9).any()
        remarks.append(f"Shaded: all slots were busy, so a new request had to wait.{paler}")
    _show(alt.layer(*layers), *remarks, series=max(1, rows[series].n_unique()) if series else 1)


def timeline(requests: pl.DataFrame, axis: str) -> None:
    """A bar for each request, a thin line while it waits, and a mark at its end, which shows also the briefest."""
    placed = requests.drop_nulls("begin").with_columns(span=(pl.col("end") - pl.col("begin")).cast(pl.Float64))
    rows, omitted = downsampling.thinned(placed, "span", MOST_POINTS, within="outcome")
    lacking = len(requests) - len(placed)
    left_out = f"{lacking:,} of {len(requests):,} have no time in the log and no bar." if lacking else None
    only_ends = None if placed["span"].max() else "Each mark is an answer; the log does not say when its request began."
    tips = ["request", "outcome", "status", "latency_s", "queued_s", "input_tokens", "output_tokens", "line_no"]
    # So many would paint over the requests that ended well, however small their share.
    rows = serving.with_lanes(rows, by_outcome=bool((rows["outcome"] != "ok").sum() >= _FEW_MARKS))
    lanes = rows.sort("lane_order", maintain_order=True)["lane"].unique(maintain_order=True).to_list()
    rows = rows.select(*tips, "slot", "lane", "begin", "served", "end")
    colour, shape = _series(rows, "outcome")
    base = alt.Chart(rows).encode(
        y=alt.Y("lane:N", title=None, sort=lanes, axis=alt.Axis(labelOverlap=True)),
        color=colour,
        tooltip=_tips(rows.select(tips)),
    )
    chart = alt.layer(
        base.mark_rule(strokeWidth=2, opacity=0.35).encode(x=_x(rows, "begin", axis), x2="served"),
        base.mark_bar(opacity=0.55, height=alt.RelativeBandSize(0.5)).encode(x=_x(rows, "served", axis), x2="end"),
        _marks(base, rows).encode(x=_x(rows, "end", axis), shape=shape),
    )
    height = min(360, max(180, 120 + 30 * len(lanes)))
    _show(chart, left_out, only_ends, omitted, height=height, series=rows["outcome"].n_unique())


def loading_curve(frames: pl.DataFrame) -> None:
    starts_again = (pl.col("elapsed_s").diff() < 0).fill_null(False)
    marked = (
        frames.drop("bar", "bars")
        .with_row_index("frame")
        .with_columns(is_stall=pl.col("stall").is_not_null(), turn=starts_again.cum_sum())
    )
    rows, omitted = downsampling.thinned(marked, "percent_done", MOST_POINTS, within="is_stall")
    base = alt.Chart(rows).encode(
        x=alt.X("elapsed_s:Q", title="Elapsed (s)", scale=alt.Scale(zero=True)),
        y=alt.Y("percent_done:Q", title="Done (%)", scale=alt.Scale(domain=[0, 105], nice=False)),
    )
    stalls = base.transform_filter("datum.is_stall")
    chart = alt.layer(
        base.mark_line(color=BLUE).encode(order="frame:Q", detail="turn:N"),
        stalls.mark_point(shape="triangle", filled=True, size=140, color=RED, opacity=1),
        stalls.mark_text(align="right", dx=-8, dy=-12, color=RED).encode(text="stall:N"),
    )
    name, count = frames["bar", "bars"].row(0)
    others = f"1 of {count:,} progress bars is shown: the longest." if count > 1 else None
    _show(chart, name and f"{name}.", others, omitted)
