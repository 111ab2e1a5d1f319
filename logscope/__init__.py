"""Parse, explain and replay the logs of language-model pipelines and llama.cpp.

Public: `open`, the methods of what it returns, and `LogscopeError`. Every submodule is private.
"""

import os
from typing import TYPE_CHECKING

from logscope.errors import LogscopeError

if TYPE_CHECKING:
    from logscope.api import Database

__version__ = "0.1.0"
__all__ = ["LogscopeError", "__version__", "open"]


def open(db: str | os.PathLike[str] | None = None) -> "Database":
    """A database file or a Parquet folder; by default $LOGSCOPE_DB, then ./logscope.duckdb.

    ":memory:" is an empty database that is gone when the object is, or at the end of its `with` block.
    """
    from logscope.api import Database  # late, so that `logscope --help` does not wait for Polars

    return Database(_path_of(db), is_named=bool(db or os.environ.get("LOGSCOPE_DB")))


def _path_of(db: str | os.PathLike[str] | None) -> str:
    return os.fspath(db or os.environ.get("LOGSCOPE_DB") or "logscope.duckdb")
