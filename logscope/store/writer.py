"""Write transactions to the database file, on a thread of their own so that parsing goes on meanwhile."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import duckdb
import polars as pl

from logscope.errors import StoreError
from logscope.families import TABLES
from logscope.store import anchors, connect, notes, versions
from logscope.store.reader import Reader
from logscope.store.records import ArrowStream, Transaction
from logscope.store.schema import RESUME_POINTS
from logscope.store.turns import turn
from logscope.tables.define import Tables

# A long ingest lets go of the file this often, for long enough that waiting readers get in.
_HOLD_S = 4.0
_PAUSE_S = 0.1
_BY_SOURCE = ("lines", "custom_events", "runs", RESUME_POINTS, "sources")
_NOT_DERIVED = ("replays", "notes", "grammars")


class Writer:
    def __init__(self, path: str, *, takes_turns: bool) -> None:
        self._path, self._takes_turns = path, takes_turns
        self._open: duckdb.DuckDBPyConnection | None = None
        self._opened_at = 0.0
        self._thread = ThreadPoolExecutor(1, "logscope-writer")
        self._pending: Future[None] | None = None

    @property
    def _connection(self) -> duckdb.DuckDBPyConnection:
        if self._open is None:
            self._open, self._opened_at = connect.open_for_writing(self._path), time.monotonic()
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

    def forget(self, source_id: str) -> None:
        def delete() -> None:
            self._connection.begin()
            self._connection.execute("DELETE FROM replays WHERE source_id = ?", [source_id])
            self._delete_sources([source_id])
            notes.follow(self._connection)
            self._connection.commit()

        self._later(delete)

    def mark_parsed(self) -> None:
        self._later(lambda: self._connection.execute("UPDATE logscope_format SET needs_reparse = false"))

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
        if beginning:
            self._connection.begin()
            self._delete_sources(beginning.replaces)
            for name, frame in beginning.retracts.items():
                same = [
                    f't."{c}" {"=" if not frame[c].has_nulls() else "IS NOT DISTINCT FROM"} given."{c}"'
                    for c in frame.columns
                    if not frame[c].dtype.is_nested()
                ]
                self._with(frame, f"DELETE FROM {name} t USING given WHERE {' AND '.join(same)}")
        for name, frame in batch.items():
            self._with(frame, f"INSERT INTO {name} BY NAME SELECT * FROM given")
        if "sources" in batch:
            self._connection.register("given", ArrowStream(batch["sources"].select("source_id")))
            versions.link(self._connection)
            self._connection.unregister("given")
        if "replays" in batch:
            anchors.drop(self._connection)
        if is_last:
            anchors.follow(self._connection)
            notes.follow(self._connection)
            self._connection.commit()
            if self._takes_turns and time.monotonic() - self._opened_at > _HOLD_S:
                self._connection.close()
                self._open = None
                time.sleep(_PAUSE_S)

    def _with(self, frame: pl.DataFrame, statement: str) -> list[tuple[Any, ...]]:
        self._connection.register("given", stream := ArrowStream(frame))
        result = self._connection.execute(statement).fetchall()
        self._connection.unregister("given")
        del stream.frame  # DuckDB holds on to the stream until the transaction ends
        return result

    def _delete_sources(self, source_ids: list[str]) -> None:
        ids = pl.DataFrame({"source_id": source_ids}, schema={"source_id": pl.String})
        wanted = "source_id IN (SELECT source_id FROM given)"
        if not source_ids or not self._with(ids, f"SELECT 1 FROM sources WHERE {wanted} LIMIT 1"):
            return
        for name in TABLES:
            if name not in _BY_SOURCE + _NOT_DERIVED:
                self._with(ids, f"DELETE FROM {name} WHERE run_id IN (SELECT run_id FROM runs WHERE {wanted})")
        for name in _BY_SOURCE:
            self._with(ids, f"DELETE FROM {name} WHERE {wanted}")


@contextmanager
def writing(path: str, *, takes_turns: bool = True) -> Iterator[Writer]:
    """The file is opened at the first write. Read it with `reading` first, which checks its format."""
    with turn(path).alone():
        writer = Writer(path, takes_turns=takes_turns)
        try:
            yield writer
        finally:
            writer.close()
