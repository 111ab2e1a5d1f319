"""Commands that run logged work again."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import logscope
from logscope.cli.options import RUN_HELP, Db, Text

commands = typer.Typer()


@commands.command()
def replay(
    run: Annotated[str | None, typer.Argument(metavar="RUN", help=RUN_HELP)] = None,
    model: Annotated[
        str | None, typer.Option(metavar="M", help="A GGUF file; for a pipeline, a folder or hub id.")
    ] = None,
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help="Send the requests to your own server.")] = None,
    device: Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="auto follows the log where it can.")] = "auto",
    repeats: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="Timed repeats, after a warm-up.")] = 5,
    budget: Annotated[float, typer.Option(min=1, max=1e6, metavar="SECONDS", help="Time limit.")] = 300,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; repeatable.")
    ] = None,
    try_fix: Annotated[bool, typer.Option("--try-fix", help="Apply the finding's advice and replay again.")] = False,
    stage: Annotated[str | None, typer.Option(metavar="NAME", help="One stage of a pipeline.")] = None,
    model_config: Annotated[
        str | None, typer.Option(metavar="FILE", help="A config.json to build the twin from.")
    ] = None,
    config: Annotated[
        str | None, typer.Option(metavar="FILE", help="A logscope.toml that binds stages to commands.")
    ] = None,
    plan: Annotated[bool, typer.Option("--plan", help="Print the plan as JSON and run nothing.")] = False,
    result: Annotated[str | None, typer.Option(metavar="FILE", help="Judge and store a worker's result.")] = None,
    clear_twins: Annotated[bool, typer.Option("--clear-twins", help="Delete the cached twins.")] = False,
    db: Db = None,
    form: Text = "text",
) -> None:
    """Run the logged work again, and say whether its timings or its failure hold."""
    from logscope.cli import output, render_replay

    if clear_twins:
        from logscope.replay import cache

        output.tell(f"Deleted {cache.clear() / 1e6:,.0f} MB of twins from {cache.folder()}.")
        if run is None:
            return
    if any("=" not in setting for setting in settings or ()):
        raise typer.BadParameter("write it as KEY=VALUE", param_hint="--set")
    changes = dict(setting.split("=", 1) for setting in settings or ())
    options: dict[str, Any] = {
        "model": model,
        "endpoint": endpoint,
        "device": device,
        "repeats": repeats,
        "budget": budget,
    }
    options |= {"settings": changes, "try_fix": try_fix, "stage": stage, "model_config": model_config, "config": config}
    if result:
        judged = logscope.open(db).replay_result(result)
    elif run is None:
        raise typer.BadParameter("give a run, or --result FILE", param_hint="RUN")
    elif plan:
        output.print_json(logscope.open(db).plan(run, **options))
        return
    else:
        with output.step_progress() as progress:
            judged = logscope.open(db).replay(run, progress=progress, **options)
    output.print_json(judged) if form == "json" else render_replay.replay(judged)


@commands.command()
def reference(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A GGUF file.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: stdout.")] = None,
    db: Db = None,
) -> None:
    """Write a logits file for a model."""
    import json

    values = logscope.open(db).reference(model)
    text = (
        "{\n"
        + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v, separators=(',', ':'))}" for k, v in values.items())
        + "\n}\n"
    )
    try:
        output.write_text(text) if output else print(text, end="")
    except OSError as error:
        raise logscope.LogscopeError(f"{output or 'stdout'}: {error.strerror}") from error
