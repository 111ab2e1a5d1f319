import socket
import sys

import pytest
from streamlit.testing.v1 import AppTest

import logscope
from logscope.answers.pages.editor import EXAMPLES
from logscope.app.serve import environment
from tests.helpers import LOGS, ROOT, id_of

PAGES = sorted(path.stem for path in (ROOT / "app/views").glob("[a-z]*.py"))


@pytest.fixture
def show(monkeypatch):
    # Streamlit leaves the app as __main__, which processes that later tests spawn would run.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])

    def show(database, page, **parameters):
        monkeypatch.setenv("LOGSCOPE_DB", database.path)
        app = AppTest.from_file(str(ROOT / "app/main.py"), default_timeout=120)
        app.switch_page(f"views/{page}.py") if page else None
        app.query_params.update(parameters)
        app.run()
        assert not app.exception
        return app

    return show


def texts(app):
    return "\n".join(element.value for element in (*app.text, *app.code))


def test_an_empty_database_opens_on_add_logs(db, show):
    assert show(db, None).title[0].value == "Add logs"


@pytest.mark.parametrize("page", PAGES)
def test_every_page_with_no_runs_and_with_all(db, samples, show, page):
    assert not show(db, page).error
    assert not show(samples, page).error or page == "compare"


@pytest.mark.parametrize(
    ("name", "headings"),
    [
        ("submission-scorer-failed.txt", ["Stages and steps", "Loading", "Stress check"]),
        ("b5649-server-parallel.log", ["Time", "Latency of each request", "HTTP requests"]),
        ("b9222-bench.md", ["Bench results"]),
        ("b9222-cli-oom.log", ["Memory by device"]),
        ("logits-reference.txt", ["Top tokens after the prefill", "Top tokens after the decode"]),
    ],
)
def test_the_pages_of_each_kind_of_run(samples, show, name, headings):
    run_id = id_of(samples, name)
    app = show(samples, "run", id=run_id)
    assert not app.error and name in texts(app)
    assert set(headings) <= {heading.value for heading in app.subheader}
    compared = show(samples, "compare", a=run_id, b=run_id)
    assert not compared.error or "in common" in texts(compared)


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["submission-scorer-failed.txt", "b9222-cli-oom.log", "logits-reference.txt"])
def test_the_replay_page_shows_a_plan_or_a_reason(samples, show, name):
    replay = show(samples, "replay", id=id_of(samples, name))
    assert "Plan:" in texts(replay) or "Not replayable:" in texts(replay)


def test_a_kind_with_no_chart_module_gets_the_shared_charts(samples, show, monkeypatch):
    monkeypatch.setenv("LOGSCOPE_DB", samples.path)
    run_id = id_of(samples, "submission-scorer-failed.txt")
    app = AppTest.from_string(f"from logscope.app import families\nfamilies.draw('unheard_of', {run_id!r})")
    assert [heading.value for heading in app.run(timeout=120).subheader] == ["Stages and steps", "Loading"]


def test_overview_filters(samples, show):
    app = show(samples, "overview")
    assert app.metric[0].value == str(len(LOGS))
    app.selectbox[0].select("pipeline").run()
    assert [metric.value for metric in app.metric] == ["3", "1", "33%", "0"]


def test_the_log_opens_at_the_evidence_and_is_searchable(samples, show):
    app = show(samples, "run", id=id_of(samples, "submission-scorer-failed.txt"))
    assert "▶   209  clean up pipeline" in app.code[-1].value
    app.text_input[1].input("PERCENTILE").run()
    assert len(app.code[-1].value.splitlines()) == 12


def test_an_example_query_and_the_guard(samples, show):
    app = show(samples, "sql")
    next(box for box in app.selectbox if box.label == "Example").select("Warnings by kind").run()
    assert app.text_area[0].value == EXAMPLES["Warnings by kind"] and app.subheader[0].value == "Quick chart"
    app.text_area[0].input("SELECT line_no AS a, line_no * 2 AS b FROM runs")
    assert not app.button[0].click().run().exception
    app.text_area[0].input("DROP TABLE runs")
    assert "only one SELECT" in texts(app.button[0].click().run())


def test_off_loopback_the_app_is_read_only(samples, show, monkeypatch):
    read_only = [
        environment("x", host, allow)["LOGSCOPE_READ_ONLY"]
        for host, allow in (("127.0.0.1", False), ("0.0.0.0", False), ("0.0.0.0", True))
    ]
    assert read_only == ["", "1", ""]
    monkeypatch.setenv("LOGSCOPE_READ_ONLY", "1")
    assert not show(samples, "add").button and not show(samples, "replay").button


def test_a_parquet_folder(samples, show, tmp_path):
    samples.export(tmp_path / "out")
    for page in ("overview", "run", "sql", "add"):
        assert not show(logscope.open(tmp_path / "out"), page).error


def test_a_taken_port_is_named(db):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(logscope.LogscopeError, match="--port"):
        db.dashboard(port=taken.getsockname()[1])
