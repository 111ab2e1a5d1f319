"""A submission's stress check, latency curve and settings."""

import streamlit as st

from logscope.answers.pages import figures
from logscope.app import charts, ui


def draw(run_id: str) -> None:
    stress, curve = ui.ask(figures.stress, run_id), ui.ask(figures.latency_curve, run_id)
    charts.side_by_side(
        ("Stress check", stress, lambda rows: charts.points(rows, "request", "latency_s", series="round")),
        ("Latency curve", curve, lambda rows: charts.points(rows, "batch_size", "latency_s", "statistic", joined=True)),
    )
    if unanswered := stress["latency_s"].null_count():
        st.caption(f"{unanswered} of {len(stress)} stress requests got no answer and have no point.")
    ui.settings("submissions", run_id)
