"""The schema as SQL, its format version, and the steps from older formats."""

import re
from collections.abc import Callable
from importlib.resources import files

import duckdb

from logscope.errors import StoreError
from logscope.families import TABLES
from logscope.tables.define import Table

FORMAT_VERSION = 1
# MIGRATIONS[n] takes a database from format n to n + 1. The views are made again afterwards.
MIGRATIONS: dict[int, Callable[[duckdb.DuckDBPyConnection], None]] = {}

_VIEW = re.compile(r"-- (.*)\n(CREATE VIEW (\w+) AS[^;]*);")


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def views() -> list[tuple[str, str, str]]:
    """Each view's name, comment and statement."""
    text = (files("logscope.store") / "views.sql").read_text("utf-8")
    return [(name, comment, statement) for comment, statement, name in _VIEW.findall(text)]


def comments(table: Table, kind: str) -> list[str]:
    columns = (f'COMMENT ON COLUMN {table.name}."{c.name}" IS {literal(c.comment)}' for c in table.columns.values())
    return [f"COMMENT ON {kind} {table.name} IS {literal(table.comment)}", *columns]


def create(connection: duckdb.DuckDBPyConnection) -> None:
    statements = [
        "CREATE TABLE logscope_format (version INTEGER)",
        "COMMENT ON TABLE logscope_format IS 'One row: the format of this database.'",
        "COMMENT ON COLUMN logscope_format.version IS 'The format version.'",
        f"INSERT INTO logscope_format VALUES ({FORMAT_VERSION})",
    ]
    for table in TABLES.values():
        # For the text, zstd is both faster and smaller than what DuckDB would pick.
        columns = (
            f'"{c.name}" {c.sql_type}'
            + (" USING COMPRESSION zstd" if (table.name, c.name) == ("lines", "text") else "")
            for c in table.columns.values()
        )
        statements += [f"CREATE TABLE {table.name} ({', '.join(columns)})", *comments(table, "TABLE")]
    connection.execute(";".join(statements))
    create_views(connection)


def create_views(connection: duckdb.DuckDBPyConnection) -> None:
    for name, comment, statement in views():
        connection.execute(statement.replace("CREATE", "CREATE OR REPLACE", 1))
        connection.execute(f"COMMENT ON VIEW {name} IS {literal(comment)}")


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


def migrate(connection: duckdb.DuckDBPyConnection, path: str) -> None:
    """All steps in one transaction: a failed migration leaves the old format whole."""
    connection.begin()
    for version in range(version_of(connection, path), FORMAT_VERSION):
        MIGRATIONS[version](connection)
    create_views(connection)
    connection.execute("UPDATE logscope_format SET version = ?", [FORMAT_VERSION])
    connection.commit()
