"""Write transactions to the database file, on a thread of their own so that parsing goes on meanwhile."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from typing import Any

import duckdb
import polars as pl

from logscope.errors import StoreError
from logscope.families import TABLES
from logscope.store import arrivals, compaction, connect, counters, notes, replay_links, schema, versions
from logscope.store.lock import lock_of
from logscope.store.private_tables import RESUME_POINTS
from logscope.store.reader import Reader
from logscope.store.records import ArrowStream, Transaction
from logscope.tables.define import Tables

# A long ingest lets go of the file this often, for long enough that waiting readers get in.
_HOLD_S = 4.0
_PAUSE_S = 0.1
# A checkpoint writes megabytes however little has changed, but every connection has to replay the write-ahead log.
MOST_WAL_BYTES = 512 << 10
_BY_SOURCE = ("lines", "custom_events", "runs", RESUME_POINTS, "sources")
_NOT_DERIVED = ("replays", "tunings", "notes", "grammars", "arrivals")


class Writer:
    def __init__(self, path: str, *, lets_readers_in: bool) -> None:
        self._path, self._lets_readers_in = path, lets_readers_in
        self._open: duckdb.DuckDBPyConnection | None = None
        self._opened_at = 0.0
        self._thread = ThreadPoolExecutor(1, "logscope-writer")
        self._pending: Future[None] | None = None
        self._changed: list[str] = []  # the stored sources that the transaction under way changes
        self._counts: counters.Counts = {}  # theirs, before it

    @property
    def _connection(self) -> duckdb.DuckDBPyConnection:
        if self._open is None:
            self._open, self._opened_at = connect.open_for_writing(self._path), time.monotonic()
            schema.version_of(self._open, self._path)  # a newer logscope may have migrated it meanwhile
        return self._open

    def snapshot(self) -> Reader:
        """Reads what is committed, unaffected by the transaction under way."""
        self.wait()
        return Reader(self._connection.cursor())

    def write(self, transaction: Transaction) -> None:
        """Returns before the commit; `wait`, the next call or the end of `writing` raises its error."""
        batches = iter(transaction.batches)
        batch, is_first = next(batches, {}), True
        try:
            for following in batches:
                self._later(self._step, transaction if is_first else None, batch, False)
                batch, is_first = following, False
        except BaseException:
            if not is_first:
                with suppress(StoreError):
                    self._later(lambda: self._connection.rollback())
            raise
        self._later(self._step, transaction if is_first else None, batch, True)

    def forget(self, source_ids: list[str], before: datetime | None, dated: list[str]) -> None:
        """With `before`, their files are not ingested again. `dated` are the sources that have dates of their own."""

        def delete() -> None:
            wanted = "source_id IN (SELECT unnest($1::VARCHAR[]))"
            self._connection.begin()
            if before:
                self._connection.execute(
                    f"""INSERT INTO logscope_forgotten SELECT unnest(coalesce(parts ->> '$[*].sha256', [sha256])),
                        if(source_id IN (SELECT unnest($2::VARCHAR[])), NULL, modified_at)
                    FROM sources WHERE {wanted}""",
                    [source_ids, dated],
                )
            for name in ("replays", "tunings", "arrivals", "logscope_told", "logscope_peaks"):
                self._connection.execute(f"DELETE FROM {name} WHERE {wanted}", [source_ids])
            self._delete_sources(source_ids)
            notes.follow(self._connection)
            self._connection.commit()

        self._later(delete)

    def execute(self, statement: str, parameters: Sequence[Any] = ()) -> None:
        self._later(lambda: self._connection.execute(statement, parameters))

    def add_arrivals(self, lines_before: dict[str, int]) -> None:
        self._later(lambda: arrivals.add(self._connection, lines_before))

    def compact(self) -> None:
        """The last thing that a writer does."""
        self._later(lambda: compaction.compact(self._connection, self._path))
        try:
            self.wait()
        except StoreError as error:
            logging.getLogger("logscope").warning("notice: the file could not be made smaller: %s", error)

    def checkpoint(self) -> None:
        """Move the write-ahead log into the database file."""
        self._later(lambda: self._connection.execute("CHECKPOINT"))

    def put_off_checkpoint(self) -> None:
        """Leave what is committed in the write-ahead log, if that is short. Closing would checkpoint it."""
        self.wait()
        with suppress(OSError):
            if self._open is not None and os.path.getsize(f"{self._path}.wal") < MOST_WAL_BYTES:
                os.utime(self._path)  # the dashboard notices a change by the file's time
                self._open.execute("PRAGMA disable_checkpoint_on_shutdown")

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending:
            with connect.failures_named(self._path):
                pending.result()

    def close(self) -> None:
        try:
            self.wait()
        finally:
            self._thread.shutdown()
            if self._open is not None:
                self._open.close()

    def _later(self, work: Callable[..., Any], *arguments: Any) -> None:
        self.wait()
        self._pending = self._thread.submit(work, *arguments)

    def _step(self, beginning: Transaction | None, batch: Tables, is_last: bool) -> None:
        """Insert one batch. The first also begins the transaction, and the last commits it."""
        if beginning:
            self._connection.begin()
            self._changed = self._delete_replaced(beginning)
            # After a small append, most of the open runs' rows are what they were.
            same = {name for name, rows in beginning.retracts.items() if name in batch and rows.equals(batch[name])}
            for name in beginning.retracts.keys() - same:
                self._delete_rows(name, beginning.retracts[name])
            batch = {name: rows for name, rows in batch.items() if name not in same}
        for name, rows in batch.items():
            self._execute(f"INSERT INTO {name} BY NAME SELECT * FROM given", rows)
        if "sources" in batch and (pairs := self._execute(versions.CANDIDATES, batch["sources"].select("source_id"))):
            self._connection.execute(versions.LINK, [list(column) for column in zip(*pairs, strict=True)])
        for name in batch.keys() & replay_links.KEYS:
            replay_links.add(self._connection, name)
        if is_last:
            if self._changed:
                arrivals.apply(self._connection, self._changed)
                counters.keep_peaks(self._connection, self._counts)
            replay_links.follow(self._connection)
            notes.follow(self._connection)
            self._connection.commit()
            if self._lets_readers_in and time.monotonic() - self._opened_at > _HOLD_S:
                self._connection.close()
                self._open = None
                time.sleep(_PAUSE_S)

    def _execute(self, statement: str, given: pl.DataFrame) -> list[tuple[Any, ...]]:
        self._connection.register("given", stream := ArrowStream(given))
        result = self._connection.execute(statement).fetchall()
        self._connection.unregister("given")
        del stream.frame  # DuckDB holds on to the stream until the transaction ends
        return result

    def _delete_rows(self, table: str, rows: pl.DataFrame) -> None:
        same = (
            f't."{column.name}" {"IS NOT DISTINCT FROM" if column.has_nulls() else "="} given."{column.name}"'
            for column in rows
            if not column.dtype.is_nested()
        )
        self._execute(f"DELETE FROM {table} t USING given WHERE {' AND '.join(same)}", rows)

    def _delete_replaced(self, transaction: Transaction) -> list[str]:
        """Returns the stored sources that the transaction replaces or adds to."""
        grown = transaction.retracts["sources"]["source_id"].to_list() if "sources" in transaction.retracts else []
        ids = pl.DataFrame({"source_id": transaction.replaces}, schema={"source_id": pl.String})
        found = (
            self._execute("SELECT source_id FROM sources SEMI JOIN given USING (source_id)", ids) if len(ids) else []
        )
        replaced = [source_id for (source_id,) in found]
        if replaced or grown:
            self._counts = counters.of_sources(self._connection, replaced + grown)
        if replaced:
            self._delete_sources(replaced)
        return replaced + grown

    def _delete_sources(self, source_ids: list[str]) -> None:
        ids = pl.DataFrame({"source_id": source_ids}, schema={"source_id": pl.String})
        wanted = "source_id IN (SELECT source_id FROM given)"
        for name in TABLES:
            if name not in _BY_SOURCE + _NOT_DERIVED:
                self._execute(f"DELETE FROM {name} WHERE run_id IN (SELECT run_id FROM runs WHERE {wanted})", ids)
        for name in _BY_SOURCE:
            self._execute(f"DELETE FROM {name} WHERE {wanted}", ids)


@contextmanager
def writing(path: str, *, lets_readers_in: bool = True) -> Iterator[Writer]:
    """The file is opened at the first write. Read it with `reading` first, which checks its format."""
    with lock_of(path).exclusive(), closing(Writer(path, lets_readers_in=lets_readers_in)) as writer:
        yield writer
