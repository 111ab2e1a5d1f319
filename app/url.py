"""The URL holds all that a page shows. A step is one write to it, so that one Back undoes one step.

Nothing here writes to the URL unless the user acts. Streamlit's own `bind` is not used, since it leaves no history.
"""

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import urlencode

import streamlit as st

Changes = Mapping[str, object]
_PAGING = "page"  # the end of each parameter that holds a list's page


def get(name: str, default: str = "") -> str:
    return _current().get(name, default)


def number(name: str, default: int, least: int, most: int) -> int:
    given = get(name)
    return min(max(int(given) if given.isdecimal() and len(given) < 12 else default, least), most)


def imply(**parameters: str) -> None:
    """What the page shows though its URL does not say so. It is written with the user's next step."""
    st.session_state["implied"] = parameters


def begin(page: str) -> None:
    """Keep the implied parameters until the URL changes, so that new data does not swap the run being read."""
    address = (page, st.query_params.to_dict())
    if st.session_state.get("address") != address:
        imply()
    st.session_state["address"] = address


def _current() -> dict[str, str]:
    return {**st.session_state.get("implied", {}), **st.query_params.to_dict()}


def _written(parameters: Changes) -> dict[str, str]:
    return {name: str(value) for name, value in parameters.items() if value is not None and value != ""}


def to(page: str, **parameters: object) -> str:
    """The address of another page; "" is the Overview."""
    return f"./{page}?{urlencode(_written(parameters))}".removesuffix("?")


def here(**changes: object) -> str:
    """This page's address, with some parameters changed; None removes one."""
    return f"?{urlencode(_written(_current() | changes))}"


def of_run(run_id: str, line: int | None = None) -> str:
    return to("run", id=run_id, line=line)


def of_line(line: int) -> str:
    """On the Run page: this line among its neighbours, whatever is searched for."""
    return here(line=line, search=None, page=None)


def go(**changes: object) -> None:
    """For a widget's callback. Lists go back to their first page."""
    kept = {name: value for name, value in _current().items() if not name.endswith(_PAGING)}
    st.query_params.from_dict(_written(kept | changes))


def bound(
    name: str, value: object, changes: Callable[[Any], Changes] | None = None, among: Mapping[Any, str] | None = None
) -> dict[str, Any]:
    """The options that make a widget show `value`, and write what the user makes of it to the parameter `name`.

    A browser sends the values of all its widgets with every refresh, and a list's choice as its caption, which `among`
    gives. A changed value or caption would make the browser's old one look like the user's act. So the widget is never
    changed: a new one, with another key, takes its place.
    """
    state, caption = st.session_state, among.get(value) if among else None
    key, old_caption = state.get(f"widget_{name}", (None, None))
    if not key or key not in state or state[key] != value or caption != old_caption:
        key = f"url_{name}_{uuid.uuid4().hex}"
        state[key] = value
    state[f"widget_{name}"] = (key, caption)

    def on_change() -> None:
        if state[f"widget_{name}"][0] != key:  # the browser still sends a replaced widget until the page is complete
            return
        new = state[key]
        if among is None or new is None or new in among:
            go(**(changes(new) if changes else {name: new}))

    return {"key": key, "on_change": on_change}


def text_input(label: str, name: str, changes: Callable[[str], Changes] | None = None, **options: Any) -> str:
    st.text_input(label, **bound(name, get(name), changes), **options)
    return get(name)


def choice(label: str, name: str, choices: Sequence[str], placeholder: str = "All") -> str | None:
    """A value that only the URL has is shown as chosen, so that the page never answers another question."""
    value = get(name) or None
    offered = choices if value is None or value in choices else [value, *choices]
    st.selectbox(label, offered, index=None, placeholder=placeholder, **bound(name, value))
    return value


def switch(label: str, name: str) -> bool:
    """It leaves lists on their pages."""
    pages = {key: value for key, value in st.query_params.items() if key.endswith(_PAGING)}
    st.toggle(label, **bound(name, get(name) == "1", lambda is_on: pages | {name: "1" if is_on else None}))
    return get(name) == "1"
