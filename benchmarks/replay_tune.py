"""Whether tune names false winners, and finds a true one: python -m benchmarks.replay_tune [TRIES]"""

import sys
import tempfile
from pathlib import Path

import logscope
from benchmarks.measure import heading, row
from tests.models import smol_gguf
from tests.replay.recording import completion, folder

BUILD = 5649
TRUE_TRIES = 3


def main(tries: int = 20) -> None:
    model = smol_gguf("Q8_0")
    with tempfile.TemporaryDirectory() as scratch:
        database, log = logscope.open(Path(scratch, "bench.duckdb")), Path(scratch, "one-thread.log")
        log.write_text(completion(model, build=BUILD, prompt=4, answer=5, threads=1))
        heading("Against a log of one thread", "Tries", "Winners named", "Ratios", "Target")
        for threads, count, wanted in ((2, min(TRUE_TRIES, tries), "all"), (1, tries, "at most 1 in 20")):
            results = [
                database.tune(log, tries={"n_threads": [threads]}, model=model, llama_cpp=folder(BUILD))
                for _ in range(count)
            ]
            ratios = [ratio for result in results if (ratio := result.trials[0].ratio)]
            assert len(ratios) == count, "a trial that did not run would pass for no winner"
            winners = sum(result.best is not None for result in results)
            is_met = winners == count if threads > 1 else 20 * winners <= count
            spread, target = f"{min(ratios):.2f} to {max(ratios):.2f}", f"{wanted}: {'met' if is_met else 'missed'}"
            row(f"`--try n_threads={threads}`", count, winners, spread, target)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
