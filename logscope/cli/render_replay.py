"""The results of replays and of tuning, as text for people."""

from logscope.cli.output import print_table, say
from logscope.diagnose.findings import counted
from logscope.replay.failed import FailedReplays
from logscope.replay.results import BEWARE, Measure, ReplayResult
from logscope.replay.tune import TuneResult, described


def replay(result: ReplayResult) -> None:
    how = "; ".join(filter(None, (" on ".join(filter(None, (result.mode, result.device))), *result.caveats)))
    say(f"{result.verdict.upper()}  ({how})" if how else result.verdict.upper(), tone=result.verdict)
    say(result.reason.partition(BEWARE)[0])
    if result.measures:
        say()
        print_table(
            ("measure", "of", "logged", "replayed", "95% interval", "tolerance", "verdict"), map(_row, result.measures)
        )
    _notes(result.notes)
    if result.after_fix:
        say()
        say(f"After the fix: {result.fix}", tone="fix")
        replay(result.after_fix)


def failed(replays: FailedReplays) -> None:
    for group in replays.groups:
        say(f"{group.fingerprint}: {group.message}", tone=group.verdict)
        say(group.reason, indent=2)
        if group.result and group.result.after_fix:
            say(f"With {group.result.fix}: {group.result.after_fix.reason}", indent=2)
        say()
    if replays.undated_runs:
        say(f"Left out for having no date: {counted(replays.undated_runs, 'run')} with a failure.")
    if not replays.groups:
        say("No failure to replay.")
        return
    rows = [(g.fingerprint, g.kind, g.runs, g.run_id, g.verdict, g.result and g.result.fix) for g in replays.groups]
    columns = 6 if any(row[-1] for row in rows) else 5
    print_table(
        ("failure", "kind", "runs", "replayed run", "verdict", "fix tried")[:columns], (r[:columns] for r in rows)
    )


def tuned(result: TuneResult) -> None:
    say(f"FASTER: {described(result.best)}" if result.best else "NO WINNER", tone="faster" if result.best else "none")
    say(result.reason)
    say()
    rows = (
        (
            described(t.settings),
            t.ratio and round(t.ratio, 2),
            _range(t.low, t.high, 3),
            t.rounds,
            t.verdict.replace("_", " "),
        )
        for t in result.trials
    )
    print_table(("settings", "time ratio", "95% interval", "rounds", "verdict"), rows)
    if result.command:
        say()
        say("Use:" if result.best else "The logged settings:")
        say(result.command, indent=2, wrap=False)
    errors = [f"{described(t.settings)} failed. {t.error}" for t in result.trials if t.error]
    changing = [t for t in result.trials if t.changes_output and not t.error]
    _notes(
        [
            *errors,
            *(f"{described(t.settings)} can change the output: {t.changes_output}." for t in changing),
            *result.notes,
        ]
    )


def _row(m: Measure) -> tuple[object, ...]:
    tolerance = f"×{m.tolerance:.2f}" if m.tolerance and m.verdict != "not_comparable" else None
    return m.name, m.of, _figure(m.logged), _figure(m.replayed), _range(m.low, m.high), tolerance, m.verdict


def _notes(notes: list[str]) -> None:
    if notes:
        say()
    for note in notes:
        say(f"- {note}")


def _range(low: float | None, high: float | None, digits: int = 4) -> str:
    return "" if low is None else f"{_figure(low, digits)} to {_figure(high, digits)}"


def _figure(value: float | None, digits: int = 4) -> float | None:
    return None if value is None else float(f"{value:.{digits}g}") if abs(value) < 1000 else round(value)
