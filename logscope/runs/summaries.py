"""Sentences about the tables that families share, each as (run id, sentence)."""

from collections.abc import Iterator

from logscope.diagnose.findings import counted
from logscope.tables.define import Queries

Sentences = Iterator[tuple[str, str]]
WANTED = "run_id IN (SELECT unnest($1))"


def stages(reader: Queries, run_ids: list[str]) -> Sentences:
    query = f"""SELECT run_id, count(DISTINCT name), count(*), sum(duration_s), arg_max(name, duration_s),
        max(duration_s), arg_max(name, line_no) FILTER (outcome = 'incomplete')
        FROM stages WHERE {WANTED} GROUP BY 1"""
    for run_id, count, attempts, total, longest, most, unfinished in reader.tuples(query, [run_ids]):
        timed = f"; {total:,.2f} s are logged, {most / total:.0%} of them in {longest}" if total else ""
        repeated = f" in {attempts:,} attempts" if attempts > count else ""
        yield run_id, f"{counted(count, 'stage')}{repeated}{timed}."
        if unfinished:
            yield run_id, f"{unfinished} never ends."


def row_counts(reader: Queries, run_ids: list[str], table: str, noun: str) -> Sentences:
    for run_id, count in reader.tuples(f"SELECT run_id, count(*) FROM {table} WHERE {WANTED} GROUP BY 1", [run_ids]):
        yield run_id, f"{counted(count, noun)}."
