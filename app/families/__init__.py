"""The charts of one run. A module named after the run's kind adds that family's, through its `draw(run_id)`."""

from importlib import import_module
from importlib.util import find_spec

from logscope.answers.pages import figures
from logscope.app import charts, ui


def draw(kind: str, run_id: str) -> None:
    charts.side_by_side(("Stages and steps", ui.ask(figures.waterfall, run_id), charts.waterfall))
    charts.side_by_side(("Loading", ui.ask(figures.loading, run_id), charts.loading_curve))
    if find_spec(f"{__name__}.{kind}"):
        import_module(f"{__name__}.{kind}").draw(run_id)
    ui.titled_table("HTTP requests", ui.ask(figures.http_calls, run_id))
