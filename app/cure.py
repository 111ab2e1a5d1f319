"""On a failed run's page: the search for a cure, each try as it ends, and then the command."""

import json

import streamlit as st

from logscope.answers.pages import one_run
from logscope.app import jobs, markup, replay_results, ui, url
from logscope.app.markup import tag
from logscope.app.replay_form import DEFAULT_BUDGET_S
from logscope.replay.cure import TRIED


@st.fragment(run_every=2)
def tries(job: jobs.Job) -> None:
    ended = (tag("li", line) for line in job.said() if line.startswith(TRIED))
    markup.show(tag("b", "Searching for a cure"), tag("ol", *ended))


def show(run_id: str, name: str) -> None:
    job = jobs.latest()
    is_busy, is_own = bool(job and job.is_running), job and (job.run_id, job.action) == (run_id, "cure")
    if job and is_own and is_busy:
        tries(job)
        return
    results = (json.loads(row) for row in ui.ask(one_run.experiments).filter(run_id=run_id, kind="replay")["result"])
    if job and is_own and not job.has_result:
        jobs.show_failure(job)
    elif result := next((found for found in results if is_own or found.get("tried")), None):
        replay_results.cure(result)
        if result.get("cure"):
            return
    if not ui.is_read_only():
        hint = (
            f"It runs llama.cpp here for up to {DEFAULT_BUDGET_S // 60} minutes, "
            "on a twin if the model's file is not here."
        )
        with st.container(horizontal=True, vertical_alignment="center"):
            if st.button("Search for a cure", type="primary", disabled=is_busy, help=hint):
                jobs.start("cure", run_id, name, DEFAULT_BUDGET_S, [f"--budget={DEFAULT_BUDGET_S}"])
                st.rerun()
            markup.show(markup.link("With your own model or builds", url.to("replay", id=run_id, try_fix=1)))
