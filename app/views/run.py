"""One run: the root cause and advice first, then its charts, checks and log."""

import streamlit as st

from logscope.answers.explain import Point
from logscope.answers.pages import one_run
from logscope.app import families, ui
from logscope.safe_text import printable

PAGE_LINES = 60
LINES_ABOVE = 8
MOST_FINDINGS = 20

ui.needs_runs()
run_id = ui.pick_run("Run", "id")
(explanation,) = ui.database().explain(run_id)
source_id, line_count = ui.ask(one_run.source, run_id)
points = [*filter(None, [explanation.root_cause]), *explanation.findings]
asked = st.query_params.get("line", "")
asked_line = min(max(int(asked), 1), line_count) if asked.isdecimal() and len(asked) < 12 else None


def go_to(line: int | None) -> None:
    st.query_params.update({"line": str(line)}) if line else st.query_params.pop("line", None)


def finding(point: Point, number: int) -> None:
    with st.container(border=True, gap="xsmall"):
        title = point.kind.replace("_", " ") + (" (inferred)" if point.inferred else "")
        if point is explanation.root_cause:
            title = f"Root cause: {title}"
        with st.container(horizontal=True, vertical_alignment="center"):
            st.markdown(f"{ui.BADGES[point.severity]} **{title}**")
            st.button(
                f"Show line {point.line_no}",
                key=f"line_{number}",
                type="tertiary",
                icon=":material/notes:",
                on_click=go_to,
                args=(point.line_no,),
            )
        ui.text(point.message)
        if point is explanation.root_cause:
            st.code(printable("\n".join(f"{e.line_no:>5}  {e.text}" for e in point.evidence)), language=None)
        if point.advice:
            ui.text(f"Advice: {point.advice}")


def log() -> None:
    focus = asked_line or (points[0].line_no if points else explanation.line_no)
    st.subheader("Log")
    search, pager, close = st.columns([3, 1, 1], vertical_alignment="bottom")
    words = search.text_input("Search the log", key=f"search_{run_id}")
    count = ui.ask(one_run.count_lines, source_id, words) if words else line_count
    # Pages are laid out so that one begins just above the line of interest.
    shift = 0 if words else -max(0, focus - 1 - LINES_ABOVE) % PAGE_LINES
    pages = max(1, -(-(count + shift) // PAGE_LINES))
    first_page = 1 if words else min(pages, (focus - 1 + shift) // PAGE_LINES + 1)
    page = pager.number_input(f"Page, of {pages:,}", 1, pages, first_page, key=f"page_{run_id}_{focus}_{words}")
    if asked_line:
        close.button("Back to the findings", on_click=go_to, args=(None,))
    rows = ui.ask(one_run.lines, source_id, words, skip=(page - 1) * PAGE_LINES - shift, count=PAGE_LINES)
    marked = {focus, *(e.line_no for point in points if point.line_no == focus for e in point.evidence)}
    shown = "\n".join(f"{'▶' if line in marked else ' '} {line:>5}  {text}" for line, text in rows)
    st.code(printable(shown) or "No line matches.", language=None)


with st.container(horizontal=True, vertical_alignment="center"):
    st.markdown(ui.BADGES[explanation.outcome], width="content")
    ui.text(f"{explanation.name}  ·  {explanation.kind}")
    st.page_link("views/compare.py", label="Compare", icon=":material/compare_arrows:", query_params={"a": run_id})
    st.page_link("views/replay.py", label="Replay", icon=":material/replay:", query_params={"id": run_id})
ui.text(explanation.summary)

if asked_line:  # the log comes first, since a page cannot be scrolled to it
    for point in points:
        if point.line_no == asked_line:
            ui.text(point.message)
    log()
else:
    main = [point for point in points if point.severity != "note"][:MOST_FINDINGS]
    for number, point in enumerate(main):
        finding(point, number)
    if notes := [point for point in points if point.severity == "note"][:MOST_FINDINGS]:
        with st.expander(f"Notes ({len(notes)})"):
            for number, point in enumerate(notes, len(main)):
                finding(point, number)

families.draw(explanation.kind, run_id)

if not (checks := ui.ask(one_run.checks, run_id)).is_empty():
    wrong = f", {len(explanation.mismatches)} do not" if explanation.mismatches else ""
    with st.expander(f"Checks: {explanation.checks_ok:,} figures add up{wrong}", expanded=bool(wrong)):
        ui.table(checks)
if not asked_line:
    log()
ui.text(explanation.path)
