"""The commands, gathered. Each imports what it needs late, so that --help is quick."""

from typing import Annotated

import typer

import logscope
from logscope.cli import asking, fleet, replaying, storing

app = typer.Typer(
    help="Parse, explain and replay the logs of language-model pipelines and llama.cpp.",
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for group in (storing, asking, fleet, replaying):
    app.add_typer(group.commands)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"logscope {logscope.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass
