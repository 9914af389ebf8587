"""Helpers for the tests that look at pages in Chromium."""

from contextlib import contextmanager


@contextmanager
def watched_page(browser, base_url, **options):
    """Fails its test if a script fails, the policy is broken, or anything is asked of another server."""
    with browser.new_context(base_url=base_url, **options) as context:
        page, faults, requests = context.new_page(), [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: requests.append(request.url))
        page.clock.install()
        yield page
        assert faults == []
        assert requests
        assert [url for url in requests if not url.startswith(f"{base_url}/")] == []
        assert [url for url in requests if url.endswith("/injected")] == []


def sign_in(page, service):
    page.goto(service.dispatcher.ready["dashboard"])


def sign_in_with(page, token, path):
    page.goto(path)
    page.get_by_label("Token").fill(token)
    with page.expect_navigation():
        page.get_by_role("button", name="Sign in").click()


def hurry(page):
    """Brings on the page's next refresh."""
    page.clock.fast_forward(2000)
