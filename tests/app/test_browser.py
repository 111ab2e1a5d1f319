import io
import re
import zipfile
from datetime import datetime, timedelta

import pytest
from PIL import Image, ImageColor
from playwright.sync_api import expect

from logscope.app.charts import BLUE, RED
from tests.app.steps import choose, enter, follow, is_at, menu, paste, sees, settled
from tests.browser import server
from tests.helpers import SAMPLES, id_of, rows, sample, wait_until

pytestmark = pytest.mark.heavy
FAILED = "submission-scorer-failed.txt"


def marked_line(page, number):
    return page.locator("#log tr.marked", has=page.get_by_role("link", name=str(number), exact=True)).first


def counts(page, runs):
    expect(page.locator(".tiles strong").first).to_have_text(str(runs))


def has_colour(chart, colour, top):
    """In that share of its height."""
    picture = Image.open(io.BytesIO(chart.screenshot())).convert("RGB")
    part = picture.crop((0, 0, picture.width, round(top * picture.height)))
    return ImageColor.getrgb(colour) in {found for _, found in part.getcolors(part.width * part.height)}


def test_filters_survive_a_reload_and_each_back_undoes_one_step(page, url, stored):
    page.goto(url)
    choose(page, "Kind", "pipeline")
    counts(page, 3)
    choose(page, "GPU", "NVIDIA RTX A6000")
    is_at(page, "", kind="pipeline", gpu="NVIDIA RTX A6000")
    page.reload()
    expect(page.get_by_role("combobox", name="Kind")).to_have_value("pipeline")
    settled(page)
    page.locator("#table-failures").get_by_role("link", name="All runs").click()
    ((group,),) = rows(stored, "SELECT fingerprint FROM failure_groups WHERE kind = 'stage_error'")
    is_at(page, "failures", group=group, kind="pipeline", gpu="NVIDIA RTX A6000")
    expect(sees(page, FAILED)).to_be_in_viewport()
    menu(page, "SQL")
    is_at(page, "sql")
    sees(page, "Quick chart")
    page.go_back()
    is_at(page, "failures", group=group, kind="pipeline", gpu="NVIDIA RTX A6000")
    sees(page, FAILED)
    page.go_back()
    is_at(page, "", kind="pipeline", gpu="NVIDIA RTX A6000")
    sees(page, "What changed")
    page.go_back()
    is_at(page, "", kind="pipeline")
    counts(page, 3)
    page.go_back()
    counts(page, len(stored.runs()))
    expect(page.get_by_role("combobox", name="Kind")).to_have_value("")


def test_a_stage_leads_to_its_runs_and_scrolls_to_them(page, url):
    page.goto(url)
    follow(page, "OfflineFamilyFriendlyScorer")
    expect(sees(page, "Only those with the stage")).to_be_in_viewport()
    expect(page.locator("#table-runs tr").nth(1)).to_contain_text(FAILED)


def test_the_cause_and_the_main_chart_need_no_scrolling(page, url, stored):
    page.goto(f"{url}/run?id={id_of(stored, FAILED)}")
    for text in ("Root cause: stage error", "Advice:", "Logged time, one stage after another"):
        expect(sees(page, text)).to_be_in_viewport(ratio=1)
    expect(page.locator(".card", has_text="stall").first).to_be_hidden()


def test_a_long_summary_does_not_push_the_chart_out_of_sight(page, url, stored):
    header = "| model | size | params | backend | threads | ts | test | t/s |\n" + "| --- " * 8 + "|\n"
    row = "| llama 7B Q4_0 | 3.56 GiB | 6.74 B | CPU | 4 | {} | pp{} | {}0.00 ± 0.10 |\n"
    body = "".join(row.format("/".join([f"{n}.00"] * 60), length, n) for length in range(1, 7) for n in (1, 2))
    (run_id,) = stored.ingest_bytes("sweep.md", (header + body).encode())
    page.goto(f"{url}/run?id={run_id}")
    expect(page.locator(".chart .track").first).to_be_in_viewport()
    assert page.locator(".summary").evaluate("summary => summary.scrollHeight") > 500


