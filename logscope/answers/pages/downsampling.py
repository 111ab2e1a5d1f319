"""What a chart keeps of too many rows. The extremes always stay, and the caption says how many of how many."""

from collections.abc import Sequence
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


def thinned(rows: pl.DataFrame, values: Sequence[str], most: int, within: str | None = None) -> Kept:
    """Of each stretch of neighbouring rows, those with the highest and lowest `values`.

    Each value of the column `within` gets an equal share, so that a rare outcome is not lost among a common one.
    """
    if len(rows) <= most:
        return Kept(rows)
    parts = rows.with_row_index("_place").partition_by(within) if within else [rows.with_row_index("_place")]
    stretches = max(1, most // (2 * len(values) * len(parts)))
    kept = []
    for part in parts:
        stretch = pl.int_range(pl.len()) * stretches // pl.len()
        ranks = [
            pl.col(value).fill_null(strategy="mean").fill_null(0).rank("ordinal").over(stretch) for value in values
        ]
        is_extreme = pl.any_horizontal((rank == 1) | (rank == pl.len().over(stretch)) for rank in ranks)
        kept.append(part if len(part) <= most // len(parts) else part.filter(is_extreme))
    which = "the highest and the lowest of each stretch"
    if within and len(parts) > 1 and rows.schema[within] == pl.String:  # or equal shares would pass for the true ones
        shares = (f"{len(few):,} of {len(part):,} {part[within][0]}" for few, part in zip(kept, parts, strict=True))
        which += f" ({'; '.join(shares)})"
    return _captioned(pl.concat(kept).sort("_place").drop("_place"), rows, which)


def _captioned(kept: pl.DataFrame, rows: pl.DataFrame, which: str) -> Kept:
    return Kept(kept, f"{len(kept):,} of {len(rows):,} are shown: {which}." if len(kept) < len(rows) else None)
