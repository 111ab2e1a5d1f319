"""The Replay page's form. Its values are in the URL, and each field is an option of its command."""

import os
from typing import Any

import streamlit as st

from logscope.app import url
from logscope.errors import LogscopeError
from logscope.replay import bisection, tune
from logscope.replay.llamacpp.settings import SETTINGS
from logscope.replay.request import Request

DEFAULT_BUDGET_S = 300
# Each text field's label and hint, by the name of its option.
_TEXTS = {
    "model": ("Model", "GGUF file, folder or hub id; empty for a twin"),
    "llama_cpp": ("Engine", "A folder of llama.cpp programs, and others for a cure to try; may be empty"),
    "builds": ("Or conda-forge's builds", "FIRST..LAST, such as 6999..9222; those that are tried get installed"),
    "endpoint": ("Endpoint", "URL of your own server"),
    "model_config": ("Model config", "A config.json to build the twin from"),
    "config": ("Stage commands", "A logscope.toml that binds stages to commands"),
    "set": ("Settings", "KEY=VALUE, with spaces between settings"),
    "try": ("Settings to try", "n_threads=1,2,4 flash_attn=on,off; empty for the usual ones"),
}
_FIELDS = {
    ("replay", "llamacpp"): ("model", "llama_cpp", "endpoint", "set"),
    ("replay", "pipeline"): ("model", "endpoint", "model_config", "config", "set"),
    ("replay", "logits"): ("model",),
    ("tune", "llamacpp"): ("model", "llama_cpp", "try", "set"),
    ("bisect", "llamacpp"): ("llama_cpp", "builds", "model", "set"),
}
_ENGINES_HINTS = {
    "tune": "Folders of llama.cpp builds to race, with commas between",
    "bisect": "Folders of llama.cpp builds, the oldest first, with commas between",
}
_ACTIONS = {"replay": "Replay the logged work", "tune": "Tune its settings", "bisect": "Find the build that changed it"}
_PLACES = ("model", "llama_cpp", "endpoint", "model_config", "config")
# What stays in the URL when another run is picked.
KEPT = (*_PLACES, "action", "builds", "device", "repeats", "budget", "try_fix")


def _typed() -> set[tuple[str, str]]:
    """The values that were entered or accepted in this visit."""
    typed: set[tuple[str, str]] = st.session_state.setdefault("typed", set())
    return typed


def _text(name: str, action: str) -> str:
    def entered(value: str) -> dict[str, str]:
        _typed().add((name, value.strip()))
        return {name: value.strip()}

    label, hint = _TEXTS[name]
    if name == "llama_cpp" and action in _ENGINES_HINTS:
        label, hint = "Engines", _ENGINES_HINTS[action]
    return url.text_input(f"{label} (`--{name.replace('_', '-')}`)", name, entered, placeholder=hint)


def action(kind: str) -> str:
    if ("tune", kind) not in _FIELDS:
        return "replay"
    chosen = url.get("action") if url.get("action") in _ACTIONS else "replay"
    options = url.bound("action", chosen)
    st.radio(
        "Action", _ACTIONS, format_func=_ACTIONS.__getitem__, horizontal=True, label_visibility="collapsed", **options
    )
    return chosen


def show(action: str, kind: str, *, has_requests: bool) -> dict[str, Any]:
    """The options that are set, by name."""
    values: dict[str, Any] = {}
    fields = _FIELDS.get((action, kind), ("endpoint", "model"))
    across = 2 if len(fields) % 2 == 0 else 3
    for first in range(0, len(fields), across):
        for box, name in zip(st.columns(across), fields[first : first + across], strict=False):
            with box:
                values[name] = _text(name, action)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        values["budget"] = url.number("budget", DEFAULT_BUDGET_S, 5, 36000)
        st.number_input("Budget (s)", 5, 36000, width=160, **url.bound("budget", values["budget"]))
        if action == "replay":
            values["repeats"] = url.number("repeats", 0, 0, 1000) or None
            repeats = url.bound("repeats", values["repeats"])
            st.number_input("Repeats", 1, 1000, None, placeholder="As needed", width=160, **repeats)
            with st.container(width=160):
                values["device"] = url.choice("Device", "device", ("cpu", "cuda"), "As logged")
        if kind == "llamacpp" and action != "bisect" and has_requests:
            values["load"] = url.number("load", 0, 0, 1000) or None
            hint, load = "Send the requests this many times as densely.", url.bound("load", values["load"])
            st.number_input("Load (×)", 1, 1000, None, placeholder="As logged", width=160, help=hint, **load)
        if (action, kind) == ("replay", "llamacpp"):
            values["try_fix"] = url.switch("Search for a cure", "try_fix")
    return {name: value for name, value in values.items() if value}


def is_accepted(values: dict[str, Any]) -> bool:
    """Planning reads files and starts programs, so a place that came from a link waits for a click."""
    places = {(name, values[name]) for name in _PLACES if name in values}
    if places <= _typed():
        return True
    st.info("The files or addresses above came with this link. Check them before they are used.")
    st.button("Use them and make the plan", on_click=lambda: _typed().update(places))
    return False


def _repeated(name: str, value: Any) -> list[Any]:
    if name in ("set", "try"):
        return str(value).split()
    if name not in _PLACES:
        return [value]
    return [os.path.expanduser(place.strip()) for place in (value.split(",") if name == "llama_cpp" else [value])]


def flags(values: dict[str, Any]) -> list[str]:
    return [
        f"--{name.replace('_', '-')}" + ("" if one is True else f"={one}")
        for name, value in values.items()
        for one in _repeated(name, value)
    ]


def plan_options(action: str, values: dict[str, Any]) -> dict[str, Any]:
    """For `plan`, once the rest is checked. A tuning starts from the replay that its first engine would make."""
    given = {name: _repeated(name, value) for name, value in values.items()}
    if wrong := [word for word in given.get("set", ()) if "=" not in word]:
        raise LogscopeError(f"{wrong[0]}: write a setting as KEY=VALUE, with spaces between settings")
    settings, folders = dict(word.split("=", 1) for word in given.get("set", ())), given.get("llama_cpp", [])
    if action == "tune":
        tune.combinations(Request(), tune.values_to_try(given.get("try", ())), folders[1:])
    if action == "bisect":
        bisection.check_builds(folders, values.get("builds"))
        Request(settings=settings).changes(SETTINGS)
    options = {name: own[0] for name, own in given.items() if name not in ("set", "try")} | {"settings": settings}
    return options | {"llama_cpp": folders} if action == "replay" else options
