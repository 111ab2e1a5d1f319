"""Open the database file briefly and safely: it has one writer or many readers, never both."""

import logging
import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from logscope.cache import kept
from logscope.errors import StoreError
from logscope.store import migration, schema
from logscope.store.lock import QUIET_WAIT_S

LOCK_WAIT_S = 300
STORAGE_VERSION = "v1.4.0"
CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_WRITER_CONFIG: dict[str, Any] = {
    "storage_compatibility_version": STORAGE_VERSION,
    # Small buffers keep a transaction over gigabytes flowing to disk.
    "memory_limit": "512MB",
    "write_buffer_row_group_count": 1,
    # Parsing has the other cores, and each of these spares DuckDB work that gains nothing here.
    "threads": 1,
    "checkpoint_threshold": "256MB",
    "disabled_compression_methods": "fsst,alprd,roaring",
}


@contextmanager
def failures_named(path: str) -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError) as error:
        cause = getattr(error, "strerror", None) or str(error).strip().splitlines()[0]
        raise StoreError(f"{path}: {cause}") from error


def exists(path: str) -> bool:
    return os.path.exists(path) and os.path.getsize(path) > 0


def create(path: str) -> bool:
    """Built aside and linked into place, so that a kill or a race never leaves half a schema. False if one is there."""
    if exists(path):
        return False
    draft, statements = f"{path}.{uuid.uuid4().hex[:8]}.new", ";".join(schema.statements())

    def build() -> bytes:
        with duckdb.connect(draft, config=CONFIG | _WRITER_CONFIG) as connection:
            connection.execute(f"BEGIN; {statements}; COMMIT; CHECKPOINT")
        return Path(draft).read_bytes()

    try:
        with failures_named(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            # Making the schema takes as long as the rest of a first answer, so an empty database is kept to copy.
            empty = kept("databases", f"{duckdb.__version__} {_WRITER_CONFIG} {statements}", build)
            with open(draft, "wb") as file:
                file.write(empty)
                file.flush()
                os.fsync(file.fileno())
            try:
                os.link(draft, path)
            except OSError:  # another process won, an empty file is there, or links are not supported
                if not exists(path):
                    os.replace(draft, path)
    finally:
        for leftover in (draft, f"{draft}.wal"):
            with suppress(OSError):
                os.remove(leftover)
    return True


def open_for_reading(path: str) -> duckdb.DuckDBPyConnection:
    """Also the check before any write, since a read-only connection cannot harm a stranger's file."""
    _require(path)
    with failures_named(path):
        with open(path, "rb") as file:
            if file.read(12)[8:] != b"DUCK":
                raise StoreError(f"{path}: not a DuckDB database")
        connection = _wait_for(path, read_only=True)
        try:
            if schema.version_of(connection, path) == schema.FORMAT_VERSION:
                return connection
        except BaseException:
            connection.close()
            raise
        connection.close()
        with open_for_writing(path) as writer:
            migration.migrate(writer, path)
        return _wait_for(path, read_only=True)


def open_for_writing(path: str) -> duckdb.DuckDBPyConnection:
    _require(path)
    with failures_named(path):
        return _wait_for(path, read_only=False)


def _require(path: str) -> None:
    if not exists(path):
        raise StoreError(f"{path}: no database here yet; run `logscope ingest PATH` first")


def _wait_for(path: str, *, read_only: bool) -> duckdb.DuckDBPyConnection:
    started, has_told = time.monotonic(), False
    while True:
        try:
            inode, config = os.stat(path).st_ino, CONFIG if read_only else CONFIG | _WRITER_CONFIG
            connection = duckdb.connect(path, read_only=read_only, config=config)
            if os.stat(path).st_ino == inode:
                return connection
            connection.close()  # a compaction has just put another file in its place
        except duckdb.IOException as error:
            if "Could not set lock" not in str(error) and "another process" not in str(error):
                raise
            waited = time.monotonic() - started
            if waited > QUIET_WAIT_S and not has_told:
                holder = re.search(r"held in (.*? \(PID \d+\))", str(error))
                message = "%s is held by %s; waiting up to %d s for it"
                logging.getLogger("logscope").warning(
                    message, path, holder[1] if holder else "another program", LOCK_WAIT_S
                )
                has_told = True
            if waited > LOCK_WAIT_S:
                raise StoreError(f"{path}: another program has held it for {LOCK_WAIT_S} s; close that one") from error
            time.sleep(0.03)
