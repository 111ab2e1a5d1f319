"""Bring a migrated database's derived tables up to date."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from logscope.store.reader import Reader, reading

_PROGRESS_EVERY_S = 3


@contextmanager
def up_to_date(database: str) -> Iterator[Reader]:
    """Read the store. After a migration, its tables are first derived again by today's rules."""
    with reading(database) as reader:
        if os.path.isdir(database) or not reader.tuples("FROM logscope_format WHERE needs_reparse"):
            yield reader
            return
    log, due = logging.getLogger("logscope"), monotonic() + _PROGRESS_EVERY_S
    log.warning("notice: %s was written by an older logscope; parsing its logs again, once", database)

    def progress(done: int, total: int) -> None:
        nonlocal due
        if monotonic() >= due or done == total:
            log.warning("Parsed %.1f of %.1f MB", done / 1e6, total / 1e6)
            due = monotonic() + _PROGRESS_EVERY_S

    from logscope.ingest.local import reparse  # late, since most questions parse nothing

    reparse(database, "polars", progress)
    with reading(database) as reader:
        yield reader
