"""Results as text for people."""

from typing import TYPE_CHECKING

from logscope.alerts.storms import Alert
from logscope.answers import story
from logscope.answers.compare import Comparison
from logscope.answers.explain import Explanation, Point
from logscope.cli.output import print_table, say, tell
from logscope.diagnose.findings import counted
from logscope.safe_text import printable

if TYPE_CHECKING:
    from logscope.ingest.summary import IngestSummary

_MOST_NOTICES = 10
_LONGEST_EVIDENCE = 200
_LONGEST_SETTING = 60


def problems(summary: "IngestSummary") -> None:
    for notice in summary.notices[:_MOST_NOTICES]:
        tell(f"notice: {notice}")
    if len(summary.notices) > _MOST_NOTICES:
        tell(f"notice: and {len(summary.notices) - _MOST_NOTICES:,} more")
    for error in summary.errors:
        tell(f"error: {error}")


def counts(summary: "IngestSummary") -> str:
    text = (
        f"Stored {counted(summary.files, 'file')}: {counted(summary.runs, 'run')}, {summary.failed_runs:,} failed; "
        f"{counted(summary.lines, 'line')}, {summary.unrecognised_lines:,} unrecognised."
    )
    if summary.unchanged:
        text += f" {counted(summary.unchanged, 'file')} unchanged."
    if summary.skipped_binary:
        text += f" Skipped {counted(summary.skipped_binary, 'binary file')}."
    return text


def alert(new: Alert, form: str) -> None:
    if form == "json":  # stdout is kept for the one document at the end
        tell(str(new))
    else:
        print(new.as_json() if form == "jsonl" else printable(str(new)), flush=True)


def explanation(e: Explanation) -> None:
    say(f"{e.status.upper()}  {e.name}  ({e.kind} run {e.run_id})", tone=e.outcome, wrap=False)
    for point in e.problems:
        _point(e.heading(point), point)
    if e.problems:
        say()
    notes: dict[str, list[int]] = {}
    for point in e.findings:
        if point.severity == "note":
            notes.setdefault(point.message, []).append(point.line_no)
    for message, lines in notes.items():
        say(f"Note ({'lines' if len(lines) > 1 else 'line'} {', '.join(map(str, lines))}): {message}")
    if e.summary:
        say(e.summary)
    if e.last_line:
        say(f"Its last line is {e.last_line.line_no}: {cut(e.last_line.text, _LONGEST_EVIDENCE)}", wrap=False)
    for line in story.lines(e.traffic) if e.traffic else ():
        say(line, wrap=not line.startswith(" "))
    for check in e.mismatches:
        say(
            f"Mismatch (line {check.line_no}): {check.name} is logged as {check.logged:.10g} but works out to "
            f"{check.derived:.10g}.",
            tone="warning",
        )
    if e.checks_ok:
        say(f"{counted(e.checks_ok, 'other figure' if e.mismatches else 'figure')} derived again and found right.")
    say(f"From {e.path}, line {e.line_no}.", wrap=False)


def _point(title: str, point: Point) -> None:
    say()
    say(f"{title}: {point.label}", tone=point.severity)
    say(point.message, indent=2)
    for line in point.evidence:
        say(f"{line.line_no:>6} | {cut(line.text, _LONGEST_EVIDENCE)}", wrap=False)
    if point.advice:
        say(f"Advice: {point.advice}", indent=2)
    if point.note:
        say(f"Known: {point.note}", indent=2)
    if point.severity == "failure":
        say(f"Fingerprint: {point.fingerprint}", indent=2)


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def comparison(c: Comparison) -> None:
    for letter, run in (("A", c.a), ("B", c.b)):
        say(f"{letter}: {run.name}  ({run.outcome}, run {run.run_id})", wrap=False)
    say()
    if c.settings:
        shown = (
            (s.name, *(cut("(not logged)" if v is None else v, _LONGEST_SETTING) for v in (s.a, s.b)))
            for s in c.settings
        )
        print_table(("setting", "A", "B"), shown)
    else:
        say("No logged setting differs.")
    say()
    print_table(
        ("timing", "A", "B", "unit", "time of B", "95% interval", "verdict", ""),
        (
            (x.name, round(x.a, 3), round(x.b, 3), x.unit, f"{x.percent:+.1f}%",
             _interval(x.low, x.high), x.verdict.replace("_", " "), x.note)
            for x in c.changes
        ),
    )  # fmt: skip
    for letter, names in (("A", c.only_in_a), ("B", c.only_in_b)):
        if names:
            say(f"\nOnly in {letter}: {cut('; '.join(names), 600)}", wrap=False)


def _interval(low: float | None, high: float | None) -> str:
    return "" if low is None else f"{low:+.1f}% or more" if high is None else f"{low:+.1f}% to {high:+.1f}%"
