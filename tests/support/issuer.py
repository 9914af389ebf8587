"""The part of a provider that publishes keys, for tests that sign ID tokens themselves, good and bad.

Whole logins are tested against a real provider, in tests/sign_on.
"""

import time

import pytest
from aiohttp import web
from joserfc import jwt
from joserfc.jwk import ECKey

from dispatcher.model.sign_on import Registration
from dispatcher.server import SignOnConfig
from dispatcher.server.auth import sign_on

CLIENT_ID = "dispatcher"


def new_key():
    return ECKey.generate_key("P-256", auto_kid=True)


class Issuer:
    def __init__(self):
        self.key = new_key()
        self.published = [self.key]
        self.metadata = {}  # what its configuration has in place of the usual
        self.is_down = False
        self.fetches = 0

    def config(self, **options):
        return SignOnConfig(Registration(self.url, CLIENT_ID), **options)

    def id_token(self, name, *groups, key=None, lasts=600, **claims):
        """A claim that is given as None is left out."""
        now, key = time.time(), key or self.key
        usual = {"iss": self.url, "aud": CLIENT_ID, "sub": f"id-of-{name}", "email": name, "groups": groups}
        claims = usual | {"iat": int(now), "exp": now + lasts} | claims
        header = {"alg": "ES256", "kid": key.kid}
        return jwt.encode(header, {name: value for name, value in claims.items() if value is not None}, key)

    async def listen(self, tls=None):
        await web.TCPSite(self.runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.runner.addresses[-1][1]}"

    async def answer(self, request):
        if self.is_down:
            return web.Response(status=502)
        if request.path == "/keys":
            self.fetches += 1
            return web.json_response({"keys": [key.as_dict(private=False) for key in self.published]})
        return web.json_response({"issuer": self.url, "jwks_uri": f"{self.url}/keys", **self.metadata})


@pytest.fixture
async def issuer(monkeypatch):
    monkeypatch.setattr(sign_on, "FETCH_GAP_SECONDS", 0.01)
    issuer, app = Issuer(), web.Application()
    app.router.add_get("/{path:.*}", issuer.answer)
    issuer.runner = web.AppRunner(app, shutdown_timeout=0.1)
    await issuer.runner.setup()
    await issuer.listen()
    yield issuer
    await issuer.runner.cleanup()
