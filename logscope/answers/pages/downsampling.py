"""What a chart keeps of too many rows. The extremes always stay, and the caption says how many of how many."""

from itertools import pairwise
from typing import NamedTuple

import polars as pl


class Kept(NamedTuple):
    rows: pl.DataFrame
    caption: str | None = None  # None where nothing is left out


def extremes(rows: pl.DataFrame, by: str, most: int, within: str | None = None) -> Kept:
    """The highest and the lowest, of each value of the column `within` if one is given. They keep their order."""
    rank = pl.col(by).fill_nan(None).rank("ordinal")
    from_an_end = pl.min_horizontal(rank - 0.5, rank.max() - rank).fill_null(pl.int_range(pl.len()) + rank.count())
    # With more values of `within` than there is room for, the extremes of all decide.
    priority = 2 * len(rows) * from_an_end.over(within) + from_an_end if within else from_an_end
    return _captioned(rows.filter(priority.rank("ordinal") <= most), rows, "the highest and the lowest")


def thinned(rows: pl.DataFrame, value: str, most: int, within: str | None = None) -> Kept:
    """Of each stretch of neighbouring rows, those with the highest and lowest `value`.

    Each value of the column `within` gets an equal share, so that a rare outcome is not lost among a common one.
    """
    if len(rows) <= most:
        return Kept(rows)
    figures = rows.select(figure=value, part=within or pl.lit(0)).with_row_index("place")
    parts = figures.partition_by("part")
    kept = [_extreme_places(part, most // len(parts)) for part in parts]
    which = "the highest and the lowest of each stretch"
    if within and len(parts) > 1 and rows.schema[within] == pl.String:  # or equal shares would pass for the true ones
        shares = (f"{len(few):,} of {len(part):,} {part['part'][0]}" for few, part in zip(kept, parts, strict=True))
        which += f" ({'; '.join(shares)})"
    return _captioned(rows[pl.concat(kept).sort()], rows, which)


def _extreme_places(part: pl.DataFrame, most: int) -> pl.Series:
    if len(part) <= most:
        return part["place"]
    figures = part["figure"].fill_null(strategy="mean").fill_null(0).to_numpy()
    count = max(1, most // 2)
    bounds = pairwise(len(figures) * n // count for n in range(count + 1))
    ends = ((start + figures[start:end].argmin(), end - 1 - figures[start:end][::-1].argmax()) for start, end in bounds)
    return part["place"].gather(sorted({int(place) for pair in ends for place in pair}))


def _captioned(kept: pl.DataFrame, rows: pl.DataFrame, which: str) -> Kept:
    return Kept(kept, f"{len(kept):,} of {len(rows):,} are shown: {which}." if len(kept) < len(rows) else None)
