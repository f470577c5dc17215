import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.servers import missing
from tests.web.browsing import DESKTOP, PHONE, expect_to_fit
from tests.web.client import serving_in_a_thread

expect.set_options(timeout=30_000)  # A busy machine takes its time.


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium") or missing("Chromium", "chromium"))


@pytest.fixture(params=[PHONE, DESKTOP])
def screen(request):
    """Each test in a browser runs on both, unless it says `only_at`."""
    return {"width": request.param, "height": {PHONE: 800, DESKTOP: 600}[request.param]}


@pytest.fixture
def visit(browser, screen):
    @contextmanager
    def opened(may_log=None):
        with serving_in_a_thread() as url, browser.new_context(base_url=url, viewport=screen) as context:
            page, faults, asked = context.new_page(), [], []
            page.on("console", lambda message: faults.append(message.text))
            page.on("request", lambda request: asked.append(request.url))
            page.goto(url)
            yield page
            expect_to_fit(page)
            assert not [it for it in faults if not (may_log and may_log in it)]
            assert all(it.startswith(url.partition("?")[0]) for it in asked)

    return opened
