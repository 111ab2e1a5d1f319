"""Ingest and query speed: python -m benchmarks.ingest [PART...]"""

import argparse
import compileall
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import fleet, rivals
from benchmarks.fleet import SAMPLES as SAMPLES
from benchmarks.measure import LOGSCOPE, Cost, cost, heading, interleaved, peak, ratio, row, seconds
from tests.programs import program_folder

# The same grouping as `unparsed`, said plainly in one query.
_PLAIN_UNPARSED = r"""SELECT count(*) AS count, min((source_id, line_no, left(text, 400))) AS example, left(text, 400)
    .regexp_replace('[^\s''"=]*[/\\][^\s''"]*[/\\.][^\s''"]*', '<path>', 'g')
    .regexp_replace('\b(0x[0-9a-f]+|[0-9a-f]{12,})\b', '0', 'g').regexp_replace('[0-9]+([.,][0-9]+)*', '<n>', 'g')
    .regexp_replace('\s+', ' ', 'g').trim().left(160) AS shape
    FROM lines WHERE rule IS NULL GROUP BY shape ORDER BY count DESC, shape LIMIT 50"""


@dataclass(frozen=True)
class Bench:
    scratch: Path
    megabytes: int
    rounds: int
    given_fleet: Path | None
    floor: Path

    def fleet(self) -> Path:
        return self.given_fleet or self.made("fleet", lambda path: fleet.write_fleet(path, self.megabytes))

    def made(self, name: str, make: Callable[[Path], None]) -> Path:
        if not (path := self.scratch / name).exists():
            make(path)
        return path

    @property
    def database(self) -> Path:
        return self.scratch / "bench.duckdb"

    def fresh(self, *command: object) -> Cost:
        """Run a command whose last argument is a new database."""
        self.database.unlink(missing_ok=True)
        return cost(*command, self.database)

    def ingest(self, logs: Path) -> Cost:
        return self.fresh(LOGSCOPE, "ingest", logs, "--db")

    def ask(self, *words: object) -> Cost:
        return cost(LOGSCOPE, *words, "--db", self.database)


def floor(bench: Bench) -> None:
    logs = bench.fleet()
    with_stamps = bench.made("stamped", lambda path: fleet.write_stamped(logs, path))
    contenders = {
        "floor": lambda: bench.fresh(sys.executable, "-P", bench.floor, logs),
        "stamped": lambda: bench.ingest(with_stamps),
        "first": lambda: bench.ingest(logs),
        "again": lambda: bench.ask("ingest", logs),
    }
    least, stamped, first, again = interleaved(bench.rounds, contenders).values()
    row(
        "Ingest",
        f"{seconds(first)}, {peak(first)}",
        f"storing the lines unparsed, {seconds(least)}",
        ratio(first, least),
    )
    all_cpu = median(c.cpu_s for c in first)
    for name, part in (("outside its workers", "own_cpu_s"), ("in its busiest thread there", "thread_cpu_s")):
        own = median(getattr(c, part) for c in first)
        row(f"Ingest's CPU time {name}", f"{own:.1f} s", f"all of it, {all_cpu:.1f} s", f"{own / all_cpu:.2f}×")
    row(
        "With a timestamp on every line",
        f"{seconds(stamped)}, {peak(stamped)}",
        "the plain fleet",
        ratio(stamped, first),
    )
    row("Ingest again, unchanged", seconds(again), "the first ingest", ratio(again, first))
    size, text = bench.database.stat().st_size, sum(log.stat().st_size for log in logs.rglob("*.log"))
    row("Database size", f"{size / 1e6:.0f} MB", f"the logs, {text / 1e6:.0f} MB", f"{size / text:.2f}×")


def jobs(bench: Bench) -> None:
    log = fleet.Server(bench.scratch / "large.log")
    log.serve(bench.megabytes)
    contenders = {n: partial(bench.fresh, LOGSCOPE, "ingest", log.path, "--jobs", n, "--db") for n in ("1", "2")}
    one, two = interleaved(bench.rounds, contenders).values()
    _check_requests(bench, log)
    against = f"two jobs, {seconds(two)}, {peak(two)}"
    row(f"One {bench.megabytes} MB log with one job", f"{seconds(one)}, {peak(one)}", against, ratio(one, two))
    log.path.unlink()


def grown(bench: Bench) -> None:
    log = fleet.Server(bench.scratch / "grown.log")
    log.serve(bench.megabytes / 2)

    def extend() -> Cost:
        log.serve(0)
        return bench.ask("ingest", log.path)

    contenders = {"first": lambda: bench.ingest(log.path), "more": extend, "watch": lambda: _watching(bench, log)}
    first, more, watch = interleaved(bench.rounds, contenders).values()
    _check_requests(bench, log)
    against = f"its first ingest, {seconds(first)}"
    row(
        f"Ingest of a {bench.megabytes // 2} MB log after six more requests", seconds(more), against, ratio(more, first)
    )
    row("Starting `--watch` on it, until it has stored six more", seconds(watch), "the same", ratio(watch, first))


def _watching(bench: Bench, log: fleet.Server) -> Cost:
    """On an unchanged log a watcher prints nothing, so this times the harder case."""
    log.serve(0)
    started, command = time.perf_counter(), [LOGSCOPE, "ingest", "--watch", log.path, "--db", bench.database]
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as watcher:
        next(line for line in watcher.stderr or () if line.startswith("Stored"))
        elapsed = time.perf_counter() - started
        watcher.send_signal(signal.SIGINT)
        watcher.communicate()
    return Cost(elapsed, 0, "")


