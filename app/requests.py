"""The charts of any server's requests."""

from functools import partial

import polars as pl

from logscope.answers.pages import serving
from logscope.app import charts, ui
from logscope.app.panels import Panel, table

_LISTED = ("request", "outcome", "status", "latency_s", "queued_s", "input_tokens", "output_tokens", "slot")


def _charts(requests: pl.DataFrame) -> list[Panel]:
    """Against the run's clock, or in the log's order where it has none."""
    has_clock = requests["from_s"].null_count() < len(requests)
    x, x_title = ("from_s", charts.CLOCK) if has_clock else ("request", "Request, in the log's order")
    latency = partial(charts.points, x=x, y="latency_s", series="outcome", titles=(x_title, "Latency (s)"))
    load = partial(charts.points, x="time_s", y="in_flight", line="step-after", titles=(charts.CLOCK, "In flight"))
    timed = requests.select(dict.fromkeys([x, "request", "outcome", "latency_s", "line_no"]).keys())
    return [
        Panel("Requests", requests, charts.timeline, ["from_s"]),
        Panel("Latency of each request", timed, latency, [x, "latency_s"]),
        Panel("Load", serving.in_flight(requests), load, least_rows=3),
    ]


def _tables(requests: pl.DataFrame) -> list[Panel]:
    failed = requests.filter(pl.col("outcome") != "ok").select(*_LISTED, "started_at", "error", "line_no")
    slowest = requests.drop_nulls("latency_s").sort("latency_s", descending=True, maintain_order=True)
    return [
        table("Requests that did not end well", failed),
        table("Slowest requests", slowest.select(*_LISTED, "started_at", "line_no")),
    ]


def panels(run_id: str) -> list[Panel]:
    requests = ui.ask(serving.requests, run_id)
    return [*_charts(requests), *_tables(requests)] if len(requests) else []
