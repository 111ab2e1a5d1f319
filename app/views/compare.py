"""Two runs, the settings that differ first."""

from dataclasses import asdict

import polars as pl
import streamlit as st

from logscope.answers.compare import Setting, interval
from logscope.answers.parts import Text
from logscope.app import bars, markup, picker, tables, ui, url
from logscope.app.markup import Html, link
from logscope.diagnose.findings import counted
from logscope.errors import LogscopeError
from logscope.runs.comparison import Change

VERDICTS = {"slower": "B is slower", "faster": "B is faster", "no_change": "no change", "inconclusive": "inconclusive"}


def setting_table(settings: list[Setting], name: str) -> Html:
    frame = pl.DataFrame(
        [(s.name, s.a, s.b) for s in settings], dict.fromkeys(("setting", "a", "b"), pl.String), orient="row"
    )
    return tables.table(frame.fill_null("(not logged)"), name)


def timings(changes: list[Change]) -> None:
    frame = pl.DataFrame([asdict(change) for change in changes], infer_schema_length=None)
    captions = [f"{change.percent:+,.1f}%, {VERDICTS[change.verdict]}" for change in changes]
    drawn = frame.select("name", "low", "high", value="percent", state="verdict", caption=pl.Series(captions))
    cells: tables.Cells = {
        "time of B (%)": lambda row: f"{row['percent']:+,.1f}",
        "95% interval": lambda row: interval(row["low"], row["high"]) or "no repeats",
        "verdict": lambda row: markup.badge(row["verdict"], VERDICTS[row["verdict"]]),
    }
    markup.show(
        bars.intervals(drawn, "Time of B against A (%): to the right of the dashed line, B is slower", 0),
        tables.table(frame, "timings", ["name", "a", "b", "unit", *cells, "note"], cells),
    )


st.title("Compare")
ui.needs_runs()
a = picker.pick_run("run A", "a", like=url.get("b"), keep=("b", "find_b"), required=False)
b = picker.pick_run("run B", "b", like=a, keep=("a", "find_a"), required=False)
if not (a and b):
    st.info("Choose two runs. A is the one to measure against, and the page says whether B is slower or faster.")
    st.stop()
markup.show(
    markup.row(link("Open A", url.of_run(a)), link("Open B", url.of_run(b)), link("Swap", url.to("compare", a=b, b=a)))
)
try:
    comparison = ui.database().compare(a, b)
except LogscopeError as error:
    st.info("These two cannot be compared.")
    ui.text(error)
    st.stop()

causes = (Text(cause, f"Root cause of {letter}") for letter, cause in comparison.root_causes.items())
outcomes = markup.row("A", markup.badge(comparison.a.outcome), "B", markup.badge(comparison.b.outcome))
markup.show(outcomes, markup.laid_out(causes))
st.subheader("Settings that differ")
differing = [setting for setting in comparison.settings if None not in (setting.a, setting.b)]
markup.show(
    setting_table(differing, "settings") if differing else markup.aside("No setting that both logs give differs.")
)
if unknown := [setting for setting in comparison.settings if setting not in differing]:
    with st.expander(f"{counted(len(unknown), 'setting')} that only one log gives, and that may not differ"):
        markup.show(setting_table(unknown, "unknown"))

st.subheader("Timings")
timings(comparison.changes) if comparison.changes else ui.text("No timing is in both logs.")
for letter, names in (("A", comparison.only_in_a), ("B", comparison.only_in_b)):
    if names:
        ui.text(f"Only in {letter}: {'; '.join(names)}")
for remark in comparison.remarks:
    ui.text(remark)
