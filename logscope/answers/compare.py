"""Two runs side by side: the settings that differ, then each timing's change, like with like."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from logscope.answers.parts import GAP, Part, Table, Text, Worded, shortened
from logscope.errors import LogscopeError
from logscope.families import FAMILY_OF
from logscope.runs.comparison import Change, of_requests
from logscope.store.reader import Reader
from logscope.tables.core import Finding, Run

_LONGEST_SETTING, _LONGEST_LIST = 60, 600
_MOST_REQUESTS = 100_000
_ROOT = "run_id = ? AND is_root"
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
    root_causes: dict[str, str] = field(default_factory=dict)  # by the run's letter
    remarks: list[str] = field(default_factory=list)

    def regressions(self, percent: float) -> list[Change]:
        """What is slower by more than `percent`, beyond the noise and at a cost, or has more unanswered requests."""
        return [
            c for c in self.changes if c.is_gated and c.verdict == "slower" and (c.percent > percent or c.fails_more)
        ]

    def parts(self) -> Iterator[Part]:
        for letter, run in (("A", self.a), ("B", self.b)):
            yield Text(f"{run.name}  ({run.outcome}, run {run.run_id})", letter, wraps=False)
            if letter in self.root_causes:
                yield Text(self.root_causes[letter], "Root cause", indent=3)
        settings = [(setting.name, _shown(setting.a), _shown(setting.b)) for setting in self.settings]
        yield GAP
        yield Table(("setting", "A", "B"), settings) if settings else Text("No logged setting differs.")
        yield GAP
        yield Table(_HEADER, [*map(_row, self.changes)]) if self.changes else Text("No timing is in both logs.")
        for letter, names in (("A", self.only_in_a), ("B", self.only_in_b)):
            if names:
                yield from (GAP, Text(shortened("; ".join(names), _LONGEST_LIST), f"Only in {letter}", wraps=False))
        yield from (part for remark in self.remarks for part in (GAP, Text(remark)))


def _shown(setting: str | None) -> str:
    return "(not logged)" if setting is None else shortened(setting, _LONGEST_SETTING)


def interval(low: float | None, high: float | None) -> str:
    return "" if low is None else f"{low:+.1f}% or more" if high is None else f"{low:+.1f}% to {high:+.1f}%"


def _row(c: Change) -> tuple[object, ...]:
    verdict = c.verdict.replace("_", " ")
    return c.name, round(c.a, 3), round(c.b, 3), c.unit, f"{c.percent:+.1f}%", interval(c.low, c.high), verdict, c.note


def compare(reader: Reader, a: Run, b: Run) -> Comparison:
    family, ids = FAMILY_OF[a.kind], (a.run_id, b.run_id)
    changes = list(family.compared_timings(reader, ids))
    changes += _of_requests(reader, ids, has_timings=any(c.name in ("prompt", "generation") for c in changes))
    if not changes and a.kind != b.kind:
        raise LogscopeError(f"{a.name} and {b.name} have no timed stage, timing block or bench test in common")
    roots = {letter: f for letter, id_ in zip("AB", ids, strict=True) for f in reader.rows(Finding, _ROOT, [id_])}
    # The settings that a failure's remedies would change are its likeliest culprits.
    culprits = [*(name for root in roots.values() for fix in root.fixes for name in fix), "model", *family.culprits]
    of_a, of_b = (_settings(reader, run) for run in (a, b))
    names = [name for name in of_a | of_b if of_a.get(name) != of_b.get(name)]
    # What only one log states may not differ at all, so it comes last.
    names.sort(key=lambda name: (name not in of_a or name not in of_b, [*culprits, name].index(name)))
    return Comparison(
        a,
        b,
        [Setting(name, of_a.get(name), of_b.get(name)) for name in names],
        changes,
        _unmatched(reader, a, [change.line_a or change.name for change in changes]),
        _unmatched(reader, b, [change.line_b or change.name for change in changes]),
        {letter: finding.message for letter, finding in roots.items()},
        list(_across_builds(reader, a, b)) if changes else [],
    )


def _of_requests(reader: Reader, ids: tuple[str, str], *, has_timings: bool) -> Iterator[Change]:
    """Whole requests say less than a family's own timings, so beside those they are shown only for their failures."""
    query = f"""SELECT if(outcome = 'ok', (total_ms - coalesce(load_ms, 0)) / 1000, NULL) FROM requests
        WHERE run_id = ? AND (outcome = 'failed' OR (outcome = 'ok' AND total_ms > coalesce(load_ms, 0)))
        LIMIT {_MOST_REQUESTS}"""
    sides = ([seconds for (seconds,) in reader.tuples(query, [run_id])] for run_id in ids)
    return (found for found in of_requests("whole request", *sides) if found.fails_more or not has_timings)


def _across_builds(reader: Reader, a: Run, b: Run) -> Iterator[str]:
    query = "SELECT count(DISTINCT build) FROM run_setups WHERE run_id IN (?, ?)"
    if reader.tuples(query, [a.run_id, b.run_id]) == [(2,)]:
        said = "The builds differ, but the machine or its load may have differed too."
        command = f"logscope tune {a.run_id} --llama-cpp FOLDER_OF_A --llama-cpp FOLDER_OF_B"
        yield f"{said} To time both in turns: {command}" if FAMILY_OF[a.kind].curable else said


def _unmatched(reader: Reader, run: Run, compared: list[str | int]) -> list[str]:
    """The run's timings that were not compared. Comparing it with itself lists them all; bench rows go by line."""
    timed = FAMILY_OF[run.kind].compared_timings(reader, (run.run_id, run.run_id))
    return [own.name for own in timed if own.name != "request" and (own.line_a or own.name) not in compared]


def _settings(reader: Reader, run: Run) -> dict[str, str]:
    settings = {"model": run.model, **FAMILY_OF[run.kind].compared_settings(reader, run.run_id)}
    return {name: str(value) for name, value in settings.items() if value is not None}
