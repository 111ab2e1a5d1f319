"""Drop files or paste text, and land on the explanation."""

import streamlit as st

from logscope.answers.pages import one_run
from logscope.app import ui
from logscope.errors import LogscopeError

st.title("Add logs")
if ui.is_read_only():
    st.info("This dashboard is read-only. Add logs with `logscope ingest` on its machine.")
    st.stop()
st.caption(
    "Submission pipelines, llama.cpp and its servers, Ollama, llama-bench and logits files; also as .gz, .zst, "
    ".zip or .tar.gz."
)
with st.form("add", border=False):
    uploads = st.file_uploader("Drop files", accept_multiple_files=True)
    pasted = st.text_area("Or paste a log", height=240)
    is_sent = st.form_submit_button("Explain", type="primary")

if is_sent:
    logs = [(upload.name, upload.getvalue()) for upload in uploads or ()]
    # A paste seldom ends in a newline, and its last line is whole all the same.
    logs += [("pasted.log", pasted.rstrip("\n").encode("utf-8", "replace") + b"\n")] if pasted.strip() else []
    run_ids, problems = [], []
    for name, data in logs:
        try:
            found = ui.database().ingest_bytes(name, data)
            run_ids += found
            if not found:
                problems.append(f"{name}: stored, but no grammar finds a run in it")
        except LogscopeError as error:
            problems.append(str(error))
    if not logs:
        st.warning("Drop a file or paste a log first.")
    if problems:
        ui.refused(LogscopeError("\n".join(problems)))
    if run_ids:
        first = ui.ask(one_run.first_to_show, run_ids)
        ui.link_to_run("Open the explanation of the others", first) if problems else ui.open_run(first)
