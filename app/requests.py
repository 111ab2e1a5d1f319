"""The charts of any server's requests."""

from functools import partial

import polars as pl

from logscope.answers.pages import serving
from logscope.app import charts, ui
from logscope.app.panels import Panel, table

_LISTED = ("request", "outcome", "status", "latency_s", "queued_s", "input_tokens", "output_tokens", "slot")
_MOST_SLOWEST = 1000
_ROUNDED = "The log gives whole seconds, so requests that are less than a second apart can seem to overlap."


def _latency(requests: pl.DataFrame, axis: str, *, has_wait: bool) -> Panel:
    """Under an overload the time in a slot can fall while clients wait ever longer, so it is not called latency."""
    title, figure = "Latency of each request", "Latency (s)"
    if not has_wait:
        title, figure = "Time in a slot; the wait for one is not logged", "Time without the wait (s)"
    busy = serving.saturated(requests)
    draw = partial(charts.points, x="begin", y="latency_s", series="outcome", titles=(axis, figure), busy=busy)
    timed = requests.select("begin", "request", "outcome", "latency_s", "line_no")
    return Panel(title, timed, draw, ["begin", "latency_s"], least_rows=2)


def panels(run_id: str) -> list[Panel]:
    requests, axis = ui.ask(serving.requests, run_id)
    if requests.is_empty():
        return []
    caveat = _ROUNDED if serving.has_whole_seconds(requests) else None
    load = partial(charts.points, x="place", y="in_flight", line="step-after", titles=(axis, "Requests in flight"))
    has_wait = bool(requests["total_has_wait"].filter(requests["outcome"] == "ok").all())
    time = "latency_s" if has_wait else "time_in_a_slot_s"
    listed = requests.select(*_LISTED, "started_at", "error", "line_no").rename({"latency_s": time})
    slowest = listed.drop("error").filter(pl.col(time) >= pl.col(time).top_k(_MOST_SLOWEST).min())
    return [
        Panel("Requests", requests, partial(charts.timeline, axis=axis), ["begin"], caveat=caveat),
        _latency(requests, axis, has_wait=has_wait),
        Panel("Load", serving.in_flight(requests), load, least_rows=3, caveat=caveat),
        table("Requests that did not end well", listed.filter(pl.col("outcome") != "ok").reverse()),
        table("Slowest requests", slowest.sort(time, descending=True, maintain_order=True)),
    ]
