import json
import os
import re
from html import unescape
from pathlib import Path
from urllib.parse import urljoin

import pytest
import requests
from joserfc.jwk import RSAKey

from tests.support.live import PATIENCE, LiveService, Process, cluster, wait_for
from tests.support.missing import give_up

TOOLS = Path(__file__).parents[2] / ".tools" / "oidc-provider"
PEOPLE = {
    "ada": {"email": "ada@example.org", "email_verified": True, "groups": ["vision"]},
    "root": {"email": "root@example.org", "email_verified": True, "groups": ["ops"]},
    "guest": {"email": "guest@example.org", "email_verified": True, "groups": []},
}
FLEET = {
    "clusters": [cluster("east", cpu=8)],
    "queues": [{"name": "vision", "groups": ["vision"]}],
    "adminGroups": ["ops"],
}


class RealProvider:
    def __init__(self, folder):
        self._folder, self._settings = folder, {}
        self.rotate_key()
        self.reset()
        command = (TOOLS / "bin" / "node", Path(__file__).with_name("provider.mjs"), TOOLS, folder)
        self.process = Process(command, folder, "provider", dict(os.environ))

    def wait_until_ready(self):
        port = wait_for(lambda: re.search(r"port (\d+)\n", self.process.output), "the provider")[1]
        self.url = f"http://127.0.0.1:{port}"

    def set(self, **settings):
        self._settings |= settings
        (self._folder / "next.json").write_text(json.dumps(self._settings))
        (self._folder / "next.json").replace(self._folder / "settings.json")

    def reset(self):
        self.set(people=PEOPLE, lifetime=600, down=False)

    def rotate_key(self):
        """The old key is withdrawn at once."""
        self.set(keys=[RSAKey.generate_key(auto_kid=True).as_dict(private=True)])


class Visitor(requests.Session):
    """A browser without a screen, whose user sends each of the provider's forms."""

    def __init__(self, provider):
        super().__init__()
        self.trust_env = False
        self._provider = provider

    def sign_on(self, url, login, *, refuse=False):
        """Returns the address outside the provider that it is sent to, or None if it stays there."""
        page = self.get(url, allow_redirects=False, timeout=PATIENCE)
        for _ in range(20):
            if page.is_redirect:
                url = urljoin(page.url, page.headers["Location"])
                if not url.startswith(f"{self._provider.url}/"):
                    return url
                page = self.get(url, allow_redirects=False, timeout=PATIENCE)
            elif refuse and (abort := re.search(r'href="([^"]*/abort)"', page.text)):
                page = self.get(urljoin(page.url, abort[1]), allow_redirects=False, timeout=PATIENCE)
            elif form := re.search(r'<form[^>]* action="([^"]+)"', page.text):
                fields = dict(re.findall(r'type="hidden" name="([^"]+)" value="([^"]*)"', page.text))
                fields |= {"login": login, "password": "any"}
                url = urljoin(page.url, unescape(form[1]))
                page = self.post(url, fields, allow_redirects=False, timeout=PATIENCE)
            else:
                assert page.ok, page.text
                return None
        raise AssertionError(page.text)


@pytest.fixture(scope="session")
def running_provider(tmp_path_factory):
    if not (TOOLS / ".ready").exists():
        give_up("the OpenID Connect provider is not installed; run `make oidc-provider`")
    provider = RealProvider(tmp_path_factory.mktemp("provider"))
    try:
        provider.wait_until_ready()
        yield provider
    finally:
        provider.process.stop()


@pytest.fixture
def provider(running_provider):
    yield running_provider
    running_provider.reset()


@pytest.fixture(scope="session")
def running_service(running_provider, tmp_path_factory):
    with LiveService(tmp_path_factory.mktemp("service")) as service:
        service.up(FLEET, "--oidc-issuer", running_provider.url, "--oidc-client-id", "dispatcher")
        yield service


@pytest.fixture
def service(running_service, provider, tmp_path, monkeypatch):
    """Its commands, and clients in this process, run as someone with a home of their own and no display."""
    for name in ("DISPATCHER_TOKEN", "DISPATCHER_CA", "BROWSER", "DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delitem(running_service.environment, name, raising=False)
        monkeypatch.delenv(name, raising=False)
    for name, value in {
        "DISPATCHER_HOME": str(tmp_path),
        "DISPATCHER_ADDRESS": running_service.address,
    }.items():
        monkeypatch.setitem(running_service.environment, name, value)
        monkeypatch.setenv(name, value)
    return running_service


@pytest.fixture
def visitor(provider):
    with Visitor(provider) as visitor:
        yield visitor
