"""What a person does on a page."""

import pytest
from playwright.sync_api import expect

PHONE, DESKTOP = 380, 1200


def only_at(width):
    return pytest.mark.parametrize("screen", [width], indirect=True)


def choose(page, label, value):
    page.get_by_label(label, exact=True).select_option(value)
    expect(page.locator("form[aria-busy]")).to_have_count(0)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def false_alarm(page):
    page.get_by_text("False alarm…").click()
    press(page, "Mark as a false alarm")


def expect_to_fit(page):
    """The page needs no scrolling sideways."""
    expect(page.locator("html")).to_have_js_property("scrollWidth", page.viewport_size["width"])
