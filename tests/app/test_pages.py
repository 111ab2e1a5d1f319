"""The pages without a browser."""

import html
import json
import re
import socket
import sys
from pathlib import Path

import pytest
from streamlit.testing.v1 import AppTest

import logscope
from logscope.answers.pages import one_run, serving
from logscope.answers.pages.editor import EXAMPLES
from logscope.app import adding, families, jobs, replay_form, replay_results
from logscope.app.serve import environment
from logscope.store.reader import Reader, reading
from tests.helpers import ROOT, id_of, run_process, sample, wait_until
from tests.runs.logs import READY, ROUTER, instance

PAGES = sorted(path.stem for path in (ROOT / "app/views").glob("[a-z]*.py"))
FAILED = "submission-scorer-failed.txt"


@pytest.fixture
def show(monkeypatch):
    # Streamlit leaves the app as __main__, which processes that later tests spawn would run.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])

    def show(database, page, /, **parameters):
        monkeypatch.setenv("LOGSCOPE_DB", database.path)
        app = AppTest.from_file(str(ROOT / "app/main.py"), default_timeout=120)
        app.switch_page(f"views/{page}.py") if page else None
        app.query_params.update(parameters)
        app.run()
        assert not app.exception
        return app

    return show


def texts(app):
    """All that the page says, with one space between elements."""
    bodies = [element.proto.body for element in app.get("html") if 'class="logscope"' in element.proto.body]
    said = [html.unescape(re.sub("<[^>]*>", " ", body)) for body in bodies]
    said += [element.value for element in (*app.code, *app.caption, *app.info, *app.warning, *app.error)]
    return " ".join(" ".join(said).split())


def headings(app):
    return [heading.value for heading in app.subheader]


def submission(number, day, *lines, gpu="A"):
    header = f"submission_id: s_v{number}\ntimestamp: 2026-03-{day:02d}T12:00:00+00:00\ngpu_counts: {{'{gpu}': 1}}\n"
    return (header + "".join(f"{line}\n" for line in lines)).encode()


def test_an_empty_database_opens_on_add_logs(db, show):
    assert show(db, None).title[0].value == "Add logs"


@pytest.mark.parametrize("page", PAGES)
def test_every_page_with_no_runs_and_with_all(db, samples, show, page):
    assert not show(db, page).error
    assert not show(samples, page).error


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (FAILED, ["Stages and steps", "Stress check", "Latency curve", "Progress", "What was lost", "Log"]),
        ("b9222-bench.md", ["Bench results", "Bench rows", "Log"]),
        ("b9222-cli-oom.log", ["Memory by device", "Log"]),
        ("b9222-cli-missing-model.log", ["Log"]),
        ("logits-reference.txt", ["Top tokens after the prefill", "Top tokens after the decode", "Log"]),
    ],
)
def test_a_run_has_only_the_charts_that_show_something(samples, show, name, expected):
    app = show(samples, "run", id=id_of(samples, name))
    assert not app.error and name in texts(app)
    assert headings(app) == expected


def test_a_kind_with_no_chart_module_gets_the_shared_charts(samples, monkeypatch):
    monkeypatch.setenv("LOGSCOPE_DB", samples.path)
    titles = [panel.title for panel in families.panels("unheard_of", id_of(samples, FAILED))]
    assert titles == ["Stages and steps", "Progress"]


@pytest.mark.parametrize(("page", "parameter"), [("run", "id"), ("replay", "id"), ("compare", "a")])
def test_an_unknown_run_is_named_and_no_other_is_shown(samples, show, page, parameter):
    app = show(samples, page, **{parameter: "gone"})
    assert texts(app) == "The run in this link is not in the database."
    assert app.selectbox[0].value is None


def test_a_link_with_nonsense_is_answered_in_words(samples, show):
    assert "has no line 9,999" in texts(show(samples, "run", id=id_of(samples, FAILED), line="9999", page="x"))
    assert "is no date" in texts(show(samples, "overview", to="soon"))
    assert "is after To" in texts(show(samples, "overview", to="2026-03-01", **{"from": "2026-03-05"}))
    assert "No run passes these filters" in texts(show(samples, "overview", gpu="none such"))
    assert "has the failure in this link" in texts(show(samples, "failures", group="gone"))


