"""How often the digest is right, and how long it takes: python -m benchmarks.digest [SEEDS]"""

import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import logscope
from benchmarks.measure import LOGSCOPE, cost, heading, interleaved, ratio, row, seconds
from tests.week import GPUS, MODELS, write_week

LARGE, ROUNDS = 16_000, 5
PLANTED = [("new_failure", {"gpu": GPUS[2]}), ("slower", {"model": MODELS[1]})]


def plant(run: Any) -> None:
    if run.is_last_day and run.gpu == GPUS[2] and run.rng.random() < 0.5:
        run.job_error = f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {run.number} MiB."
    if run.is_last_day and run.model == MODELS[1]:
        run.slowdown = 1.5


def accuracy(seeds: int) -> None:
    """The days before the last are calm."""
    exact = noisy_days = 0
    calm_days = [f"2026-03-0{day}" for day in range(4, 9)]
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as scratch:
            write_week(Path(scratch, "week"), seed, plant)
            database = logscope.open(Path(scratch, "week.duckdb"))
            database.ingest(Path(scratch, "week"))
            last, *calm = (
                [(item.change, item.within) for item in database.digest(until=until).items]
                for until in (None, *calm_days)
            )
        exact += [item for item in last if item != ("steady_failure", {})] == PLANTED
        noisy_days += sum(any(item != ("steady_failure", {}) for item in day) for day in calm)
    heading("Weeks", "Both changes found and nothing else", "Calm days", "With any change reported")
    row(seeds, exact, seeds * len(calm_days), noisy_days)


def speed() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_week(Path(scratch, "week"), 0, plant, runs=LARGE)
        path = Path(scratch, "week.duckdb")
        logscope.open(path).ingest(Path(scratch, "week"))
        commands = {"sql": ("sql", "FROM stage_stats"), "digest": ("digest",), "metrics": ("metrics",)}
        commands |= {"profile": ("profile",), "profile --by gpu": ("profile", "--by", "gpu")}
        costs = interleaved(
            ROUNDS, {name: partial(cost, LOGSCOPE, *words, "--db", path) for name, words in commands.items()}
        )
    heading(f"On {LARGE:,} runs", "Time", '÷ `sql "FROM stage_stats"`')
    for name in list(commands)[1:]:
        row(f"`{name}`", seconds(costs[name]), ratio(costs[name], costs["sql"]))


if __name__ == "__main__":
    accuracy(int(sys.argv[1]) if sys.argv[1:] else 100)
    speed()
