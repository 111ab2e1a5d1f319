"""A llama.cpp run's time, memory, speed and benchmarks."""

from functools import partial

import polars as pl

from logscope.answers.pages import figures
from logscope.app import bars, charts, ui, url
from logscope.app.markup import Html
from logscope.app.panels import Panel, settings, table, to_line


def _bench(rows: pl.DataFrame) -> Html:
    tests = rows["test"].drop_nulls().unique(maintain_order=True).to_list()
    if len(tests) > 1 and (test := url.choice("Test", "test", tests)):
        rows = rows.filter(pl.col("test") == test)
    named = rows.with_columns(name=pl.concat_str("test", "setting", separator=", ", ignore_nulls=True))
    in_order = named.sort(pl.col("line_no").min().over("test"), "tokens_per_s", descending=[False, True])
    return bars.bars(in_order, "name", "tokens_per_s", address=to_line, within="test")


def panels(run_id: str) -> list[Panel]:
    requests, bench = ui.ask(figures.timed_requests, run_id), ui.ask(figures.bench, run_id)
    depth = partial(charts.points, x="depth", y="eval_tokens_per_s")
    return [
        Panel("Bench results", bench, _bench, ["tokens_per_s"]),
        Panel(
            "Time",
            ui.ask(figures.phases, run_id),
            partial(bars.bars, name="phase", value="time_s", title="Seconds, summed over the run"),
        ),
        Panel("Memory by device", ui.ask(figures.memory, run_id), partial(bars.bars, name="buffer", value="size_mib")),
        Panel(
            "Speed against context depth",
            requests if requests["depth"].n_unique() > 1 else requests.clear(),
            depth,
            ["depth", "eval_tokens_per_s"],
            least_rows=2,
        ),
        table("Bench rows", bench),
        table("Batched bench", ui.ask(figures.batched_bench, run_id)),
        table("Quality", ui.ask(figures.quality, run_id)),
        settings(run_id, "llama_configs"),
    ]