def test_the_overview_leads_with_the_digest_and_keeps_a_stage_that_always_fails(db, show):
    well = ("Running pipeline stage Fine", "Pipeline stage Fine completed in 2.00s")
    broken = ("Running pipeline stage Broken", "clean up pipeline due to error=OSError('no space')")
    for number, (day, lines, gpu) in enumerate([(1, well, "A"), (2, well, "A"), (5, (*well, *broken), "B")]):
        db.ingest_bytes(f"{number}.log", submission(number, day, *lines, gpu=gpu))
    app = show(db, "overview")
    assert headings(app)[:3] == ["What changed", "Where the time went", "What was lost"]
    assert "New failure" in texts(app)
    assert "Broken 1 1 (100%) 0 no duration logged Fine 3 0 (0%) 3 2.00 2.00" in texts(app)
    on_one_gpu = show(db, "overview", gpu="A")
    assert "Broken 1 1" not in texts(on_one_gpu)
    (changes,) = (element.proto.body for element in on_one_gpu.get("html") if "New failure" in element.proto.body)
    assert "All runs" in changes and "gpu=" not in changes


def test_a_group_does_not_pass_one_members_figures_off_as_its_own(db, show):
    for tokens in ("691", "4000"):
        db.ingest_bytes(f"{tokens}.log", sample("b9222-cli-prompt-too-long.log").replace("691", tokens).encode())
    said = texts(show(db, "failures"))
    assert "2 runs" in said and "For example (2 wordings)" in said and "it differs between runs" in said
    assert "Models: smollm2-135m-Q4_K_M (2)" in said


def test_long_lists_say_how_many_there_are(samples, show, monkeypatch):
    monkeypatch.setattr(one_run, "MOST_CHOICES", 10)
    count = len(samples.runs())
    assert f"Rows 26 to {min(50, count)} of {count}" in texts(show(samples, "overview", runs_page="2"))
    assert f"10 of {count} runs are listed" in texts(show(samples, "run"))


def test_the_bench_chart_keeps_the_best_row_and_its_whole_label(db, show):
    header = "| model | size | params | backend | threads | n_batch | test | t/s |\n" + "| --- " * 8 + "|\n"
    row = "| llama 7B Q4_0 | 3.56 GiB | 6.74 B | CPU | 4 | {} | tg128 | {}.00 ± 0.10 |\n"
    db.ingest_bytes("sweep.md", (header + "".join(row.format(n, 999 if n == 77 else n) for n in range(1, 91))).encode())
    said = texts(show(db, "run"))
    assert "tg128, n_batch 77 999.00" in said and "40 of 90 are shown" in said


def test_compare_sets_apart_what_only_one_log_gives(samples, show):
    a, b = id_of(samples, "b5649-bench.json"), id_of(samples, "b9222-bench.json")
    app = show(samples, "compare", a=a, b=b)
    differing, _, unknown = texts(app).partition("Setting A B")[2].partition("Setting A B")
    assert "build_commit" in differing and "(not logged)" not in differing and "(not logged)" in unknown
    unlike = show(samples, "compare", a=a, b=id_of(samples, FAILED))
    assert not unlike.error and "cannot be compared" in texts(unlike)


def test_the_sql_chart_adds_nothing_up(samples, show):
    query = "FROM (VALUES ('m', 'x', 3), ('m', 'y', 3), ('n', 'x', 5)) t(model, build, rate)"
    assert "m · x 3 m · y 3 n · x 5" in texts(show(samples, "sql", query=query))
    many = texts(show(samples, "sql", query="SELECT 'row ' || range, if(range = 70, 1000, range) FROM range(100)"))
    assert "row 70 1,000" in many and "40 of 100 are shown" in many


