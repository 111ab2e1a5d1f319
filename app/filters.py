"""The filters that the Overview and Failures share."""

from datetime import date, timedelta

import streamlit as st

from logscope.answers.pages import fleet
from logscope.app import ui, url
from logscope.errors import LogscopeError
from logscope.families import FAMILY_OF

PARAMETERS = ("kind", "outcome", "model", "gpu", "from", "to")
_PRESETS = {"Newest day": 1, "Newest 7 days": 7, "Newest 30 days": 30}


def kept() -> dict[str, str]:
    """For a link that takes them along."""
    return {name: url.get(name) for name in PARAMETERS}


def _day(name: str) -> date | None:
    try:
        return date.fromisoformat(url.get(name)) if url.get(name) else None
    except ValueError:
        raise LogscopeError(f"{name.capitalize()}: {url.get(name)} is no date; write it as 2026-03-08") from None


def _presets() -> None:
    """They end with the newest run's day, since logs are often read long after they were written."""
    newest = ui.recall(fleet.newest_day)
    starts = {name: str(newest - timedelta(days=days - 1)) for name, days in _PRESETS.items()} if newest else {}
    chosen = next((name for name, start in starts.items() if (start, "") == (url.get("from"), url.get("to"))), None)
    options = url.bound("dates", chosen, lambda name: {"from": starts.get(name), "to": None})
    st.selectbox(
        "Dates", starts, index=None, placeholder="As typed" if url.get("from") or url.get("to") else "All", **options
    )


def _typed_day(name: str) -> None:
    """Streamlit's own date field ignores Enter."""
    hint = "In UTC. Runs whose log has no date are left out."
    url.text_input(name.capitalize(), name, lambda text: {name: text.strip()}, placeholder="YYYY-MM-DD", help=hint)


def show() -> fleet.Filters:
    models, gpus = ui.recall(fleet.setups)
    offered = {"Kind": list(FAMILY_OF), "Outcome": list(fleet.OUTCOMES), "Model": models, "GPU": gpus}
    boxes, chosen = st.columns([1.1, 1.2, 1.8, 1.6, 1.4, 1, 1]), []
    for box, (title, choices) in zip(boxes, offered.items(), strict=False):
        with box:
            chosen.append(url.choice(title, title.lower(), choices))
    with boxes[-3]:
        _presets()
    for box, name in zip(boxes[-2:], ("from", "to"), strict=True):
        with box:
            _typed_day(name)
    kind, outcome, model, gpu = chosen
    first, last = _day("from"), _day("to")
    if first and last and first > last:
        raise LogscopeError(f"From, {first}, is after To, {last}")
    return fleet.Filters(kind, outcome, model, gpu, first, last)
