"""What an answer says, as typed parts, and their layout as plain text.

An answer is worded once, in its `parts()`. The terminal, a notebook, Markdown and the dashboard only lay them out.
"""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from logscope.safe_text import printable

_LONGEST_QUOTE = 200
_WIDEST_TEXT = 120
_NARROWEST_COLUMN = 16
_COLOURS = {"failed": 31, "failure": 31, "slower": 31, "warning": 33, "incomplete": 33, "succeeded": 32, "faster": 32}


@dataclass(frozen=True)
class Text:
    text: str = ""
    label: str | None = None  # such as Advice
    tone: str | None = None  # makes it bold, and colours it if it names an outcome or a severity
    indent: int = 0
    wraps: bool = True

    def __str__(self) -> str:
        return f"{self.label}: {self.text}" if self.label else self.text


@dataclass(frozen=True)
class Quote:
    """A line of the log."""

    line_no: int
    text: str


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclass(frozen=True)
class Section:
    """Its title is in logscope's own words, never a log's. In plain text, one with no tone needs no title."""

    title: str
    parts: Sequence[Text | Quote]
    tone: str | None = None


Part = Text | Quote | Table | Section
GAP = Text()


class Worded:
    """A notebook shows it as plain text, since in HTML or Markdown a log's text would not stay text."""

    def parts(self) -> Iterable[Part]:
        raise NotImplementedError

    def __str__(self) -> str:
        return "\n".join(lines(self.parts()))

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        first, *others = str(self).split("\n")
        printer.text(first)
        for line in others:
            printer.break_()
            printer.text(line)


def lines(parts: Iterable[Part], width: int | None = None) -> Iterator[str]:
    """With a terminal's `width`, text is wrapped and coloured, and tables are cut to fit."""
    for part in parts:
        match part:
            case Text():
                yield _text(part, width)
            case Quote():
                yield printable(f"{part.line_no:>6} | {shortened(part.text)}")
            case Table():
                yield from _table(part, width)
            case Section(tone=None):
                yield from lines(part.parts, width)
            case Section():
                inner = (replace(own, indent=2) if isinstance(own, Text) else own for own in part.parts)
                yield from lines([GAP, Text(part.title, tone=part.tone), *inner], width)


def known(note: str) -> Text:
    """What a user has noted on a failure."""
    return Text(note, "Known", tone="note")


def shortened(text: str, length: int = _LONGEST_QUOTE) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def one_line(text: str) -> str:
    return shortened(" ".join(text.split()), _WIDEST_TEXT - 4)  # leaves room for an indent


def _text(part: Text, width: int | None) -> str:
    text, margin = printable(str(part)), " " * part.indent
    if width and part.wraps:
        room = min(width, _WIDEST_TEXT) - part.indent
        text = f"\n{margin}".join(textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False))
    return f"{margin}\x1b[1;{_COLOURS.get(part.tone, 39)}m{text}\x1b[0m" if width and part.tone else margin + text


def _table(table: Table, width: int | None) -> Iterator[str]:
    """Not a rich table, which takes fifty times as long and cannot cut a path from its start."""
    is_numeric = [all(isinstance(row[n], int | float | None) for row in table.rows) for n in range(len(table.header))]
    cells = [[printable(_cell(value)).replace("\n", "\\n") for value in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    while width and sum(widths) + 2 * len(widths) > width and max(widths) > _NARROWEST_COLUMN:
        widths[widths.index(max(widths))] -= 1
    cells.insert(1, ["-" * own for own in widths])
    for row in cells:
        yield "  ".join(map(_fitted, row, widths, is_numeric)).rstrip()


def _cell(value: object) -> str:
    return "" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)


def _fitted(cell: str, width: int, is_numeric: bool) -> str:
    if len(cell) > width:
        return "…" + cell[1 - width :] if cell.startswith("/") else shortened(cell, width)
    return cell.rjust(width) if is_numeric else cell.ljust(width)
