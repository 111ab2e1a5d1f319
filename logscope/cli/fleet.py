"""Commands about the whole fleet."""

from typing import Annotated, Literal

import typer

import logscope
from logscope.cli import output
from logscope.cli.options import RUN_HELP, TIME_HELP, Db, Mask, Text, Zone

commands = typer.Typer()
_LINES_OF_ITEMS = 20  # with the headline and remarks, a screenful


@commands.command()
def digest(
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help=f"{TIME_HELP} Default: 24 hours before the window's end.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Default: the newest run.")] = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(metavar="CHANGE,...", help="Exit 1 on any of these, such as new_failure,rising_failure,slower."),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Print every item, not a screenful.")] = False,
    mask: Mask = True,
    db: Db = None,
    form: Annotated[
        Literal["text", "json", "markdown"], typer.Option("--format", help="markdown is a hand-over note.")
    ] = "text",
) -> None:
    """Say what is new, rising, gone, slower or faster."""
    from logscope.answers.digest.items import CHANGES

    gates = [change.strip() for given in fail_on or () for change in given.split(",")]
    if unknown := [change for change in gates if change not in CHANGES]:
        raise typer.BadParameter(f"{unknown[0]!r} is not one of {', '.join(CHANGES)}.", param_hint="--fail-on")
    database = logscope.open(db)
    found = database.digest(since=since, until=until)
    if form == "json":
        output.print_json(found)
    elif form == "markdown":
        print(database.hand_over(found, mask=mask), end="")
    else:
        output.print_parts(found.parts() if every else found.parts(_LINES_OF_ITEMS))
    changes = [item.change for item in found.items]
    if tripped := [
        f"{changes.count(change):,} {change}" for change in CHANGES if change in gates and change in changes
    ]:
        raise logscope.LogscopeError(f"the digest has {', '.join(tripped)}")


@commands.command()
def profile(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help=f"{RUN_HELP} Also a folder. Default: all that is stored.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"Started then or later. {TIME_HELP}")] = None,
    by: Annotated[Literal["gpu", "model", "build"] | None, typer.Option(help="A row for each of these.")] = None,
    latency: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="With --by gpu, give the throughput at this latency.")
    ] = 3.7,
    tz: Zone = None,
    db: Db = None,
    form: Text = "text",
) -> None:
    """Say where the time went, and what could be saved."""
    output.print_answer(logscope.open(db).profile(run, since=since, by=by, latency=latency), form)


@commands.command()
def note(
    failure: Annotated[
        str | None, typer.Argument(metavar="[FAILURE]", help="A fingerprint or a run. Without it, list the notes.")
    ] = None,
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="It replaces the failure's note.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take the failure's note off.")] = False,
    db: Db = None,
    form: Text = "text",
) -> None:
    """Mark a failure as known; explain, the digest and alerts show the note."""
    database = logscope.open(db)
    if failure is None and not remove:
        output.print_frame(database.notes(), "json" if form == "json" else "table")
        return
    if failure is None or remove == (text is not None):
        raise typer.BadParameter("give FAILURE and then either TEXT or --remove.")
    fingerprint = database.remove_note(failure) if text is None else database.note(failure, text)
    if form == "json":
        output.print_json({"fingerprint": fingerprint, "note": text})
    else:
        print(f"{'Removed the note of' if remove else 'Noted'} {fingerprint}.")


@commands.command()
def metrics(
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, metavar="N", help="Serve them on 127.0.0.1 until Ctrl-C.")
    ] = None,
    db: Db = None,
) -> None:
    """Print counts and durations in Prometheus' text format."""
    text = logscope.open(db).metrics(port=port, on_ready=lambda url: output.tell(f"Serving {url}"))
    if port is None:
        print(text, end="")
