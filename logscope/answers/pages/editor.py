"""What stands beside the SQL editor: the schema, and example queries."""

import polars as pl

from logscope.store.reader import Reader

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


def comments(reader: Reader) -> dict[str, str]:
    """What each table and view holds, by name."""
    query = """SELECT table_name, comment FROM duckdb_tables() WHERE table_name <> 'logscope_format'
        UNION ALL SELECT view_name, comment FROM duckdb_views() WHERE NOT internal ORDER BY 1"""
    return dict(reader.tuples(query))


def columns(reader: Reader, table: str) -> pl.DataFrame:
    query = """SELECT column_name AS column, lower(data_type) AS type, comment AS meaning FROM duckdb_columns()
        WHERE table_name = ? AND NOT internal"""
    return reader.select(query, [table])
