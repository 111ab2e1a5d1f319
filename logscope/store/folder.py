"""The Parquet layout: DIR/TABLE/PART-REVISION-SLICE.parquet.

A part counts once its file in `sources` is there, which is moved in last. Of a part's revisions only
the highest counts. So a writer that dies leaves nothing that a reader sees.
"""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import duckdb
import polars as pl

from logscope.errors import StoreError
from logscope.families import TABLES
from logscope.store import connect, schema
from logscope.store.lock import lock_of
from logscope.store.migration import OLDER_ROWS
from logscope.store.records import Transaction
from logscope.tables.define import Table

MARKER = "logscope.json"
_STAGING = "_staging"
_KEPT = ("replays", "tunings", "notes", "grammars", "arrivals")  # when their source is parsed again


def create(path: str) -> None:
    """Make an empty layout, unless one is there."""
    root = Path(path)
    with connect.failures_named(path):
        if (root / MARKER).exists():
            (root / _STAGING).mkdir(exist_ok=True)
            _mark(root, _oldest_format(root))  # an older logscope cannot read what is about to be added
            return
        if root.exists() and (not root.is_dir() or {entry.name for entry in root.iterdir()} - {_STAGING, *TABLES}):
            raise StoreError(f"{path}: neither an empty folder nor one that logscope wrote")
        with _part(root, "empty-0") as stage:
            for table in TABLES.values():  # so that every table can be read, with or without rows
                pl.DataFrame(schema=table.schema).write_parquet(stage(table.name, 0))
        _mark(root, schema.FORMAT_VERSION)


def export(database: str, path: str) -> None:
    root = Path(path)
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise StoreError(f"{path}: already exists and is not an empty folder")
    opened = open_for_reading if os.path.isdir(database) else connect.open_for_reading
    with lock_of(database).exclusive(), opened(database) as connection, connect.failures_named(path):
        with _part(root, "export-0") as stage:
            for table in TABLES.values():
                # JSON goes out as plain text, which every reader takes.
                columns = ", ".join(
                    f'"{c.name}"::{c.sql_type.replace("JSON", "VARCHAR")} AS "{c.name}"' for c in table.columns.values()
                )
                target = schema.literal(str(stage(table.name, 0)))
                connection.execute(
                    f"COPY (SELECT {columns} FROM {table.name}) TO {target} (FORMAT parquet, COMPRESSION zstd)"
                )
        _mark(root, schema.FORMAT_VERSION)
    tidy(path)


def open_for_reading(path: str) -> duckdb.DuckDBPyConnection:
    root = Path(path)
    is_older = _oldest_format(root) < schema.FORMAT_VERSION
    live = _live_parts(root)
    connection = duckdb.connect(config=connect.CONFIG | {"temp_directory": ""})
    for table in TABLES.values():
        files = [file for file in _files(root, table.name) if _part_of(file) in live]
        if not files and not is_older:
            raise StoreError(f"{path}: the files of the table {table.name} are missing")
        view = f"CREATE VIEW {table.name} AS {_select(table, files, is_older=is_older)}"
        connection.execute(";".join([view, *schema.comments(table, "VIEW")]))
    connection.execute(";".join(schema.private_tables()))
    schema.create_views(connection)
    return connection


def _select(table: Table, files: list[Path], *, is_older: bool) -> str:
    """An older format's files lack some columns, and its folder some tables."""
    listed = ", ".join(schema.literal(str(file)) for file in files)
    rows = f"FROM read_parquet([{listed}], hive_partitioning = false, union_by_name = {is_older})"
    values = {name: f'"{name}"' for name in table.columns}
    if is_older:
        nulls = ", ".join(f'NULL AS "{name}"' for name in table.columns)
        rows = f"FROM (SELECT {nulls} WHERE false" + (f" UNION ALL BY NAME {rows})" if files else ")")
        values |= {c: f'coalesce("{c}", {older})' for (t, c), older in OLDER_ROWS.items() if t == table.name}
    columns = ", ".join(f'{values[c.name]}::{c.sql_type} AS "{c.name}"' for c in table.columns.values())
    return f"SELECT {columns} {rows}"


