"""A guarded SQL editor, with the schema beside it."""

import polars as pl
import streamlit as st

from logscope.answers.pages.editor import EXAMPLES, columns, comments
from logscope.app import charts, ui
from logscope.errors import LogscopeError
from logscope.runs.findings import counted
from logscope.safe_text import to_csv

MOST_ROWS = 10_000
MOST_BARS = 30
TIME_LIMIT_S = 20

st.title("SQL")
editor, schema = st.columns([3, 2])
with schema:
    described = ui.ask(comments)
    name = st.selectbox("Schema", described, index=list(described).index("runs"))
    ui.text(described[name])
    ui.table(ui.ask(columns, name), height=250)
with editor:
    example = st.selectbox("Example", EXAMPLES)
    with st.form("query", border=False):
        query = st.text_area("Query", EXAMPLES[example], height=220)
        st.form_submit_button("Run query", type="primary")

try:
    result = ui.database().sql(query, limit=MOST_ROWS + 1, timeout_s=TIME_LIMIT_S)
except LogscopeError as error:
    ui.refused(error)
    st.stop()
is_cut = len(result) > MOST_ROWS
st.caption(f"The first {MOST_ROWS:,} rows; `logscope sql` gives all." if is_cut else counted(len(result), "row"))
result = result.head(MOST_ROWS)
st.dataframe(result, hide_index=True, placeholder="")
st.download_button(
    "Download CSV", to_csv(result), "result.csv", "text/csv", icon=":material/download:", on_click="ignore"
)

numbers = [column.name for column in result if column.dtype.is_numeric()]
plain = [
    column.name for column in result if not column.dtype.is_nested() and column.dtype not in (pl.Binary, pl.Duration)
]
if numbers and len(plain) > 1 and len(result):
    st.subheader("Quick chart")
    left, right = st.columns(2)
    x = left.selectbox("By", plain)
    y = right.selectbox("Show", numbers, index=int(numbers[0] == x and len(numbers) > 1))
    pairs = result.select(by=pl.nth(result.columns.index(x)), value=pl.nth(result.columns.index(y)).cast(pl.Float64))
    if x in numbers:
        chart = charts.points(pairs.cast(pl.Float64).head(5000), "by", "value")
        charts.show(chart.encode(x=chart.encoding.x.title(x), y=chart.encoding.y.title(y)))
    else:
        charts.show(charts.bars(pairs.with_columns(pl.col("by").cast(pl.String)).head(MOST_BARS), "by", "value", y))
