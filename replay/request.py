"""What the user asks of a replay."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from logscope.errors import LogscopeError, how_to_install
from logscope.safe_text import http_url
from logscope.tables.define import convert

Progress = Callable[[str], None]
PathLike = str | os.PathLike[str]
LEAST_REPEATS = 5
_SWITCHES = {"on": True, "true": True, "yes": True, "1": True, "off": False, "false": False, "no": False, "0": False}
_WHOLE_NUMBER = re.compile(r"-?(\d+|\d{1,3}([,_]\d{3})+)(\.0)?")
_EXPECTED = {bool: "on or off", int: "a whole number", float: "a number", str: "text"}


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
    repeats: int | None = None  # None for as many as the verdict needs
    budget: float = 300
    settings: Mapping[str, object] | None = None
    try_fix: bool = False
    stage: str | None = None
    model_config: PathLike | None = None
    config: PathLike | None = None
    llama_cpp: PathLike | None = None
    other_builds: Sequence[PathLike] = ()  # for a cure to try
    load: float | None = None  # how many times as densely the logged requests arrive
    fingerprint: str | None = None  # of the failure to bring back, where a run has several

    def __post_init__(self) -> None:
        if self.device not in ("auto", "cpu", "cuda"):
            raise LogscopeError(f"device is auto, cpu or cuda, not {self.device!r}")
        if (self.repeats is not None and self.repeats < 1) or not self.budget > 0:
            raise LogscopeError("repeats and budget must be above 0")
        if self.load is not None and (not 0 < self.load <= 1000 or self.try_fix):
            raise LogscopeError("--load is above 0 and up to 1,000, and does not go with --try-fix")
        if self.endpoint and self.llama_cpp:
            raise LogscopeError("give --endpoint for a running server or --llama-cpp for programs, not both")
        if self.endpoint and not ((url := http_url(self.endpoint)) and not url.username):
            raise LogscopeError("--endpoint is a URL such as http://127.0.0.1:8080; a key goes in $LOGSCOPE_API_KEY")

    @property
    def model_name(self) -> str | None:
        return os.fspath(self.model) if self.model else None

    def changes(self, kinds: Mapping[str, type], option: str = "--set") -> dict[str, Any]:
        """The values of `settings`, typed. `option` names them in an error."""
        changed = {}
        for key, value in (self.settings or {}).items():
            if key not in kinds:
                raise LogscopeError(f"{option} {key}: no such setting for this run; there are {', '.join(kinds)}")
            changed[key] = _setting(str(value), kinds[key])
            if changed[key] is None or (kinds[key] is int and not -1 <= changed[key] < 2**31):
                expected = _EXPECTED[kinds[key]]
                raise LogscopeError(f"{option} {key}: {value!r} is not a usable value; it takes {expected}")
        return changed


def _setting(text: str, kind: type) -> Any:
    """A comma in a whole number groups thousands, whereas in a log it may be a decimal point."""
    if kind is bool:
        return _SWITCHES.get(text.strip().lower())
    if kind is int:
        return int(re.sub(r"[,_]|\.0$", "", text)) if _WHOLE_NUMBER.fullmatch(text.strip()) else None
    return convert(text, kind)


def require(*modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise LogscopeError(f"replay needs {', '.join(missing)}; {how_to_install('replay')}")
