"""The rows behind the charts of an engine's load and of its benchmarks."""

import polars as pl

from logscope.store.reader import Reader


def samples(reader: Reader, run_id: str) -> pl.DataFrame:
    query = """SELECT row_number() OVER (ORDER BY line_no) AS sample, logged_at, running, waiting,
            100 * kv_used AS kv_cache_percent, prompt_tokens_per_s, output_tokens_per_s, line_no
        FROM load_samples WHERE run_id = ? ORDER BY line_no"""
    return reader.select(query, [run_id])


def tests(reader: Reader, run_id: str) -> pl.DataFrame:
    return reader.select("SELECT * EXCLUDE (run_id) FROM load_tests WHERE run_id = ? ORDER BY line_no", [run_id])
