"""Commands that answer questions."""

import sys
from typing import Annotated, Literal

import typer

import logscope
from logscope.cli import output
from logscope.cli.options import RUN_HELP, TIME_HELP, Db, Kind, Mask, Rows, Text, Zone

commands = typer.Typer()
Runs = Annotated[
    str | None,
    typer.Argument(metavar="[RUN]", help=f"{RUN_HELP} Also a folder, or a failure's fingerprint. Default: a pipe."),
]
Every = Annotated[bool, typer.Option("--all", help="Print every finding, and of several runs every one.")]


def _or_pipe(run: str | None) -> str:
    if run is None and sys.stdin.isatty():
        raise typer.BadParameter("give RUN, or pipe a log in.")
    return "-" if run is None else run


@commands.command()
def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="One SELECT.")],
    timeout: Annotated[float, typer.Option(min=0.01, max=1e6, metavar="SECONDS", help="Time limit.")] = 60,
    db: Db = None,
    form: Rows = "table",
) -> None:
    """Run one read-only query."""
    output.print_frame(logscope.open(db).sql(query, timeout_s=timeout), form)


@commands.command()
def tables(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A table or view.")] = None,
    db: Db = None,
    form: Rows = "table",
) -> None:
    """List the tables and views, or the columns of one, with their meanings."""
    output.print_frame(logscope.open(db).tables(name), form)


@commands.command()
def runs(
    outcome: Annotated[Literal["succeeded", "failed", "incomplete"] | None, typer.Option(help="Only these.")] = None,
    kind: Kind = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"Started then or later. {TIME_HELP}")] = None,
    db: Db = None,
    form: Rows = "table",
) -> None:
    """List runs, the newest first."""
    found = logscope.open(db).runs(outcome=outcome, kind=kind, since=since)
    output.print_frame(found.drop("line_no", "fingerprint") if form == "table" else found, form)


@commands.command()
def unparsed(
    limit: Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="Most shapes to list.")] = 50,
    db: Db = None,
    form: Rows = "table",
) -> None:
    """List unrecognised lines by shape, the most frequent first."""
    found = logscope.open(db).unparsed(limit=limit)
    output.print_frame(found.drop("shape") if form == "table" else found, form)


@commands.command()
def explain(run: Runs = None, every: Every = False, tz: Zone = None, db: Db = None, form: Text = "text") -> None:
    """Say why a run failed or where its time went."""
    from logscope.answers import overview

    explanations = logscope.open(db).explain(run := _or_pipe(run))
    if form == "json":
        output.print_json(explanations)
    else:
        output.print_parts(overview.parts(explanations, run, every=every))


@commands.command()
def compare(
    a: Annotated[str, typer.Argument(metavar="A", help=f"The baseline. {RUN_HELP}")],
    b: Annotated[str, typer.Argument(metavar="B", help="The run under test.")],
    fail_if_slower: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="PERCENT", help="Exit 1 if B is this much slower beyond the noise, or only B failed."
        ),
    ] = None,
    db: Db = None,
    form: Text = "text",
) -> None:
    """Show what differs between two runs."""
    comparison = logscope.open(db).compare(a, b)
    output.print_answer(comparison, form)
    if fail_if_slower is None:
        return
    if slower := comparison.regressions(fail_if_slower):
        said = (f"{c.name}: {c.note}" if c.fails_more else f"{c.name} {c.percent:+.1f}%" for c in slower)
        raise logscope.LogscopeError(f"slower than allowed: {'; '.join(said)}")
    if comparison.b.outcome == "failed" and comparison.a.outcome != "failed":
        raise logscope.LogscopeError("B failed and A did not")
    if comparison.b.outcome != "succeeded" and comparison.only_in_a:
        raise logscope.LogscopeError(f"B stopped before it timed {', '.join(comparison.only_in_a)}")
    if not comparison.changes:
        raise logscope.LogscopeError("the runs have no timing in common, so the gate cannot pass B")


@commands.command()
def report(
    run: Runs = None, mask: Mask = True, every: Every = False, tz: Zone = None, db: Db = None, form: Text = "text"
) -> None:
    """Write a Markdown summary for a bug report."""
    markdown = logscope.open(db).report(_or_pipe(run), mask=mask, all_runs=every or form == "json")
    output.print_json({"markdown": markdown}) if form == "json" else print(markdown, end="")