def test_an_example_query_and_the_guard(samples, show):
    app = show(samples, "sql")
    next(box for box in app.selectbox if box.label == "Example").select("Warnings by kind").run()
    assert app.text_area[0].value == EXAMPLES["Warnings by kind"] and headings(app) == ["Quick chart"]
    for query in ("SELECT line_no AS a, 'nan'::DOUBLE AS b FROM runs", "SELECT started_at, 1 FROM runs"):
        app.text_area[0].input(query)
        assert not app.button[0].click().run().exception
    app.text_area[0].input("DROP TABLE runs")
    assert "only one SELECT" in texts(app.button[0].click().run())


def test_a_failed_query_is_not_run_again_by_a_click_on_schema(samples, show, monkeypatch):
    asked, select = [], Reader.select
    monkeypatch.setattr(Reader, "select", lambda self, q, *a, **k: asked.append(q) or select(self, q, *a, **k))
    app = show(samples, "sql", query="SELECT nope")
    next(box for box in app.selectbox if box.label == "Schema").select("stage_stats").run()
    assert asked.count("SELECT nope") == 1 and "p50_s" in texts(app) and "nope" in texts(app)
    app.button[0].click().run()
    assert asked.count("SELECT nope") == 2


def test_a_query_is_run_again_on_the_way_back_to_it(db, show):
    query = "SELECT 'runs' AS what, count(*) AS stored FROM runs"
    app = show(db, "sql", query=query)
    app.switch_page("views/add.py").run()
    db.ingest_bytes("a.txt", sample(FAILED).encode())
    app.switch_page("views/sql.py").query_params.update(query=query)
    assert app.run().dataframe[0].value["stored"].tolist() == [1]


def test_a_groups_dates_are_not_given_as_those_of_its_undated_runs(db, show):
    broken = ("Running pipeline stage Broken", "clean up pipeline due to error=OSError('no space')")
    db.ingest_bytes("dated.log", submission(1, 5, *broken))
    db.ingest_bytes("undated.log", "".join(f"{line}\n" for line in broken).encode())
    assert "2 runs 2026-03-05 (the 1 with a date)" in texts(show(db, "failures"))


def test_different_pastes_get_different_names_and_a_repeat_says_so(db, show):
    app = show(db, "add")
    for name in ("b9222-cli-ok.log", "b5649-cli-ok.log", "b5649-cli-ok.log"):
        app.text_area[0].input(sample(name))
        app.button[0].click().run()
    assert "1 duplicate" in texts(app) and "already stored" in texts(app)
    assert db.runs()["path"].n_unique() == 2


def test_an_added_server_with_failed_requests_is_not_just_succeeded(db, show):
    app = show(db, "add")
    for _ in range(2):  # the first opens the run at once
        app.text_area[0].input(sample("vllm-server-traffic.log"))
        app.button[0].click().run()
    assert "Qwen3-32B Succeeded with failed requests" in texts(app)


def test_off_loopback_the_app_is_read_only(samples, show, monkeypatch):
    read_only = [
        environment("x", host, allow)["LOGSCOPE_READ_ONLY"]
        for host, allow in (("127.0.0.1", False), ("0.0.0.0", False), ("0.0.0.0", True))
    ]
    assert read_only == ["", "1", ""]
    monkeypatch.setenv("LOGSCOPE_READ_ONLY", "1")
    group = samples.sql("SELECT min(fingerprint) FROM failure_groups").item()
    assert [len(show(samples, page, group=group).button) for page in ("add", "replay", "failures")] == [0, 0, 0]


def test_a_parquet_folder(samples, show, tmp_path):
    samples.export(tmp_path / "out")
    for page in ("overview", "run", "sql", "add", "replay"):
        assert not (app := show(logscope.open(tmp_path / "out"), page)).error
    assert "To start a replay, open the dashboard on a database file" in texts(app)


