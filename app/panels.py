"""A run's charts and tables, each with a title. One with nothing to show is left out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl
import streamlit as st

from logscope.answers.pages import figures
from logscope.app import markup, tables, ui, url


@dataclass(frozen=True)
class Panel:
    title: str
    rows: pl.DataFrame
    draw: Callable[[pl.DataFrame], markup.Html | None]  # it draws, or gives what to draw
    needs: Sequence[str] = ()  # columns that some row must have
    least_rows: int = 1
    is_main: bool = False  # it goes before the shared charts
    is_wide: bool = False
    is_folded: bool = False
    caveat: str | None = None

    @property
    def has_data(self) -> bool:
        return len(self.rows.select(self.needs).drop_nulls() if self.needs else self.rows) >= self.least_rows

    def show(self) -> None:
        with st.expander(self.title) if self.is_folded else st.container():
            if not self.is_folded:
                st.subheader(self.title)
            if drawn := self.draw(self.rows):
                markup.show(drawn)
            if self.caveat:
                markup.show(markup.aside(self.caveat))


def table(title: str, rows: pl.DataFrame) -> Panel:
    name = title.lower().replace(" ", "_")
    return Panel(title, rows, partial(tables.of_run, name=name), is_wide=True)


def settings(run_id: str, table_name: str) -> Panel:
    rows = ui.ask(figures.settings, run_id, table_name)
    return Panel("Settings", rows, partial(tables.table, name="settings", size=100), is_wide=True, is_folded=True)


def to_line(row: tables.Row) -> str:
    return url.of_line(row["line_no"])


def show(panels: Sequence[Panel]) -> None:
    """Charts two by two, then tables."""
    narrow = [panel for panel in panels if not panel.is_wide]
    for first in range(0, len(narrow), 2):
        pair = narrow[first : first + 2]
        for place, panel in zip(st.columns(len(pair), gap="large"), pair, strict=True):
            with place:
                panel.show()
    for panel in sorted(panels, key=lambda panel: panel.is_folded):
        if panel.is_wide:
            panel.show()
