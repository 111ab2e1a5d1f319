"""Logs to measure with, all made from sample_logs: python -m benchmarks.fleet FOLDER MEGABYTES"""

import random
import re
import sys
from datetime import datetime, timedelta
from itertools import count
from pathlib import Path

SAMPLES = Path(__file__).parent.parent / "sample_logs"
_FILES_A_FOLDER = 1000
# What differs between two runs of one job: measured decimals, llama.cpp's clock, and the submission's number.
_MEASURED = re.compile(r"(?<=\d\.)(\d{2,}(?=s\b| ms| tokens per|it/s|s/it|$)|\d{3}(?= [DIWE] ))", re.MULTILINE)
_SUBMISSION = re.compile(r"1000\d")


def write_fleet(folder: Path, megabytes: float) -> None:
    """Half its bytes are pipeline logs and half llama.cpp's. Their figures do not add up, so it is only for timing."""
    chance = random.Random(0)
    families = [[path.read_text() for path in sorted(SAMPLES.glob(names))] for names in ("submission-*", "b*.log")]
    sizes = [0, 0]
    for number in count():
        if sum(sizes) >= megabytes * 1e6:
            return
        family = sizes.index(min(sizes))
        text = _SUBMISSION.sub(str(100_000 + number), chance.choice(families[family]))
        text = _MEASURED.sub(lambda digits: str(chance.randrange(10 ** len(digits[0]))).zfill(len(digits[0])), text)
        path = folder / f"{number // _FILES_A_FOLDER:04d}" / f"{number:07d}.log"
        path.parent.mkdir(parents=True, exist_ok=True)
        sizes[family] += path.write_bytes(text.encode() + b"\n")


def write_stamped(fleet: Path, folder: Path, *, joined: bool = False) -> None:
    """The fleet with a different timestamp on every line; `joined` makes one file of each of its folders."""
    moment = datetime(2026, 1, 1)
    for log in sorted(fleet.rglob("*.log")):
        path = folder / (f"{log.parent.name}.log" if joined else log.relative_to(fleet))
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            for line in log.read_text().removesuffix("\n").split("\n"):
                moment += timedelta(milliseconds=37)
                file.write(f"{moment.isoformat(timespec='milliseconds')}Z {line}\n")


class Server:
    """A recorded server log, its requests served again and again under new task numbers and at later minutes."""

    def __init__(self, path: Path) -> None:
        lines = (SAMPLES / "b9222-server-parallel.log").read_text().splitlines(keepends=True)
        busy = [number for number, line in enumerate(lines) if re.search(r"task \d", line)]
        text = re.sub(r"task (\d+)", lambda task: f"task @{int(task[1]):03d}", "".join(lines[busy[0] : busy[-1] + 1]))
        self.path, self._round, self._rounds = path, re.sub(r"(?m)^0\.", "@.", text), 0
        path.write_text("".join(lines[: busy[0]]))

    @property
    def requests(self) -> int:
        return self._rounds * self._round.count("prompt eval time")

    def serve(self, megabytes: float) -> None:
        """Adds at least one round."""
        with self.path.open("a") as file:
            for _ in range(max(1, int(megabytes * 1e6) // len(self._round))):
                self._rounds += 1
                file.write(self._round.replace("@", str(self._rounds)))


def write_unknown(path: Path, megabytes: float) -> None:
    """Another program's log: 200 kinds of line with numbers, ids and paths, and as many lines of free text."""
    chance, size = random.Random(0), 0
    words = ["".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=chance.randint(3, 9))) for _ in range(5000)]
    kinds = [" ".join(chance.choices(words, k=chance.randint(3, 7))) for _ in range(200)]
    with path.open("w") as file:
        while size < megabytes * 1e6:
            values = f"id={chance.getrandbits(64):016x} took {chance.random() * 900:.2f} ms"
            size += file.write(f"{chance.choice(kinds)} {values} /var/{chance.choice(words)}/part.bin\n")
            size += file.write(" ".join(chance.choices(words, k=12)) + "\n")


if __name__ == "__main__":
    write_fleet(Path(sys.argv[1]), float(sys.argv[2]))
