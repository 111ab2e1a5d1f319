"""Results to stdout, progress and notices to stderr. Nothing from a log is taken as markup."""

import io
import json
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import date
from time import monotonic
from typing import TYPE_CHECKING

from logscope.answers.parts import Part, Table, Worded, lines
from logscope.errors import LogscopeError
from logscope.safe_text import printable, to_csv

if TYPE_CHECKING:
    import polars as pl

_QUIET_S = 1.0
_PLAIN_EVERY_S = 5.0
has_printed_json = False  # then a failed gate adds no second document


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_parts(parts: Iterable[Part]) -> None:
    """Fitted to a terminal, and whole in a pipe."""
    for line in lines(parts, shutil.get_terminal_size().columns if sys.stdout.isatty() else None):
        print(line)


def print_json(value: object) -> None:
    global has_printed_json
    has_printed_json = True
    print(json.dumps(value, indent=2, default=lambda own: own.isoformat() if isinstance(own, date) else asdict(own)))


def print_answer(answer: Worded, form: str) -> None:
    print_json(answer) if form == "json" else print_parts(answer.parts())


def print_frame(frame: "pl.DataFrame", form: str) -> None:
    import polars as pl

    if form == "parquet":
        if sys.stdout.isatty():
            raise LogscopeError("Parquet is binary; redirect it: logscope sql ... --format parquet > result.parquet")
        frame.write_parquet(buffer := io.BytesIO())
        sys.stdout.buffer.write(buffer.getvalue())
        return
    frame = frame.with_columns(pl.selectors.binary().bin.encode("hex"))
    if form == "table":
        print_parts([Table(frame.columns, frame.rows())])
    elif form == "csv":
        sys.stdout.write(to_csv(frame))
    else:
        sys.stdout.write(frame.write_ndjson() if form == "jsonl" else frame.write_json() + "\n")


@contextmanager
def byte_progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Silent for short work; then a line that updates on a terminal, or one every few seconds in a log."""
    is_terminal, due = sys.stderr.isatty(), monotonic() + _QUIET_S

    def show(done: int, total: int) -> None:
        nonlocal due
        if monotonic() >= due and done < total:
            digits = 0 if total >= 1e7 else 2
            text = f"{label} {done / 1e6:,.{digits}f} of {total / 1e6:,.{digits}f} MB ({done / total:.0%})"
            print(f"{text}\x1b[K\r" if is_terminal else f"{text}\n", end="", file=sys.stderr, flush=True)
            due = monotonic() + (0 if is_terminal else _PLAIN_EVERY_S)

    try:
        yield show
    finally:
        if is_terminal:
            print("\x1b[K", end="", file=sys.stderr, flush=True)


@contextmanager
def step_progress() -> Iterator[Callable[[str], None]]:
    if not sys.stderr.isatty():
        yield tell
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2) as display:
        task = display.add_task("Planning")
        yield lambda text: display.update(task, description=printable(text))
