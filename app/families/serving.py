"""A serving engine's load over time, and its benchmarks."""

from functools import partial

import polars as pl

from logscope.answers.pages import load
from logscope.app import charts, ui
from logscope.app.panels import Panel, settings, table


def _over_time(title: str, samples: pl.DataFrame, y: str, y_title: str, series: dict[str, str]) -> Panel:
    """Against the date, or in the log's order where some sample has none."""
    x, x_title = ("sample", "Sample") if samples["logged_at"].has_nulls() else ("logged_at", "Time")
    named = samples.select(x, "line_no", *series).rename(series)
    rows = named.unpivot(index=[x, "line_no"], variable_name="series", value_name=y).drop_nulls(y)
    draw = partial(charts.points, x=x, y=y, series="series", line="linear", titles=(x_title, y_title))
    return Panel(title, rows if len(samples) > 1 else rows.clear(), draw)


def panels(run_id: str) -> list[Panel]:
    samples, tests = ui.ask(load.samples, run_id), ui.ask(load.tests, run_id)
    rates = {"prompt_tokens_per_s": "prompt", "output_tokens_per_s": "output"}
    titles = ("Throughput (tokens/s)", "Median first token (ms)")
    trade = partial(charts.points, x="output_tokens_per_s", y="first_token_p50_ms", titles=titles)
    return [
        _over_time("Load", samples, "requests", "Requests", {"running": "running", "waiting": "waiting"}),
        _over_time("KV cache", samples, "percent", "In use (%)", {"kv_cache_percent": "in use"}),
        _over_time("Throughput", samples, "tokens_per_s", "Tokens/s", rates),
        Panel("First token against throughput", tests, trade, ["output_tokens_per_s", "first_token_p50_ms"], 2),
        table("Benchmarks", tests),
        settings(run_id, "serving_configs"),
    ]
