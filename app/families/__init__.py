"""The charts of one run. A module named after the run's kind adds that family's, through its `panels(run_id)`."""

from functools import partial
from importlib import import_module
from importlib.util import find_spec

import polars as pl

from logscope.answers.pages import figures
from logscope.app import bars, charts, requests, tables, ui, url
from logscope.app.markup import Html
from logscope.app.panels import Panel, table, to_line

_SHARED = {"vllm": "serving", "sglang": "serving"}


def _engines(rows: pl.DataFrame) -> Html:
    unit = "seconds" if rows["is_dated"].all() else "lines, since the log has no dates"
    title = f"From the first line about each engine to the last ({unit})"
    return bars.waterfall(rows, lambda row: url.of_run(row["run_id"]), title)


def panels(kind: str, run_id: str) -> list[Panel]:
    """The first is the run's main chart."""
    module = f"{__name__}.{_SHARED.get(kind, kind)}"
    own = import_module(module).panels(run_id) if find_spec(module) else []
    memory = partial(charts.points, x="logged_at", y="size_mib", series="memory", line="linear", titles=("Time", "MiB"))
    facts = partial(tables.table, name="facts")
    found = [
        Panel("Engines", ui.ask(figures.engines, run_id), _engines),
        *requests.panels(run_id),
        Panel("Stages and steps", ui.ask(figures.waterfall, run_id), lambda rows: bars.waterfall(rows, to_line)),
        Panel("Memory", ui.ask(figures.captured_memory, run_id), memory),
        *own,
        Panel("Progress", ui.ask(figures.loading, run_id), charts.loading_curve, ["elapsed_s", "percent_done"], 2),
        table("HTTP requests", ui.ask(figures.http_calls, run_id)),
        Panel("Command and machine", ui.ask(figures.captured_facts, run_id), facts, is_wide=True, is_folded=True),
    ]
    return sorted((panel for panel in found if panel.has_data), key=lambda panel: not panel.is_main)
