"""What `logscope run` has written beside a program's own lines."""

import shlex
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from logscope.diagnose.error_rules import ErrorRule, Rank
from logscope.diagnose.observations import Seen
from logscope.diagnose.shapes import SHAPES, named_exit
from logscope.runs.handlers import Reply, on
from logscope.tables.core import CapturedFact, MemorySample

if TYPE_CHECKING:
    from logscope.runs.open_run import OpenRun

_STOPS = {"SIGHUP": 1, "SIGINT": 2, "SIGTERM": 15}
_SIGKILL = 9


@dataclass(slots=True)
class Capture:
    run: "OpenRun"
    facts: dict[str, str] = field(default_factory=dict)  # the first of each name
    environment: dict[str, str] = field(default_factory=dict)

    @property
    def words(self) -> list[str]:
        """Of the command. They are only read."""
        with suppress(ValueError):
            return shlex.split(self.facts.get("command", ""))
        return self.facts["command"].split()

    @property
    def options(self) -> dict[str, str]:
        """Each flag of the command with its value, or with "" if it has none."""
        words = [part for word in self.words for part in (word.split("=", 1) if word.startswith("--") else [word])]
        pairs = zip(words, [*words[1:], ""], strict=False)
        return {flag: "" if _is_flag(value) else value for flag, value in pairs if _is_flag(flag)}

    @property
    def _process(self) -> "OpenRun":
        """The run of the command itself, and not of an engine that it started."""
        return next((run for run in self.run.beside if run.is_host), self.run)

    @on("captured_command")
    def on_command(self, fact: str) -> Reply | None:
        if self.run.line > self.run.row.line_no:
            self.run.is_followed_by_a_command = True
            return Reply.NEXT_RUN
        self.on_fact("command", fact)
        return None

    @on("captured_fact")
    def on_fact(self, fact_name: str, fact: str) -> None:
        self.run.rows.append(CapturedFact(self.run.id, self.run.line, fact_name, fact))
        self.facts.setdefault(fact_name, fact)
        if fact_name == "environment":
            self.environment.update([fact.partition("=")[::2]])

    @on("captured_memory")
    def on_memory(self, resident: int | None, on_gpu: int | None = None) -> None:
        process = self._process
        process.rows.append(MemorySample(process.id, self.run.line, self.run.at, resident, on_gpu))
        process.row.peak_rss_mib = max(process.row.peak_rss_mib or 0, resident or 0)

    @on("captured_signal")
    def on_signal(self, signal_name: str) -> None:
        if signal_name in _STOPS:
            self._stop()

    def _stop(self) -> None:
        for run in (self.run, *self.run.beside):
            run.line, run.position = self.run.line, self.run.position
            run.on_shutdown()

    @on("captured_exit")
    def on_exit(
        self, exit_code: int | None, exit_signal: int | None, kills: int | None, resident: int | None, text: str
    ) -> None:
        process, status = self._process, 128 + exit_signal if exit_signal else exit_code or 0
        process.line, process.position = self.run.line, self.run.position
        process.row.exit_status, process.row.peak_rss_mib = status, resident
        if status - 128 in _STOPS.values():
            self._stop()
        elif status:
            process.error_lines.read(_death(status, exit_signal, kills), None, None, text, {})
        elif not process.diagnosis.has_exception:
            process.saw(Seen.ALIVE)


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word.lstrip("-")[:1].isalpha()


def _death(status: int, signal: int | None, kills: int | None) -> ErrorRule:
    """`kills` is how many processes of the program's cgroup the kernel killed for memory, if that could be read."""
    if kills and (signal is None or signal == _SIGKILL):
        message = "The kernel killed it, or a process of it, for lack of memory."
        return replace(SHAPES["oom_killed"], message=message, inferred=False, rank=Rank.THROWN)
    if status == 128 + _SIGKILL and kills == 0:
        return SHAPES["killed"]
    rule = named_exit(str(signal), is_signal=True) if signal else named_exit(str(status))
    # It is a death even where the program had been told to stop.
    return rule if signal is None or rule.kind != "other" else SHAPES["aborted"]
