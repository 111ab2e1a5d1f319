"""Count what an ingest stored."""

import json
from dataclasses import dataclass, field

import polars as pl

from logscope.diagnose.findings import counted
from logscope.safe_text import printable
from logscope.tables.define import Tables

SHOWN_WITHIN_LINES = 20
_SHOWN, _LONGEST_SHOWN = 3, 100


@dataclass
class IngestSummary:
    """What one ingest added. Files in `errors` were refused; all others are stored."""

    files: int = 0
    unchanged: int = 0
    skipped_binary: int = 0
    runs: int = 0
    failed_runs: int = 0
    lines: int = 0
    unrecognised_lines: int = 0
    notices: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def add(self, other: "IngestSummary") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


def notices_of(path: str, notice: str | None, parts: str | None) -> list[str]:
    """What a user must know about a source, from its columns of these names."""
    notices = [f"{path}: {notice}"] if notice else []
    if parts:
        starts = [f"{part['path'].rpartition('/')[2]} from line {part['first_line_no']}" for part in json.loads(parts)]
        starts = starts if len(starts) <= 4 else [starts[0], "...", *starts[-2:]]
        notices.append(f"{path}: one log with its rotated files, and its lines are counted on: {', '.join(starts)}")
    return notices


def nothing_in(line_count: int, first_lines: list[str]) -> str:
    """Shows what was read, since the cause is often that it is not the file that was meant."""
    if not line_count:
        return "it is empty"
    shown = (line if len(line) <= _LONGEST_SHOWN else line[: _LONGEST_SHOWN - 1] + "…" for line in first_lines[:_SHOWN])
    said = (
        f"its {counted(line_count, 'line')} hold{'s' if line_count == 1 else ''} no run of a known program and no error"
    )
    return "".join([said, *(f"\n  | {printable(line)}" for line in shown)])


class Tally:
    """Counts the batches of one transaction."""

    def __init__(self) -> None:
        self.summary = IngestSummary()
        self.with_runs: set[str] = set()
        self._starts: dict[str, list[str]] = {}  # the first lines of the sources that have no run so far

    def count(self, tables: Tables) -> Tables:
        if (runs := tables.get("runs")) is not None:
            self.summary.runs += len(runs)
            self.summary.failed_runs += int((runs["outcome"] == "failed").sum())
            self.with_runs.update(runs["source_id"])
        if (custom := tables.get("custom_events")) is not None:
            self.with_runs.update(custom["source_id"].unique())
        if (text := tables.get("lines")) is not None:
            starts = text.filter(pl.col("line_no") <= SHOWN_WITHIN_LINES, pl.col("rule").ne_missing("blank"))
            starts = starts.filter(~pl.col("source_id").is_in(self.with_runs))
            self._starts |= dict(starts.group_by("source_id").agg("text").rows())
        if (sources := tables.get("sources")) is not None:
            columns = ("source_id", "path", "line_count", "unrecognised_lines", "notice", "parts")
            for source_id, path, lines, unknown, notice, parts in sources.select(columns).rows():
                self.summary.files += len(json.loads(parts)) if parts else 1
                self.summary.lines += lines
                self.summary.unrecognised_lines += unknown
                self.summary.notices += notices_of(path, notice, parts)
                if source_id not in self.with_runs:
                    self.summary.notices.append(
                        f"{path}: stored, but {nothing_in(lines, self._starts.get(source_id, []))}"
                    )
        return tables
