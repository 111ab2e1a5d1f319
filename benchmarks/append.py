"""What one small append costs: python -m benchmarks.append [--rounds N]

CPU time and bytes written are counted in this process, so they leave out its start and suit a busy machine.
"""

import argparse
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean

import psutil

import logscope
from benchmarks.measure import heading, row

SERVER = (Path(__file__).parent.parent / "sample_logs/b9222-server-parallel.log").read_text().splitlines(keepends=True)
BUSY = [number for number, line in enumerate(SERVER) if re.search(r"task \d", line)]
START, REQUESTS = SERVER[: BUSY[0]], SERVER[BUSY[0] : BUSY[-1] + 1]
# The first append to a file may parse all of it, and compiles what the first ingest did not need.
_UNCOUNTED = 2
Counters = tuple[float, int]  # CPU seconds and bytes written


def counters() -> Counters:
    return time.process_time(), psutil.Process().io_counters().write_chars


def append(path: Path, text: str) -> None:
    with path.open("a") as file:
        file.write(text)


def start(number: int) -> str:
    """One life of a server under systemd, which ends in a kill."""
    stamp = f"2026-01-{1 + number // 1440:02}T{number // 60 % 24:02}:{number % 60:02}:00+0000"
    lines = [
        "systemd[1]: Started llama.service - llama.cpp server.\n",
        *(f"llama-server[{1000 + number}]: {line}" for line in (*START[:30], *REQUESTS[:10])),
        "systemd[1]: llama.service: Main process exited, code=killed, status=9/KILL\n",
        "systemd[1]: llama.service: Failed with result 'signal'.\n",
    ]
    return "".join(f"{stamp} box {line}" for line in lines)


def requests(number: int) -> str:
    """The recorded six, served again at a later minute of the server's clock."""
    text = re.sub(r"(?m)^0\.", f"{number + 1}.", "".join(REQUESTS))
    return re.sub(r"task (\d+)", lambda found: f"task {number * 100 + int(found[1])}", text)


def journal(folder: Path, starts: int) -> Callable[[], float]:
    """Stores a journal. The function adds one more start, and returns the CPU time of ingesting it."""
    path, database = folder / f"{starts}.log", logscope.open(folder / f"{starts}.duckdb")
    path.write_text("".join(map(start, range(starts))))
    database.ingest(path)
    numbers = iter(range(starts, 2 * starts))

    def one_more() -> float:
        append(path, start(next(numbers)))
        before = time.process_time()
        database.ingest(path)
        return time.process_time() - before

    return one_more


def watched(folder: Path, rounds: int) -> Counters:
    """The mean cost of a step of `--watch` that finds six more requests in a log of 20 MB."""
    path, bursts = folder / "server.log", 20_000_000 // len(requests(0))
    path.write_text("".join([*START, *map(requests, range(bursts))]))
    steps: list[Counters] = []

    def on_change(_: object) -> None:
        steps.append(counters())
        if len(steps) > _UNCOUNTED + rounds:
            raise KeyboardInterrupt
        append(path, requests(bursts + len(steps)))

    logscope.open(folder / "watched.duckdb").ingest(path, watch=True, on_change=on_change)
    (cpu_before, bytes_before), (cpu_after, bytes_after) = steps[_UNCOUNTED], steps[-1]
    return (cpu_after - cpu_before) / rounds, (bytes_after - bytes_before) // rounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    rounds = parser.parse_args().rounds
    heading("What", "CPU", "Written")
    with tempfile.TemporaryDirectory() as scratch:
        seconds, written = watched(Path(scratch), rounds)
        row("A small append under `--watch`", f"{seconds:.2f} s", f"{written / 1e6:.2f} MB")
        journals = [journal(Path(scratch), starts) for starts in (300, 3000)]
        taken = [[one_more() for one_more in journals] for _ in range(_UNCOUNTED + max(1, rounds // 6))]
        short, long = map(mean, zip(*taken[_UNCOUNTED:], strict=True))
        row("One more start in a journal of 300", f"{short:.2f} s", "")
        row("The same in one of 3,000", f"{long:.2f} s, {long / short:.2f}×", "")


if __name__ == "__main__":
    main()
