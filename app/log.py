"""A run's log, in pages and searchable. Each line's number is a link to it."""

import math
from collections.abc import Collection, Iterable

import streamlit as st

from logscope.answers.pages import one_run
from logscope.app import markup, tables, ui, url
from logscope.app.markup import Html, link, tag

PAGE_LINES = 60
LINES_ABOVE = 20


def listing(
    run_id: str,
    lines: Iterable[tuple[int, str]],
    *,
    wraps: bool,
    marked: Collection[int] = (),
    reveal: int = 0,
    words: str = "",
) -> Html:
    rows = (
        tag(
            "tr",
            tag("td", "▶ " if number in marked else None, link(number, url.of_line(number))),
            tag("td", markup.highlighted(text, words)),
            kind="marked" if number in marked else None,
            reveal=f"{run_id}:{number}" if number == reveal else None,
        )
        for number, text in lines
    )
    return tag("div", tag("table", *rows, kind="log wraps" if wraps else "log"), kind="scrolls")


def show(run_id: str, focus: int, evidence: dict[int, list[int]]) -> None:
    """It opens at the URL's line, else at `focus`. `evidence` has the lines that go with a finding's line."""
    source_id, line_count = ui.ask(one_run.source, run_id)
    st.subheader("Log")
    asked = url.number("line", 0, 0, 10**12)
    if asked > line_count:
        st.warning(f"This log has no line {asked:,}; it ends at line {line_count:,}.")
        asked = 0
    focus = asked or focus
    with st.container(horizontal=True, vertical_alignment="center"):
        words = url.text_input("Search the log", "search", placeholder="Search the log", label_visibility="collapsed")
        jump = url.bound("line", asked or None, lambda line: {"line": line, "search": None})
        jump |= {"placeholder": "Go to line", "label_visibility": "collapsed", "width": 160}
        st.number_input("Go to line", 1, max(line_count, 1), None, **jump)
        wraps = url.switch("Wrap long lines", "wrap")
    count = ui.ask(one_run.count_lines, source_id, words) if words else line_count
    # Pages are laid out so that one begins a little above the line of interest.
    shift = 0 if words or count <= PAGE_LINES else -max(0, focus - 1 - LINES_ABOVE) % PAGE_LINES
    home = 1 if words else (focus - 1 + shift) // PAGE_LINES + 1
    page = url.number("page", home, 1, max(1, math.ceil((count + shift) / PAGE_LINES)))
    lines = ui.ask(one_run.lines, source_id, words, skip=(page - 1) * PAGE_LINES - shift, count=PAGE_LINES)
    pages = tables.pager("page", count, PAGE_LINES, page, "Hits" if words else "Lines", shift)
    hint = "No line matches." if not lines else "A hit's number opens it among its neighbours." if words else None
    is_elsewhere = bool(words or url.get("page"))
    shown = listing(
        run_id,
        lines,
        wraps=wraps,
        marked={focus, *evidence.get(focus, ())},
        reveal=0 if is_elsewhere else asked,
        words=words,
    )
    place = f"{run_id}:{words}:{page}" if is_elsewhere else None
    markup.show(tag("div", hint and markup.aside(hint), pages, shown, pages, id="log", reveal=place))