def test_a_server_opens_on_its_timeline_and_its_outlier_is_drawn(page, db):
    def call(number):
        when, took = datetime(2026, 3, 2) + timedelta(seconds=10 * number), "1m35s" if number == 1234 else "1.2s"
        status = 500 if number == 7 else 200
        return f'[GIN] {when:%Y/%m/%d - %H:%M:%S} | {status} | {took} | 127.0.0.1 | POST "/api/chat"\n'

    start = 'time=2026-03-02T00:00:00.000Z level=INFO source=routes.go:1 msg="Listening on [::]:1 (version 0.24.0)"\n'
    db.ingest_bytes("ollama.log", (start + "".join(map(call, range(1, 2501)))).encode())
    with server(db.path) as (_, url):
        page.goto(f"{url}/run")
        drawn = page.get_by_test_id("stVegaLiteChart")
        expect(drawn.first).to_be_in_viewport(ratio=1)
        wait_until(lambda: has_colour(drawn.first, RED, top=0.5), seconds=60)
        wait_until(lambda: has_colour(drawn.nth(1), BLUE, top=0.2), seconds=60)
        sees(page, re.compile(r"[\d,]+ of 2,500 are shown"))
        expect(page.locator("#table-slowest_requests tr").nth(1)).to_contain_text("95.00")


def test_any_line_can_be_linked_and_a_hit_opens_in_its_context(page, url, stored):
    run_id = id_of(stored, FAILED)
    page.goto(f"{url}/run?id={run_id}&line=100")
    expect(marked_line(page, 100)).to_be_in_viewport()
    enter(page, "Search the log", "PERCENTILE")
    expect(page.locator("#log tr")).to_have_count(12)
    page.reload()
    expect(page.locator("#log tr")).to_have_count(12)
    follow(page, "Show line 209")
    is_at(page, "run", id=run_id, line=209)
    expect(marked_line(page, 209)).to_be_in_viewport()
    expect(page.get_by_role("textbox", name="Search the log")).to_have_value("")
    page.go_back()
    expect(page.locator("#log tr")).to_have_count(12)
    hit = page.locator("#log tr a").first.inner_text()
    page.locator("#log tr a").first.click()
    expect(marked_line(page, hit)).to_be_in_viewport()
    expect(page.locator("#log tr")).to_have_count(60)
    page.locator("#log").get_by_role("link", name="First").first.click()
    is_at(page, "run", id=run_id, line=hit, page=1)
    sees(page, "Lines 1 to ")

    log = page.locator("#log .scrolls")
    assert log.evaluate("log => log.scrollWidth > log.clientWidth")
    page.get_by_text("Wrap long lines").click()
    expect(page.locator("#log .wraps")).to_be_visible()
    is_at(page, "run", id=run_id, line=hit, page=1, wrap=1)
    assert log.evaluate("log => log.scrollWidth <= log.clientWidth")


def test_compare_keeps_its_runs_and_fits_a_phone(page, url, stored):
    page.goto(f"{url}/compare")
    sees(page, "Choose two runs")
    enter(page, "Find run A", "ok b5649 cli")
    is_at(page, "compare", a=id_of(stored, "b5649-cli-ok.log"), find_a="ok b5649 cli")
    choose(page, "Run B", "b9222-cli-ok.log")
    sees(page, "to the right of the dashed line, B is slower")
    page.set_viewport_size({"width": 375, "height": 700})
    page.reload()
    sees(page, "to the right of the dashed line")
    assert page.locator(".chart .track").first.bounding_box()["width"] > 150
    page.go_back()
    sees(page, "Choose two runs")


def test_a_query_is_in_the_url_and_no_result_breaks_the_page(page, url):
    def ask(query, answer):
        settled(page)
        page.get_by_label("Query").fill(query)
        page.get_by_role("button", name="Run query").click()
        sees(page, answer)

    page.goto(f"{url}/sql")
    ask("SELECT 'infinity'::timestamp AS t, ['infinity'::date] AS d, 1 AS n", "1 row.")
    expect(page.get_by_test_id("stDataFrame")).to_contain_text("infinity")
    ask("SELECT repeat('x', 30000) AS a, a AS b FROM range(10001)", re.compile(r"[\d,]+ of 10,000 fit on the page"))
    ask("", "the query is empty")
    ask("EXPLAIN SELECT 1", "EXPLAIN is not offered")
    ask("FROM range(7)", "7 rows.")
    page.reload()
    sees(page, "7 rows.")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert download.value.path().read_text().split() == ["range", *"0123456"]
    page.go_back()
    sees(page, "EXPLAIN is not offered")
    expect(page.get_by_role("textbox", name="Query")).to_have_value("EXPLAIN SELECT 1")


