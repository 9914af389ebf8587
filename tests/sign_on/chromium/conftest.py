from tests.web.browser.conftest import browser  # noqa: F401 (a fixture)
