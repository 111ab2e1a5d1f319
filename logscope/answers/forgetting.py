"""Work out what `forget` would delete."""

import os
from dataclasses import dataclass
from datetime import datetime

from logscope.answers import lookup
from logscope.diagnose.findings import counted
from logscope.store.reader import Reader

_MOST_LISTED = 5
_WANTED = "source_id IN (SELECT unnest($1::VARCHAR[]))"
_UNDER = "starts_with(path, rtrim($1, '/') || '/') OR starts_with(path, $1 || '!/')"
# A log is as old as its last date, and then the time that its program's own clock ran on. If one of its runs has no
# date, it is as old as its file.
_OLD = """SELECT source_id, is_dated AND NOT is_inferred FROM sources LEFT JOIN (
        SELECT source_id, max(started_at) AS last_start, count(started_at) = count(*) AS is_dated,
            bool_or(date_inferred) AS is_inferred
        FROM runs GROUP BY 1
    ) USING (source_id) LEFT JOIN (
        SELECT source_id, max(clock_s) AS clock_s, max(logged_at) AS last_line_at
        FROM (SELECT source_id, logged_at, if(logged_at IS NULL, clock_s, NULL) AS clock_s FROM lines) GROUP BY 1
    ) USING (source_id)
    WHERE CASE WHEN coalesce(is_dated, last_line_at IS NOT NULL)
        THEN epoch(greatest(last_line_at, last_start)) + coalesce(clock_s, 0) ELSE epoch(modified_at) END < epoch($1)"""


@dataclass(frozen=True)
class Forgetting:
    """What will go. Only whole logs do."""

    source_ids: list[str]
    dated: list[str]  # those of them that are old by their own dates, and not only by their files'
    paths: list[str]
    runs: int
    replays: int
    size_bytes: int
    is_as_named: bool  # it is one run, or one log of one run, and that is what the user named

    def __str__(self) -> str:
        listed = [f"\n  {path}" for path in self.paths[:_MOST_LISTED]]
        more = f"\n  and {len(self.paths) - _MOST_LISTED:,} more" if len(self.paths) > _MOST_LISTED else ""
        return (
            f"{counted(len(self.paths), 'log')} of {self.size_bytes / 1e6:,.1f} MB, with {counted(self.runs, 'run')} "
            f"and {counted(self.replays, 'replay')}:{''.join(listed)}{more}"
        )


def plan(reader: Reader, name: str | None, path: str | None, before: datetime | None) -> Forgetting:
    """`name` is a run, a log or a folder, and `path` is that name as an absolute path."""
    chosen, is_one = _named(reader, name, path) if name is not None and path is not None else (None, False)
    old = dict(reader.tuples(_OLD, [before])) if before else dict.fromkeys(chosen or ())
    source_ids = [source_id for source_id in old if chosen is None or source_id in chosen]
    sources = reader.tuples(f"SELECT path, size_bytes FROM sources WHERE {_WANTED} ORDER BY 1", [source_ids])
    query = f"SELECT (SELECT count(*) FROM runs WHERE {_WANTED}), (SELECT count(*) FROM replays WHERE {_WANTED})"
    ((runs, replays),) = reader.tuples(query, [source_ids])
    return Forgetting(
        source_ids,
        dated=[source_id for source_id in source_ids if old[source_id]],
        paths=[path for path, _ in sources],
        runs=runs,
        replays=replays,
        size_bytes=sum(size for _, size in sources),
        is_as_named=is_one and runs <= 1,
    )


def _named(reader: Reader, name: str, path: str) -> tuple[set[str], bool]:
    """The sources, and whether the name was of a run or a log, as against a folder."""
    inside = {source_id for (source_id,) in reader.tuples(f"SELECT source_id FROM sources WHERE {_UNDER}", [path])}
    if path and inside and (os.path.exists(path) or not lookup.by_id_or_name(reader, name)):
        return inside, False
    return {lookup.one_source(reader, name, path)}, True
