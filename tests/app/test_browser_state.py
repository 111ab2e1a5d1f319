"""What the user has opened, typed or chosen stays."""

import re
import sys

import pytest
from playwright.sync_api import expect

from tests.app.steps import choose, enter, follow, is_at, menu, sees, settled
from tests.browser import server
from tests.helpers import SAMPLES, id_of, rows, sample
from tests.runs.logs import READY, launch, release, served, timings

pytestmark = pytest.mark.heavy
FAILED = "submission-scorer-failed.txt"
TWO_REFRESHES_MS = 7000
# The log's lines take longer to come than the app takes to look for new data.
SLOW = """
import time
from logscope.answers.pages import one_run
from logscope.cli import main
lines = one_run.lines
one_run.lines = lambda *given, **named: time.sleep(4) or lines(*given, **named)
main()
"""


def test_a_run_whose_outcome_changes_stays_open(page, browser, db, write):
    log = READY + served(1, 5)
    db.ingest(path := write(log, "server.log"), SAMPLES / "b9222-server-parallel.log")
    live, other = id_of(db, "server.log"), id_of(db, "b9222-server-parallel.log")
    with server(db.path) as (_, url), browser.new_page() as compare:
        page.goto(f"{url}/run?id={live}")
        compare.goto(f"{url}/compare?a={other}&b={live}")
        for more, outcome in (
            ("", "succeeded"),
            (launch(2, 9), "incomplete"),
            (timings(2, 14) + release(2, 14), "succeeded"),
        ):
            path.write_text(log := log + more)
            db.ingest(path)
            expect(page.get_by_role("combobox", name="A run")).to_have_value(re.compile(outcome))
            expect(compare.get_by_role("combobox", name="Run B")).to_have_value(re.compile(outcome))
        page.wait_for_timeout(TWO_REFRESHES_MS)
        assert (page.url, compare.url) == (f"{url}/run?id={live}", f"{url}/compare?a={other}&b={live}")
        sees(page, "2 requests: 2 ok")


def test_back_undoes_one_step_on_a_slow_page(page, stored):
    run_id = id_of(stored, FAILED)
    with server(stored.path, [sys.executable, "-c", SLOW]) as (_, url):
        page.goto(f"{url}/run?id={run_id}")
        expect(page.locator("#log")).to_be_attached()
        enter(page, "Search the log", "PERCENTILE")
        expect(page.locator("#log mark")).to_have_text(["percentile"] * 12)
        page.locator("#log tr a").first.click()
        expect(page.locator("#log tr")).to_have_count(60)
        page.go_back()
        expect(page.locator("#log tr")).to_have_count(12)
        page.wait_for_timeout(TWO_REFRESHES_MS)
        assert page.url == f"{url}/run?id={run_id}&search=PERCENTILE"
        expect(page.get_by_role("textbox", name="Search the log")).to_have_value("PERCENTILE")
        page.go_back()
        is_at(page, "run", id=run_id)


def test_a_stale_tab_does_not_delete_a_note(page, browser, url, stored):
    ((group,),) = rows(stored, "SELECT fingerprint FROM failure_groups WHERE kind = 'stage_error'")
    with browser.new_page() as other:
        for tab in (page, other):
            tab.goto(f"{url}/failures?group={group}")
            sees(tab, "Save the note")
        enter(other, "Note", "Ticket 7")
        sees(other, "Known: Ticket 7")
    sees(page, "Known: Ticket 7")
    page.get_by_role("button", name="Save the note").click()
    sees(page, 'changed elsewhere, and it now reads "Ticket 7"')
    assert rows(stored, "SELECT text FROM notes") == [("Ticket 7",)]
    enter(page, "Note", "Tickets 7 and 8")
    sees(page, "Known: Tickets 7 and 8")


@pytest.mark.parametrize("pause_ms", [None, 250])
def test_two_clicks_on_explain_show_what_was_stored(page, db, pause_ms):
    with server(db.path) as (_, url):
        page.goto(url)
        page.get_by_label("Or paste a log").fill(sample("b9222-cli-ok.log") + sample("b9222-cli-oom.log"))
        button = page.get_by_role("button", name="Explain")
        if pause_ms:
            button.click()
            page.wait_for_timeout(pause_ms)
            button.dispatch_event("click")
        else:
            button.dblclick()
        is_at(page, "add")
        sees(page, "2 stored")
        expect(page.get_by_text("Drop a file or paste a log first")).to_have_count(0)


def test_an_empty_dashboard_moves_on_when_the_first_run_arrives(page, db):
    with server(db.path) as (_, url):
        page.goto(url)
        sees(page, "Or paste a log")
        db.ingest(SAMPLES / FAILED)
        sees(page, "What changed")
        is_at(page, "")


def test_the_chosen_theme_holds_on_every_page(page, url):
    def background():
        return page.get_by_test_id("stApp").evaluate("app => getComputedStyle(app).backgroundColor")

    page.goto(url)
    sees(page, "What changed")
    settled(page)
    light = background()
    page.get_by_test_id("stMainMenu").get_by_role("button").click()
    page.get_by_role("menuitemradio", name="Dark").click()
    expect(page.get_by_test_id("stApp")).not_to_have_css("background-color", light)
    dark = background()
    page.goto(f"{url}/sql")
    sees(page, "Quick chart")
    assert background() == dark


def test_the_menu_keeps_the_filters_and_dates_take_enter_or_a_preset(page, url, stored):
    page.goto(f"{url}/?kind=pipeline")
    enter(page, "From", "2025-02-27")
    wanted = {"kind": "pipeline", "from": "2025-02-27"}
    is_at(page, "", **wanted)
    menu(page, "Failures")
    is_at(page, "failures", **wanted)
    sees(page, "stage error")
    menu(page, "SQL")
    sees(page, "Quick chart")
    menu(page, "Overview")
    is_at(page, "", **wanted)
    sees(page, "What changed")
    choose(page, "Dates", "Newest 7 days")
    ((first,),) = rows(stored, "SELECT max(started_at)::DATE - 6 FROM runs")
    expect(page.get_by_role("textbox", name="From")).to_have_value(str(first))


def test_paging_and_sorting_a_table_do_not_jump_to_the_log(page, url, stored):
    (run_id,) = stored.ingest_bytes("long.log", (READY + "".join(served(n, 2 * n) for n in range(3, 43))).encode())
    page.goto(f"{url}/run?id={run_id}&line=100")
    expect(page.locator("#log tr.marked")).to_be_in_viewport()
    table = page.locator("#table-slowest_requests")
    table.get_by_role("link", name="Next").click()
    expect(table).to_contain_text("Rows 16 to 30")
    settled(page)
    page.wait_for_timeout(500)
    expect(table.get_by_role("link", name="Next")).to_be_in_viewport()
    follow(page, "Request")
    expect(table.locator("td").first).to_have_text("40")
    settled(page)
    expect(table.locator("td").first).to_be_in_viewport()