def _check_requests(bench: Bench, log: fleet.Server) -> None:
    stored = int(bench.ask("sql", "SELECT count(*) FROM timings", "--format", "csv").output.split()[-1])
    if stored != log.requests:
        sys.exit(f"the log has {log.requests} requests, and the database {stored}")


def start(bench: Bench) -> None:
    explain = (LOGSCOPE, "explain", SAMPLES / "submission-scorer-failed.txt", "--db")
    contenders = {
        "imports": lambda: cost(sys.executable, "-c", "import duckdb, lark, polars"),
        "explain": lambda: bench.fresh(*explain),
        "cold": lambda: bench.fresh("env", f"LOGSCOPE_CACHE={tempfile.mkdtemp(dir=bench.scratch)}", *explain),
        "help": lambda: cost(LOGSCOPE, "--help"),
    }
    imports, warm, cold, usage = interleaved(3 * bench.rounds, contenders).values()
    against = f"importing Polars, DuckDB and Lark, {seconds(imports)}"
    row("`explain FILE` into a new database", seconds(warm), against, ratio(warm, imports))
    row("The same, with an empty cache", seconds(cold), "the same imports", ratio(cold, imports))
    row("`--help`", seconds(usage), "the same imports", ratio(usage, imports))


def unparsed(bench: Bench) -> None:
    bench.ingest(bench.made("unknown.log", lambda path: fleet.write_unknown(path, bench.megabytes / 2)))
    contenders = {"ours": lambda: bench.ask("unparsed"), "plain": lambda: bench.ask("sql", _PLAIN_UNPARSED)}
    ours, plain = interleaved(bench.rounds, contenders).values()
    ours_s, plain_s = (median(c.cpu_s for c in costs) for costs in (ours, plain))
    row(
        f"`unparsed` on {bench.megabytes // 2} MB of unknown lines",
        f"{ours_s:.1f} s of CPU, {peak(ours)}",
        f"the same grouping as one query, {plain_s:.1f} s, {peak(plain)}",
        f"{ours_s / plain_s:.2f}×",
    )


def lnav(bench: Bench) -> None:
    """lnav needs a time on every line, and is slow to open thousands of files."""
    logs = bench.made("joined", lambda path: fleet.write_stamped(bench.fleet(), path, joined=True))
    command = rivals.lnav_command(str(program_folder("lnav", rivals.LNAV) / "lnav"), logs, bench.scratch / "lnav")
    query = rivals.PER_STAGE.format("(SELECT name AS stage, duration_s AS seconds FROM stages)")
    contenders = {
        "ingest": lambda: bench.ingest(logs),
        "query": lambda: bench.ask("sql", query, "--format", "json"),
        "lnav": lambda: cost(*command),
    }
    stored, ours, theirs = interleaved(min(bench.rounds, 3), contenders).values()
    if json.loads(ours[0].output) != json.loads(theirs[0].output):
        sys.exit(f"the answers differ:\n{ours[0].output}\n{theirs[0].output}")
    row("Median and p90 per stage", seconds(ours), f"lnav, {seconds(theirs)}", ratio(ours, theirs))
    both = [Cost(a.seconds + b.seconds, 0, "") for a, b in zip(stored, ours, strict=True)]
    row("That one question, ingest included", seconds(both), "lnav", ratio(both, theirs))


def drain(bench: Bench) -> None:
    """Drain3 can take minutes for a whole fleet."""
    logs = bench.made("tenth", lambda path: fleet.write_fleet(path, bench.megabytes / 10))
    contenders = {
        "ours": lambda: bench.ingest(logs),
        "theirs": lambda: cost(sys.executable, "-P", rivals.__file__, logs),
    }
    ours, theirs = interleaved(1, contenders).values()
    row("Ingest of a tenth of the fleet", seconds(ours), f"Drain3 mining it, {seconds(theirs)}", ratio(ours, theirs))


def scale(bench: Bench) -> None:
    one, ten = bench.fleet(), bench.made("ten", lambda path: fleet.write_fleet(path, bench.megabytes * 10))
    small, large = interleaved(1, {"one": lambda: bench.ingest(one), "ten": lambda: bench.ingest(ten)}).values()
    row("Ten times the fleet", f"{seconds(large)}, {peak(large)}", f"the fleet, {seconds(small)}", ratio(large, small))
    shutil.rmtree(ten)


def server(bench: Bench) -> None:
    log = fleet.Server(bench.scratch / "server.log")
    log.serve(bench.megabytes * 10)
    ours = [bench.ingest(log.path)]
    _check_requests(bench, log)
    size = log.path.stat().st_size
    row(f"One {size / 1e9:.1f} GB server log, {log.requests:,} requests", f"{seconds(ours)}, {peak(ours)}", "", "")
    log.path.unlink()


PARTS = {part.__name__: part for part in (floor, jobs, grown, start, unparsed, lnav, drain, scale, server)}
LONG = ("scale", "server")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all but {' and '.join(LONG)}")
    parser.add_argument("--megabytes", type=int, default=200, help="the fleet's size, by which all others go")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--fleet", type=Path, help="a folder of your own *.log files, in subfolders")
    parser.add_argument("--floor", type=Path, default=Path(__file__).with_name("floor.py"), help="another such script")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"no part is named {min(unknown)}")
    for package in ("logscope", "replay"):  # as an install does
        compileall.compile_dir(SAMPLES.parent / package, quiet=1)
    heading("What", "logscope", "Against", "Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["LOGSCOPE_CACHE"] = os.path.join(scratch, "cache")
        bench = Bench(Path(scratch), given.megabytes, given.rounds, given.fleet, given.floor)
        bench.ingest(SAMPLES)  # fills the cache
        for name in given.parts or [name for name in PARTS if name not in LONG]:
            PARTS[name](bench)


if __name__ == "__main__":
    main()
