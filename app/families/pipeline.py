"""A submission's stress check and latency curve."""

from functools import partial

from logscope.answers.pages import figures
from logscope.app import charts, ui
from logscope.app.panels import Panel, settings


def panels(run_id: str) -> list[Panel]:
    stress = partial(charts.points, x="request", y="latency_s", series="outcome")
    curve = partial(charts.points, x="batch_size", y="latency_s", series="statistic", line="linear")
    return [
        Panel("Stress check", ui.ask(figures.stress, run_id), stress),
        Panel("Latency curve", ui.ask(figures.latency_curve, run_id), curve, ["batch_size"]),
        settings(run_id, "submissions"),
    ]
