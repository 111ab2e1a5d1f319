"""Charts with one named row for each thing. They are HTML, so a name wraps instead of being cut, and can be a link."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from logscope.answers.pages import downsampling
from logscope.app import markup
from logscope.app.markup import Html, link, tag
from logscope.app.tables import Row, label, written

MOST_ROWS = 40
Address = Callable[[Row], str]


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    is_log: bool = False

    @classmethod
    def over(cls, values: Iterable[float | None], *, is_log: bool = False) -> "Scale":
        usable = [value for value in values if value is not None and math.isfinite(value) and (value > 0 or not is_log)]
        low, high = min(usable, default=1), max(usable, default=1)
        return cls(low, high if high > low else 2 * abs(low) or 1, is_log)

    def place(self, value: float) -> float:
        """In percent of the width."""
        along = math.log if self.is_log else float
        start = along(self.low)
        return 100 * (along(min(max(value, self.low), self.high)) - start) / (along(self.high) - start)

    def mark(self, kind: str, start: float, end: float | None = None) -> Html:
        left, right = sorted((self.place(start), self.place(start if end is None else end)))
        return tag("span", kind=kind, style=f"left:{left:.2f}%;width:{right - left:.2f}%")

    @property
    def ticks(self) -> list[float]:
        if self.is_log and self.high > 20 * self.low:
            powers = range(math.ceil(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
            return [10.0**power for power in powers[:: len(powers) // 6 + 1]]
        rough = max(self.high / 4 - self.low / 4, 1e-300)
        step = next(step for n in (1, 2, 5, 10) if (step := n * 10 ** math.floor(math.log10(rough))) >= rough)
        return [n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]

    def axis(self) -> Html:
        return track(*(tag("span", f"{n:,.9g}", kind="tick", style=f"left:{self.place(n):.2f}%") for n in self.ticks))


def track(*marks: Html | None) -> Html:
    return tag("span", *marks, kind="track")


def _chart(rows: Iterable[tuple[object, Html, str]], scale: Scale, title: str, omitted: str | None) -> Html:
    cells = [
        cell for name, marks, figure in (*rows, ("", scale.axis(), ""))
        for cell in (tag("span", name, kind="name"), marks, tag("span", figure))
    ]  # fmt: skip
    # What is left out is said first, since the foot of a long chart is out of sight.
    return tag("div", omitted and markup.aside(omitted), tag("div", *cells, kind="chart"), markup.aside(f"{title}."))


def _name(row: Row, column: str, address: Address | None) -> object:
    name = "(none)" if row[column] is None else row[column]
    return link(name, address(row)) if address else name


def bars(
    frame: pl.DataFrame,
    name: str,
    value: str,
    title: str | None = None,
    address: Address | None = None,
    within: str | None = None,
) -> Html:
    """One bar for each row, also where rows share a name. Each value of the column `within` keeps its extremes.

    The columns `caption` and `state`, if there are any, give the words beside a bar and its colour.
    """
    rows, omitted = downsampling.extremes(frame, value, MOST_ROWS, within)
    scale = Scale.over([0, *rows[value]])

    def drawn(row: Row) -> tuple[object, Html, str]:
        figure = row[value]
        bar = None if figure is None or math.isnan(figure) else scale.mark(f"bar {row.get('state', '')}", 0, figure)
        return _name(row, name, address), track(bar), row.get("caption") or written(figure)

    return _chart(map(drawn, rows.iter_rows(named=True)), scale, title or label(value), omitted)


def waterfall(frame: pl.DataFrame, address: Address, title: str = "Logged time, one stage after another (s)") -> Html:
    """What has no logged duration is a diamond."""
    rows, omitted = downsampling.extremes(frame, "duration_s", 2 * MOST_ROWS, within="state")
    scale, drawn = Scale.over([0, *(frame["start_s"] + frame["duration_s"].fill_null(0))]), []
    for row in rows.iter_rows(named=True):
        shape = "diamond" if row["duration_s"] is None else "bar"
        mark = scale.mark(f"{shape} {row['state']}", row["start_s"], row["start_s"] + (row["duration_s"] or 0))
        drawn.append((_name(row, "name", address), track(mark), row["caption"]))
    return _chart(drawn, scale, title, omitted)


def intervals(frame: pl.DataFrame, title: str, centre: float, *, is_log: bool = False) -> Html:
    """For each `name`, a dot at `value` and a line from `low` to `high`, which runs to the edge if that is unknown."""
    rows, omitted = downsampling.extremes(frame, "value", MOST_ROWS)
    scale, drawn = Scale.over([centre, *rows["value"], *rows["low"], *rows["high"]], is_log=is_log), []
    for row in rows.iter_rows(named=True):
        high = scale.high if row["high"] is None else row["high"]
        whisker = None if row["low"] is None else scale.mark(f"whisker {row['state']}", row["low"], high)
        marks = track(scale.mark("centre", centre), whisker, scale.mark(f"dot {row['state']}", row["value"]))
        drawn.append((row["name"], marks, row["caption"]))
    return _chart(drawn, scale, title, omitted)


def spark(periods: Sequence[str], values: Sequence[float | None], unit: str = "", tone: str = "") -> Html:
    """One bar for each period, from zero. A period with no value keeps its place."""
    most = max(filter(None, values), default=1)
    drawn = (
        tag(
            "span",
            style=f"height:{math.ceil(100 * (value or 0) / most)}%",
            title=f"{period}: {written(value)} {unit}".strip(),
        )
        for period, value in zip(periods, values, strict=True)
    )
    return tag("span", *drawn, kind=f"spark {tone}")


def columns(periods: Sequence[str], counts: Mapping[str, Sequence[int]], title: str) -> Html:
    """For each period, the counts of each outcome on top of each other, the first at the bottom."""
    stacks = [dict(zip(counts, figures, strict=True)) for figures in zip(*counts.values(), strict=True)]
    most = max(sum(stack.values()) for stack in stacks)
    drawn = (
        tag(
            "span",
            *(tag("span", kind=name, style=f"height:{100 * n / most:.1f}%") for name, n in stack.items() if n),
            title=f"{period}: {', '.join(f'{n:,} {name}' for name, n in stack.items())}",
        )
        for period, stack in zip(periods, stacks, strict=True)
    )
    named = range(0, len(periods), len(periods) // 8 + 1)
    ticks = (tag("span", periods[n], kind="tick", style=f"left:{100 * (n + 0.5) / len(periods):.2f}%") for n in named)
    key = (tag("span", tag("span", kind=f"swatch {name}"), name) for name in counts)
    levels = (tag("i", f"{n:,.0f}", style=f"bottom:{100 * n / most:.1f}%") for n in Scale(0, most).ticks if n % 1 == 0)
    plot = tag("div", tag("div", *levels, *drawn, kind="columns"), track(*ticks), kind="timeline")
    return tag("div", markup.row(f"{title}. From the bottom:", *key), tag("div", plot, kind="scrolls"))


def strip(cells: Iterable[tuple[object, str]]) -> Html:
    """Things in their order, each with its name and its state."""
    drawn = (tag("span", tag("span", state, kind=f"badge {state}"), name) for name, state in cells)
    return tag("div", *drawn, kind="strip")
