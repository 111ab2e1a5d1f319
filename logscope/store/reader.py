"""Read the store. A connection cannot write, reach other files, or change those settings."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from typing import Any, TypeVar

import duckdb
import polars as pl

from logscope.errors import LogscopeError
from logscope.sources import content, rotation
from logscope.store import connect, folder
from logscope.store.lock import lock_of
from logscope.store.records import ArrowStream
from logscope.store.schema import literal
from logscope.tables.core import Source
from logscope.tables.define import TABLE_OF

R = TypeVar("R")
Parameters = Sequence[Any] | dict[str, Any]
# Types that Polars lacks are returned as text.
_NOT_IN_POLARS = ("INTERVAL", "UNION", "BIT", "BIGNUM", "VARIANT", "GEOMETRY", "TIME WITH", "UHUGEINT", "UUID")
_ROWS_AT_ONCE = 20_000
_OPEN: dict[tuple[int, str], "Reader"] = {}  # by thread and path


class Reader:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def tuples(self, query: str, parameters: Parameters = ()) -> list[tuple[Any, ...]]:
        return self._connection.execute(query, parameters).fetchall()

    def scan(self, query: str) -> pl.LazyFrame:
        """Rows that are too many to hold at once."""
        return pl.scan_arrow_c_stream(self._connection.sql(query).to_arrow_reader(_ROWS_AT_ONCE))

    def rows(self, row_class: type[R], where: str = "true", parameters: Parameters = ()) -> list[R]:
        table = TABLE_OF[row_class]
        columns = ", ".join(f'"{name}"' for name in table.columns)
        order = " ORDER BY line_no" if "line_no" in table.columns else ""
        return [
            row_class(*row)
            for row in self.tuples(f"SELECT {columns} FROM {table.name} WHERE {where}{order}", parameters)
        ]

    def of_run(self, row_class: type[R], run_id: str) -> list[R]:
        return self.rows(row_class, "run_id = ?", [run_id])

    def known(self, paths: Sequence[str] | None = None) -> dict[str, list[Source]]:
        """By live name, the stored sources of these paths, their rotated files and their members; or of all."""
        wanted = "IN (SELECT unnest($1::VARCHAR[]))"
        name, archive = (f"regexp_replace({path}, $2, '')" for path in ("path", "split_part(path, '!/', 1)"))
        where = "true" if paths is None else f"{name} {wanted} OR {archive} {wanted}"
        parameters = [] if paths is None else [list(map(rotation.live_name, paths)), rotation.SUFFIX]
        history = defaultdict(list)
        for source in self.rows(Source, f"{where} ORDER BY generation, path", parameters):
            history[rotation.live_name(source.path)].append(source)
        return dict(history)

    def forgotten(self) -> dict[str, datetime]:
        """By hash, each content that was forgotten for its age, and the latest date of a file that is that log."""
        query = "SELECT sha256, max(coalesce(modified_at, 'infinity')) FROM logscope_forgotten GROUP BY 1"
        return dict(self.tuples(query))

    def text_of(self, source: Source, first: int = 1, end: int | None = None) -> Iterator[str]:
        """Its lines from `first` up to `end`, or to the last, in slices of about a batch."""
        query = """SELECT string_agg(text, chr(10) ORDER BY line_no) FROM lines
            WHERE source_id = ? AND line_no >= ? AND line_no < ?"""
        end = end or source.line_count + 1
        step = max(1, min(content.BATCH_LINES, source.line_count * content.BATCH_BYTES // max(1, source.size_bytes)))
        for start in range(first, end, step):
            ((text,),) = self.tuples(query, [source.source_id, start, min(start + step, end)])
            is_cut = min(start + step, end) > source.line_count and not source.ends_in_newline
            yield (text or "") + ("" if is_cut else "\n")

    def notices(self, source_ids: Sequence[str]) -> list[tuple[Any, ...]]:
        """The path, notice and parts of those that have either."""
        wanted = "(notice IS NOT NULL OR parts IS NOT NULL) AND source_id IN (SELECT unnest(?::VARCHAR[]))"
        return self.tuples(f"SELECT path, notice, parts FROM sources WHERE {wanted} ORDER BY path", [list(source_ids)])

    @contextmanager
    def joined_by(self, frames: Mapping[str, Any]) -> Iterator[None]:
        """Lets queries name these frames. They are handed over as data, so no file is opened for them."""
        with ExitStack() as registered:
            for name, frame in frames.items():
                if self.tuples("FROM information_schema.tables WHERE lower(table_name) = lower(?)", [name]):
                    raise LogscopeError(f"frames: the database has a table named {name}; give yours another name")
                try:
                    table = frame.collect() if isinstance(frame, pl.LazyFrame) else pl.DataFrame(frame)
                    self._connection.register(name, ArrowStream(table))
                except (TypeError, ValueError, duckdb.Error) as error:
                    raise LogscopeError(f"frames: {name} is no table: {error}") from error
                registered.callback(self._connection.unregister, name)
            yield

    def select(
        self,
        query: str,
        parameters: Parameters = (),
        limit: int | None = None,
        timeout_s: float = 60,
        as_text: Sequence[str] = (),
    ) -> pl.DataFrame:
        """Run one SELECT that a user wrote. A column whose type has a word of `as_text` is returned as text."""
        timer = threading.Timer(timeout_s, self._connection.interrupt)
        timer.start()
        try:
            statements = self._connection.extract_statements(query)
            if not statements:
                raise LogscopeError("the query is empty; try: SELECT * FROM runs")
            if statements[0].type == duckdb.StatementType.EXPLAIN:
                raise LogscopeError("EXPLAIN is not offered here; run the SELECT itself, or open the file in duckdb")
            if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
                raise LogscopeError(
                    "only one SELECT is allowed, and a PIVOT only with its IN list; a query cannot write"
                )
            relation = self._connection.sql(statements[0], params=parameters or None)
            return _frame(relation if limit is None else relation.limit(limit), (*_NOT_IN_POLARS, *as_text))
        except (duckdb.Error, pl.exceptions.PolarsError) as error:
            if timer.finished.is_set() or "interrupt" in str(error).lower():
                raise LogscopeError(f"the query was stopped at its time limit of {timeout_s:g} s") from error
            raise LogscopeError(str(error).strip()) from error
        finally:
            timer.cancel()


def _frame(relation: duckdb.DuckDBPyRelation, text_types: Sequence[str]) -> pl.DataFrame:
    names: list[str] = []
    casts = []
    for place, (name, kind) in enumerate(zip(relation.columns, map(str, relation.types), strict=True), 1):
        names.append(name if name not in names else f"{name}_{place}")
        as_text = any(word in kind for word in text_types) or kind == "JSON" or ("BLOB" in kind and kind != "BLOB")
        is_decimal = kind.startswith("DECIMAL") and kind.endswith(")")
        casts.append(f"#{place}{'::VARCHAR' if as_text else '::DOUBLE' if is_decimal else ''} AS c{place}")
    frame = pl.DataFrame(relation.project(", ".join(casts)))
    frame.columns = names
    # A sum of integers comes as a 128-bit decimal.
    sums = [column for column in frame if column.dtype.is_decimal()]
    fitting = [
        cast for column in sums if (cast := column.cast(pl.Int64, strict=False)).null_count() == column.null_count()
    ]
    return frame.with_columns(fitting)


@contextmanager
def reading(path: str) -> Iterator[Reader]:
    """`path` is a database file or a Parquet folder. Inside another `reading` of it, that one's reader is used."""
    key = (threading.get_ident(), path)
    with connect.failures_named(path):
        if key in _OPEN:
            yield _OPEN[key]
            return
        with _sealed(path) if os.path.isdir(path) else lock_of(path).shared(lambda: _sealed(path)) as connection:
            _OPEN[key] = Reader(connection)
            try:
                yield _OPEN[key]
            finally:
                del _OPEN[key]


def _sealed(path: str) -> duckdb.DuckDBPyConnection:
    is_folder = os.path.isdir(path)
    connection = folder.open_for_reading(path) if is_folder else connect.open_for_reading(path)
    allowed = f"SET allowed_directories = [{literal(os.path.join(path, ''))}];" if is_folder else ""
    return connection.execute(
        f"{allowed} SET enable_progress_bar = false; SET enable_external_access = false; SET lock_configuration = true"
    )
