"""The sessions of people who signed on, and of tokens with limits. tests/sign_on tests the signing on."""

import secrets

from dispatcher.web.auth import person_tickets
from dispatcher.web.auth.passes import Passes
from dispatcher.web.auth.tickets import make_ticket
from tests.support.service import job


async def status(site, cookie):
    return (await site.request("GET", "/jobs", cookie=cookie)).status


async def test_a_person_s_session_follows_the_fleet_and_ends_in_time(issuer, site, monkeypatch):
    await site.restart(sign_on=issuer.config())
    await site.admin.ApplyFleet(fleet={"queues": [{"name": "default", "groups": ["staff"]}]})

    async def ticket(*groups):
        person = await site.server.credentials.authenticate(issuer.id_token("ada", *groups))
        return person_tickets.make_person_ticket(site.server, person)

    usual, crowded = (
        await ticket("staff", "later"),
        await ticket("staff", *(secrets.token_hex() for _ in range(300))),
    )
    await site.restart()
    assert (await status(site, usual), await status(site, crowded)) == (200, 200)
    assert len(crowded) < 4000 and await status(site, usual[:-4]) == 401
    await site.admin.ApplyFleet(fleet={"queues": [{"name": "default", "groups": ["later"]}]})
    assert (await status(site, usual), await status(site, crowded)) == (200, 403)
    monkeypatch.setattr(person_tickets, "SESSION_SECONDS", 0)
    assert await status(site, await ticket("later")) == 401
    await site.restart(sign_on=None)
    assert await status(site, usual) == 401
    assert "sign-on" not in (await site.request("GET", "/sign-in")).page
    assert (await site.request("GET", "/sign-on")).status == 404


async def test_a_read_only_token_scrapes_and_looks_but_has_no_buttons(site):
    [waiting] = await site.admin.submit(job())
    scraper = await site.token("scraper", read_only=True)
    assert 'queue="default"' in await site.page("/metrics", scraper)
    token = await site.server.tokens.authenticate(scraper.token)
    cookie = Passes(site.server.key).issue(make_ticket(token, token.created_at + 999), acts=True)
    shown = await site.request("GET", f"/jobs/{waiting.id}", cookie=cookie)
    assert shown.status == 200 and "/cancel" not in shown.page
    refused = await site.request("POST", f"/jobs/{waiting.id}/cancel", cookie=cookie)
    assert refused.status == 403 and "read-only" in refused.page


async def test_a_session_ends_when_its_token_expires(site, monkeypatch):
    brief = await site.token("brief", admin=True, expires=300)
    token = await site.server.tokens.authenticate(brief.token)
    cookie = make_ticket(token, token.created_at + 999)
    assert await status(site, cookie) == 200
    real_now = site.server.leader.clock.now
    monkeypatch.setattr(site.server.leader.clock, "now", lambda: real_now() + 300)
    assert await status(site, cookie) == 401
    assert "has expired" in (await site.request("POST", "/sign-in", data={"token": brief.token})).page
