"""What a user does in the browser. While a page runs again an element can be there twice, so checks take the first."""

from urllib.parse import parse_qsl, urlsplit

from playwright.sync_api import expect


def sees(page, text):
    found = page.get_by_test_id("stAppViewContainer").get_by_text(text).locator("visible=true").first
    expect(found).to_be_visible()
    return found


def settled(page):
    page.wait_for_selector("[data-test-script-state=notRunning]", state="attached")
    expect(page.locator("[data-stale=true]")).to_have_count(0)


def follow(page, name):
    settled(page)
    page.get_by_test_id("stMain").get_by_role("link", name=name, exact=True).first.click()


def menu(page, name):
    page.get_by_test_id("stTopNavLink").filter(has_text=name).first.click()


def enter(page, label, text):
    settled(page)
    box = page.get_by_label(label).and_(page.locator("input")).first
    box.fill(text)
    box.press("Enter")


def choose(page, label, option):
    settled(page)
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("option", name=option).first.click()


def paste(page, text):
    page.get_by_label("Or paste a log").fill(text)
    page.get_by_role("button", name="Explain").click()


def is_at(page, path, /, **parameters):
    expected = (f"/{path}", {name: str(value) for name, value in parameters.items()})
    page.wait_for_url(lambda url: (urlsplit(url).path, dict(parse_qsl(urlsplit(url).query))) == expected)
