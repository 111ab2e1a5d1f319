"""The names that rotation gives a log: s.log.1, s.log.2.gz, s.log-20261225, s.log.2026-12-25."""

import os
import re
from typing import NamedTuple

# Also read by DuckDB, to find the stored sources of a name.
SUFFIX = r"(\.[0-9]{1,3}|[-._](20[0-9]{2}-?[01][0-9]-?[0-3][0-9][-_T0-9]*))?(\.(gz|zst|xz|bz2))?$"
_SUFFIX = re.compile(SUFFIX)
_LAST_CHARACTERS = tuple("0123456789zt")


class Age(NamedTuple):
    """Sorts the oldest first, and the file that is being written last."""

    is_live: bool
    date: str
    minus_number: int


def live_name(path: str) -> str:
    return _SUFFIX.sub("", path, count=1) if path.endswith(_LAST_CHARACTERS) else path


def age(path: str) -> Age:
    found = _SUFFIX.search(path)
    assert found
    number = int(found[1][1:]) if found[1] and not found[2] else 0
    return Age(is_live=not found[1], date=found[2] or "", minus_number=-number)


def are_neighbours(older: str, newer: str) -> bool:
    """False where their numbers show that a file between them is missing."""
    return age(newer).minus_number - age(older).minus_number <= 1


def siblings(live: str) -> list[str]:
    folder = os.path.dirname(live)
    paths = (os.path.join(folder, name) for name in os.listdir(folder) if name.startswith(os.path.basename(live)))
    return [path for path in paths if live_name(path) == live and os.path.isfile(path)]
