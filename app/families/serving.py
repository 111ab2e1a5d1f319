"""The load and load tests of vLLM and SGLang."""

from functools import partial

import polars as pl

from logscope.answers.pages import figures, serving
from logscope.app import charts, ui
from logscope.app.panels import Panel, settings, table


def panels(run_id: str) -> list[Panel]:
    samples, axis = ui.ask(serving.load, run_id)

    def over_time(title: str, unit: str, *names: str, is_main: bool = False) -> Panel:
        rows = samples.filter(pl.col("figure").is_in(names)).drop("figure")
        draw = partial(charts.points, x="place", y="value", series="series", line="linear", titles=(axis, unit))
        return Panel(title, rows, draw, ["place"], is_main=is_main)

    tests = ui.ask(figures.load_tests, run_id)
    titles = ("Throughput (tokens/s)", "Median first token (ms)")
    trade = partial(charts.points, x="output_tokens_per_s", y="first_token_p50_ms", titles=titles)
    return [
        # These engines log no request's duration, so their load says more than the timeline of requests.
        over_time("Running and waiting", "Requests", "running", "waiting", is_main=True),
        over_time("Throughput", "Tokens/s", "prompt", "output"),
        over_time("KV cache", "Percent", "KV cache in use", "cache hits"),
        Panel("First token against throughput", tests, trade, ["output_tokens_per_s", "first_token_p50_ms"], 2),
        table("Load tests", tests),
        settings(run_id, "serving_configs"),
    ]
