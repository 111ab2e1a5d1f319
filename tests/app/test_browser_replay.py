import re

import pytest
from playwright.sync_api import expect

from tests.app.steps import enter, follow, is_at, sees, settled
from tests.browser import server
from tests.helpers import id_of, rows
from tests.programs import program_folder

pytestmark = pytest.mark.heavy


def start(page, what="replay"):
    sees(page, "Plan: ")
    settled(page)
    page.get_by_role("button", name=f"Start the {what}").click()


def test_a_replay_with_its_fix_and_the_way_to_it_from_another_run(page, url, stored):
    failed = id_of(stored, "b9222-cli-prompt-too-long.log")
    page.goto(f"{url}/replay?id={failed}&repeats=2")
    page.get_by_text("Then apply the advice").click()
    is_at(page, "replay", id=failed, repeats=2, try_fix=1)
    start(page)
    expect(page.get_by_role("button", name="Cancel")).to_be_in_viewport()
    page.reload()
    title = page.get_by_role("heading", name="smollm2-135m-Q4_K_M: reproduced; after the fix, the failure is gone")
    expect(title).to_be_visible(timeout=200_000)
    expect(page.get_by_role("spinbutton", name="Repeats")).to_have_value("2")

    enter(page, "Find a run", "scorer failed")
    sees(page, "Replays of other runs")
    page.locator("#table-others").get_by_role("link").click()
    expect(title).to_be_in_viewport()
    settled(page)


def test_a_tuning_with_the_engine_of_ones_choice(page, url, stored):
    folder = program_folder("llama.cpp")
    page.goto(f"{url}/replay?id={id_of(stored, 'b9222-cli-ok.log')}&budget=15")
    page.get_by_text("Tune its settings").click()
    enter(page, "Settings to try", "n_threads=1")
    enter(page, "Engines", str(folder))
    sees(page, f"with {folder}/llama-")
    start(page, "tuning")
    expect(page.get_by_role("heading", name="Latest tuning")).to_be_visible(timeout=200_000)
    sees(page, "n_threads = 1")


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
