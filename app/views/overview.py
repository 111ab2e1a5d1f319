"""All runs at a glance. Every figure is aggregated in DuckDB."""

from typing import Any

import streamlit as st

from logscope.answers.pages import fleet
from logscope.app import charts, ui

st.title("Overview")
ui.needs_runs()

boxes = st.columns([1, 1, 2, 1.4])
kind = boxes[0].selectbox("Kind", ("pipeline", "llamacpp", "logits"), index=None, placeholder="All")
outcome = boxes[1].selectbox("Outcome", ("failed", "incomplete", "succeeded"), index=None, placeholder="All")
model = boxes[2].selectbox("Model", ui.ask(fleet.models), index=None, placeholder="All")
dates = boxes[3].date_input("Started between", value=[], help="Runs whose log has no date are left out.")
filters = fleet.Filters(kind, outcome, model, *dates)


def picked(chart: Any, field: str) -> str | None:
    """Shows the chart, and gives that field of the mark that was clicked."""
    points = charts.show(chart, on_select="rerun", key=field).selection.get("picked") or [{}]
    return str(points[0][field]) if field in points[0] else None


total, failed, incomplete, dated, span_days = ui.ask(fleet.totals, filters).row(0)
figures = st.columns(4)
figures[0].metric("Runs", f"{total:,}", help="A submission id, or a copy of the same bytes, counts once.")
figures[1].metric("Failed", f"{failed:,}")
figures[2].metric("Failure rate", f"{failed / total:.0%}" if total else "–")
figures[3].metric("Incomplete", f"{incomplete:,}")

failures = ui.ask(fleet.commonest_failures, filters)
if not failures.is_empty():
    st.subheader("Commonest failures")
    for failure_kind, runs, message, example, fingerprint in failures.rows():
        cells = st.columns([2, 6, 1.3, 1.3], vertical_alignment="center")
        with cells[0]:
            ui.text(f"{runs:,} × {failure_kind.replace('_', ' ')}")
        with cells[1]:
            ui.text(message)
        with cells[2]:
            ui.link_to_run("Example", example)
        with cells[3]:
            ui.link_to_group(fingerprint)

stage = speed_model = None
stages = ui.ask(fleet.stage_durations, filters)
if not stages.is_empty():
    st.subheader("Stage durations")
    st.caption(
        "Dot: median. Bar: 10th to 90th percentile. Line: least to most. Click a dot to list its runs below, "
        "the slowest first."
    )
    stage = picked(charts.stage_spread(stages), "stage")

speeds = ui.ask(fleet.speeds, filters)
if not speeds.is_empty():
    st.subheader("llama.cpp speed by model and build")
    st.caption("Click a bar to list that model's runs below.")
    setup = picked(charts.bars(speeds, "setup", "eval_tokens_per_s", "Generation (tokens/s, median)"), "setup")
    speed_model = dict(speeds["setup", "model"].rows()).get(setup)

st.subheader("Runs")
if stage or speed_model:
    ui.text(f"Only those with {' and '.join(filter(None, (stage, speed_model)))}.")
listed = ui.ask(fleet.runs, filters, stage, speed_model)
ui.run_table(listed, "runs")
if len(listed) == fleet.MOST_RUNS:
    st.caption(f"The first {fleet.MOST_RUNS} are listed; narrow the filters to see others.")

if dated:
    unit = "month" if span_days > 90 else "day"
    st.subheader("Over time")
    st.caption(f"{dated:,} of {total:,} runs have a date in their log.")
    charts.show(charts.trend(ui.ask(fleet.trend, filters, unit), unit))
