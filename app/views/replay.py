"""Plan a replay, start it, follow it, and read the results."""

import json
import time
from typing import Any

import polars as pl
import streamlit as st

from logscope.answers.pages import one_run
from logscope.app import charts, jobs, ui
from logscope.errors import LogscopeError

st.title("Replay")
ui.needs_runs()
database = ui.database()
run_id = ui.pick_run("Run", "id")
job = jobs.latest_jobs().get(database.path)


@st.cache_data(ttl=60, show_spinner="Planning")
def planned(path: str, run: str, options: dict[str, Any]) -> dict[str, Any]:
    return database.plan(run, **options)


@st.fragment(run_every=1)
def follow(running: jobs.Job) -> None:
    if not running.is_running:
        st.rerun()
    elapsed = time.monotonic() - running.started
    st.progress(min(1.0, elapsed / running.budget), f"Running: {elapsed:.0f} s of at most {running.budget:.0f} s")
    ui.text(running.latest())
    if running.run_id != run_id:
        ui.link_to_run("It replays another run", running.run_id)
    if st.button("Cancel"):
        running.cancel()
        st.rerun()


def start() -> None:
    boxes = st.columns([3, 2, 1, 1, 1])
    options: dict[str, Any] = {
        "model": boxes[0].text_input("Model", placeholder="GGUF file, folder or hub id; empty for a twin") or None,
        "endpoint": boxes[1].text_input("Endpoint", placeholder="URL of your own server") or None,
        "device": boxes[2].selectbox("Device", ("auto", "cpu", "cuda")),
        "repeats": boxes[3].number_input("Repeats", 1, 100, 5),
        "budget": boxes[4].number_input("Budget (s)", 5, 36000, 300),
    }
    if stages := ui.ask(one_run.stage_names, run_id):
        options["stage"] = st.selectbox(
            "Stage", stages, index=None, placeholder="The failed one, else all that can be replayed"
        )
    else:
        options["try_fix"] = st.checkbox("Then apply the advice and replay again")
    try:
        plan = planned(database.path, run_id, options)
    except LogscopeError as error:
        ui.refused(error)
        return
    if "not_replayable" in plan:
        ui.text(f"Not replayable: {plan['not_replayable']}")
        return
    cost = plan["cost"]
    disk = f", {cost['disk_mib']:,} MiB of disk for the twin" if cost.get("disk_mib") else ""
    ui.text(
        f"Plan: {plan['mode']} mode, device {plan['device'] or 'of the server'}. Cost: "
        f"{cost['tokens']:,} tokens{disk}, at most {cost['most_seconds']:,.0f} s."
    )
    with st.expander("The whole plan"):
        st.code(json.dumps(plan, indent=2), language=None)
    if st.button("Start the replay", type="primary"):
        other = jobs.latest_jobs().get(database.path)
        if not (other and other.is_running):
            jobs.latest_jobs()[database.path] = jobs.Job(database.path, run_id, options)
        st.rerun()


def show(result: dict[str, Any]) -> None:
    ui.text(f"{result['verdict'].replace('_', ' ').upper()}: {result['reason']}")
    if result["measures"]:
        measures = pl.DataFrame(result["measures"], infer_schema_length=None).with_columns(
            pl.col("logged", "replayed", "low", "high").cast(pl.Float64),
            pl.col("of").cast(pl.String),
            pl.col("name").map_elements(ui.label, pl.String),
            pl.col("verdict").str.replace("_", " "),
        )
        ratios = measures.filter(pl.col("low") > 0, pl.col("logged") > 0).select(
            pl.col("low", "high") / pl.col("logged"),
            row=pl.concat_str("name", "of", separator=", ", ignore_nulls=True),
            value=pl.col("replayed") / pl.col("logged"),
        )
        if not ratios.is_empty():
            charts.show(
                charts.intervals(ratios.head(30), "Replayed ÷ logged, with the 95% interval (log scale)", 1, log=True)
            )
        ui.table(measures.select(pl.col("name").alias("measure"), "of", "logged", "replayed", "low", "high", "verdict"))
    ui.text("\n".join(f"• {note}" for note in result["notes"]))
    if result["after_fix"]:
        st.divider()
        ui.text(f"After the fix: {result['fix']}")
        show(result["after_fix"])


if ui.is_read_only():
    st.info("This dashboard is read-only, so it starts no replay.")
elif job and job.is_running:
    follow(job)
else:
    if job and job.run_id == run_id and job.has_failed:
        ui.refused(LogscopeError(job.latest()))
    elif job and job.run_id == run_id and job.was_cancelled:
        st.info("The last replay was cancelled.")
    start()

earlier = ui.ask(one_run.replays, run_id)
if not earlier.is_empty():
    st.subheader("Replays of this run")
for number, (when, verdict, result) in enumerate(earlier.rows()):
    with st.expander(f"{when:%Y-%m-%d %H:%M:%S} UTC: {verdict.replace('_', ' ')}", expanded=number == 0):
        show(json.loads(result))
others = ui.ask(one_run.replays_of_others, run_id)
if not others.is_empty():
    st.subheader("Replays of other runs")
    if rows := ui.table(
        others.drop("run_id"), on_select="rerun", selection_mode="single-row", key=f"others_{run_id}"
    ).selection.rows:
        st.switch_page("views/replay.py", query_params={"id": others["run_id"][rows[0]]})
