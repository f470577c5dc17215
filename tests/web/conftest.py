import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.servers import missing
from tests.web.client import serving

expect.set_options(timeout=30_000)  # A busy machine takes its time.


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium") or missing("Chromium", "chromium"))


@pytest.fixture
def visit(browser):
    @contextmanager
    def opened(may_log=None, **options):
        with serving() as url, browser.new_context(base_url=url, **options) as context:
            page, faults, asked = context.new_page(), [], []
            page.on("console", lambda message: faults.append(message.text))
            page.on("request", lambda request: asked.append(request.url))
            page.goto(url)
            yield page
            assert not [it for it in faults if not (may_log and may_log in it)]
            assert all(it.startswith(url.partition("?")[0]) for it in asked)

    return opened
