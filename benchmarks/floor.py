"""The least that an ingest could cost: python benchmarks/floor.py FOLDER NEW_DB stores the lines unparsed."""

import sys
from pathlib import Path

import duckdb
import polars as pl

_FILES_AT_ONCE = 2500


def store(folder: Path, database: str) -> None:
    logs = sorted(folder.rglob("*.log"))
    with duckdb.connect(database) as connection:
        connection.execute("CREATE TABLE lines (file INTEGER, line_no INTEGER, text VARCHAR)")
        for first in range(0, len(logs), _FILES_AT_ONCE):
            texts = pl.Series("text", [log.read_text("utf-8") for log in logs[first : first + _FILES_AT_ONCE]])
            files = texts.str.split("\n").to_frame().with_row_index("file", first)
            numbered = files.with_columns(line_no=pl.int_ranges(1, pl.col("text").list.len() + 1))
            connection.register("given", numbered.explode("text", "line_no"))
            connection.execute("INSERT INTO lines BY NAME FROM given")


if __name__ == "__main__":
    store(Path(sys.argv[1]), sys.argv[2])
