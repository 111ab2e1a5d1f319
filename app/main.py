"""The app's frame: its pages, and what happens when one meets a refused input."""

import os
from contextlib import nullcontext

import streamlit as st

from logscope.answers.pages import fleet
from logscope.app import ui
from logscope.errors import LogscopeError
from logscope.store.reader import reading

st.set_page_config(page_title="logscope", layout="wide")
try:
    if not os.path.exists(ui.database().path):
        ui.database().ingest()
    # Where the app opens stays fixed for a visit, so that the first log added does not move the pages.
    opens_on = st.session_state.setdefault("opens_on", "overview" if ui.ask(fleet.has_runs) else "add")
    titles = {
        "overview": "Overview",
        "run": "Run",
        "failures": "Failures",
        "compare": "Compare",
        "replay": "Replay",
        "sql": "SQL",
        "add": "Add logs",
    }
    pages = [st.Page(f"views/{name}.py", title=title, default=name == opens_on) for name, title in titles.items()]
    page = st.navigation(pages, position="top")
    # Opening the file costs more than most queries, so a page that only reads, and briefly, opens it once.
    with nullcontext() if page.title in ("Replay", "SQL", "Add logs") else reading(ui.database().path):
        page.run()
except LogscopeError as error:
    ui.refused(error)
