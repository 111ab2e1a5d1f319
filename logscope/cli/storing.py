"""Commands that change what is stored, or copy it."""

import os
import signal
import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import logscope
from logscope.cli import output
from logscope.cli.options import RUN_HELP, TIME_HELP, Db, Engine, MaskSecrets, Text, Zone
from logscope.safe_text import printable

if TYPE_CHECKING:
    from logscope.alerts.storms import Alert
    from logscope.answers.forgetting import Forgetting
    from logscope.ingest.summary import IngestSummary

commands = typer.Typer()
_MOST_NOTICES = 10


def _tell_problems(summary: "IngestSummary") -> None:
    for notice in summary.notices[:_MOST_NOTICES]:
        output.tell(f"notice: {notice}")
    if len(summary.notices) > _MOST_NOTICES:
        output.tell(f"notice: and {len(summary.notices) - _MOST_NOTICES:,} more")
    for error in summary.errors:
        output.tell(f"error: {error}")


def _counts(summary: "IngestSummary") -> str:
    from logscope.diagnose.findings import counted

    text = (
        f"Stored {counted(summary.files, 'file')}: {counted(summary.runs, 'run')}, {summary.failed_runs:,} failed; "
        f"{counted(summary.lines, 'line')}, {summary.unrecognised_lines:,} unrecognised."
    )
    if summary.unchanged:
        text += f" {counted(summary.unchanged, 'file')} unchanged."
    if summary.skipped_binary:
        text += f" Skipped {counted(summary.skipped_binary, 'binary file')}."
    return text


def _conclude(summary: "IngestSummary", form: str) -> None:
    _tell_problems(summary)
    if form == "json":
        output.print_json(summary)
    else:  # with jsonl, stdout holds alerts alone
        (output.tell if form == "jsonl" else print)(_counts(summary))
    if summary.errors:
        raise typer.Exit(1)


@commands.command()
def ingest(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Files, folders or archives; - is stdin.")],
    watch: Annotated[bool, typer.Option("--watch", help="Keep following them until Ctrl-C.")] = False,
    grammar: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Add a Lark grammar to the database; repeatable.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler; --db is then a folder.")
    ] = None,
    engine: Engine = "polars",
    jobs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Processes that parse. Default: one for each core, up to 8.")
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="For text that is not UTF-8, UTF-16 or Windows-1252, such as gbk."),
    ] = None,
    on_failure: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="With --watch: run it for each new failure, JSON on stdin.")
    ] = None,
    tz: Zone = None,
    mask: MaskSecrets = True,
    db: Db = None,
    form: Annotated[
        Literal["text", "json", "jsonl"],
        typer.Option("--format", help="With --watch, jsonl is one alert on each line."),
    ] = "text",
) -> None:
    """Parse logs and store them."""
    if form == "jsonl" and not watch:
        raise typer.BadParameter("jsonl is for the alerts of --watch; use json.", param_hint="--format")

    def on_change(step: "IngestSummary") -> None:
        _tell_problems(step)
        if step.files:
            output.tell(_counts(step))

    def on_alert(alert: "Alert") -> None:
        if form == "json":  # stdout is kept for the one document at the end
            output.tell(str(alert))
        else:
            print(alert.as_json() if form == "jsonl" else printable(str(alert)), flush=True)

    with output.byte_progress("Ingesting") as progress:
        summary = logscope.open(db).ingest(
            paths,
            grammars=grammar or (),
            engine=engine,
            encoding=encoding,
            tz=tz,
            jobs=jobs,
            watch=watch,
            cluster=cluster,
            progress=progress,
            on_change=on_change,
            on_alert=on_alert,
            on_failure=on_failure,
            mask=mask,
        )
    _conclude(summary, form)