def test_a_missing_package_is_named_before_start(samples, show, monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    monkeypatch.setenv("PATH", "")
    app = show(samples, "replay", id=id_of(samples, "b5649-cli-ok.log"), budget="77")
    assert "This is needed first" in texts(app) and f"{sys.executable} -m pip install" in texts(app) and not app.button


def test_a_replay_is_named_by_its_run_and_stage(db, show, write):
    bound = write('[stages.OfflineFamilyFriendlyScorer]\ncommand = ["true"]\n', "logscope.toml")
    (run_id,) = db.ingest_bytes("a.txt", sample(FAILED).encode())
    db.replay(run_id, config=bound)
    said = texts(show(db, "replay", id=run_id))
    assert "example-chat_10001_v18, OfflineFamilyFriendlyScorer: not reproduced" in said
    assert "example-chat_10001_v18 a.txt replay OfflineFamilyFriendlyScorer not reproduced" in said


@pytest.mark.parametrize(
    ("had_failed", "verdict", "after_fix", "ending"),
    [
        (True, "reproduced", "not_reproduced", "the failure is gone"),
        (True, "reproduced", "reproduced", "it still fails"),
        (True, "not_reproduced", "not_reproduced", "not reproduced"),
        (False, "reproduced", "reproduced", "reproduced"),
    ],
)
def test_a_title_claims_a_cure_only_for_a_failure_that_came_back(had_failed, verdict, after_fix, ending):
    result = json.dumps({"verdict": verdict, "after_fix": {"verdict": after_fix}})
    replay = {"kind": "replay", "had_failed": had_failed, "differs_by": None, "result": result}
    assert replay_results.title(replay).endswith(f"; after the fix, {ending}")


def test_a_taken_port_is_named(db):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(logscope.LogscopeError, match="--port"):
        db.dashboard(port=taken.getsockname()[1])


def test_a_serving_engine_opens_on_its_load_with_each_engine_apart(db, show):
    line = (
        "INFO 04-24 01:50:{}0 [loggers.py:259] Engine 00{}: Avg prompt throughput: 10.0 tokens/s, Avg generation "
        "throughput: 20.0 tokens/s, Running: {} reqs, Waiting: 0 reqs, GPU KV cache usage: 6.1%, "
        "Prefix cache hit rate: 0.0%\n"
    )
    log = "".join(line.format(second, engine, second + 10 * engine) for second in (1, 2) for engine in (0, 1))
    (run_id,) = db.ingest_bytes("vllm.log", log.encode())
    assert headings(show(db, "run")) == ["Running and waiting", "Throughput", "KV cache", "Log"]
    with reading(db.path) as reader:
        samples, _ = serving.load(reader, run_id)
    assert samples.filter(series="running, engine 1")["value"].to_list() == [11, 12]


def test_the_large_figures_stand_against_the_time_before(db, show):
    well = ("Running pipeline stage Fine", "Pipeline stage Fine completed in 20.00s")
    broken = (*well, "Running pipeline stage Broken", "clean up pipeline due to error=OSError('no space')")
    for number, (day, lines) in enumerate([(1, well), (3, well), (4, broken), (5, broken), (5, broken), (6, well)]):
        db.ingest_bytes(f"{number}.log", submission(number, day, *lines))
    said = texts(show(db, "overview", to="2026-03-06", **{"from": "2026-03-05"}))
    assert "Runs 3 Lately 3, before 2 ▲ 50% Failed 2 Lately 2, before 1 ▲ 100% Never came up 0" in said
    assert "Time spent 60.0 s Lately 60.0 s, before 40.0 s ▲ 50% Time lost 40.0 s" in said
    assert "Fine 60.0 s" in said and "Work thrown away" in said


def test_a_time_without_the_wait_is_not_called_latency(samples, show):
    in_slots = show(samples, "run", id=id_of(samples, "b9222-server-parallel.log"))
    assert "Time in a slot; the wait for one is not logged" in headings(in_slots)
    assert "Shaded: all slots were busy" in texts(in_slots) and "Latency" not in texts(in_slots)
    assert "Latency of each request" in headings(show(samples, "run", id=id_of(samples, "ollama-0.24-traffic.log")))


def test_a_stress_request_with_no_answer_is_drawn_as_a_failure(db, show):
    timeout = "Received unhealthy response to inference request!"
    log = re.sub("Received healthy response.*", timeout, sample(FAILED), count=2)
    db.ingest_bytes("a.txt", log.encode())
    assert "2 failed with no time logged, and lie on the top edge" in texts(show(db, "run"))


def test_a_table_sorts_by_its_headings(samples, show):
    said = texts(show(samples, "overview", stages_sort="-median_s", runs_sort="no such column"))
    assert "Median (s) ▼" in said and re.search(r"Median by \w+ OfflineFamilyFriendlyScorer", said)
    assert not re.search(
        r"Median by \w+ OfflineFamilyFriendlyScorer", texts(show(samples, "overview", stages_sort="median_s"))
    )


def test_a_copy_and_rotated_files_that_are_dropped_together(db, monkeypatch):
    monkeypatch.setenv("LOGSCOPE_DB", db.path)
    db.ingest()
    log = sample("b9222-cli-ok.log").encode()
    assert [row.result for row in adding.store([("b.log", log), ("a.log", log), ("b.log", log)])] == [
        "stored",
        "duplicate",
    ]
    lines = sample("b9222-server-parallel.log").encode().splitlines(keepends=True)
    rotated = [("server.log", b"".join(lines[-30:])), ("server.log.1", b"".join(lines[:-30]))]
    assert [row.result for row in adding.store(rotated)] == ["stored", "joined"]
    assert {row.result for row in adding.store(rotated)} == {"duplicate", "joined"}
    assert db.sql("SELECT count(DISTINCT run_id), count(*) FROM requests").row(0) == (1, 6)


def test_a_host_shows_its_engines_and_a_captured_run_its_memory_and_exit(db, show, tmp_path):
    db.ingest_bytes("router.log", (ROUTER + instance("a", 4001, READY) + instance("b", 4002, READY)).encode())
    host, engine = db.sql("SELECT parent_run_id, run_id FROM runs WHERE parent_run_id IS NOT NULL").row(0)
    app = show(db, "run", id=host)
    assert headings(app)[0] == "Engines" and any(f"id={engine}" in html.proto.body for html in app.get("html"))
    crash = "import os, time; held = b'x' * 2**26; time.sleep(1.5); os.kill(os.getpid(), 11)"
    run_process("run", "--db", db.path, "--log", tmp_path / "own.log", "--", sys.executable, "-c", crash)
    app = show(db, "run", id=id_of(db, "own.log"))
    assert "Memory" in headings(app) and "Exit status 139 (SIGSEGV)" in texts(app)


def test_compare_of_a_failed_and_a_good_run_gives_the_cause(samples, show):
    a, b = id_of(samples, "b9222-cli-ok.log"), id_of(samples, "b9222-cli-oom.log")
    assert "A Succeeded B Failed Root cause of B:" in texts(show(samples, "compare", a=a, b=b))


def test_the_replay_form_takes_a_home_folder_and_offers_only_stages_that_can_be_replayed(samples, show):
    flags = replay_form.flags({"model": "~/m.gguf", "llama_cpp": "~/a, ~/b"})
    assert flags == [f"--model={Path.home()}/m.gguf", *(f"--llama-cpp={Path.home()}/{name}" for name in "ab")]
    stages = next(box for box in show(samples, "replay", id=id_of(samples, FAILED)).selectbox if "Stage" in box.label)
    assert "StressChecker" in stages.options and "MKMLTemplater" not in stages.options


def test_a_job_that_is_refused_shows_its_error(db, show, monkeypatch):
    (run_id,) = db.ingest_bytes("a.log", sample("b9222-cli-prompt-too-long.log").encode())
    monkeypatch.setenv("LOGSCOPE_DB", db.path)
    jobs.start("cure", run_id, "a", 5, ["--endpoint=nonsense"])
    wait_until(lambda: not jobs.latest().is_running)
    assert "--endpoint is a URL" in texts(show(db, "run", id=run_id))
