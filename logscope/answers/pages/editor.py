"""The SQL editor: a query's result as a page can show it, the schema, and examples."""

from dataclasses import dataclass

import polars as pl

from logscope.diagnose.findings import counted
from logscope.store.reader import Reader

MOST_ROWS = 10_000
MOST_BYTES = 20_000_000
LONGEST_CELL = 2000
# Polars and the browser have no infinite date, and draw nested values slowly.
_AS_TEXT = ("DATE", "TIME", "[", "STRUCT", "MAP", "BLOB", "ENUM")
EXAMPLES = {
    "Median and p90 duration per stage": "SELECT stage, p50_s, p90_s, attempts\nFROM stage_stats\nORDER BY p50_s DESC",
    "The commonest failures": "SELECT kind, runs, message\nFROM failure_groups\nORDER BY runs DESC",
    "Tokens a second by model and build": (
        "SELECT model, eval_tokens_per_s, prompt_tokens_per_s, build, device\nFROM token_rates\n"
        "ORDER BY eval_tokens_per_s DESC"
    ),
    "The slowest stress requests": (
        "SELECT r.name, s.latency_s, s.round, s.line_no\nFROM stress_requests s JOIN runs r USING (run_id)\n"
        "ORDER BY latency_s DESC\nLIMIT 20"
    ),
    "Warnings by kind": "SELECT kind, count(DISTINCT run_id) AS runs\nFROM findings\nWHERE severity = 'warning'\n"
    "GROUP BY kind\n"
    "ORDER BY runs DESC",
    "Lines that mention memory": (
        "SELECT path, line_no, text\nFROM lines JOIN sources USING (source_id)\nWHERE text ILIKE '%memory%'\nLIMIT 100"
    ),
}


@dataclass(frozen=True)
class Answer:
    rows: pl.DataFrame
    shown: pl.DataFrame  # the same, or less of it
    is_whole: bool  # whether every row is shown
    omissions: list[str]  # in words


def answer(reader: Reader, query: str, timeout_s: float) -> Answer:
    found = reader.select(query, limit=MOST_ROWS + 1, timeout_s=timeout_s, as_text=_AS_TEXT)
    rows, omissions = found.head(MOST_ROWS), []
    if len(found) > MOST_ROWS:
        omissions.append("These are the first of more; `logscope sql` gives all.")
    texts = [column for column in rows if column.dtype == pl.String]
    if long := sum(int((column.str.len_chars() > LONGEST_CELL).sum()) for column in texts):
        omissions.append(f"{counted(long, 'cell')} cut to {LONGEST_CELL:,} characters; the CSV has them whole.")
    shown = rows.with_columns(column.str.slice(0, LONGEST_CELL) for column in texts)
    sizes = sum(
        (shown[column.name].str.len_bytes().fill_null(0).cast(pl.Int64) for column in texts),
        pl.Series([8 * rows.width] * len(rows), dtype=pl.Int64),
    )
    if (fitting := int((sizes.cum_sum() <= MOST_BYTES).sum())) < len(rows):
        omissions.append(f"{fitting:,} of {len(rows):,} fit on the page; the CSV has the others too.")
    return Answer(rows, shown.head(fitting), fitting == len(found), omissions)


def pairs(rows: pl.DataFrame, by: str, value: str) -> pl.DataFrame:
    """A chart's `by` and `value`, one for each row. Where names repeat, the row's other texts tell them apart."""
    names = rows[by]
    if names.dtype.is_numeric():
        names = names.cast(pl.Float64)
    elif (times := _times(names.cast(pl.String))).null_count() == names.null_count() < len(names):
        names = times
    else:
        others = [
            column for column in rows if column.dtype == pl.String and column.name != by and not names.is_unique().all()
        ]
        parts = (
            column.cast(pl.String).str.slice(0, 200) for column in (names.cast(pl.String).fill_null("(none)"), *others)
        )
        names = pl.select(pl.concat_str(parts, separator=" · ", ignore_nulls=True)).to_series()
    is_count = rows.schema[value] in (pl.Int32, pl.Int64)
    return pl.DataFrame({"by": names, "value": rows[value] if is_count else rows[value].cast(pl.Float64)})


def _times(texts: pl.Series) -> pl.Series:
    padded = texts.str.replace(r"^(\d{4}-\d\d-\d\d)$", "${1} 00:00:00")
    return padded.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", strict=False)


def comments(reader: Reader) -> dict[str, str]:
    """What each table and view holds, by name."""
    query = """SELECT table_name, comment FROM duckdb_tables() WHERE NOT starts_with(table_name, 'logscope_')
        UNION ALL SELECT view_name, comment FROM duckdb_views() WHERE NOT internal ORDER BY 1"""
    return dict(reader.tuples(query))


def columns(reader: Reader, table: str) -> pl.DataFrame:
    query = """SELECT column_name AS column, lower(data_type) AS type, comment AS meaning FROM duckdb_columns()
        WHERE table_name = ? AND NOT internal"""
    return reader.select(query, [table])
