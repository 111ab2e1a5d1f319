import pytest
from playwright.sync_api import expect

from tests.browser import dashboard
from tests.helpers import SAMPLES, rows, run, sample

pytestmark = pytest.mark.heavy
# While a page runs again, Streamlit can show an element twice, so checks take the first.
expect.set_options(timeout=90_000)


def paste(page, text):
    page.get_by_label("Or paste a log").fill(text)
    page.get_by_role("button", name="Explain").click()


def test_from_a_pasted_log_to_its_line_a_query_and_a_replay(db):
    with dashboard(db.path) as (page, url):
        page.goto(url)
        paste(page, sample("b9222-cli-prompt-too-long.log"))
        expect(page.get_by_text("Root cause: context overflow").first).to_be_visible()
        page.get_by_role("button", name="Show line 274").click()
        expect(
            page.get_by_test_id("stCode").filter(has_text="▶   274  0.00.342.669 E main: prompt is too long").first
        ).to_be_in_viewport()
        assert "id=" in page.url and "line=274" in page.url

        page.get_by_test_id("stMain").get_by_role("link", name="Replay").click()
        page.get_by_role("button", name="Start the replay").click()
        expect(page.get_by_role("button", name="Cancel").first).to_be_visible()
        page.reload()
        expect(page.get_by_text("REPRODUCED: The same kind of failure came back").first).to_be_visible()

        assert run("ingest", SAMPLES / "b5649-cli-ok.log", "--db", db.path).returncode == 0
        page.goto(f"{url}/sql")
        page.get_by_label("Query").fill("SELECT run_id FROM runs")
        page.get_by_role("button", name="Run query").click()
        expect(page.get_by_text("2 rows").first).to_be_visible()

        ((run_id,),) = rows(db, "SELECT run_id FROM runs WHERE outcome = 'succeeded'")
        page.goto(f"{url}/replay?id={run_id}")
        page.get_by_label("Repeats").fill("100")
        page.get_by_label("Repeats").press("Enter")
        expect(page.get_by_text("3,600 tokens").first).to_be_visible()
        page.get_by_role("button", name="Start the replay").click()
        page.get_by_role("button", name="Cancel").click()
        expect(page.get_by_text("The last replay was cancelled.").first).to_be_visible()
        assert rows(db, "SELECT verdict FROM replays") == [("reproduced",)]


def test_markup_in_a_log_does_nothing(db):
    with dashboard(db.path) as (page, url):
        bait = f"![i]({url}/bait.png)<img/src={url}/bait.png>[link]({url}/bait)"
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(url)
        paste(page, f"submission_id: {bait}\nRunning pipeline stage A\nclean up pipeline due to error=Oops {bait}\n")
        expect(page.get_by_text("Root cause: stage error").first).to_be_visible()
        for name in ("run", "failures", ""):
            page.goto(f"{url}/{name}")
            expect(page.get_by_test_id("stText").filter(has_text="Oops ![i]").first).to_be_visible()
            assert page.locator("a[href*=bait], img[src*=bait]").count() == 0
        assert [
            address for address in requested if "bait" in address or not address.startswith((url, "blob:", "data:"))
        ] == []
