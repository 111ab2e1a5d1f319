"""The charts of one run. A module named after the run's kind adds that family's, through its `panels(run_id)`."""

from importlib import import_module
from importlib.util import find_spec

from logscope.answers.pages import figures
from logscope.app import bars, charts, requests, ui
from logscope.app.panels import Panel, table, to_line

_SHARED = {"vllm": "serving", "sglang": "serving"}


def panels(kind: str, run_id: str) -> list[Panel]:
    """The first is the run's main chart."""
    module = f"{__name__}.{_SHARED.get(kind, kind)}"
    own = import_module(module).panels(run_id) if find_spec(module) else []
    found = [
        *requests.panels(run_id),
        Panel("Stages and steps", ui.ask(figures.waterfall, run_id), lambda rows: bars.waterfall(rows, to_line)),
        *own,
        Panel("Progress", ui.ask(figures.loading, run_id), charts.loading_curve, ["elapsed_s", "percent_done"], 2),
        table("HTTP requests", ui.ask(figures.http_calls, run_id)),
    ]
    return sorted((panel for panel in found if panel.has_data), key=lambda panel: not panel.is_main)