def test_chart_labels_follow_a_switch_of_theme(page, url, stored):
    page.goto(f"{url}/run?id={id_of(stored, FAILED)}")
    axis = page.get_by_test_id("stVegaLiteChart").locator("text", has_text="Elapsed (s)").first
    figure = page.locator(".chart").get_by_text("273.43 s")

    def brightness():
        colours = axis.evaluate("e => getComputedStyle(e).fill"), figure.evaluate("e => getComputedStyle(e).color")
        return [int(re.search(r"\d+", colour or "145")[0]) for colour in colours]  # none while it is drawn again

    wait_until(lambda: max(brightness()) < 140, seconds=60)
    page.emulate_media(color_scheme="dark")
    wait_until(lambda: min(brightness()) > 150, seconds=60)


def test_a_note_is_taken_and_shown_with_its_group(page, url, stored):
    page.goto(f"{url}/failures?kind=pipeline")
    follow(page, "Add a note")
    enter(page, "Note", "Ticket *42*")
    sees(page, "Known: Ticket *42*")
    assert rows(stored, "SELECT text FROM notes") == [("Ticket *42*",)]
    enter(page, "Note", "")
    expect(page.locator(".card .note")).to_have_count(0)


def test_from_an_empty_database_to_uploads_and_fresh_data(page, db):
    with server(db.path) as (_, url):
        page.goto(url)
        paste(page, sample("b9222-cli-prompt-too-long.log"))
        sees(page, "Root cause: the context is too small")
        page.go_back()
        is_at(page, "")
        counts(page, 1)
        page.reload()
        counts(page, 1)
        expect(page.get_by_text("Page not found")).to_have_count(0)
        db.ingest(SAMPLES / "b5649-cli-ok.log")
        counts(page, 2)
        menu(page, "Run")
        sees(page, "Root cause: the context is too small")
        db.ingest_bytes("newer.txt", sample(FAILED).encode())
        db.note(rows(db, "SELECT fingerprint FROM failure_groups WHERE kind = 'context_overflow'")[0][0], "Still read")
        sees(page, "Known: Still read")

        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            archive.writestr("good.log", sample("b9222-cli-ok.log"))
            archive.writestr("copy.log", sample("b5649-cli-ok.log"))
            archive.writestr("damaged.log.gz", b"\x1f\x8b\x08\x00" + bytes(range(40)))
            archive.writestr("words.txt", "nothing that a grammar knows\n")
            archive.writestr("picture.png", b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 8)
        menu(page, "Add logs")
        is_at(page, "add")
        settled(page)
        upload = {"name": "logs.zip", "mimeType": "application/zip", "buffer": packed.getvalue()}
        with page.expect_response(lambda response: "upload_file" in response.url):
            page.locator("input[type=file]").set_input_files(upload)
        page.get_by_role("button", name="Explain").click()
        sees(page, "2 refused, 1 no run")
        results = {"good": "Stored", "copy": "Duplicate", "damaged": "Refused", "words": "No run", "picture": "Refused"}
        for name, result in results.items():
            expect(page.locator("#table-added tr", has_text=f"logs.zip!/{name}").locator("td").nth(1)).to_have_text(
                result
            )

        bait = f"![i]({url}/bait.png)<img/src={url}/bait.png>[link]({url}/bait)"
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        paste(page, f"submission_id: {bait}\nRunning pipeline stage A\nclean up pipeline due to error=Oops {bait}\n")
        sees(page, "Root cause: stage error")
        for name in ("Failures", "Overview"):
            menu(page, name)
            expect(page.get_by_role("heading", name=name, exact=True)).to_be_visible()
            sees(page, f"Oops {bait}")
            assert page.locator("a[href*=bait], img[src*=bait]").count() == 0
        assert [found for found in requested if "bait" in found or not found.startswith((url, "blob:", "data:"))] == []
