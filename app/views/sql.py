"""A guarded SQL editor, with the schema beside it."""

import polars as pl
import streamlit as st

from logscope.answers.pages import editor
from logscope.app import bars, charts, markup, tables, ui, url
from logscope.diagnose.findings import counted
from logscope.errors import LogscopeError
from logscope.safe_text import to_csv

TIME_LIMIT_S = 20
FIRST_QUERY = next(iter(editor.EXAMPLES.values()))


def answer(query: str) -> editor.Answer | str:
    """The rows or the error. Either is kept, so that only Run query runs a query again."""
    if st.session_state.get("answer", (None,))[0] != query:
        try:
            found: editor.Answer | str = ui.ask(editor.answer, query, TIME_LIMIT_S)
        except LogscopeError as error:
            found = str(error)
        st.session_state["answer"] = (query, found)
    kept: editor.Answer | str = st.session_state["answer"][1]
    return kept


def ask(query: str) -> None:
    st.session_state.pop("answer", None)
    url.go(query=query or " ", by=None, show=None)


def column(label: str, name: str, columns: list[str], default: str) -> str:
    chosen = url.get(name) if url.get(name) in columns else default
    st.selectbox(label, columns, **url.bound(name, chosen))
    return chosen


def quick_chart(rows: pl.DataFrame, *, is_whole: bool) -> None:
    numbers = [series.name for series in rows if series.dtype.is_numeric()]
    if not numbers or rows.width < 2 or rows.is_empty():
        return
    st.subheader("Quick chart")
    with st.container(horizontal=True):
        x = column("By", "by", rows.columns, rows.columns[0])
        y = column("Show", "show", numbers, next((name for name in numbers if name != x), x))
    pairs = editor.pairs(rows, x, y)
    if pairs.schema["by"] == pl.String:
        markup.show(bars.bars(pairs, "by", "value", y))
    else:
        charts.points(pairs, "by", "value", titles=(x, y))
    if not is_whole:
        st.caption(f"The chart knows only the first {len(rows):,} rows.")


st.title("SQL")
query = url.get("query") or FIRST_QUERY
left, right = st.columns([3, 2])
with right:
    described = ui.ask(editor.comments)
    name = column("Schema", "schema", list(described), "runs")
    with st.container(height=290, border=False):
        columns = tables.table(ui.ask(editor.columns, name), "columns", size=1000)
        markup.show(markup.tag("p", described[name]), columns)
with left:
    example = next((title for title, text in editor.EXAMPLES.items() if text == query), None)
    chosen = url.bound(
        "example", example, lambda title: {"query": editor.EXAMPLES.get(title), "by": None, "show": None}
    )
    st.selectbox("Example", editor.EXAMPLES, index=None, placeholder="Your own query", **chosen)
    with st.form("query", border=False):
        key = url.bound("query", query)["key"]
        st.text_area("Query", key=key, height=200)
        st.form_submit_button("Run query", type="primary", on_click=lambda: ask(st.session_state[key]))

found = answer(query)
if isinstance(found, str):
    ui.refused(found)
    st.stop()
st.caption(" ".join([counted(len(found.rows), "row") + ".", *found.omissions]))
st.dataframe(found.shown, hide_index=True, placeholder="")
whole = found.rows
st.download_button(
    "Download CSV", lambda: to_csv(whole), "result.csv", "text/csv", icon=":material/download:", on_click="ignore"
)
quick_chart(found.shown, is_whole=found.is_whole)
