"""How well replay judges logs of this machine's llama.cpp programs: python -m benchmarks.replay_llamacpp [LOGS]"""

import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, islice, product
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import logscope
from benchmarks.measure import heading, row
from logscope.replay import machine
from logscope.replay.llamacpp import programs
from tests.models import smol_gguf
from tests.replay.recording import BUILDS, completion, folder, scaled

LENGTHS = ((8, 16), (16, 12), (32, 8), (12, 20), (24, 14))  # of the prompt and of the answer
FACTORS = {"As recorded": 1, "Times × 2": 2, "Times ÷ 2": 1 / 2, "Times × 1.5": 1.5, "Times ÷ 1.5": 1 / 1.5}
BUDGET_S = 10


@contextmanager
def shared_runs() -> Iterator[Callable[[], None]]:
    """A log's changed copies ask for the same work, so their nth repeats are one real run. It yields a rewind."""
    real, runs, turns = programs.run_once, list[Any](), count()

    def run_once(*arguments: Any) -> Any:
        turn = next(turns)
        if turn < len(runs):
            return runs[turn]
        measured, ending = real(*arguments)
        if not ending.trouble:
            runs.append((measured, ending))
        return measured, ending

    def rewind() -> None:
        nonlocal turns
        turns = count()

    with mock.patch.object(programs, "run_once", run_once):
        yield rewind


def main(logs: int = 20) -> None:
    model, cases = smol_gguf("Q8_0"), list(islice(product(LENGTHS, BUILDS, (machine.cores(), 1)), logs))
    # All are recorded first, so that minutes lie between a log and its replay.
    texts = [completion(model, build=build, prompt=p, answer=a, threads=threads) for (p, a), build, threads in cases]
    verdicts, tolerances = {title: Counter[str]() for title in FACTORS}, list[float]()
    with tempfile.TemporaryDirectory() as scratch:
        database = logscope.open(Path(scratch, "bench.duckdb"))
        paths = {
            (n, title): Path(scratch, f"{n}-{k}.log") for n in range(len(texts)) for k, title in enumerate(FACTORS)
        }
        for (number, title), path in paths.items():
            path.write_text(scaled(texts[number], FACTORS[title]))
        database.ingest(scratch)
        for number, (_, build, _) in enumerate(cases):
            options: dict[str, Any] = {"model": model, "llama_cpp": folder(build), "budget": BUDGET_S}
            database.plan(paths[number, "As recorded"], **options)  # inspects the model, which is no repeat
            with shared_runs() as rewind:
                for title, factor in FACTORS.items():
                    rewind()
                    result = database.replay(paths[number, title], **options)
                    verdicts[title][result.verdict] += 1
                    if factor == 1:
                        tolerances.append(result.measures[0].tolerance or 0)
                        print(cases[number], result.verdict, result.reason, file=sys.stderr)
    names = ("confirmed", "faster", "slower", "inconclusive", "not_comparable")
    heading("Logs", *names)
    for title, counts in verdicts.items():
        row(title, *(counts[name] for name in names))
    print(f"\nTolerance: median ×{median(tolerances):.2f}, at most ×{max(tolerances):.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
