import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.browser import watched_page
from tests.support.live import PATIENCE
from tests.support.missing import give_up

QUIET = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


# Playwright keeps an event loop running, so it must end before any asynchronous test outside this package.
@pytest.fixture(scope="package")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        give_up("chromium not found; install it, as with `apt-get install chromium`")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser, service):
    """A page of the module's own `service`."""
    with watched_page(browser, f"http://{service.web}") as page:
        yield page
