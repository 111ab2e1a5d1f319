"""Tables. A long one has pages, so it shows everything and says how much there is."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

import polars as pl

from logscope.app import markup, url
from logscope.app.markup import Html, link, tag

Row = dict[str, Any]
Cells = Mapping[str, Callable[[Row], object]]
Rows = TypeVar("Rows", pl.DataFrame, list[Any])
PAGE_ROWS = 25
_LONG_TEXT = 24
_UNITS = {
    "_tokens_per_s": " (tokens/s)",
    "_per_s": " (per s)",
    "_ms": " (ms)",
    "_mib": " (MiB)",
    "_gib": " (GiB)",
    "_s": " (s)",
    "_at": "",
}
_NAMES = {
    "line_no": "Line",
    "root_cause": "Failure",
    "depth": "Context (tokens)",
    "eval_ms": "Generation (ms)",
    "eval_tokens": "Generated tokens",
    "n_params": "Parameters",
    "kv_size_mib": "KV cache (MiB)",
    "run_id": "Run id",
    "tokens_per_s": "Tokens/s",
    "eval_tokens_per_s": "Generation (tokens/s)",
}


def label(column: str) -> str:
    suffix = next((suffix for suffix in _UNITS if column.endswith(suffix)), "")
    words = column.removesuffix(suffix).replace("_", " ")
    return _NAMES.get(column) or words[:1].upper() + words[1:] + _UNITS.get(suffix, "")


def written(value: object) -> str:
    if isinstance(value, float):
        if 1000 <= abs(value) < 1e15:
            return f"{value:,.0f}"
        return f"{value:.2f}" if 1 <= abs(value) < 1000 else f"{value:.3g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    return "" if value is None else str(value)


def pager(parameter: str, total: int, size: int, page: int, noun: str = "Rows", shift: int = 0) -> Html | None:
    """`shift` is how many rows the first page lacks."""
    last = math.ceil((total + shift) / size)
    if last <= 1:
        return None
    targets = {"First": 1, "Previous": page - 1, "Next": page + 1, "Last": last}
    return markup.row(
        f"{noun} {max(1, (page - 1) * size - shift + 1):,} to {min(total, page * size - shift):,} of {total:,}",
        *(
            link(name, url.here(**{parameter: n}), stays=True)
            for name, n in targets.items()
            if 1 <= n <= last and n != page
        ),
    )


def paged(rows: Rows, name: str, size: int = PAGE_ROWS, noun: str = "Rows") -> tuple[Rows, Html | None]:
    """The page that the URL asks for, and the links to the others."""
    parameter = f"{name}_page"
    page = url.number(parameter, 1, 1, max(1, math.ceil(len(rows) / size)))
    return rows[(page - 1) * size : page * size], pager(parameter, len(rows), size, page, noun)


def table(
    frame: pl.DataFrame,
    name: str,
    columns: Sequence[str] = (),
    cells: Cells | None = None,
    size: int = PAGE_ROWS,
    axes: Mapping[str, Html] | None = None,
) -> Html:
    """`name` is its own on the page. `cells` makes some columns' contents from the row, such as links or marks.

    The headings sort it. `axes` stand under those of the columns that hold marks.
    """
    order = url.get(f"{name}_sort")
    by, is_descending = order.removeprefix("-"), order.startswith("-")
    sortable = {column for column, dtype in frame.schema.items() if len(frame) > 1 and not dtype.is_nested()}
    if by in sortable:
        frame = frame.sort(frame[by], descending=is_descending, nulls_last=True, maintain_order=True)
    shown, pages = paged(frame, name, size)
    figures = {column for column, dtype in frame.schema.items() if dtype.is_numeric() or dtype.is_temporal()}

    def cell(row: Row, column: str) -> Html:
        content = cells[column](row) if cells and column in cells else written(row[column])
        is_long = isinstance(row.get(column), str) and len(row[column]) > _LONG_TEXT
        return tag("td", content, kind="figure" if column in figures else "long" if is_long else None)

    def heading(column: str) -> Html:
        title: object = label(column)
        if column in sortable:
            descends = not is_descending if column == by else column in figures
            address = url.here(**{f"{name}_sort": f"{'-' * descends}{column}", f"{name}_page": None})
            title = link(f"{title}{(' ▼' if is_descending else ' ▲') * (column == by)}", address, stays=True)
        return tag("th", title, (axes or {}).get(column), kind="figure" if column in figures else None)

    columns = columns or frame.columns
    head = tag("tr", *map(heading, columns))
    body = (tag("tr", *(cell(row, column) for column in columns)) for row in shown.iter_rows(named=True))
    return tag("div", tag("div", tag("table", head, *body), kind="scrolls"), pages, id=f"table-{name}")


def of_run(frame: pl.DataFrame, name: str) -> Html:
    """Each row links to its line. Columns that hold nothing are left out."""
    columns = [column.name for column in frame if column.null_count() < len(frame)]
    cells: Cells = {"line_no": lambda row: link(row["line_no"], url.of_line(row["line_no"]))}
    return table(frame, name, columns, cells, size=15)


def runs(frame: pl.DataFrame) -> Html:
    cells: Cells = {
        "name": lambda row: link(row["name"], url.of_run(row["run_id"])),
        "outcome": lambda row: markup.badge(row["outcome"]),
    }
    return table(frame, "runs", [column for column in frame.columns if column != "run_id"], cells)
