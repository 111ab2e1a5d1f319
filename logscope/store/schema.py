"""The schema as SQL, and its format version."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import duckdb

from logscope.errors import StoreError
from logscope.families import FAMILIES, TABLES
from logscope.store.private_tables import PRIVATE_TABLES, RESUME_POINTS
from logscope.tables.define import Table

FORMAT_VERSION = 3


def of_all_families(queries: Iterable[str | None]) -> str:
    return " UNION ALL ".join(f"({query})" for query in queries if query)


OWN_IDS = of_all_families(family.fleet.own_ids for family in FAMILIES)
_SETUPS = of_all_families(family.fleet.setups for family in FAMILIES)
# Whether the finding `f` is counted with the failures.
IS_COUNTED = "(f.severity = 'failure' OR (f.kind = 'never_ready' AND f.run_id IN (SELECT run_id FROM never_ready)))"
# Whether a source's year is only a guess. A file that was written when its stamps say bears the guess out.
IS_YEAR_DOUBTFUL = """is_year_guessed AND coalesce(last_logged_at < modified_at - INTERVAL 2 DAY, true)"""
# A start can be silent this long while it compiles or reads weights.
QUIET_S = 300

# In a views.sql: the view's meaning, a line for each column's, and the statement.
_VIEW = re.compile(r"-- (.*)\n((?:--   .*\n)*)CREATE VIEW (\w+) AS([^;]*);")
# An answer about one run needs these views' rows for a copy too, so their queries are written for every run.
_OF_EACH_RUN = ("request_stats", "request_steps", "request_errors", "crash_loops")


class View(NamedTuple):
    name: str
    comment: str
    query: str
    columns: dict[str, str]  # their meanings

    @property
    def statement(self) -> str:
        if self.name in _OF_EACH_RUN:
            return f"CREATE VIEW {self.name} AS FROM ({self.query}) WHERE run_id IN (SELECT run_id FROM unique_runs)"
        return f"CREATE VIEW {self.name} AS{self.query}"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def views() -> list[View]:
    packages = dict.fromkeys(
        ["logscope.store", "logscope.runs", *(family.views for family in FAMILIES if family.views)]
    )
    text = "".join((files(package) / "views.sql").read_text("utf-8") for package in packages)
    text = text.replace("{setups}", _SETUPS).replace("{own_ids}", OWN_IDS)
    text = text.replace("{is_counted}", IS_COUNTED).replace("{quiet_s}", str(QUIET_S))
    return [
        View(name, comment, query, dict(re.findall(r"--   (\w+): (.*)", columns)))
        for comment, columns, name, query in _VIEW.findall(text)
    ]


@cache
def with_copies(view_name: str) -> str:
    """A subquery that stands for the view, with the runs that it leaves out as copies."""
    return next(f"({view.query})" for view in views() if view.name == view_name)


def comments(table: Table, kind: str) -> list[str]:
    columns = (f'COMMENT ON COLUMN {table.name}."{c.name}" IS {literal(c.comment)}' for c in table.columns.values())
    return [f"COMMENT ON {kind} {table.name} IS {literal(table.comment)}", *columns]


def statements() -> list[str]:
    """Those that make an empty database."""
    tables = (statement for table in TABLES.values() for statement in (definition(table), *comments(table, "TABLE")))
    return [*format_table(needs_reparse=False), *tables, *_view_statements()]


def format_table(*, needs_reparse: bool) -> list[str]:
    return [
        f"CREATE OR REPLACE TABLE logscope_format AS SELECT {FORMAT_VERSION} AS version, "
        f"{needs_reparse} AS needs_reparse",
        "COMMENT ON TABLE logscope_format IS 'One row: the format of this database.'",
        "COMMENT ON COLUMN logscope_format.version IS 'The format version.'",
        "COMMENT ON COLUMN logscope_format.needs_reparse IS 'True until the logs are parsed again after a migration.'",
        *private_tables(),
    ]


def private_tables() -> Iterator[str]:
    yield f"DROP TABLE IF EXISTS {RESUME_POINTS}"  # no other format's state can be read on from
    for name, (comment, *described) in PRIVATE_TABLES.items():
        columns = [column.split(" ", 2) for column in described]
        yield f"CREATE TABLE IF NOT EXISTS {name} ({', '.join(f'{column} {kind}' for column, kind, _ in columns)})"
        yield f"COMMENT ON TABLE {name} IS {literal(f'{comment} For logscope alone.')}"
        yield from (f"COMMENT ON COLUMN {name}.{column} IS {literal(meaning)}" for column, _, meaning in columns)


def definition(table: Table) -> str:
    # For the text, zstd is both faster and smaller than what DuckDB would pick.
    columns = (
        f'"{c.name}" {c.sql_type}' + (" USING COMPRESSION zstd" if (table.name, c.name) == ("lines", "text") else "")
        for c in table.columns.values()
    )
    return f"CREATE TABLE IF NOT EXISTS {table.name} ({', '.join(columns)})"


def create_views(connection: duckdb.DuckDBPyConnection) -> None:
    connection.execute(";".join(_view_statements()))


def _view_statements() -> Iterator[str]:
    for view in views():
        name, comment, _, columns = view
        yield view.statement.replace("CREATE", "CREATE OR REPLACE", 1)
        yield f"COMMENT ON VIEW {name} IS {literal(comment)}"
        yield from (f'COMMENT ON COLUMN {name}."{column}" IS {literal(text)}' for column, text in columns.items())


def version_of(connection: duckdb.DuckDBPyConnection, path: str) -> int:
    try:
        ((version,),) = connection.execute("SELECT version FROM logscope_format").fetchall()
    except (duckdb.CatalogException, duckdb.BinderException, ValueError):
        raise StoreError(f"{path}: a DuckDB file of another program; choose another --db") from None
    return checked(version, path)


def checked(version: int, path: str) -> int:
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{path}: written in format {version}, and this logscope reads up to {FORMAT_VERSION}; upgrade logscope"
        )
    return version
