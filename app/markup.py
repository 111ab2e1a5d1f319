"""HTML in which text stays text: whatever is not already `Html` is escaped."""

from html import escape
from pathlib import Path

import streamlit as st

from logscope.answers.parts import Text
from logscope.safe_text import printable


class Html(str):
    """Only `tag` makes one."""


def _escaped(value: object) -> str:
    # Streamlit strips the indent that an element's lines have in common.
    return escape(printable(str(value))).replace("\n", "&#10;")


def tag(name: str, /, *children: object, kind: str | None = None, reveal: object = None, **attributes: object) -> Html:
    """`kind` is its class in page.css. The page scrolls to it whenever `reveal` is new. None is left out."""
    given = {"class": kind, "data-reveal": reveal, **attributes}
    written = "".join(f' {key}="{_escaped(value)}"' for key, value in given.items() if value is not None)
    inner = "".join(child if isinstance(child, Html) else _escaped(child) for child in children if child is not None)
    return Html(f"<{name}{written}>{inner}</{name}>")


def link(caption: object, address: str) -> Html:
    """`address` comes from the module `url`."""
    return tag("a", caption, href=address)


def badge(state: str, words: str | None = None) -> Html:
    return tag("span", words or state.replace("_", " ").capitalize(), kind=f"badge {state}")


def outcome(plain: str, status: str) -> Html:
    """A run's. One whose status says more than its outcome, such as failed requests, is never green."""
    return badge(plain if status == plain else "warning", status.capitalize())


def row(*children: object) -> Html:
    """Side by side, as far as there is room."""
    return tag("div", *(tag("span", child) for child in children if child), kind="row")


def paragraph(part: Text) -> Html:
    return tag("p", part.label and tag("b", f"{part.label}: "), part.text, kind=part.tone)


def aside(*children: object) -> Html:
    return tag("p", *children, kind="aside")


def show(*children: object) -> None:
    st.html(tag("div", *children, kind="logscope"))


def go_on(caption: str, address: str) -> None:
    """To another page. `st.switch_page` with parameters would add two steps to the history."""
    show(tag("a", caption, kind="followed", href=address))


def install() -> None:
    """The styles, and the script that follows links and scrolls."""
    st.html(Path(__file__).with_name("page.css"))
    script = Path(__file__).with_name("page.js").read_text("utf-8")
    with st.container(key="script"):
        st.html(f"<script>{script}</script>", unsafe_allow_javascript=True)
