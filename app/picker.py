"""The one way to choose a run."""

from collections.abc import Mapping

import streamlit as st

from logscope.answers.pages import one_run
from logscope.app import markup, ui, url
from logscope.safe_text import printable


def pick_run(
    title: str,
    parameter: str,
    *,
    like: str = "",
    keep: tuple[str, ...] = (),
    required: bool = True,
    to_replay: bool = False,
) -> str:
    """The id in the URL; without one, the first run if one is `required`, else "". An unknown id ends the page.

    Runs that resemble `like` come first. Choosing another run clears the URL but for the parameters in `keep`.
    """
    search_name, wanted = f"find_{parameter}", url.get(parameter)
    words = url.get(search_name)
    captions, total = ui.ask(one_run.choices, words, like, to_replay=to_replay)
    first = next(iter(captions), "") if required else ""
    run_id = wanted or first
    if required:
        url.imply(**{parameter: run_id})
    listed = len(captions)
    if run_id not in captions:
        captions = ui.ask(one_run.caption, run_id) | captions

    def chosen(new_id: str | None, new_words: str) -> Mapping[str, object]:
        cleared = {name: None for name in st.query_params if name not in keep and new_id != run_id}
        return cleared | {parameter: new_id, search_name: new_words}

    def searched(new_words: str) -> Mapping[str, object]:
        found, _ = ui.ask(one_run.choices, new_words, like, to_replay=to_replay)
        return chosen(next(iter(found)) if found and new_words.strip() and run_id not in found else run_id, new_words)

    search, choice, count = st.columns([3, 7, 2] if listed < total else [3, 9, 0.01], vertical_alignment="center")
    with search:
        hint = f"Find {title}: words of its name, model, path or id"
        url.text_input(f"Find {title}", search_name, searched, placeholder=hint, label_visibility="collapsed")
    choice.selectbox(
        title[:1].upper() + title[1:],
        captions,
        index=None,
        format_func=lambda key: printable(captions[key] if required else f"{parameter.upper()}:  {captions[key]}"),
        placeholder=f"Choose {title}",
        label_visibility="collapsed",
        **url.bound(parameter, run_id if run_id in captions else None, lambda new_id: chosen(new_id, words), captions),
    )
    if not total:
        st.warning("No run matches these words.")
    elif listed < total:
        with count:
            markup.show(markup.aside(f"{listed:,} of {total:,} runs are listed; Find reaches all."))
    if run_id and run_id not in captions:
        st.error("The run in this link is not in the database.", icon=":material/error:")
        st.stop()
    if required and not run_id:
        st.stop()
    return run_id
