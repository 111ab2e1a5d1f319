"""Results to stdout, progress and notices to stderr. Nothing from a log is taken as markup."""

import dataclasses
import io
import json
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Any

import polars as pl

from logscope.errors import LogscopeError
from logscope.safe_text import printable, to_csv

_QUIET_S = 1.0
_PLAIN_EVERY_S = 5.0
_NARROWEST_COLUMN = 16
_COLOURS = {"failed": 31, "failure": 31, "slower": 31, "warning": 33, "incomplete": 33, "succeeded": 32, "faster": 32}


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def say(text: str = "", *, indent: int = 0, wrap: bool = True, tone: str | None = None) -> None:
    """`tone` makes the line bold, and colours it if it names an outcome or a severity."""
    text, margin = printable(text), " " * indent
    if not sys.stdout.isatty():
        print(margin + text)
        return
    if wrap:
        text = f"\n{margin}".join(
            textwrap.wrap(text, min(_width(), 120) - indent, break_long_words=False, break_on_hyphens=False)
        )
    print(f"{margin}\x1b[1;{_COLOURS.get(tone, 39)}m{text}\x1b[0m" if tone else margin + text)


def _width() -> int:
    return shutil.get_terminal_size().columns


def print_json(value: Any) -> None:
    print(
        json.dumps(
            value,
            indent=2,
            default=lambda v: (
                dataclasses.asdict(v) if dataclasses.is_dataclass(v) and not isinstance(v, type) else v.isoformat()
            ),
        )
    )


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns. On a terminal the widest are cut to fit; in a pipe nothing is.

    Not a rich table, which takes fifty times as long and cannot cut a path from its start.
    """
    values = list(rows)
    is_numeric = [all(isinstance(row[n], int | float | None) for row in values) for n in range(len(header))]
    cells = [[printable(_cell(value)).replace("\n", "\\n") for value in row] for row in (header, *values)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    while sys.stdout.isatty() and sum(widths) + 2 * len(widths) > _width() and max(widths) > _NARROWEST_COLUMN:
        widths[widths.index(max(widths))] -= 1
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        fitted = (_fitted(cell, width, right) for cell, width, right in zip(row, widths, is_numeric, strict=True))
        print("  ".join(fitted).rstrip())


def _cell(value: object) -> str:
    return "" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)


def _fitted(cell: str, width: int, right: bool) -> str:
    if len(cell) > width:
        return "…" + cell[1 - width :] if cell.startswith("/") else cell[: width - 1] + "…"
    return cell.rjust(width) if right else cell.ljust(width)


def print_frame(frame: pl.DataFrame, form: str) -> None:
    if form == "parquet":
        if sys.stdout.isatty():
            raise LogscopeError("Parquet is binary; redirect it: logscope sql ... --format parquet > result.parquet")
        frame.write_parquet(buffer := io.BytesIO())
        sys.stdout.buffer.write(buffer.getvalue())
        return
    frame = frame.with_columns(pl.selectors.binary().bin.encode("hex"))
    if form == "table":
        print_table(frame.columns, frame.iter_rows())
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
