"""A better year for the logs whose stamps have none: the one in their path, or that of the logs beside them."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from logscope.store.reader import Reader
from logscope.store.schema import IS_YEAR_DOUBTFUL
from logscope.tables.core import Source

_DATE = re.compile(r"(?<![0-9A-Za-z])(20[2-9][0-9])(?:[-_./]?(0[1-9]|1[0-2])(?:[-_./]?[0-3][0-9])?)?(?![0-9])")
_MOST_YEARS_BACK = 8
_DATED = f"""SELECT path, coalesce(last_logged_at, last_start) AS last FROM sources
    LEFT JOIN (SELECT source_id, max(started_at) AS last_start FROM runs GROUP BY 1) USING (source_id)
    WHERE last IS NOT NULL AND NOT ({IS_YEAR_DOUBTFUL})"""


def redated(reader: Reader) -> list[Source]:
    """The sources that belong in another year, each with its new `guessed_end`."""
    if not (doubtful := reader.rows(Source, IS_YEAR_DOUBTFUL)):
        return []
    months: dict[str, set[datetime]] = defaultdict(set)  # by folder; with a slash at its end, of the folders in it
    for path, last in reader.tuples(_DATED):
        for folder in (os.path.dirname(path), os.path.dirname(os.path.dirname(path)) + "/"):
            months[folder].add(datetime(last.year, last.month, 15))
    found = []
    for source in doubtful:
        folder, last = os.path.dirname(source.path), source.last_logged_at
        assert last
        possible = _in_each_year(last, source.modified_at or datetime.now())
        near = _in_path(source.path, possible) or months[folder] or months[os.path.dirname(folder) + "/"]
        end = min(possible, key=lambda end: min(abs(end - date) for date in near)) if near and possible else last
        if end.year != last.year:
            found.append(replace(source, guessed_end=end))
    return found


def _in_each_year(last: datetime, written: datetime) -> list[datetime]:
    day = last.replace(day=28) if (last.month, last.day) == (2, 29) else last
    years = range(written.year - _MOST_YEARS_BACK, written.year + 1)
    return [end for year in years if (end := day.replace(year=year)) <= written + timedelta(days=1)]


def _in_path(path: str, possible: Sequence[datetime]) -> set[datetime]:
    """The last date in the path that the log could be of. A year alone stands for its middle."""
    dates = [datetime(int(year), int(month or 7), 15 if month else 2) for year, month in _DATE.findall(path)]
    return set([date for date in dates if any(abs(end - date).days <= 183 for end in possible)][-1:])
