import ssl

import aiohttp
import pytest

from dispatcher.model.errors import Conflict, Invalid
from dispatcher.server import Server, ServerConfig
from dispatcher.web import serve_web
from tests.support.certificates import make_certificate
from tests.support.service import Service, job, refused, until


async def status(url, **options):
    async with aiohttp.ClientSession() as session, session.get(url, **options) as response:
        return response.status


async def test_healthz_follows_the_database(tmp_path):
    service = Service(tmp_path)
    await service.start()
    async with serve_web(service.server, "127.0.0.1:0") as address:
        url = f"http://{address}/healthz"
        assert await status(url) == 200
        with service.failing():
            with refused("UNAVAILABLE"):
                await service.admin.submit(job())
            assert await status(url) == 503
        await until(service.server.healthy)
        assert await status(url) == 200
    await service.stop()


async def test_the_web_port_has_the_api_s_certificate(tmp_path):
    certificate, key = make_certificate(tmp_path)
    config = ServerConfig(tmp_path, "127.0.0.1:0", tls_cert=certificate, tls_key=key)
    async with Server(config) as server, serve_web(server, "127.0.0.1:0") as address:
        assert (
            await status(f"https://{address}/healthz", ssl=ssl.create_default_context(cafile=certificate))
            == 200
        )


async def test_an_address_that_is_taken_or_malformed_is_refused(tmp_path):
    async with Server(ServerConfig(tmp_path, "127.0.0.1:0")) as server:
        for address, refusal in [(server.address, Conflict), ("7451", Invalid)]:
            with pytest.raises(refusal, match="--web"):
                async with serve_web(server, address):
                    pass
