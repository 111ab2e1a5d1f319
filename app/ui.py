"""Pieces that the pages share.

Whatever came from a log goes through `text`, `st.code`, a table or a chart's data. None of it goes
into a label or anything else that Streamlit reads as Markdown.
"""

import os
from collections.abc import Callable
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar

import polars as pl
import streamlit as st

import logscope
from logscope.answers.pages import figures, fleet, one_run
from logscope.api import Database
from logscope.safe_text import printable
from logscope.store.reader import Reader, reading

P = ParamSpec("P")
T = TypeVar("T")
BADGES = {
    "failed": ":red-badge[:material/close: Failed]",
    "succeeded": ":green-badge[:material/check: Succeeded]",
    "incomplete": ":orange-badge[:material/more_horiz: Incomplete]",
    "failure": ":red-badge[:material/error: Failure]",
    "warning": ":orange-badge[:material/warning: Warning]",
    "note": ":blue-badge[:material/info: Note]",
}
_UNITS = {
    "_tokens_per_s": " (tokens/s)",
    "_per_s": " (per s)",
    "_ms": " (ms)",
    "_mib": " (MiB)",
    "_s": " (s)",
    "_at": "",
}
_NAMES = {
    "line_no": "Line",
    "depth": "Context (tokens)",
    "eval_ms": "Generation (ms)",
    "eval_tokens": "Generated tokens",
    "n_params": "Parameters",
    "kv_size_mib": "KV cache (MiB)",
    "run_id": "Run id",
    "tokens_per_s": "Tokens/s",
    "started_at": "Started",
    "eval_tokens_per_s": "Generation (tokens/s)",
}


def database() -> Database:
    return logscope.open()


def ask(question: Callable[Concatenate[Reader, P], T], /, *arguments: P.args, **options: P.kwargs) -> T:
    with reading(database().path) as reader:
        return question(reader, *arguments, **options)


def is_read_only() -> bool:
    return bool(os.environ.get("LOGSCOPE_READ_ONLY")) or os.path.isdir(database().path)


def text(value: object) -> None:
    st.text(printable(str(value)))


def refused(error: Exception) -> None:
    st.error("That did not work:", icon=":material/error:")
    st.code(printable(str(error)), language=None, wrap_lines=True)


def label(column: str) -> str:
    suffix = next((suffix for suffix in _UNITS if column.endswith(suffix)), "")
    words = column.removesuffix(suffix).replace("_", " ")
    return _NAMES.get(column) or words[:1].upper() + words[1:] + _UNITS.get(suffix, "")


def table(frame: pl.DataFrame, **options: Any) -> Any:
    columns = {
        name: st.column_config.NumberColumn(label(name), format="localized") if dtype.is_numeric() else label(name)
        for name, dtype in frame.schema.items()
    }
    for name in (name for name, dtype in frame.schema.items() if dtype == pl.Datetime):
        columns[name] = st.column_config.DatetimeColumn(label(name), format="YYYY-MM-DD HH:mm", width=140)
    return st.dataframe(frame, hide_index=True, column_config=columns, placeholder="", **options)


def titled_table(title: str, frame: pl.DataFrame) -> None:
    if not frame.is_empty():
        st.subheader(title)
        table(frame)


def settings(table_name: str, run_id: str) -> None:
    if not (known := ask(figures.settings, run_id, table_name)).is_empty():
        with st.expander("Settings"):
            table(known)


def run_table(runs: pl.DataFrame, key: str) -> None:
    """Picking a row opens its run."""
    st.caption("Tick a row to open its run.")
    order = ("name", "outcome", "root_cause", "kind", "started_at", "file")
    shown = table(runs, key=key, on_select="rerun", selection_mode="single-row", column_order=order)
    if picked := shown.selection.rows:
        open_run(runs["run_id"][picked[0]])


def open_run(run_id: str) -> NoReturn:
    st.switch_page("views/run.py", query_params={"id": run_id})


def link_to_run(caption: str, run_id: str, line: int | None = None) -> None:
    parameters = {"id": run_id} | ({"line": str(line)} if line else {})
    st.page_link("views/run.py", label=caption, icon=":material/arrow_forward:", query_params=parameters)


def link_to_group(fingerprint: str) -> None:
    st.page_link("views/failures.py", label="All runs", icon=":material/list:", query_params={"group": fingerprint})


def needs_runs() -> None:
    if not ask(fleet.has_runs):
        st.info("No runs are stored yet.")
        st.page_link("views/add.py", label="Add logs", icon=":material/upload:")
        st.stop()


def pick_run(title: str, parameter: str, *, like: str = "") -> str:
    """A searchable choice that is kept in the URL. `like` puts runs that resemble that one first."""
    search, choice = st.columns([1, 3])
    words = search.text_input(
        f"Find {title.lower() if title == 'Run' else title}", key=f"find_{parameter}", placeholder="Name, file or id"
    )
    wanted = st.query_params.get(parameter, "")
    captions = ask(one_run.choices, words, wanted, like)
    if not captions or (wanted and not words and wanted not in captions):
        st.warning("No run matches." if words else "The run in this link is not in the database.")
    if not captions:
        st.stop()
    run_id = choice.selectbox(
        title, captions, format_func=lambda key: printable(captions[key]), key=f"{parameter}_{wanted}"
    )
    if run_id != wanted:
        st.query_params[parameter] = run_id
        st.query_params.pop("line", None)
        if wanted in captions:
            st.rerun()
    return str(run_id)
