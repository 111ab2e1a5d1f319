"""Failures grouped by fingerprint."""

import streamlit as st

from logscope.answers.pages import fleet
from logscope.app import ui
from logscope.runs.findings import counted

st.title("Failures")
ui.needs_runs()
chosen = st.query_params.get("group", "")
groups = ui.ask(fleet.failure_groups, chosen)
if groups.is_empty():
    st.success("No stored run has failed.")
for group in groups.rows(named=True):
    with st.container(border=True, gap="xsmall"):
        with st.container(horizontal=True, vertical_alignment="center"):
            days = dict.fromkeys(f"{group[end]:%Y-%m-%d}" for end in ("first_seen", "last_seen") if group[end])
            seen = f", seen {' to '.join(days)}" if days else ""
            ui.text(f"{group['kind'].replace('_', ' ').upper()}  ·  {counted(group['runs'], 'run')}{seen}")
            ui.link_to_run(
                f"Example, line {group['example_line_no']}", group["example_run_id"], group["example_line_no"]
            )
            ui.link_to_group(group["fingerprint"])
        ui.text(group["message"])
        ui.text(f"Advice: {group['advice']}")
        if group["fingerprint"] == chosen:
            ui.run_table(ui.ask(fleet.runs_that_failed_with, chosen), "members")
if len(groups) == fleet.MOST_GROUPS:
    st.caption(f"The {fleet.MOST_GROUPS} largest groups are shown; the view `failure_groups` has all.")

ui.titled_table("Services that other submissions' logs report as failing", ui.ask(fleet.failing_services))
