"""What the user asks of a replay."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from logscope.errors import LogscopeError
from logscope.tables.define import convert

Progress = Callable[[str], None]
PathLike = str | os.PathLike[str]


class NotReplayable(Exception):
    """Not a mistake: it becomes a stored result, with this as its reason."""

    def __init__(self, reason: str, stages: list[str] | None = None) -> None:
        super().__init__(reason)
        self.stages = stages


@dataclass(frozen=True)
class Request:
    model: PathLike | None = None
    endpoint: str | None = None
    device: str = "auto"
    repeats: int = 5
    budget: float = 300
    settings: Mapping[str, object] | None = None
    try_fix: bool = False
    stage: str | None = None
    model_config: PathLike | None = None
    config: PathLike | None = None
    llama_cpp: PathLike | None = None

    def __post_init__(self) -> None:
        if self.device not in ("auto", "cpu", "cuda"):
            raise LogscopeError(f"device is auto, cpu or cuda, not {self.device!r}")
        if self.repeats < 1 or not self.budget > 0:
            raise LogscopeError("repeats and budget must be above 0")
        if self.endpoint:
            try:
                url = urlsplit(self.endpoint)
                is_usable = url.scheme in ("http", "https") and url.hostname and url.port != 0 and not url.username
            except ValueError:
                is_usable = False
            if not is_usable:
                raise LogscopeError(
                    "--endpoint is a URL such as http://127.0.0.1:8080; a key goes in $LOGSCOPE_API_KEY"
                )

    def changes(self, kinds: Mapping[str, type]) -> dict[str, Any]:
        """The `--set` values, typed."""
        changed = {}
        for key, value in (self.settings or {}).items():
            if key not in kinds:
                raise LogscopeError(f"--set {key}: no such setting for this run; there are {', '.join(kinds)}")
            changed[key] = convert(value, kinds[key])
            if changed[key] is None or (kinds[key] is int and not -1 <= changed[key] < 2**31):
                raise LogscopeError(f"--set {key}: {value!r} is not a usable {kinds[key].__name__}")
        return changed


def require(*modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise LogscopeError(f'replay needs {", ".join(missing)}; in the checkout, run: pip install ".[replay]"')
