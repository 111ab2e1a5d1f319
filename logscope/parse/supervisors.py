"""A supervisor reports a death in its own stream. Move that line to the stream of the process that it is about."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from logscope.parse.engines import Engine
from logscope.parse.grammar import builtin

# The streams in which supervisors speak; Docker's and kubectl's own lines have no prefix.
_SUPERVISOR = r"^$|/(systemd|kernel|kubelet|k3s)(\[[0-9]+\])?$"
_MOST_PROCESSES = 1000


@dataclass(slots=True)
class Life:
    """The lines that one start of a process printed."""

    stream: str
    first: int
    last: int


@dataclass(slots=True)
class Processes:
    """The processes that a source has shown so far."""

    lives: dict[str, list[Life]] = field(default_factory=dict)  # by name, the oldest first
    starts: dict[str, int] = field(default_factory=dict)  # the line of each unit's latest start; "" names no unit

    def add(self, stream: str, first: int, last: int) -> None:
        name = process_of(stream)
        if name in self.lives or len(self.lives) < _MOST_PROCESSES:
            lives = self.lives.setdefault(name, [])
            if known := next((life for life in lives[:2] if life.stream == stream), None):
                known.last = last
            else:
                lives.append(Life(stream, first, last))

    def subject(self, rule: str, line: int, fields: dict[str, Any]) -> str | None:
        """The stream that a supervisor's line is about, where there is no doubt."""
        unit = fields.get("unit") or ""
        if rule == "unit_started":
            self.starts[unit] = line
            return None
        if pid := fields.get("pid"):
            streams = (life.stream for lives in self.lives.values() for life in lives)
            return next((stream for stream in streams if stream.endswith(f"[{pid}]")), None)
        names = self._named(rule, unit or fields.get("name") or fields.get("pod") or "")
        lives = self.lives[names[0]] if len(names) == 1 else []
        place = bisect_left(lives, line, key=lambda life: life.first) - 1
        if place < 0 or (place > 0 and lives[place - 1].last > lives[place].first):  # two of that name run at once
            return None
        started = max(self.starts.get(unit, 0), self.starts.get("", 0) if len(self.lives) == 1 else 0)
        # If the unit was started again and printed nothing, the line is about that start.
        return None if lives[place].last < started < line else lives[place].stream

    def _named(self, rule: str, name: str) -> list[str]:
        own = {process: process.rpartition("/")[2] for process in self.lives}
        if not name:
            return list(own)
        if rule == "pod_ended":
            return [process for process in own if name in process.split("/")]
        if rule == "container_ended":  # its prefix may leave out the project
            return [process for process, last in own.items() if name == last or name.endswith((f"-{last}", f"_{last}"))]
        if len(own) == 1 and self.starts.keys() <= {name, ""}:  # the log of one unit
            return list(own)
        exact = [process for process, last in own.items() if last == name.partition("@")[0]]
        return exact or [process for process, last in own.items() if _first_word(last) == _first_word(name)]


def process_of(stream: str) -> str:
    """A stream's name without the process id, which each start changes."""
    return re.sub(r"\[[0-9]+\]", "", stream)


def _first_word(name: str) -> str:
    return re.split(r"[-_.@]", name)[0]


def with_subjects(frame: pl.DataFrame, known: Sequence[Processes], engine: Engine) -> pl.DataFrame:
    """`known` has an entry for each chunk, to which this batch's processes are added."""
    if (frame["stream"] == "").all() and not any(processes.lives for processes in known):
        return frame
    lines = pl.col("line_no")
    spans = frame.group_by("chunk", "stream").agg(first=lines.min(), last=lines.max()).sort("first")
    is_supervisor = pl.col("stream").str.contains(_SUPERVISOR)
    for chunk, *span in spans.filter(~is_supervisor & ~pl.col("stream").str.contains("/systemd-")).iter_rows():
        known[chunk].add(*span)
    chunks = [number for number, processes in enumerate(known) if processes.lives]
    reports = frame.select("chunk", "line_no", "message", "stream", place=pl.int_range(pl.len()))
    reports = reports.filter(pl.col("chunk").is_in(chunks)).filter(is_supervisor)
    found: dict[int, tuple[str, dict[str, Any]]] = {}
    for rule, fields in engine.read(reports["message"], [builtin("shared/supervisors")]):
        found |= {row["index"]: (rule.name, row) for row in fields.iter_rows(named=True)}
    moved: dict[int, str] = {}
    for index, (name, row) in sorted(found.items()):
        chunk, line, _, stream, place = reports.row(index)
        is_from_its_supervisor = not name.startswith("unit_") or "systemd" in stream
        if is_from_its_supervisor and (subject := known[chunk].subject(name, line, row)):
            moved[place] = subject
    for number in chunks:
        known[number].lives = {name: lives[-2:] for name, lives in known[number].lives.items()}
    return frame.with_columns(frame["stream"].clone().scatter(list(moved), list(moved.values()))) if moved else frame
