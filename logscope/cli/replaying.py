"""Commands that run logged work again."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import logscope
from logscope.cli import output
from logscope.cli.options import RUN_HELP, TIME_HELP, Db, Run, Text

commands = typer.Typer()
Budget = Annotated[float, typer.Option(min=1, max=1e6, metavar="SECONDS", help="Time limit.")]
Load = Annotated[float | None, typer.Option(metavar="X", help="Send a server's requests X times as densely.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting; repeatable.")]


def _pairs(words: list[str] | None, option: str) -> list[list[str]]:
    if any("=" not in word for word in words or ()):
        raise typer.BadParameter("write it as KEY=VALUE", param_hint=option)
    return [word.split("=", 1) for word in words or ()]


@commands.command()
def replay(
    run: Annotated[str | None, typer.Argument(metavar="RUN", help=RUN_HELP)] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="M", help="A GGUF file; for a pipeline, a folder or hub id; for an endpoint, a name."),
    ] = None,
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help="Send the requests to your own server.")] = None,
    device: Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="auto follows the log where it can.")] = "auto",
    llama_cpp: Annotated[
        list[str] | None,
        typer.Option(
            metavar="DIR",
            help="Your llama.cpp programs; with --try-fix, others too. Default: $LOGSCOPE_LLAMA_CPP, then PATH.",
        ),
    ] = None,
    load: Load = None,
    repeats: Annotated[
        int | None, typer.Option(min=1, max=1000, metavar="N", help="Default: until the verdict is clear.")
    ] = None,
    budget: Budget = 300,
    settings: Settings = None,
    failed: Annotated[bool, typer.Option("--failed", help="One run of each group of failures.")] = False,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"With --failed. {TIME_HELP}")] = None,
    try_fix: Annotated[bool, typer.Option("--try-fix", help="Search for the smallest change that cures it.")] = False,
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
    if clear_twins:
        from logscope.replay import cache

        output.tell(f"Deleted {cache.clear() / 1e6:,.0f} MB of twins from {cache.folder()}.")
        if run is None and not failed:
            return
    options: dict[str, Any] = {"model": model, "endpoint": endpoint, "llama_cpp": llama_cpp, "device": device}
    options |= {"repeats": repeats, "budget": budget, "settings": dict(_pairs(settings, "--set")), "try_fix": try_fix}
    options |= {"stage": stage, "model_config": model_config, "config": config, "load": load}
    if since and not failed:
        raise typer.BadParameter("it goes with --failed", param_hint="--since")
    if failed and (run or plan or result or stage):
        raise typer.BadParameter("it takes no RUN, --plan, --result or --stage", param_hint="--failed")
    if failed:
        with output.step_progress() as progress:
            replays = logscope.open(db).replay_failed(since=since, progress=progress, **options)
        output.print_answer(replays, form)
        return
    if result:
        judged = logscope.open(db).replay_result(result)
    elif run is None:
        raise typer.BadParameter("give a run, --failed or --result FILE", param_hint="RUN")
    elif plan:
        output.print_json(logscope.open(db).plan(run, **options))
        return
    else:
        with output.step_progress() as progress:
            judged = logscope.open(db).replay(run, progress=progress, **options)
    output.print_answer(judged, form)


@commands.command()
def tune(
    run: Run,
    tries: Annotated[
        list[str] | None,
        typer.Option("--try", metavar="KEY=A,B", help="Values to try; repeatable. Default: what is worth trying here."),
    ] = None,
    llama_cpp: Annotated[
        list[str] | None, typer.Option(metavar="DIR", help="Your llama.cpp programs; give several to compare builds.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="M", help="A GGUF file.")] = None,
    budget: Budget = 300,
    settings: Settings = None,
    load: Load = None,
    db: Db = None,
    form: Text = "text",
) -> None:
    """Find the settings or the build that do a llama.cpp run's work faster."""
    from logscope.replay.tune import values_to_try

    try:
        values = values_to_try(tries or ())
    except logscope.LogscopeError as error:
        raise typer.BadParameter(str(error)) from error
    options: dict[str, Any] = {"model": model, "budget": budget, "settings": dict(_pairs(settings, "--set"))}
    with output.step_progress() as progress:
        result = logscope.open(db).tune(run, tries=values, llama_cpp=llama_cpp, load=load, progress=progress, **options)
    output.print_answer(result, form)


@commands.command(context_settings={"allow_extra_args": True})
def bisect(
    context: typer.Context,
    run: Run,
    llama_cpp: Annotated[
        list[str] | None, typer.Option(metavar="DIR...", help="Folders of llama.cpp's programs, the oldest first.")
    ] = None,
    builds: Annotated[
        str | None, typer.Option(metavar="FIRST..LAST", help="Instead, conda-forge's builds; they are installed.")
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="M", help="A GGUF file.")] = None,
    budget: Budget = 300,
    settings: Settings = None,
    db: Db = None,
    form: Text = "text",
) -> None:
    """Find the two builds between which a failure comes or goes, or the speed changes."""
    if context.args and len(llama_cpp or ()) != 1:
        raise typer.BadParameter("list the folders after one --llama-cpp, or repeat it before each.")
    options: dict[str, Any] = {"model": model, "budget": budget, "settings": dict(_pairs(settings, "--set"))}
    with output.step_progress() as progress:
        folders = [*(llama_cpp or ()), *context.args]
        result = logscope.open(db).bisect(run, llama_cpp=folders, builds=builds, progress=progress, **options)
    output.print_answer(result, form)


@commands.command()
def reference(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A GGUF file.")],
    file: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: stdout.")] = None,
    db: Db = None,
) -> None:
    """Write a logits file for a model."""
    values = logscope.open(db).reference(model)
    entries = (f"  {json.dumps(key)}: {json.dumps(value, separators=(',', ':'))}" for key, value in values.items())
    text = "{\n" + ",\n".join(entries) + "\n}\n"
    try:
        file.write_text(text) if file else print(text, end="")
    except OSError as error:
        raise logscope.LogscopeError(f"{file or 'stdout'}: {error.strerror}") from error
