"""A real browser. Import `browser` and `page` into a test module to use them."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert program, "these tests need Chromium on the PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic", "--disable-gpu"])


@pytest.fixture
def page(browser):
    with watched_page(browser) as page:
        yield page


@contextmanager
def watched_page(browser):
    """Fails its test on a console error, or on a request that would leave this machine."""
    page, faults = browser.new_page(viewport={"width": 1200, "height": 900}), []
    page.faults = faults
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.route(
        lambda url: not url.startswith(("file:", "http://127.0.0.1:", "http://localhost:")),
        lambda route: (faults.append(route.request.url), route.abort()),
    )
    yield page
    page.close()
    assert not faults, faults
