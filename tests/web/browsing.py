"""What a person does on a page."""

from playwright.sync_api import expect


def choose(page, label, value):
    page.get_by_label(label, exact=True).select_option(value)
    expect(page.locator("form[aria-busy]")).to_have_count(0)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def false_alarm(page):
    page.get_by_text("False alarm…").click()
    press(page, "Mark as a false alarm")


def fits(page):
    """Whether the page needs no scrolling sideways."""
    return page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
