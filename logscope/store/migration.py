"""Open what an older format wrote. Formats only add tables and columns, so one step serves them all."""

import duckdb

from logscope.families import TABLES
from logscope.store import replay_links, schema

# What an added column holds in older rows, where that is not NULL. A database keeps these only until its logs are
# parsed again; a Parquet folder, which is never rewritten, keeps them for good.
OLDER_ROWS = {
    ("findings", "scope"): "CASE WHEN rule IN ('stage_error', 'stress_failed') THEN 'stage' ELSE 'process' END",
    ("findings", "is_root"): """severity = 'failure'
        AND row_number() OVER (PARTITION BY run_id, severity ORDER BY line_no, rule) = 1""",
    ("findings", "occurrences"): "1",
    ("runs", "date_inferred"): "false",
    ("sources", "is_year_guessed"): "false",
}


def migrate(connection: duckdb.DuckDBPyConnection, path: str) -> None:
    """In one transaction: a failed migration leaves the old format whole."""
    connection.begin()
    if schema.version_of(connection, path) < schema.FORMAT_VERSION:  # else another process was first
        for table in TABLES.values():
            connection.execute(schema.definition(table))
            present = connection.table(table.name).columns
            if any(name not in present for name in table.columns):
                _add_columns(connection, table.name, present)
            connection.execute(";".join(schema.comments(table, "TABLE")))
        replay_links.add(connection, "replays")
        schema.create_views(connection)
        connection.execute(";".join(schema.format_table(needs_reparse=True)))
    connection.commit()


def _add_columns(connection: duckdb.DuckDBPyConnection, name: str, present: list[str]) -> None:
    added = (
        f'({OLDER_ROWS.get((name, c.name), "NULL")})::{c.sql_type} AS "{c.name}"'
        for c in TABLES[name].columns.values()
        if c.name not in present
    )
    connection.execute(f"CREATE OR REPLACE TABLE {name} AS SELECT *, {', '.join(added)} FROM {name}")
