"""Keep text from a log inert wherever it is shown, and check the addresses that a user gives."""

import ipaddress
import re
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, urlsplit

if TYPE_CHECKING:
    import polars as pl

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_FORMULA = r"^[ ]*[=+@\t\r]|^[ ]*-"


def printable(text: str) -> str:
    """Colours are dropped; other control characters are spelled out."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], _COLOUR.sub("", text))


def fenced(text: str) -> str:
    """A code block whose fence is longer than any in the text."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{printable(text)}\n{fence}"


def http_url(text: str) -> SplitResult | None:
    with suppress(ValueError):
        if (url := urlsplit(text)).scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    return None


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def to_csv(frame: "pl.DataFrame") -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Lists become JSON."""
    import polars as pl  # late, so that `logscope --help` does not wait for it

    columns = []
    for column in frame:
        if column.dtype.is_nested():
            encoded = column.to_frame("v").select(pl.struct("v").struct.json_encode().str.slice(5).str.head(-1))
            column = encoded.to_series().alias(column.name).set(column.is_null(), None)
        elif column.dtype in (pl.Binary, pl.Duration):
            column = column.map_elements(str, pl.String)
        elif column.dtype == pl.String or isinstance(column.dtype, pl.Categorical | pl.Enum):
            column = column.cast(pl.String).str.replace(_FORMULA, "'$0")
        columns.append(column.alias(re.sub(_FORMULA, r"'\g<0>", column.name)))
    return printable(pl.DataFrame(columns).write_csv())
