"""A server's log at three lengths: python -m benchmarks.servers [REQUESTS]"""

import random
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.measure import LOGSCOPE, cost, heading, interleaved, peak, ratio, row, seconds
from tests.runs.logs import READY, launch, release, stamp, timings

SHORT, ROUNDS = 100, 5


def write_log(path: Path, requests: int) -> None:
    """Two slots at work; one request in a hundred is refused."""
    rng = random.Random(0)
    with path.open("w") as log:
        log.write(READY)
        for pair in range(requests // 2):
            at, tasks = 5 + pair * 3, (pair * 40, pair * 40 + 2)
            log.writelines(launch(task, at + slot / 10, slot) for slot, task in enumerate(tasks))
            for slot, task in enumerate(tasks):
                ms = rng.uniform(500, 1000) * (1 + slot)
                end = at + slot / 10 + ms / 1000
                if rng.random() < 0.01:
                    log.write(
                        f"{stamp(end)} E srv send_error: task id = {task}, error: Prompt contains invalid tokens\n"
                    )
                else:
                    log.write(timings(task, end, slot, ms))
                log.write(release(task, end, slot))


def main(longest: int) -> None:
    sizes = (SHORT, longest // 4, longest)
    with tempfile.TemporaryDirectory() as scratch:
        ingests, explains = {}, {}
        for size in sizes:
            log, database = Path(scratch, f"{size}.log"), Path(scratch, f"{size}.duckdb")
            write_log(log, size)
            ingests[size] = [cost(LOGSCOPE, "ingest", log, "--db", database)]
            explains[str(size)] = partial(cost, LOGSCOPE, "explain", log, "--db", database)
        costs = interleaved(ROUNDS, explains)
    heading("Requests", "Ingest", "Its peak memory", "`explain`", f"÷ that of {SHORT}")
    for size in sizes:
        answers = costs[str(size)]
        assert f"{size:,} requests: " in answers[0].output
        row(
            f"{size:,}",
            seconds(ingests[size]),
            peak(ingests[size]),
            seconds(answers),
            ratio(answers, costs[str(SHORT)]),
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
