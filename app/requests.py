"""The charts of any server's requests."""

from functools import partial

import polars as pl

from logscope.answers.pages import serving
from logscope.app import charts, ui
from logscope.app.panels import Panel, table

_LISTED = ("request", "outcome", "status", "latency_s", "queued_s", "input_tokens", "output_tokens", "slot")
_ROUNDED = "The log gives whole seconds, so requests that are less than a second apart can seem to overlap."


def panels(run_id: str) -> list[Panel]:
    requests, axis = ui.ask(serving.requests, run_id)
    if requests.is_empty():
        return []
    caveat = _ROUNDED if serving.has_whole_seconds(requests) else None
    latency = partial(charts.points, x="begin", y="latency_s", series="outcome", titles=(axis, "Latency (s)"))
    load = partial(charts.points, x="place", y="in_flight", line="step-after", titles=(axis, "Requests in flight"))
    timed = requests.select("begin", "request", "outcome", "latency_s", "line_no")
    failed = requests.filter(pl.col("outcome") != "ok").select(*_LISTED, "started_at", "error", "line_no")
    slowest = requests.drop_nulls("latency_s").sort("latency_s", descending=True, maintain_order=True)
    return [
        Panel("Requests", requests, partial(charts.timeline, axis=axis), ["begin"], caveat=caveat),
        Panel("Latency of each request", timed, latency, ["begin", "latency_s"], least_rows=2),
        Panel("Load", serving.in_flight(requests), load, least_rows=3, caveat=caveat),
        table("Requests that did not end well", failed),
        table("Slowest requests", slowest.select(*_LISTED, "started_at", "line_no")),
    ]
