"""Results as plain text for a notebook. Never HTML or Markdown, in which a log's text would not stay text."""

from collections.abc import Iterable
from typing import Any

from logscope.safe_text import printable


class Displayed:
    def _display_lines(self) -> Iterable[str]:
        raise NotImplementedError

    def __str__(self) -> str:
        return printable("\n".join(self._display_lines()))

    def _repr_pretty_(self, printer: Any, _is_cycle: bool) -> None:
        first, *others = str(self).split("\n")
        printer.text(first)
        for line in others:
            printer.break_()
            printer.text(line)