def write(
    path: str, transaction: Transaction, exclusive: Callable[[], AbstractContextManager[object]] = nullcontext
) -> None:
    """Store a transaction as one part. `exclusive` keeps two writers from revising an older part at once."""
    root = Path(path)
    with connect.failures_named(path), _part(root, f"{uuid.uuid4().hex}-0") as stage:
        for number, batch in enumerate(transaction.batches):
            for table, frame in batch.items():
                frame.write_parquet(stage(table, number))
        if transaction.replaces:
            with exclusive():
                _drop_sources(root, transaction.replaces)


def tidy(path: str) -> None:
    """Delete what dead writers and revisions left, which readers other than logscope would count."""
    root = Path(path)
    live = _live_parts(root)
    for table in TABLES:
        for file in _files(root, table):
            if _part_of(file) not in live:
                file.unlink()
    shutil.rmtree(root / _STAGING, ignore_errors=True)


def _drop_sources(root: Path, source_ids: list[str]) -> None:
    live = _live_parts(root)
    for marker in _files(root, "sources"):
        part, dropped = _part_of(marker), pl.col("source_id").is_in(source_ids)
        if part not in live or pl.scan_parquet(marker).filter(dropped).head(1).collect().is_empty():
            continue
        files = {table: [file for file in _files(root, table) if _part_of(file) == part] for table in TABLES}
        run_ids = [id_ for file in files["runs"] for id_ in pl.read_parquet(file).filter(dropped)["run_id"]]
        name, _, revision = part.rpartition("-")
        with _part(root, f"{name}-{int(revision) + 1}") as stage:
            for table, old_files in files.items():
                gone = dropped if "source_id" in TABLES[table].columns else pl.col("run_id").is_in(run_ids)
                for number, file in enumerate(old_files):
                    rows = pl.scan_parquet(file)
                    (rows if table in _KEPT else rows.filter(~gone)).sink_parquet(stage(table, number))


@contextmanager
def _part(root: Path, part: str) -> Iterator[Callable[[str, int], Path]]:
    """Yields a function that names the next file to write; all are moved into place at the end."""
    staging = root / _STAGING / uuid.uuid4().hex
    staging.mkdir(parents=True)
    moves: dict[Path, Path] = {}

    def stage(table: str, number: int) -> Path:
        moves[staging / f"{table}-{number}.tmp"] = root / table / f"{part}-{number:05d}.parquet"
        return staging / f"{table}-{number}.tmp"

    try:
        yield stage
        for draft, target in sorted(moves.items(), key=lambda move: move[1].parent.name == "sources"):
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            target.parent.mkdir(exist_ok=True)
            draft.replace(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _files(root: Path, table: str) -> list[Path]:
    return sorted((root / table).glob("*-*-*.parquet"))


def _part_of(file: Path) -> str:
    return file.stem.rpartition("-")[0]


def _live_parts(root: Path) -> set[str]:
    revisions: dict[str, int] = {}
    for file in _files(root, "sources"):
        name, _, revision = _part_of(file).rpartition("-")
        revisions[name] = max(int(revision), revisions.get(name, 0))
    return {f"{name}-{revision}" for name, revision in revisions.items()}


def _mark(root: Path, oldest: int) -> None:
    draft = root / _STAGING / MARKER
    draft.write_text(json.dumps({"format": schema.FORMAT_VERSION, "oldest_format": oldest}))
    draft.replace(root / MARKER)


def _oldest_format(root: Path) -> int:
    try:
        marker = json.loads((root / MARKER).read_text())
        version, oldest = int(marker["format"]), int(marker.get("oldest_format", marker["format"]))
    except (OSError, ValueError, KeyError, TypeError):
        raise StoreError(f"{root}: a folder, but not one that `logscope export` or a cluster ingest wrote") from None
    schema.checked(version, str(root))
    return oldest
