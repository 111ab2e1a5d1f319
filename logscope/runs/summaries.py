"""Sentences about the tables that families share, each as (run id, sentence)."""

from collections.abc import Iterator

from logscope.diagnose.findings import counted
from logscope.tables.define import Queries

Sentences = Iterator[tuple[str, str]]
WANTED = "run_id IN (SELECT unnest($1))"


def stages(reader: Queries, run_ids: list[str]) -> Sentences:
    query = f"""SELECT run_id, count(DISTINCT name), count(*), sum(seconds), arg_max(name, seconds), max(seconds),
            arg_max(name, line_no) FILTER (outcome = 'incomplete'),
            string_agg(DISTINCT name, ' and ' ORDER BY name) FILTER (duration_s IS NULL)
        FROM (SELECT *, coalesce(duration_s, least_s) AS seconds FROM stages) WHERE {WANTED} GROUP BY 1"""
    for run_id, count, attempts, total, longest, most, unfinished, untimed in reader.tuples(query, [run_ids]):
        timed = f"; {total:,.2f} s are logged, {most / total:.0%} of them in {longest}" if total else ""
        if total and untimed:
            timed = f"; {total:,.2f} s are logged, and the time of {untimed} is not wholly known"
        repeated = f" in {attempts:,} attempts" if attempts > count else ""
        yield run_id, f"{counted(count, 'stage')}{repeated}{timed}."
        if unfinished:
            yield run_id, f"{unfinished} never ends."


def row_counts(reader: Queries, run_ids: list[str], table: str, noun: str) -> Sentences:
    for run_id, count in reader.tuples(f"SELECT run_id, count(*) FROM {table} WHERE {WANTED} GROUP BY 1", [run_ids]):
        yield run_id, f"{counted(count, noun)}."
