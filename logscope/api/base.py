"""What all methods need: the path, and finding the runs that a user means."""

import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Self

from logscope.answers import lookup
from logscope.errors import LogscopeError
from logscope.ingest.summary import SHOWN_WITHIN_LINES, nothing_in, notices_of
from logscope.ingest.upgrade import up_to_date
from logscope.safe_text import printable
from logscope.sources.files import File, expanded, find_logs
from logscope.store import connect, folder
from logscope.store.reader import Reader
from logscope.tables.core import Run

IN_MEMORY = ":memory:"
PathLike = str | os.PathLike[str]
Progress = Callable[[int, int], None]


def silent(*_: object) -> None:
    pass


def absolute(path: PathLike) -> str:
    return os.path.abspath(os.path.expanduser(path))


def flattened(given: Iterable[PathLike | Iterable[PathLike]]) -> list[str]:
    return [os.fspath(path) for item in given for path in ([item] if isinstance(item, str | os.PathLike) else item)]


def one_of(name: str, value: str | None, *choices: str) -> None:
    if value is not None and value not in choices:
        raise LogscopeError(f"{name} is one of {', '.join(choices)}, not {value!r}")


class Base:
    def __init__(self, path: PathLike) -> None:
        name = os.fspath(path)
        self._scratch: Callable[[], object] | None = None
        if name == IN_MEMORY:
            # Each call opens the database anew, and replay's workers are other processes, so it is a file after all.
            scratch = tempfile.mkdtemp(prefix="logscope-")
            self._scratch = weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
            name = os.path.join(scratch, "memory.duckdb")
            connect.create(name)
        self._names_a_folder = name.endswith(("/", os.sep))
        self.path = absolute(name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._scratch:
            self._scratch()

    def _writable(self, action: str) -> None:
        if os.path.exists(os.path.join(self.path, folder.MARKER)):
            raise LogscopeError(f"{self.path}: a Parquet folder is read-only; {action} needs a database file")
        if self._names_a_folder or os.path.isdir(self.path):
            example = os.path.join(self.path, "logscope.duckdb")
            raise LogscopeError(f"{self.path}: names a folder; {action} needs a database file, such as {example}")

    def _prepare(self) -> None:
        self._writable("storing a log")
        if not connect.create(self.path):
            with up_to_date(self.path):
                pass

    def _find(self, run: PathLike) -> list[str]:
        with self._found(run) as (_, run_ids):
            return run_ids

    @contextmanager
    def _found(self, run: PathLike) -> Iterator[tuple[Reader, list[str]]]:
        """The runs that the user means, and the reader that found them."""
        name = os.fspath(run)
        is_log = name == "-" or os.path.exists(expanded(name)[0])
        source_ids, errors = None, list[str]()
        if is_log and not os.path.isdir(self.path):
            source_ids = self._ingested(find_logs(self.path, [name], errors), errors)
        if not is_log and not os.path.exists(self.path):
            raise LogscopeError(f"{name}: no such file, and no database at {self.path} to look it up in")
        with up_to_date(self.path) as reader:
            yield reader, _run_ids(reader, name, source_ids, is_log=is_log)

    def _ingested(self, found: list[File], errors: list[str]) -> list[str]:
        from logscope.ingest import local

        self._prepare()
        loader = local.ingest(self.path, found, "polars", silent)
        errors = errors + loader.summary.errors
        if errors and not loader.source_ids:
            raise LogscopeError("\n".join(errors))
        for error in errors:
            logging.getLogger("logscope").warning("not stored: %s", printable(error))
        return loader.source_ids

    def _find_one(self, run: PathLike) -> Run:
        run_ids = self._find(run)
        with up_to_date(self.path) as reader:
            if len(run_ids) > 1:
                raise lookup.ambiguous(reader, os.fspath(run), run_ids)
            return reader.of_run(Run, run_ids[0])[0]


def _nothing_in(reader: Reader, source_ids: list[str]) -> str:
    wanted = "source_id IN (SELECT unnest($1))"
    ((count,),) = reader.tuples(f"SELECT sum(line_count) FROM sources WHERE {wanted}", [source_ids])
    query = f"""SELECT text FROM lines WHERE {wanted} AND line_no <= $2 AND rule IS DISTINCT FROM 'blank'
        ORDER BY source_id, line_no LIMIT $2"""
    return nothing_in(count, [text for (text,) in reader.tuples(query, [source_ids, SHOWN_WITHIN_LINES])])


def _run_ids(reader: Reader, name: str, source_ids: list[str] | None, *, is_log: bool) -> list[str]:
    if source_ids is None and (run_ids := lookup.by_id_or_name(reader, name)):
        if len(run_ids) > 1:
            raise lookup.ambiguous(reader, name, run_ids)
        return run_ids
    source_ids = source_ids or lookup.latest_sources(reader, absolute(name))
    for notice in (notice for row in reader.notices(source_ids) for notice in notices_of(*row)):
        logging.getLogger("logscope").warning("notice: %s", printable(notice))
    if run_ids := lookup.by_sources(reader, source_ids):
        return run_ids
    if source_ids:
        raise LogscopeError(f"{name}: {_nothing_in(reader, source_ids)}")
    raise LogscopeError(f"{name}: no log of it is stored") if is_log else lookup.unknown(reader, name)
