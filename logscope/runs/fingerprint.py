"""What makes two errors the same problem."""

import re
from functools import lru_cache

_LONGEST = 300
# A quoted word, or any word with a digit, a path separator or the joints of a name in it.
_VARIABLE = re.compile(r"""'[^' ]*'|"[^" ]*"|[^\s'"(),=:]*(?:[0-9/\\_]|[a-z][-.][a-z])[^\s'"(),=]*""")


@lru_cache(maxsize=1024)
def shape_of(error: str) -> str:
    """An error without its names, paths and numbers."""
    return _VARIABLE.sub("*", error[:_LONGEST])