@commands.command(context_settings={"allow_interspersed_args": False})
def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="Any program, with its arguments.")],
    log: Annotated[
        str | None, typer.Option(metavar="FILE", help="Append to this file. Default: a new one in your state folder.")
    ] = None,
    on_failure: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="Run it for each new failure, JSON on stdin.")
    ] = None,
    mask: MaskSecrets = True,
    db: Db = None,
) -> None:
    """Run a program, and keep its log with what logs leave out."""
    from logscope.capture import session  # not through the API, whose imports would delay the program

    status = session.run(command, log, logscope._path_of(db), on_failure, mask=mask)
    if status == 128 + signal.SIGTERM and "INVOCATION_ID" in os.environ:  # to systemd only the signal is a clean stop
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
    raise typer.Exit(status)


@commands.command()
def export(
    directory: Annotated[str | None, typer.Argument(metavar="[DIR]", help="A new or empty folder.")] = None,
    otlp: Annotated[
        str | None, typer.Option(metavar="URL", help="Instead, send traces to this OpenTelemetry collector over HTTP.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help=f"With --otlp: only runs since. {TIME_HELP}")
    ] = None,
    mask: MaskSecrets = True,
    db: Db = None,
) -> None:
    """Write every table as Parquet, or send runs as traces."""
    from logscope.diagnose.findings import counted

    if directory is None and otlp is None:
        raise typer.BadParameter("give DIR or --otlp URL.")
    spans = logscope.open(db).export(directory, otlp=otlp, since=since, mask=mask)
    output.tell(
        f"Wrote one folder for each table in {directory}." if spans is None else f"Sent {counted(spans, 'span')}."
    )


@commands.command()
def reparse(engine: Engine = "polars", tz: Zone = None, db: Db = None, form: Text = "text") -> None:
    """Derive every table again from the stored text."""
    with output.byte_progress("Parsing") as progress:
        summary = logscope.open(db).reparse(engine=engine, tz=tz, progress=progress)
    _conclude(summary, form)


@commands.command()
def forget(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help=f"{RUN_HELP} Also a folder.")] = None,
    before: Annotated[str | None, typer.Option(metavar="TIME", help=f"The logs that end before. {TIME_HELP}")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    db: Db = None,
) -> None:
    """Delete logs and all that came from them, and give the disk back."""
    if run is None and before is None:
        raise typer.BadParameter("give RUN, FOLDER or --before TIME.")

    def ask(doomed: "Forgetting") -> bool:
        output.tell(f"To forget: {doomed}")
        if yes or doomed.is_as_named:
            return True
        if not sys.stdin.isatty():
            raise logscope.LogscopeError("nothing was forgotten; add --yes to forget all of that")
        return typer.confirm("Forget all of that?", err=True)

    database = logscope.open(db)
    if paths := database.forget(run, before=before, ask=ask).splitlines():
        what = paths[0] if len(paths) == 1 else f"{len(paths):,} logs"
        size_mb = os.path.getsize(database.path) / 1e6
        output.tell(f"Forgot {what}. The database now takes {size_mb:,.1f} MB. The files and your notes are untouched.")
    else:
        output.tell("No stored log ends before then.")


@commands.command()
def dashboard(
    paths: Annotated[list[str] | None, typer.Argument(metavar="[PATH...]", help="Logs to ingest first.")] = None,
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="N", help="Port.")] = 8501,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Off loopback the app is read-only.")] = "127.0.0.1",
    allow_writes: Annotated[
        bool, typer.Option("--allow-writes", help="Allow uploads and replays off loopback too.")
    ] = False,
    tz: Zone = None,
    db: Db = None,
) -> None:
    """Ingest the paths, then serve the app."""
    database = logscope.open(db)
    if paths:
        with output.byte_progress("Ingesting") as progress:
            summary = database.ingest(paths, progress=progress)
        _tell_problems(summary)
        if summary.errors and not (summary.files or summary.unchanged):
            raise typer.Exit(1)
        output.tell(_counts(summary))
    database.dashboard(port=port, host=host, allow_writes=allow_writes)
