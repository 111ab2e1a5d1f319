"""Repeated starts and deaths of one process, as one answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from logscope.runs.summaries import WANTED
from logscope.store.reader import Reader
from logscope.store.schema import with_copies


@dataclass(frozen=True)
class CrashLoop:
    first_run_id: str
    starts: int
    first_line_no: int
    last_line_no: int
    first_started_at: datetime | None
    last_started_at: datetime | None

    @property
    def sentence(self) -> str:
        said = f"Crash loop: it started and failed like this {self.starts:,} times"
        if self.first_started_at and self.last_started_at:
            said += f" between {self.first_started_at:%Y-%m-%d %H:%M:%S} and {self.last_started_at:%Y-%m-%d %H:%M:%S}"
        return f"{said}, first from line {self.first_line_no} and last from line {self.last_line_no}."


def folded(reader: Reader, run_ids: Sequence[str]) -> dict[str, CrashLoop | None]:
    """The runs to explain, each with its loop. Of several starts of one loop only the first remains."""
    query = f"""SELECT run_id, first_run_id, starts, first_line_no, last_line_no, first_started_at, last_started_at
        FROM {with_copies("crash_loops")} JOIN runs USING (run_id) WHERE {WANTED} ORDER BY line_no"""
    found: dict[str, CrashLoop | None] = dict.fromkeys(run_ids)
    shown = set()
    for run_id, *row in reader.tuples(query, [list(run_ids)]):
        loop = found[run_id] = CrashLoop(*row)
        if loop.first_run_id in shown:
            del found[run_id]
        shown.add(loop.first_run_id)
    return found
