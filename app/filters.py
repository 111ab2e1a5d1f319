"""The filters that the Overview and Failures share."""

from datetime import date

import streamlit as st

from logscope.answers.pages import fleet
from logscope.app import ui, url
from logscope.errors import LogscopeError
from logscope.families import FAMILY_OF

_PARAMETERS = ("kind", "outcome", "model", "gpu", "from", "to")


def kept() -> dict[str, str]:
    """For a link that takes them along."""
    return {name: url.get(name) for name in _PARAMETERS}


def _day(name: str) -> date | None:
    try:
        return date.fromisoformat(url.get(name)) if url.get(name) else None
    except ValueError:
        raise LogscopeError(f"{name}={url.get(name)} in this link is no date; write it as 2026-03-08") from None


def show() -> fleet.Filters:
    models, gpus = ui.recall(fleet.setups)
    offered = {"Kind": list(FAMILY_OF), "Outcome": list(fleet.OUTCOMES), "Model": models, "GPU": gpus}
    boxes, chosen = st.columns([1, 1, 2, 1.5, 1, 1]), []
    for box, (title, choices) in zip(boxes, offered.items(), strict=False):
        with box:
            chosen.append(url.choice(title, title.lower(), choices))
    for box, name in zip(boxes[-2:], ("from", "to"), strict=True):
        hint, bound = "Runs whose log has no date are left out.", url.bound(name, _day(name))
        box.date_input(name.capitalize(), None, date.min, date.max, help=hint, format="YYYY-MM-DD", **bound)
    kind, outcome, model, gpu = chosen
    first, last = _day("from"), _day("to")
    if first and last and first > last:
        raise LogscopeError(f"From, {first}, is after To, {last}")
    return fleet.Filters(kind, outcome, model, gpu, first, last)
