import re

import psutil
import pytest
from playwright.sync_api import expect

from logscope.app import jobs
from tests.app.steps import enter, follow, is_at, menu, sees, settled
from tests.browser import server
from tests.helpers import id_of, rows, wait_until
from tests.programs import program_folder

pytestmark = pytest.mark.heavy


def start(page, what="replay"):
    sees(page, "Plan: ")
    settled(page)
    page.get_by_role("button", name=f"Start the {what}").click()


def test_one_button_finds_the_cure_and_another_run_leads_to_it(page, url, stored, monkeypatch):
    failed = id_of(stored, "b9222-cli-prompt-too-long.log")
    page.goto(f"{url}/run?id={failed}")
    page.get_by_role("button", name="Search for a cure").click()
    monkeypatch.setenv("LOGSCOPE_DB", stored.path)
    wait_until(lambda: jobs.latest() and any(line.startswith("Tried") for line in jobs.latest().said()))
    search = psutil.Process(jobs.latest().pid)
    search.suspend()  # or it might end before the page looks
    try:
        page.reload()
        expect(page.locator("ol li").first).to_have_text("Tried n_ctx=1024: works")
        expect(page.get_by_role("button", name="Cancel")).to_be_in_viewport()
    finally:
        search.resume()
    expect(page.get_by_test_id("stCode")).to_contain_text("1024", timeout=200_000)

    page.goto(f"{url}/replay?id={id_of(stored, 'submission-scorer-failed.txt')}")
    sees(page, "Results for other runs")
    page.locator("#table-others td").get_by_role("link").click()
    expect(page.get_by_role("heading", name="smollm2-135m-Q4_K_M: fixed with n_ctx = 1024")).to_be_in_viewport()


def test_a_tuning_outlasts_the_next_job_which_says_elsewhere_that_it_has_ended(page, url, stored):
    folder = program_folder("llama.cpp")
    page.goto(f"{url}/replay?id={id_of(stored, 'b9222-cli-ok.log')}&budget=15")
    page.get_by_text("Tune its settings").click()
    enter(page, "Settings to try", "n_thread=1")
    sees(page, "n_thread: no such setting")
    expect(page.get_by_role("button", name="Start the")).to_have_count(0)
    enter(page, "Settings to try", "n_threads=1")
    enter(page, "Engines", str(folder))
    sees(page, f"with {folder}/llama-")
    start(page, "tuning")
    expect(page.locator("#table-own")).to_contain_text("tuning", timeout=200_000)
    sees(page, "n_threads=1")

    page.goto(f"{url}/replay?id={id_of(stored, 'b9222-cli-prompt-too-long.log')}&repeats=1&set=n_ctx%3D1024")
    start(page)
    sees(page, "s of at most")
    menu(page, "SQL")
    sees(page, "The replay for smollm2-135m-Q4_K_M has ended")
    page.get_by_role("link", name="See the result").click()
    sees(page, "not reproduced, with n_ctx=1024")
    expect(page.locator("#table-others")).to_contain_text("tuning")
    expect(page.get_by_text("has ended")).to_have_count(0)


def test_a_bisection_is_drawn_across_its_builds(page, url, stored, tmp_path):
    folders = [program_folder("llama.cpp", 5649), tmp_path, program_folder("llama.cpp")]
    page.goto(f"{url}/replay?id={id_of(stored, 'b9222-cli-prompt-too-long.log')}&action=bisect")
    sees(page, "twice or more")
    enter(page, "Engines", ", ".join(map(str, folders)))
    start(page, "bisection")
    expect(page.locator(".strip .badge")).to_have_text(["fails", "untried", "fails"], timeout=200_000)


def test_a_failed_submission_offers_the_stages_that_can_be_replayed(page, url, stored):
    run_id = id_of(stored, "submission-scorer-failed.txt")
    page.goto(f"{url}/replay?id={run_id}")
    sees(page, "Replay one of these instead")
    expect(page.get_by_role("link", name="latency_curve")).to_be_visible()
    follow(page, "StressChecker")
    is_at(page, "replay", id=run_id, stage="StressChecker")
    expect(page.get_by_role("combobox", name="Stage")).to_have_value("StressChecker")
    enter(page, "Model config", "nowhere.json")
    sees(page, "This is needed first")
    page.reload()
    sees(page, "came with this link")
    expect(page.get_by_label("Model config")).to_have_value("nowhere.json")


def test_a_running_replay_can_be_cancelled_after_the_dashboard_was_killed(page, stored):
    run_id = id_of(stored, "b5649-cli-ok.log")
    with server(stored.path) as (process, url):
        page.goto(f"{url}/replay?id={run_id}&repeats=1000&budget=120")
        start(page)
        sees(page, re.compile("s of at most 120 s"))
        process.kill()
    with server(stored.path) as (_, url):
        page.goto(f"{url}/failures")
        expect(page.get_by_role("button", name="Cancel")).to_be_in_viewport()
        expect(page.get_by_role("heading", name="Failures")).to_be_in_viewport()
        page.get_by_role("link", name="Example, line").first.click()
        sees(page, "Wrap long lines")
        page.get_by_role("button", name="Cancel").click()
        expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
        page.goto(f"{url}/replay?id={run_id}")
        sees(page, "The last replay was cancelled.")
    assert rows(stored, "SELECT verdict FROM replays WHERE run_id = ?", run_id) == []
