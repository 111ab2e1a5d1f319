"""A replay's result as text for people."""

from logscope.cli.output import print_table, say
from logscope.replay.results import ReplayResult


def replay(result: ReplayResult) -> None:
    how = f"  ({' on '.join(filter(None, (result.mode, result.device)))})" if result.mode else ""
    say(f"{result.verdict.upper()}{how}", tone=result.verdict)
    say(result.reason)
    if result.measures:
        say()
        print_table(
            ("measure", "of", "logged", "replayed", "95% interval", "verdict"),
            (
                (m.name, m.of, _figure(m.logged), _figure(m.replayed),
                 "" if m.low is None else f"{_figure(m.low)} to {_figure(m.high)}", m.verdict)
                for m in result.measures
            ),
        )  # fmt: skip
    if result.notes:
        say()
    for note in result.notes:
        say(f"- {note}")
    if result.after_fix:
        say()
        say(f"After the fix: {result.fix}", tone="fix")
        replay(result.after_fix)


def _figure(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.4g}") if abs(value) < 1000 else round(value)
