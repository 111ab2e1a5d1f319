"""What `explain` says of a bench file: each test's speed, and which setting wins it."""

import json
from collections import defaultdict
from typing import Any

from logscope.diagnose.findings import counted
from logscope.families.llamacpp.comparison import bench_sample
from logscope.families.llamacpp.tables import BenchResult
from logscope.runs.comparison import change
from logscope.runs.summaries import WANTED, Sentences
from logscope.tables.define import Queries

_MOST_TESTS = 6
# Columns that follow from the others, or say when a row was made.
_NO_SETTINGS = {"test_time", "size", "params", "model_size", "model_n_params", "n_prompt", "n_gen", "n_depth"}


def sentences(reader: Queries, run_ids: list[str]) -> Sentences:
    by_run: dict[str, dict[str, list[BenchResult]]] = defaultdict(lambda: defaultdict(list))
    for row in sorted(reader.rows(BenchResult, WANTED, [run_ids]), key=lambda row: row.line_no):
        by_run[row.run_id][row.test or "a test"].append(row)
    for run_id, tests in by_run.items():
        yield run_id, f"{counted(sum(map(len, tests.values())), 'bench row')}."
        names = list(tests)
        shown = names if len(names) <= _MOST_TESTS else [*names[: _MOST_TESTS - 2], *names[-2:]]
        for test in shown:
            if timed := [row for row in tests[test] if row.tokens_per_s]:
                yield run_id, f"{test}: {_result(timed)}."
        if len(shown) < len(names):
            yield run_id, f"That is {len(shown)} of {len(names):,} tests; the table bench_results has all."


def _result(rows: list[BenchResult]) -> str:
    best, *others = sorted(rows, key=lambda row: -(row.tokens_per_s or 0))
    speed = f"{best.tokens_per_s:,.2f} tokens/s"
    if not others:
        return speed
    second, settings = others[0], [json.loads(row.settings or "{}") for row in (best, *others)]
    varied = [key for key in settings[0] if key not in _NO_SETTINGS and len({str(s.get(key)) for s in settings}) > 1]
    if not varied:
        return f"{others[-1].tokens_per_s:,.2f} to {speed} in {len(rows)} rows with the same logged settings"
    winner, next_best = (_named(one, varied) for one in settings[:2])
    leads = change("", "tokens/s", bench_sample([second]), bench_sample([best]))
    if not any(lead.verdict == "faster" for lead in leads):
        return f"{speed} with {winner}, which is within the spread of {second.tokens_per_s:,.2f} with {next_best}"
    return f"{winner} wins with {speed}, against {second.tokens_per_s:,.2f} with {next_best}"


def _named(settings: dict[str, Any], keys: list[str]) -> str:
    return ", ".join(f"{key} {settings.get(key)}" for key in keys)
