"""Parse on several cores: batches of small files in other processes, and a large file's next slice in a thread.

Much of parsing holds the interpreter's lock, but reading lines is nearly all done in Polars, which does not.

The workers are plain subprocesses. Those of multiprocessing would run the caller's script again, or fork under
Polars' threads. A worker only parses, and ends when its input does, so killing either side loses nothing.
"""

import gc
import os
import pickle
import queue
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import IO

import polars as pl

from logscope.batch import Chunk, Options, ParserState, ReadAhead, parse, read_ahead
from logscope.errors import StoreError
from logscope.sources.decode import Decoder
from logscope.tables.core import Source
from logscope.tables.define import Tables

# More would wait for the one process that reads and stores.
_MOST_JOBS = 8
# Starting a worker costs about as much as parsing half of this.
_LEAST_BYTES_A_JOB = 12 << 20
# The next batch needs the same memory again, so Polars' allocator should not hand it back in between.
_WORKER_SETTINGS = {"POLARS_MAX_THREADS": "1", "_RJEM_MALLOC_CONF": "dirty_decay_ms:2000,muzzy_decay_ms:0"}


@dataclass(frozen=True, slots=True)
class SmallFile:
    source: Source
    data: bytes
    encoding: str


def usual_jobs(total_bytes: int) -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(cores, _MOST_JOBS, total_bytes // _LEAST_BYTES_A_JOB))


def parse_files(files: Sequence[SmallFile], options: Options) -> Tables:
    return parse([Chunk(ParserState(f.source), Decoder(f.encoding).decode(f.data, last=True)) for f in files], options)


def slices(state: ParserState, texts: Iterable[str], options: Options, *, reads_ahead: bool) -> Iterator[Chunk]:
    """A chunk for each text. While the caller parses and stores one, a thread may read the lines of the next."""
    with ThreadPoolExecutor(1, "logscope-reader") as reader:
        coming: Future[ReadAhead] | None = None
        for text, following in pairwise(chain(texts, [""])):
            ahead, coming = coming.result() if coming else None, None
            # Where a slice leaves whole lines to the next, as within a JSON value, that one's lines cannot be foreseen.
            if reads_ahead and following and "\n" not in state.held:
                lines = text[text.rfind("\n") + 1 :] + following[: following.rfind("\n") + 1]
                coming = reader.submit(read_ahead, lines, state.form, options)
            yield Chunk(state, text, is_last=False, ahead=ahead)


class Parsers:
    """With one job, batches are parsed in this process. Workers are started as they are needed."""

    def __init__(self, jobs: int) -> None:
        self.jobs = jobs
        self._threads = ThreadPoolExecutor(jobs, "logscope-parser")
        self._started: list[subprocess.Popen[bytes]] = []
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()

    def submit(self, files: Sequence[SmallFile], options: Options) -> Future[Tables]:
        if self.jobs > 1 and len(self._started) < self.jobs:
            self._start()
        return self._threads.submit(self._in_a_worker if self.jobs > 1 else parse_files, files, options)

    def close(self) -> None:
        for worker in self._started:
            worker.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._started:
            with suppress(OSError), worker:  # closes its pipes
                pass

    def _start(self) -> None:
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _WORKER_SETTINGS | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            pipesize=1 << 20,
            start_new_session=True,  # Ctrl-C is for this process, which ends its workers
        )
        self._started.append(worker)
        self._idle.put(worker)

    def _in_a_worker(self, files: Sequence[SmallFile], options: Options) -> Tables:
        worker = self._idle.get()
        assert worker.stdin and worker.stdout
        try:
            pickle.dump((files, options), worker.stdin)
            worker.stdin.flush()
            return _received(worker.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
            raise StoreError(
                f"a parsing process ended with status {worker.wait()}. What is stored is whole, and the same command "
                "completes the work; if memory ran out, add --jobs 1"
            ) from error
        finally:
            self._idle.put(worker)


def _send(tables: Tables, pipe: IO[bytes]) -> None:
    """As Arrow streams, since pickling a frame copies it twice. The names close it, to show that it is whole."""
    pickle.dump(len(tables), pipe)
    pipe.flush()
    for rows in tables.values():
        rows.write_ipc_stream(pipe)
    pickle.dump(list(tables), pipe)
    pipe.flush()


def _received(pipe: IO[bytes]) -> Tables:
    from pyarrow import ipc  # slow to import, and Polars' own reader does not stop at a stream's end

    frames = [pl.DataFrame(ipc.open_stream(pipe).read_all()) for _ in range(pickle.load(pipe))]
    return dict(zip(pickle.load(pipe), frames, strict=True))


def _serve() -> None:
    gc.disable()  # its passes over a batch's many objects are slow, so it runs only between batches
    with suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            _send(parse_files(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            gc.collect(0)  # frees the runs, which refer to themselves through their parts
    os._exit(0)


if __name__ == "__main__":
    _serve()
