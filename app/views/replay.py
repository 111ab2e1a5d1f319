"""Plan a replay, a tuning or a bisection, start it, and read the results."""

import json
from typing import Any

import polars as pl
import streamlit as st

from logscope.answers.pages import one_run
from logscope.app import cure, jobs, markup, picker, replay_form, replay_results, tables, ui, url
from logscope.app.markup import link, tag
from logscope.errors import LogscopeError


@st.cache_data(ttl=60, show_spinner="Planning")
def planned(path: str, run: str, options: dict[str, Any]) -> dict[str, Any]:
    return ui.database().plan(run, **options)


def describe(plan: dict[str, Any], action: str) -> None:
    if action == "bisect":
        ui.text(
            f"Plan: halve the builds until two neighbours differ. Cost: at most {plan['budget']:,} s, and installing."
        )
        return
    found = plan.get("program") or plan.get("machine", {}).get("engine")
    engine = f" with {found}" if found else ""
    disk = f", {plan['twin_mib']:,} MiB of disk for the twin" if plan.get("twin_mib") else ""
    work = f"{plan['tokens']:,} tokens{disk}, " if action == "replay" else ""
    ui.text(
        f"Plan: {plan['mode']} mode{engine}, device {plan['device'] or 'of the server'}. "
        f"Cost: {work}at most {plan['budget_s']:,.0f} s."
    )
    if warnings := [*plan.get("caveats", ()), *plan.get("doubts", ())]:
        ui.text(f"Beware: {'; '.join(warnings)}.")
    with st.expander("The whole plan" if action == "replay" else "The work that is tuned"):
        st.code(json.dumps(plan, indent=2), language=None, wrap_lines=True)


def offer_stages(plan: dict[str, Any], values: dict[str, Any]) -> None:
    """A command of the user's can stand in for any stage."""
    bound = ui.ask(one_run.stage_names, run_id) if "config" in values else []
    offered = list(dict.fromkeys([*plan.get("stages", ()), *bound]))
    url.choice("Stage (`--stage`)", "stage", offered, "The failed one, else all that can be replayed")


def start(name: str, kind: str, *, is_busy: bool) -> None:
    action = replay_form.action(kind)
    if action == "tune" and not ui.ask(one_run.has_timed_work, run_id):
        st.info("Tuning needs timed work, and this log has no timing block or bench row. A replay can seek a cure.")
        return
    values, stages = replay_form.show(action, kind, has_requests=ui.ask(one_run.has_requests, run_id)), st.container()
    if kind == "pipeline" and url.get("stage"):
        values["stage"] = url.get("stage")
    plan: dict[str, Any] = {}
    try:
        if replay_form.is_accepted(values):
            options = replay_form.plan_options(action, values)
            # A bisection has a plan for each build, and some are installed only on the way.
            plan = options if action == "bisect" else planned(ui.database().path, run_id, options)
    except LogscopeError as error:
        st.warning("This is needed first:", icon=":material/warning:")
        ui.text(error)
    if kind == "pipeline":
        with stages:
            offer_stages(plan, values)
    if "not_replayable" in plan:
        others = [
            link(stage, url.here(stage=stage)) for stage in plan.get("stages", ()) if stage != values.get("stage")
        ]
        offer = markup.row(tag("b", "Replay one of these instead:"), *others) if others else None
        markup.show(tag("p", f"Not replayable: {plan['not_replayable']}"), offer)
    elif plan:
        describe(plan, action)
        action = "cure" if values.pop("try_fix", False) else action
        hint = "Other work is running, and two would spoil each other's timings." if is_busy else None
        if st.button(f"Start the {jobs.NAMES[action]}", type="primary", disabled=is_busy, help=hint):
            jobs.start(action, run_id, name, values["budget"], replay_form.flags(values))
            url.go(replay=None)
            st.rerun()


def history(found: pl.DataFrame) -> None:
    own = found.filter(pl.col("run_id") == run_id)
    asked = own.filter(pl.col("replay_id") == url.get("replay")) if url.get("replay") else own.head(1)
    if url.get("replay") and asked.is_empty():
        st.warning("The replay in this link is not in the database.")
    for row in asked.iter_rows(named=True):
        about = f"{row['run']}, {row['stage']}" if row["stage"] else row["run"]
        markup.show(
            tag("h3", f"{about}: {replay_results.title(row)}", reveal=url.get("replay") or None),
            markup.aside(f"A {jobs.NAMES[row['kind']]} of {row['replayed_at']:%Y-%m-%d %H:%M:%S} UTC"),
        )
        replay_results.show(row)
    cells: tables.Cells = {
        "run": lambda row: link(row["run"], url.to("replay", id=row["run_id"], replay=row["replay_id"])),
        "kind": lambda row: jobs.NAMES[row["kind"]],
        "outcome": replay_results.title,
    }
    columns = ["run", "file", "kind", "stage", "outcome", "replayed_at"]
    others = found.filter(pl.col("run_id") != run_id)
    for title, name, rows in (("Results for this run", "own", own), ("Results for other runs", "others", others)):
        if len(rows):
            st.subheader(title)
            markup.show(tables.table(rows, name, columns, cells, size=10))


st.title("Replay")
ui.needs_runs()
run_id = picker.pick_run("a run", "id", keep=replay_form.KEPT, to_replay=True)
job = jobs.latest()
is_busy = bool(job and job.is_running)
if ui.is_read_only():
    ui.explain_read_only("start a replay")
else:
    start(*ui.ask(one_run.name_and_kind, run_id), is_busy=is_busy)
if job and job.run_id == run_id:
    if not is_busy:
        markup.show(tag("div", reveal=job.started if st.session_state.pop("ended_job", None) == job else None))
        jobs.show_failure(job)
    elif job.action == "cure":
        cure.tries(job)
history(ui.ask(one_run.experiments))
