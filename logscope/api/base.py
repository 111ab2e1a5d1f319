"""What all methods need: the path, and finding the runs that a user means."""

import logging
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Self

from logscope.answers import lookup
from logscope.errors import LogscopeError
from logscope.ingest.upgrade import up_to_date
from logscope.read.files import File, find_logs
from logscope.safe_text import printable
from logscope.store import connect
from logscope.tables.core import Run

if TYPE_CHECKING:
    pass

PathLike = str | os.PathLike[str]
Progress = Callable[[int, int], None]


def silent(*_: object) -> None:
    pass


def flattened(given: Iterable[PathLike | Iterable[PathLike]]) -> list[str]:
    return [os.fspath(path) for item in given for path in ([item] if isinstance(item, str | os.PathLike) else item)]


def one_of(name: str, value: str | None, *choices: str) -> None:
    if value is not None and value not in choices:
        raise LogscopeError(f"{name} is one of {', '.join(choices)}, not {value!r}")


class Base:
    def __init__(self, path: PathLike) -> None:
        self.path = os.path.abspath(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def _writable(self, action: str) -> None:
        if os.path.isdir(self.path):
            raise LogscopeError(f"{self.path}: a Parquet folder is read-only; {action} needs a database file")

    def _prepare(self) -> None:
        connect.create(self.path)
        with up_to_date(self.path):
            pass

    def _find(self, run: PathLike) -> list[str]:
        name = os.fspath(run)
        is_log = name == "-" or os.path.exists(name)
        source_ids, errors = None, list[str]()
        if is_log and not os.path.isdir(self.path):
            source_ids = self._ingested(find_logs(self.path, [name], errors), errors)
        if not is_log and not os.path.exists(self.path):
            raise LogscopeError(f"{name}: no such file, and no database at {self.path} to look it up in")
        with up_to_date(self.path) as reader:
            if source_ids is None and (run_ids := lookup.by_id_or_name(reader, name)):
                if len(run_ids) > 1:
                    raise lookup.ambiguous(reader, name, run_ids)
                return run_ids
            source_ids = source_ids or lookup.latest_sources(reader, os.path.abspath(name))
            for path, notice in reader.notices(source_ids):
                logging.getLogger("logscope").warning("notice: %s", printable(f"{path}: {notice}"))
            if run_ids := lookup.by_sources(reader, source_ids):
                return run_ids
            if source_ids:
                raise LogscopeError(f"{name}: no grammar finds a run in it; `logscope unparsed` shows its lines")
            raise LogscopeError(f"{name}: no log of it is stored") if is_log else lookup.unknown(reader, name)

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
