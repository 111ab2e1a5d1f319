import shutil

import pytest

import logscope


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect

    from tests.browser import chromium

    expect.set_options(timeout=60_000)
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    from tests.browser import LAPTOP

    page = browser.new_page(viewport=LAPTOP)
    page.set_default_timeout(60_000)
    yield page
    crashes = page.get_by_test_id("stException").all_inner_texts()
    page.close()
    assert crashes == []


@pytest.fixture(scope="module")
def stored(samples, tmp_path_factory):
    """A copy of the samples, which a module's tests may add to."""
    return logscope.open(shutil.copy(samples.path, tmp_path_factory.mktemp("stored")))


@pytest.fixture(scope="module")
def url(stored):
    from tests.browser import server

    with server(stored.path) as (_, url):
        yield url
