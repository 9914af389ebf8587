import logging

import aiohttp
import pytest
from yarl import URL

from dispatcher.web import serve_web
from tests.support.issuer import issuer  # noqa: F401 (a fixture)
from tests.support.service import Service


class Site(Service):
    """A dispatcher with its web port, and a visitor who keeps no cookies and follows no redirect."""

    async def start(self, **changes):
        await super().start(**changes)
        self.web = await self._serving.enter_async_context(serve_web(self.server, "127.0.0.1:0"))

    async def request(self, method, path, token=None, cookie=None, headers=(), **options):
        """The response, with its body as `page`."""
        headers = dict(headers)
        if token:
            headers["Authorization"] = f"Bearer {token}"
        if cookie:
            headers["Cookie"] = f"dispatcher-{self.web.rpartition(':')[2]}={cookie}"
        url = URL(f"http://{self.web}{path}", encoded=True)
        async with aiohttp.request(
            method, url, headers=headers, allow_redirects=False, **options
        ) as response:
            response.page = await response.text()
            return response

    async def page(self, path, api=None, status=200):
        response = await self.request("GET", path, (api or self.admin).token)
        assert response.status == status, response.page
        return response.page


@pytest.fixture
async def site(tmp_path, caplog):
    site = Site(tmp_path / "home")
    await site.start()
    yield site
    await site.stop()
    errors = [r for r in caplog.get_records("call") if r.levelno >= logging.ERROR and "commit" not in r.msg]
    # A leader also logs the fault of `failing` when it tries to resume, half a second after the commit.
    assert [r.getMessage() for r in errors if "the disk is full" not in r.getMessage()] == []
