"""Drop files or paste text, and see what became of each."""

import hashlib
from collections import Counter

import polars as pl
import streamlit as st

from logscope.answers.pages import added
from logscope.answers.pages.added import Added
from logscope.app import markup, tables, ui, url

FOLDER = "<upload>/"


def store(logs: list[tuple[str, bytes]]) -> list[Added]:
    from logscope.ingest import local  # late, since only this needs the parser
    from logscope.sources.files import File

    earlier = ui.ask(added.source_ids)
    files = [File(f"{FOLDER}{name}", named=True, size=len(data), data=data) for name, data in logs]
    loader = local.ingest(ui.database().path, files, "polars", lambda *_: None)
    rows = ui.ask(added.of_sources, loader.source_ids, earlier)
    rows += [Added(error, "refused") for error in loader.summary.errors]  # each message begins with its file
    rows += [Added(label, "refused", "a binary file, not a log") for label in loader.skipped]
    silent = [file.label for file in files if not any(row.file.startswith(file.label) for row in rows)]
    rows += [Added(label, "no run", "It holds no file.") for label in silent]
    return sorted(rows, key=lambda row: (row.result != "refused", row.result != "no run", row.outcome != "failed"))


def show(rows: list[Added]) -> None:
    counts = Counter(row.result for row in rows)
    cells: tables.Cells = {
        "file": lambda row: row["file"].removeprefix(FOLDER),
        "result": lambda row: markup.badge(row["result"]),
        "run": lambda row: row["run_id"] and markup.link(row["run"], url.of_run(row["run_id"])),
        "outcome": lambda row: row["outcome"] and markup.outcome(row["outcome"], row["status"]),
    }
    st.subheader("What became of each")
    markup.show(
        markup.tag("p", ", ".join(f"{count:,} {result}" for result, count in counts.items()), reveal=id(rows)),
        tables.table(pl.DataFrame(rows, infer_schema_length=None), "added", [*cells, "why"], cells),
    )


st.title("Add logs")
if ui.is_read_only():
    ui.explain_read_only("add logs")
    st.stop()
st.caption(
    "Logs of submission pipelines and inference engines, bench and logits files; also compressed or in archives."
)
with st.form("add", border=False, clear_on_submit=True):
    uploads = st.file_uploader("Drop files", accept_multiple_files=True)
    pasted = st.text_area("Or paste a log", height=200)
    is_sent = st.form_submit_button("Explain", type="primary")

if is_sent:
    logs = [(upload.name, upload.getvalue()) for upload in uploads or ()]
    if pasted.strip():
        # A paste seldom ends in a newline, and its last line is whole all the same.
        data = pasted.rstrip("\n").encode("utf-8", "replace") + b"\n"
        logs.append((f"pasted-{hashlib.sha256(data).hexdigest()[:6]}.log", data))
    if not logs:
        st.warning("Drop a file or paste a log first.")
    rows = st.session_state["added"] = store(logs) if logs else []
    if len(rows) == 1 and rows[0].run_id and not rows[0].why:
        markup.go_on("Open its explanation", url.of_run(rows[0].run_id))
        st.stop()
if st.session_state.get("added"):
    show(st.session_state["added"])
