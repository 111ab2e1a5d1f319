"""Real Chromium on a real dashboard, for tests and benchmarks."""

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from playwright.sync_api import Browser, Page, sync_playwright

from tests.helpers import COMMAND, free_port, is_listening, wait_until

LAPTOP = {"width": 1366, "height": 768}
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextmanager
def server(database: object, command: Sequence[str] = COMMAND) -> Iterator[tuple[subprocess.Popen[bytes], str]]:
    """Yields the app's process and address."""
    port = free_port()
    process = subprocess.Popen([*command, "dashboard", "--db", str(database), "--port", str(port)])
    try:
        wait_until(lambda: is_listening(port))
        yield process, f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        process.wait()


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
        browser = playwright.chromium.launch(executable_path=path, args=_QUIET)
        yield browser
        browser.close()


@contextmanager
def dashboard(database: object) -> Iterator[tuple[Page, str]]:
    """Yields a browser page at laptop size, and the app's address."""
    with server(database) as (_, url), chromium() as browser:
        yield browser.new_page(viewport=LAPTOP), url
