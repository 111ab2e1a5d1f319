"""One run: the root cause and advice first, then its charts, checks and log."""

import streamlit as st

from logscope.answers.explain import Point
from logscope.app import run_charts, ui
from logscope.safe_text import printable

PAGE_LINES = 60
LINES_ABOVE = 8
MOST_FINDINGS = 20

ui.needs_runs()
run_id = ui.pick_run("Run", "id")
(explanation,) = ui.database().explain(run_id)
source_id, line_count = ui.query(
    "SELECT source_id, line_count FROM runs JOIN sources USING (source_id) WHERE run_id = ?", [run_id]
).row(0)
points = [*filter(None, [explanation.root_cause]), *explanation.findings]
asked = st.query_params.get("line", "")
asked_line = min(max(int(asked), 1), line_count) if asked.isdecimal() and len(asked) < 12 else None


def go_to(line: int | None) -> None:
    st.query_params.update({"line": str(line)}) if line else st.query_params.pop("line", None)


def finding(point: Point, number: int) -> None:
    with st.container(border=True, gap="xsmall"):
        title = (
            "Root cause: " * (point is explanation.root_cause)
            + point.kind.replace("_", " ")
            + " (inferred)" * point.inferred
        )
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
    where = "source_id = $1 AND contains(lower(text), lower($2))"
    count = ui.query(f"SELECT count(*) FROM lines WHERE {where}", [source_id, words]).item() if words else line_count
    # Pages are laid out so that one begins just above the line of interest.
    shift = 0 if words else -max(0, focus - 1 - LINES_ABOVE) % PAGE_LINES
    pages = max(1, -(-(count + shift) // PAGE_LINES))
    first_page = 1 if words else min(pages, (focus - 1 + shift) // PAGE_LINES + 1)
    page = pager.number_input(f"Page, of {pages:,}", 1, pages, first_page, key=f"page_{run_id}_{focus}_{words}")
    if asked_line:
        close.button("Back to the findings", on_click=go_to, args=(None,))
    start = (page - 1) * PAGE_LINES - shift
    window = (
        f"ORDER BY line_no LIMIT {PAGE_LINES} OFFSET {start}"
        if words
        else f"AND line_no BETWEEN {start + 1} AND {start + PAGE_LINES} ORDER BY line_no"
    )
    rows = ui.query(f"SELECT line_no, left(text, 2000) FROM lines WHERE {where} {window}", [source_id, words]).rows()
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

{"pipeline": run_charts.pipeline, "llamacpp": run_charts.llamacpp, "logits": run_charts.logits}[explanation.kind](
    run_id
)

checks = ui.query(
    """SELECT verdict, replace(name, '_', ' ') AS figure, logged, derived, line_no FROM checks WHERE run_id = ?
    ORDER BY verdict = 'mismatch' DESC, line_no LIMIT 500""",
    [run_id],
)
if not checks.is_empty():
    wrong = len(explanation.mismatches)
    with st.expander(
        f"Checks: {explanation.checks_ok:,} figures add up" + f", {wrong} do not" * bool(wrong), expanded=bool(wrong)
    ):
        ui.table(checks)
if not asked_line:
    log()
ui.text(explanation.path)
