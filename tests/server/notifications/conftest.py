import pytest

from dispatcher.server.notifications import notifier
from tests.support.inboxes import serving_inboxes


@pytest.fixture
async def inboxes(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(notifier, "_FIRST_PAUSE", 0.01)
    monkeypatch.setattr(notifier, "_LOOK_SECONDS", 0.01)
    async with serving_inboxes() as inboxes:
        yield inboxes
