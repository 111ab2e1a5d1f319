"""Two runs side by side: the settings that differ, then each timing's change, like with like."""

from collections.abc import Iterator
from dataclasses import dataclass

from logscope.answers.parts import GAP, Part, Table, Text, Worded, shortened
from logscope.errors import LogscopeError
from logscope.families import FAMILY_OF
from logscope.runs.comparison import Change
from logscope.store.reader import Reader
from logscope.tables.core import Run

_LONGEST_SETTING, _LONGEST_LIST = 60, 600
_HEADER = ("timing", "A", "B", "unit", "time of B", "95% interval", "verdict", "")


@dataclass(frozen=True)
class Setting:
    name: str
    a: str | None
    b: str | None


@dataclass(frozen=True)
class Comparison(Worded):
    a: Run
    b: Run
    settings: list[Setting]
    changes: list[Change]
    only_in_a: list[str]  # timings with nothing like them in the other run
    only_in_b: list[str]

    def regressions(self, percent: float) -> list[Change]:
        """What is slower by more than `percent`, beyond the noise. Load time, set by the disk cache, is left out."""
        return [c for c in self.changes if c.is_gated and c.verdict == "slower" and c.percent > percent]

    def parts(self) -> Iterator[Part]:
        for letter, run in (("A", self.a), ("B", self.b)):
            yield Text(f"{run.name}  ({run.outcome}, run {run.run_id})", letter, wraps=False)
        settings = [(setting.name, _shown(setting.a), _shown(setting.b)) for setting in self.settings]
        yield GAP
        yield Table(("setting", "A", "B"), settings) if settings else Text("No logged setting differs.")
        yield GAP
        yield Table(_HEADER, [*map(_row, self.changes)])
        for letter, names in (("A", self.only_in_a), ("B", self.only_in_b)):
            if names:
                yield from (GAP, Text(shortened("; ".join(names), _LONGEST_LIST), f"Only in {letter}", wraps=False))


def _shown(setting: str | None) -> str:
    return "(not logged)" if setting is None else shortened(setting, _LONGEST_SETTING)


def interval(low: float | None, high: float | None) -> str:
    return "" if low is None else f"{low:+.1f}% or more" if high is None else f"{low:+.1f}% to {high:+.1f}%"


def _row(c: Change) -> tuple[object, ...]:
    verdict = c.verdict.replace("_", " ")
    return c.name, round(c.a, 3), round(c.b, 3), c.unit, f"{c.percent:+.1f}%", interval(c.low, c.high), verdict, c.note


def compare(reader: Reader, a: Run, b: Run) -> Comparison:
    changes = list(FAMILY_OF[a.kind].compared_timings(reader, (a.run_id, b.run_id)))
    if not changes:
        raise LogscopeError(f"{a.name} and {b.name} have no timed stage, timing block or bench test in common")
    of_a, of_b = (_settings(reader, run) for run in (a, b))
    names = [name for name in of_a | of_b if of_a.get(name) != of_b.get(name)]
    # What only one log states may not differ at all, so it comes last.
    names.sort(key=lambda name: name not in of_a or name not in of_b)
    return Comparison(
        a,
        b,
        [Setting(name, of_a.get(name), of_b.get(name)) for name in names],
        changes,
        _unmatched(reader, a, [change.line_a or change.name for change in changes]),
        _unmatched(reader, b, [change.line_b or change.name for change in changes]),
    )


def _unmatched(reader: Reader, run: Run, compared: list[str | int]) -> list[str]:
    """The run's timings that were not compared. Comparing it with itself lists them all; bench rows go by line."""
    timed = FAMILY_OF[run.kind].compared_timings(reader, (run.run_id, run.run_id))
    return [own.name for own in timed if own.name != "request" and (own.line_a or own.name) not in compared]


def _settings(reader: Reader, run: Run) -> dict[str, str]:
    settings = FAMILY_OF[run.kind].compared_settings(reader, run.run_id)
    return {name: str(value) for name, value in settings.items() if value is not None}
