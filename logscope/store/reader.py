"""Read the store. Every connection is sealed: it cannot write, reach other files, or be unsealed."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import duckdb
import polars as pl

from logscope.errors import LogscopeError
from logscope.store import connect, folder
from logscope.store.records import Known
from logscope.store.schema import literal
from logscope.tables.define import TABLE_OF

R = TypeVar("R")
Parameters = Sequence[Any] | dict[str, Any]
# Types that Polars lacks are returned as text.
_NOT_IN_POLARS = ("INTERVAL", "UNION", "BIT", "BIGNUM", "VARIANT", "GEOMETRY", "TIME WITH", "UHUGEINT", "UUID")
_OPEN: dict[str, "Reader"] = {}  # by path; only the thread whose turn it is looks one up


class Reader:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def tuples(self, query: str, parameters: Parameters = ()) -> list[tuple[Any, ...]]:
        return self._connection.execute(query, parameters).fetchall()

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

    def known(self, paths: Sequence[str] | None = None) -> dict[str, list[Known]]:
        """The stored sources of these paths, their archives' members included; or of all."""
        where = (
            ""
            if paths is None
            else "WHERE split_part(path, '!/', 1) IN (SELECT unnest($1)) OR path IN (SELECT unnest($1))"
        )
        query = f"SELECT path, {', '.join(Known._fields)} FROM sources {where} ORDER BY generation"
        history = defaultdict(list)
        for path, *values in self.tuples(query, [] if paths is None else [list(paths)]):
            history[path].append(Known(*values))
        return dict(history)

    def notices(self, source_ids: Sequence[str]) -> list[tuple[Any, ...]]:
        """The path and the notice of those that have one."""
        wanted = "notice IS NOT NULL AND source_id IN (SELECT unnest(?::VARCHAR[]))"
        return self.tuples(f"SELECT path, notice FROM sources WHERE {wanted} ORDER BY path", [list(source_ids)])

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
    with connect.turn(path), connect.failures_named(path):
        if path in _OPEN:
            yield _OPEN[path]
            return
        is_folder = os.path.isdir(path)
        with folder.open_for_reading(path) if is_folder else connect.open_for_reading(path) as connection:
            allowed = f"SET allowed_directories = [{literal(os.path.join(path, ''))}];" if is_folder else ""
            connection.execute(
                f"{allowed} SET enable_progress_bar = false; SET enable_external_access = false; "
                "SET lock_configuration = true"
            )
            _OPEN[path] = Reader(connection)
            try:
                yield _OPEN[path]
            finally:
                del _OPEN[path]
