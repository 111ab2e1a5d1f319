"""How soon each page is drawn in Chromium: python -m benchmarks.dashboard LOGS"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from playwright.sync_api import Page

import logscope
from benchmarks.ingest import SAMPLES
from benchmarks.measure import heading, row
from benchmarks.servers import write_log
from tests.browser import dashboard, server

PAGES = {
    "Overview": "",
    "Run": "run",
    "Failures": "failures",
    "Compare": "compare",
    "Replay": "replay",
    "SQL": "sql",
    "Add logs": "add",
}
ROUNDS, REQUESTS = 5, 1_000_000
# The page's heading is there, its script has ended, no placeholder is left, and every chart is drawn.
_IS_READY = """heading => [...document.querySelectorAll('[data-test-script-state=notRunning] :is(h1, h3)')]
        .some(h => h.textContent === heading)
    && !document.querySelector('[data-testid=stSkeleton]')
    && [...document.querySelectorAll('[data-testid=stVegaLiteChart]')].every(c => c.querySelector('canvas, svg'))"""


def ready_after(started: float, page: Page, title: str) -> float:
    page.wait_for_function(_IS_READY, arg="Log" if title == "Run" else title, polling=25)
    seconds = time.perf_counter() - started
    if page.get_by_test_id("stException").count():
        sys.exit(f"{title} shows an exception")
    return seconds


def from_menu(page: Page, title: str) -> float:
    started = time.perf_counter()
    page.get_by_test_id("stTopNavLink").filter(has_text=title).first.dispatch_event("click")
    return ready_after(started, page, title)


def one_round(page: Page, url: str, database: Path) -> list[float]:
    """Each page loaded by its address, and then each reached from the menu.

    The database is touched before each, so that the app has no answer ready. From the menu, Compare has no runs yet.
    """
    taken = []
    a, b = logscope.open(database).runs(kind="pipeline")["run_id"][:2]
    for title, path in (PAGES | {"Compare": f"compare?a={a}&b={b}"}).items():
        page.goto("about:blank")
        database.touch()
        started = time.perf_counter()
        page.goto(f"{url}/{path}", wait_until="commit")
        taken.append(ready_after(started, page, title))
    for title in PAGES:
        database.touch()
        taken.append(from_menu(page, title))
    return taken


def long_server(scratch: Path) -> None:
    write_log(scratch / "server.log", REQUESTS)
    logscope.open(database := scratch / "server.duckdb").ingest(scratch / "server.log")
    taken = []
    with dashboard(database) as (page, url):
        for _ in range(ROUNDS + 1):
            started = time.perf_counter()
            page.goto(f"{url}/run", wait_until="commit")
            by_url = ready_after(started, page, "Run")
            from_menu(page, "Add logs")
            taken.append((from_menu(page, "Run"), by_url))
            page.goto("about:blank")
    menu_s, url_s = map(median, zip(*taken[1:], strict=True))
    row(f"Run, of {REQUESTS:,} requests", f"{menu_s:.2f} s", "", f"{url_s:.2f} s", "", f"{taken[0][1]:.2f} s")


def main(logs: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        large, small = (Path(scratch, name) for name in ("large.duckdb", "small.duckdb"))
        runs = [logscope.open(database).ingest(given).runs for database, given in ((large, logs), (small, SAMPLES))]
        with dashboard(large) as (page, of_large), server(small) as (_, of_small):
            rounds = [[one_round(page, of_large, large), one_round(page, of_small, small)] for _ in range(ROUNDS + 1)]
    # The first round imports modules and fills the browser's cache, so it has a column of its own.
    many, few = ([median(taken) for taken in zip(*side, strict=True)] for side in zip(*rounds[1:], strict=True))
    against_few = f"÷ with {runs[1]} runs"
    heading("Page", "From the menu", against_few, "Loaded by its URL", against_few, "First visit")
    for number, title in enumerate(PAGES):
        places = (len(PAGES) + number, number)
        cells = (cell for n in places for cell in (f"{many[n]:.2f} s", f"{many[n] / few[n]:.2f}"))
        row(title, *cells, f"{rounds[0][0][number]:.2f} s")
    with tempfile.TemporaryDirectory() as scratch:
        long_server(Path(scratch))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
