"""Pieces that the pages share.

Whatever came from a log goes through `markup`, `st.code` or a chart's data. None of it goes into a label or anything
else that Streamlit reads as Markdown.
"""

import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

import streamlit as st

import logscope
from logscope.answers.pages import fleet
from logscope.api import Database
from logscope.app import markup, url
from logscope.safe_text import printable
from logscope.store.reader import Reader, reading

P = ParamSpec("P")
T = TypeVar("T")


def database() -> Database:
    return logscope.open()


def ask(question: Callable[Concatenate[Reader, P], T], /, *arguments: P.args, **options: P.kwargs) -> T:
    with reading(database().path) as reader:
        return question(reader, *arguments, **options)


def stamp() -> tuple[object, ...]:
    """It changes whenever something is stored. A Parquet folder gets a file in `sources` last."""
    path = database().path
    found = [os.stat(file) for file in (path, os.path.join(path, "sources")) if os.path.exists(file)]
    return path, *((status.st_mtime_ns, status.st_size) for status in found)


def recall(question: Callable[Concatenate[Reader, P], T], /, *arguments: P.args, **options: P.kwargs) -> T:
    """`ask`, but the answer is kept until something is stored. For questions about all runs."""
    return cast(T, _kept(stamp(), question, arguments, tuple(options.items())))


@lru_cache(maxsize=64)
def _kept(stamp: object, question: Any, arguments: tuple[Any, ...], options: tuple[tuple[str, Any], ...]) -> object:
    return ask(question, *arguments, **dict(options))


def is_read_only() -> bool:
    return bool(os.environ.get("LOGSCOPE_READ_ONLY")) or os.path.isdir(database().path)


def explain_read_only(action: str) -> None:
    if os.path.isdir(database().path):
        st.info(f"A Parquet folder is read-only. To {action}, open the dashboard on a database file with `--db`.")
    else:
        st.info(f"This dashboard is read-only. To {action}, start it with `--allow-writes`, or use the command line.")


def text(value: object) -> None:
    markup.show(markup.tag("p", value))


def code(value: object) -> None:
    st.code(printable(str(value)), language=None, wrap_lines=True)


def refused(error: object) -> None:
    st.error("That did not work:", icon=":material/error:")
    code(error)


def needs_runs() -> None:
    if not ask(fleet.has_runs):
        st.info("No runs are stored yet.")
        markup.show(markup.link("Add logs", url.to("add")))
        st.stop()
