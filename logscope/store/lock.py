"""A read-write lock for each database file. File locks do not separate threads, such as the dashboard's."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import duckdb

from logscope.errors import StoreError

QUIET_WAIT_S = 1


class ReadWriteLock:
    """Many readers of one database file, or one writer. Readers never wait for each other's queries."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._changed = threading.Condition()
        self._readers: list[int] = []  # threads
        self._writer: int | None = None
        self._connection: duckdb.DuckDBPyConnection | None = None

    @contextmanager
    def shared(self, connect: Callable[[], duckdb.DuckDBPyConnection]) -> Iterator[duckdb.DuckDBPyConnection]:
        """A cursor of the readers' one connection, which the first of them opens and the last closes."""
        thread = threading.get_ident()
        with self._changed:
            self._wait_until(lambda: self._writer in (None, thread))
            self._connection = connection = self._connection or connect()
            self._readers.append(thread)
        try:
            with connection.cursor() as cursor:
                yield cursor
        finally:
            with self._changed:
                self._readers.remove(thread)
                if not self._readers:
                    self._connection = None
                    connection.close()
                    self._changed.notify_all()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        thread = threading.get_ident()
        with self._changed:
            if thread in self._readers:
                raise StoreError(f"{self._path}: cannot be written in the middle of reading it")
            self._wait_until(lambda: self._writer in (None, thread) and not self._readers)
            before, self._writer = self._writer, thread
        try:
            yield
        finally:
            with self._changed:
                self._writer = before
                self._changed.notify_all()

    def _wait_until(self, is_free: Callable[[], bool]) -> None:
        if not self._changed.wait_for(is_free, QUIET_WAIT_S):
            logging.getLogger("logscope").warning("%s is in use by another thread; waiting for it", self._path)
            self._changed.wait_for(is_free)


_LOCKS: dict[str, ReadWriteLock] = {}


def lock_of(path: str) -> ReadWriteLock:
    return _LOCKS.setdefault(os.path.realpath(path), ReadWriteLock(path))
