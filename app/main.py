"""The app's frame: its pages, a running replay, fresh data, and what happens when a page meets a refused input."""

import os
from contextlib import nullcontext

import streamlit as st

from logscope.answers.pages import fleet
from logscope.app import adding, filters, jobs, markup, ui, url
from logscope.errors import LogscopeError
from logscope.store.reader import reading

TITLES = {
    "overview": "Overview",
    "run": "Run",
    "failures": "Failures",
    "compare": "Compare",
    "replay": "Replay",
    "sql": "SQL",
    "add": "Add logs",
}
REFRESH_S = 3


@st.fragment(run_every=REFRESH_S)
def refresh(drawn: object) -> None:
    if ui.stamp() != drawn:
        st.rerun()


st.set_page_config(page_title="logscope", layout="wide")
pages = [st.Page(f"views/{name}.py", title=title, default=name == "overview") for name, title in TITLES.items()]
page = st.navigation(pages, position="top")
markup.install(pages=[own.url_path for own in pages], filteredPages=["", "failures"], filterNames=filters.PARAMETERS)
url.begin(page.title)
if page.title != "SQL":
    st.session_state.pop("answer", None)  # the data may be other on the way back
try:
    path = ui.database().path
    if not os.path.exists(path):
        ui.database().ingest()
    jobs.show_latest(page.title)
    drawn = ui.stamp()
    awaits_runs = page.title in ("Overview", "Replay") and not ui.ask(fleet.has_runs)
    if page.title in ("Overview", "Run", "Failures", "Compare") or awaits_runs:
        with st.container(key="refresh"):
            refresh(drawn)
    if page.title == "Overview" and (awaits_runs or adding.latest().is_new):
        adding.show(is_own_page=False)
    else:
        # Opening the file costs more than most queries, so a page that only reads, and briefly, opens it once.
        with nullcontext() if page.title in ("Replay", "SQL", "Add logs") else reading(path):
            page.run()
except LogscopeError as error:
    ui.refused(error)
