"""Store dropped files and pasted text, and say what became of each."""

import hashlib
import threading
from collections import Counter
from dataclasses import dataclass, field

import polars as pl
import streamlit as st

from logscope.answers.pages import added
from logscope.answers.pages.added import Added
from logscope.app import markup, tables, ui, url
from logscope.sources.files import File
from logscope.sources.rotation import live_name

FOLDER = "<upload>/"


@dataclass
class Batch:
    """The last logs that were sent. A second click starts the page again while the first is still storing them."""

    rows: list[Added] = field(default_factory=list)
    is_new: bool = False  # what became of them has not been shown yet
    lock: threading.Lock = field(default_factory=threading.Lock)


def latest() -> Batch:
    batch: Batch = st.session_state.setdefault("added", Batch())
    return batch


def _is_about(row: Added, label: str) -> bool:
    """The file itself, one of its members, or an error that begins with its name."""
    return row.file == label or row.file.startswith((f"{label}!", f"{label}:"))


def store(logs: list[tuple[str, bytes]]) -> list[Added]:
    from logscope.ingest import local  # late, since only this needs the parser

    earlier = ui.ask(added.source_ids)
    files = [File(f"{FOLDER}{name}", named=True, size=len(data), data=data) for name, data in dict.fromkeys(logs)]
    loader = local.ingest(ui.database().path, files, "polars", lambda *_: None)
    rows = ui.ask(added.of_sources, loader.source_ids, earlier)
    rows += [Added(error, "refused") for error in loader.summary.errors]  # each message begins with its file
    rows += [Added(label, "refused", "a binary file, not a log") for label in loader.skipped]
    silent = [file.label for file in files if not any(_is_about(row, file.label) for row in rows)]
    stored_as = {live_name(row.file): row.file.removeprefix(FOLDER) for row in rows}
    for label in silent:
        whole = stored_as.get(live_name(label))
        why = f"It was rotated from {whole}, and they are read as one log." if whole else "It holds no file."
        rows.append(Added(label, "joined" if whole else "no run", why))
    return sorted(rows, key=lambda row: (row.result != "refused", row.result != "no run", row.outcome != "failed"))


def _results(rows: list[Added]) -> None:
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


def _form() -> list[tuple[str, bytes]] | None:
    """None unless it has just been sent."""
    st.caption(
        "Logs of submission pipelines and inference engines, bench and logits files; also compressed or in archives."
    )
    with st.form("add", border=False, clear_on_submit=True):
        uploads = st.file_uploader("Drop files", accept_multiple_files=True)
        pasted = st.text_area("Or paste a log", height=200)
        if not st.form_submit_button("Explain", type="primary"):
            return None
    logs = [(upload.name, upload.getvalue()) for upload in uploads or ()]
    if pasted.strip():
        # A paste seldom ends in a newline, and its last line is whole all the same.
        data = pasted.rstrip("\n").encode("utf-8", "replace") + b"\n"
        logs.append((f"pasted-{hashlib.sha256(data).hexdigest()[:6]}.log", data))
    return logs


def show(*, is_own_page: bool) -> None:
    """It also stands in for the Overview of an empty database."""
    st.title("Add logs")
    if ui.is_read_only():
        ui.explain_read_only("add logs")
        return
    batch, logs = latest(), _form()
    with batch.lock:
        if logs:
            batch.rows, batch.is_new = [], True
            batch.rows = store(logs)
    rows = batch.rows
    if batch.is_new and len(rows) == 1 and rows[0].run_id and not rows[0].why:
        markup.go_on("Open its explanation", url.of_run(rows[0].run_id))
    elif batch.is_new and not is_own_page:
        markup.go_on("See what became of each", url.to("add"))
    elif rows:
        _results(rows)
    elif logs is not None:
        st.warning("Drop a file or paste a log first.")
    batch.is_new = False
