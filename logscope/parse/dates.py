"""Give a year to the stamps that have none."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import polars as pl

from logscope.parse.prefixes import NO_YEAR

_TIMES = ("logged_at", "outer_at")
_EARLIEST_DATE = datetime(1990, 1, 1)  # `outer_at` holds a time since boot as one in 1970
_FULL_DATE = pl.coalesce(pl.when(pl.col(name) >= _EARLIEST_DATE).then(name) for name in _TIMES)


def last_full_date(frame: pl.DataFrame, chunk: int) -> datetime | None:
    dates = frame.select(_FULL_DATE.filter(pl.col("chunk") == chunk)).to_series().drop_nulls()
    return dates[-1] if len(dates) else None


def with_years(
    frame: pl.DataFrame, earlier: Sequence[datetime | None], files: Sequence[datetime | None]
) -> pl.DataFrame:
    """A stamp with no year gets the one that puts it nearest to the log's last full date, or else to its next.

    In a log with no full date, it gets the latest year that does not put it after the file's own date. For each chunk,
    `earlier` has the last full date of its earlier slices, and `files` its file's date.
    """
    at, no_year = pl.col(_TIMES), datetime(NO_YEAR + 1, 1, 1)
    if not any(frame[name].count() and (frame[name] < no_year).any() for name in _TIMES):
        return frame
    own = [(date or datetime.now()) + timedelta(days=1) for date in files]
    before, of_file = (pl.Series(dates, dtype=pl.Datetime("us")).gather(frame["chunk"]) for dates in (earlier, own))
    near = pl.coalesce(_FULL_DATE.forward_fill().over("chunk"), before, _FULL_DATE.backward_fill().over("chunk"))
    limit = pl.lit(frame.select(pl.coalesce(near + timedelta(days=183), of_file)).to_series())
    is_later = at.dt.month().cast(pl.Int32) * 100 + at.dt.day() > limit.dt.month().cast(pl.Int32) * 100 + limit.dt.day()
    moved = at.dt.offset_by((limit.dt.year() - NO_YEAR - is_later.cast(pl.Int32)).cast(pl.String) + "y")
    return frame.with_columns(pl.when(at < no_year).then(moved).otherwise(at))
