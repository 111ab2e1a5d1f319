"""A llama.cpp run's time, memory, requests, benchmarks and settings."""

import polars as pl
import streamlit as st

from logscope.answers.pages import figures
from logscope.app import charts, ui


def draw(run_id: str) -> None:
    phases, memory = ui.ask(figures.phases, run_id), ui.ask(figures.memory, run_id)
    charts.side_by_side(
        ("Time", phases, lambda rows: charts.bars(rows, "phase", "time_s")),
        ("Memory by device", memory, lambda rows: charts.bars(rows, "buffer", "size_mib")),
    )
    if len(requests := ui.ask(figures.timed_requests, run_id)) > 1:
        charts.side_by_side(
            ("Latency of each request", requests, lambda rows: charts.points(rows, "request", "latency_s")),
            ("Speed against context depth", requests, lambda rows: charts.points(rows, "depth", "eval_tokens_per_s")),
        )
    if not (bench := ui.ask(figures.bench, run_id)).is_empty():
        st.subheader("Bench results")
        test = st.selectbox("Test", bench["test"].unique(maintain_order=True).to_list())
        setting = pl.format("{} (line {})", pl.col("setting").fill_null(""), "line_no")
        chosen = bench.filter(pl.col("test").eq_missing(test)).head(40).with_columns(setting=setting)
        charts.show(charts.bars(chosen, "setting", "tokens_per_s"))
        ui.table(bench)
    ui.titled_table("Batched bench", ui.ask(figures.batched_bench, run_id))
    ui.titled_table("Quality", ui.ask(figures.quality, run_id))
    ui.settings("llama_configs", run_id)
