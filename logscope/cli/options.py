"""Arguments that several commands take."""

import os
from typing import Annotated, Literal

import typer


def _known_kind(kind: str) -> str:
    from logscope.families import FAMILY_OF  # late, so that --help is quick

    if kind not in FAMILY_OF:
        raise typer.BadParameter(f"{kind!r} is not one of {', '.join(FAMILY_OF)}.")
    return kind


def _use_zone(zone: str | None) -> str | None:
    """Any command that is given a log's path stores it, and finds the zone here."""
    if zone:
        os.environ["LOGSCOPE_TZ"] = zone
    return zone


RUN_HELP = "A run id or its unique prefix, a run's name, or a log's path."
TIME_HELP = "A date, a timestamp, yesterday, or a span back such as 24h or 7d."
Db = Annotated[
    str | None,
    typer.Option(
        metavar="PATH", help="Database file or Parquet folder. Default: $LOGSCOPE_DB, then ./logscope.duckdb."
    ),
]
Run = Annotated[str, typer.Argument(metavar="RUN", help=RUN_HELP)]
Mask = Annotated[bool, typer.Option(help="Mask home paths, users, hosts, addresses, keys, ids and prompts.")]
MaskSecrets = Annotated[bool, typer.Option(help="In alerts and traces, mask keys, prompts and answers.")]
Zone = Annotated[
    str | None,
    typer.Option(
        metavar="ZONE", callback=_use_zone, help="Of stamps that name none, such as Asia/Tokyo. Also $LOGSCOPE_TZ."
    ),
]
Kind = Annotated[
    str | None,
    typer.Option("--kind", parser=_known_kind, metavar="FAMILY", help="Only these, such as pipeline or llamacpp."),
]
Text = Annotated[Literal["text", "json"], typer.Option("--format", help="json is for programs.")]
Rows = Annotated[
    Literal["table", "csv", "json", "jsonl", "parquet"],
    typer.Option("--format", help="json is an array of row objects."),
]
Engine = Annotated[Literal["polars", "lark"], typer.Option(help="lark is the slow reference parser.")]
