"""How well replay judges logs of this machine's llama.cpp programs: python -m benchmarks.replay_llamacpp"""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count, islice, product
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import logscope
from benchmarks.measure import heading, row
from logscope.capture.probe import probe_ms
from logscope.replay import machine, session
from logscope.replay.llamacpp import programs
from logscope.replay.llamacpp.plans import Measured
from logscope.replay.supervise import Ending
from tests.models import smol_gguf
from tests.replay.recording import BUILDS, completion, folder, scaled

# Of the prompt and of the answer: about a second's work, so that one stall of the machine is not most of a log.
LENGTHS = ((16, 48), (32, 40), (64, 28), (24, 56), (48, 36))
# Each copy of a log: whether it keeps the lines of `logscope run`, the factor on its times, the right verdict, and the
# share of the logs that must get it.
COPIES = {
    "Captured, as recorded": (True, 1, "confirmed", 17 / 20),
    "Captured, times × 1.5": (True, 1.5, "faster", 17 / 20),
    "Plain, as recorded": (False, 1, "confirmed", 0),
    "Plain, times × 3": (False, 3, "faster", 1),
}
VERDICTS = ("confirmed", "faster", "slower", "inconclusive", "not_comparable")
BUDGET_S = 12  # of real runs, for each log


@contextmanager
def shared_runs() -> Iterator[Callable[[], None]]:
    """A log's copies ask for the same work, so their nth repeats are one real run. It yields a rewind."""
    real, runs, turns = programs.run_once, list[tuple[Measured, Ending]](), count()
    latest = 0

    def run_once(*arguments: Any) -> tuple[Measured, Ending]:
        nonlocal latest
        if (turn := next(turns)) == len(runs):
            if sum(ending.seconds for _, ending in runs) > BUDGET_S:
                return Measured(), replace(runs[-1][1], stopped_for="time")
            runs.append(real(*arguments))
        latest = turn // 2  # as the real probes are, about every other run
        return runs[turn]

    def rewind() -> None:
        nonlocal turns
        turns = count()

    probes, real_probe = dict[int, float | None](), probe_ms

    def probe() -> float | None:
        """The one that was taken after the real run that this repeat stands for."""
        return probes[latest] if latest in probes else probes.setdefault(latest, real_probe())

    with (
        mock.patch.object(programs, "run_once", run_once),
        mock.patch.object(session, "probe_ms", probe),
        mock.patch.object(session, "_PROBE_EVERY_S", 0),
    ):
        yield rewind


def captured(*arguments: Any, **options: Any) -> str:
    """A log with the two lines of `logscope run` that replay reads."""
    return f"logscope run: command: llama\nlogscope run: probe_ms: {probe_ms()}\n{completion(*arguments, **options)}"


def main(logs: int) -> None:
    """All logs are recorded first, minutes before their replays."""
    model, cases = smol_gguf("Q8_0"), list(islice(product(LENGTHS, BUILDS, (machine.cores(), 1)), logs))
    recorded = [captured(model, build=build, prompt=p, answer=a, threads=threads) for (p, a), build, threads in cases]
    verdicts, tolerances = {title: Counter[str]() for title in COPIES}, list[float]()
    with tempfile.TemporaryDirectory() as scratch:
        database = logscope.open(Path(scratch, "bench.duckdb"))
        for number, text in enumerate(recorded):
            paths = {title: Path(scratch, f"{number}-{k}.log") for k, title in enumerate(COPIES)}
            plain = "\n\n" + text.split("\n", 2)[2]  # the copies' work is known by its line numbers
            for title, path in paths.items():
                path.write_text(scaled(text if COPIES[title][0] else plain, COPIES[title][1]))
            database.ingest(*paths.values())
            options: dict[str, Any] = {"model": model, "llama_cpp": folder(cases[number][1])}
            database.plan(path, **options)  # inspects the model, which is no repeat
            with shared_runs() as rewind:
                for title, (_, factor, right, _) in COPIES.items():
                    rewind()
                    result = database.replay(paths[title], **options)
                    verdicts[title][result.verdict] += 1
                    if factor == 1:
                        tolerances.append(result.measures[0].tolerance or 0)
                    if factor == 1 or result.verdict != right:
                        print(cases[number], title, result.verdict, result.reason, file=sys.stderr)
    heading("Logs", *VERDICTS, "Target")
    for title, (_, _, right, share) in COPIES.items():
        counts, least = verdicts[title], round(share * len(cases))
        is_met = counts[right] >= least and not any(counts[wrong] for wrong in {"faster", "slower"} - {right})
        row(title, *(counts[name] for name in VERDICTS), f"{least} {right}: {'met' if is_met else 'missed'}")
    print(f"\nTolerance: median ×{median(tolerances):.2f}, at most ×{max(tolerances):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="?", type=int, default=20)
    main(**vars(parser.parse_args()))
