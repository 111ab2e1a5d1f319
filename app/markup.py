"""HTML in which text stays text: whatever is not already `Html` is escaped."""

import json
import re
from collections.abc import Iterable
from html import escape
from pathlib import Path

import streamlit as st

from logscope.answers.parts import Part, Table, Text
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


def link(caption: object, address: str, *, stays: bool = False) -> Html:
    """`address` comes from the module `url`. After a link that `stays`, the page does not scroll back to its line."""
    return tag("a", caption, href=address, kind="stays" if stays else None)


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


def grid(table: Table) -> Html:
    head = tag("tr", *(tag("th", title) for title in table.header)) if table.header else None
    rows = (tag("tr", *(tag("td", cell) for cell in row)) for row in table.rows)
    return tag("div", tag("table", head, *rows, kind="grid"), kind="scrolls")


def laid_out(parts: Iterable[Part]) -> Html:
    """The texts and tables of an answer."""
    shown = (part for part in parts if isinstance(part, Table) or (isinstance(part, Text) and part.text))
    return tag("div", *(grid(part) if isinstance(part, Table) else paragraph(part) for part in shown))


def highlighted(text: str, words: str) -> Html:
    pieces = re.split(f"({re.escape(words)})", text, flags=re.IGNORECASE) if words else [text]
    return tag("span", *(tag("mark", piece) if place % 2 else piece for place, piece in enumerate(pieces)))


def aside(*children: object) -> Html:
    return tag("p", *children, kind="aside")


def show(*children: object) -> None:
    st.html(tag("div", *children, kind="logscope"))


def go_on(caption: str, address: str) -> None:
    """To another page. `st.switch_page` with parameters would add two steps to the history."""
    show(tag("a", caption, kind="followed", href=address))


def install(**constants: object) -> None:
    """The styles, and the script that follows links and scrolls."""
    st.html(Path(__file__).with_name("page.css"))
    script = Path(__file__).with_name("page.js").read_text("utf-8")
    with st.container(key="script"):
        st.html(
            f"<script>{{const logscope = {json.dumps(constants)};\n{script}}}</script>", unsafe_allow_javascript=True
        )
