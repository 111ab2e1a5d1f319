"""Failures grouped by fingerprint."""

import polars as pl
import streamlit as st

from logscope.answers.pages import fleet
from logscope.answers.parts import known
from logscope.app import bars, filters, markup, tables, ui, url
from logscope.app.markup import Html, link, tag
from logscope.app.tables import Row
from logscope.diagnose.findings import counted
from logscope.errors import LogscopeError

GROUPS_ON_A_PAGE = 15
NAMES_SHOWN = 4


def places(title: str, counts: list[Row], *, is_open: bool) -> Html | None:
    if not any(place["name"] for place in counts):
        return None
    shown = counts if is_open else counts[:NAMES_SHOWN]
    names = ", ".join(f"{place['name'] or 'not logged'} ({place['runs']:,})" for place in shown)
    return tag("p", tag("b", f"{title}: "), names, f"; {len(shown)} of {len(counts):,}" if shown != counts else None)


def card(group: Row, periods: fleet.Periods, *, is_open: bool = False) -> Html:
    days = dict.fromkeys(f"{group[end]:%Y-%m-%d}" for end in ("first_seen", "last_seen") if group[end])
    trend = bars.spark(periods.names, periods.spread(group["trend"], "runs"), "runs", "failed")
    address = url.here(group=group["fingerprint"], runs_page=None)
    message = f"For example ({group['messages']:,} wordings): " if group["messages"] > 1 else ""
    advice = "Advice for this example; it differs between runs: " if group["advices"] > 1 else "Advice: "
    return tag(
        "div",
        markup.row(
            markup.badge("failure", group["kind"].replace("_", " ")),
            tag("b", counted(group["runs"], "run")),
            " to ".join(days)
            + (f" (the {group['dated']:,} with a date)" if 0 < group["dated"] < group["runs"] else ""),
            trend if days and len(periods.starts) > 1 else None,
            link(f"Example, line {group['line_no']}", url.of_run(group["run_id"], group["line_no"])),
            link("Close", url.here(group=None, runs_page=None)) if is_open else link("All runs", address),
            None
            if is_open or ui.is_read_only()
            else link("Change the note" if group["note"] else "Add a note", address),
        ),
        tag("p", message, group["message"]),
        tag("p", tag("b", advice), group["advice"]) if group["advice"] else None,
        places("Models", group["models"], is_open=is_open),
        places("GPUs", group["gpus"], is_open=is_open),
        markup.paragraph(known(group["note"])) if group["note"] else None,
        kind="card",
        reveal=group["fingerprint"] if is_open else None,
    )


def stored_note(fingerprint: str) -> str:
    return "".join(ui.database().notes().filter(fingerprint=fingerprint)["note"])


def save_note(fingerprint: str) -> None:
    """A callback, since the page itself runs while the database is open for reading."""
    state, stored = st.session_state, stored_note(fingerprint)
    text, state["note_error"] = state[f"note_{fingerprint}"], None
    try:
        if stored != state["note_seen"]:
            now = f'it now reads "{stored}"' if stored else "it is now taken off"
            raise LogscopeError(f"Not saved: this note was changed elsewhere, and {now}. Save again to replace that.")
        if text.strip() or not stored:
            ui.database().note(fingerprint, text)
        else:
            ui.database().remove_note(fingerprint)
    except LogscopeError as error:
        state["note_error"] = str(error)
    state["note_seen"] = stored_note(fingerprint)


def opened(group: Row, periods: fleet.Periods) -> None:
    markup.show(card(group, periods, is_open=True))
    if not ui.is_read_only():
        if (key := f"note_{group['fingerprint']}") not in st.session_state:
            st.session_state["note_seen"], st.session_state["note_error"] = group["note"] or "", None
        with st.form("note", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
            hint = "What is known about it; empty takes the note off"
            st.text_input("Note", st.session_state["note_seen"], key=key, placeholder=hint)
            st.form_submit_button("Save the note", on_click=save_note, args=(group["fingerprint"],))
        if error := st.session_state["note_error"]:
            ui.refused(error)
    markup.show(tables.runs(ui.recall(fleet.runs, chosen, group=group["fingerprint"])))


st.title("Failures")
ui.needs_runs()
chosen = filters.show()
periods = ui.recall(fleet.totals, chosen).periods
groups = ui.recall(fleet.failure_groups, chosen, periods)
if fingerprint := url.get("group"):
    if len(found := groups.filter(pl.col("fingerprint") == fingerprint)):
        opened(found.row(0, named=True), periods)
    else:
        st.warning("No run that passes these filters has the failure in this link.")
    groups = groups.filter(pl.col("fingerprint") != fingerprint)
    if len(groups):
        st.subheader("Other failures")
elif groups.is_empty():
    st.success("No run that passes these filters has a failure." if any(chosen) else "No stored run has a failure.")

shown, pages = tables.paged(groups, "groups", GROUPS_ON_A_PAGE, "Groups")
key = None
if len(shown) and len(periods.starts) > 1:
    key = markup.aside(f"Bars are runs by {periods.unit}, from {periods.names[0]} to {periods.names[-1]}.")
markup.show(key, pages, *(card(group, periods) for group in shown.iter_rows(named=True)), pages)

if len(services := ui.recall(fleet.failing_services)):
    st.subheader("Services that other submissions' logs report as failing")
    markup.show(tables.table(services, "services"), markup.aside("Of all runs.") if any(chosen) else None)
