"""Give the disk back. DuckDB reuses the blocks of deleted rows, but its file does not shrink."""

import os
import shutil
from contextlib import suppress

import duckdb

from logscope.store import connect, schema


def compact(connection: duckdb.DuckDBPyConnection, path: str) -> None:
    """Copy the database, put the copy in its place and close the connection. A kill leaves the one or the other."""
    path = os.path.realpath(path)
    draft = f"{path}.compact"
    _remove(draft)
    try:
        ((name,),) = connection.execute("SELECT current_database()").fetchall()
        quoted = name.replace('"', '""')
        connection.execute(f"""CHECKPOINT;
            ATTACH {schema.literal(draft)} AS logscope_draft (STORAGE_VERSION '{connect.STORAGE_VERSION}');
            COPY FROM DATABASE "{quoted}" TO logscope_draft; DETACH logscope_draft""")
        shutil.copymode(path, draft)
        with suppress(PermissionError):
            os.chown(draft, (status := os.stat(path)).st_uid, status.st_gid)
        # Both files stay locked until the old one is closed, which deletes the write-ahead log of that name.
        with connect.open_for_writing(draft) as copy:
            schema.create_views(copy)  # a copy loses the comments on their columns
            copy.execute("CHECKPOINT")
            if os.path.getsize(draft) < os.path.getsize(path):
                os.replace(draft, path)
            connection.close()
    finally:
        _remove(draft)


def _remove(draft: str) -> None:
    for leftover in (draft, f"{draft}.wal"):
        with suppress(FileNotFoundError):
            os.remove(leftover)
