"""Who gets in, and for how long."""

import logging
import ssl
from unittest import mock

import aiohttp

from dispatcher.server import Server, ServerConfig
from dispatcher.web import serve_web, sign_in_link
from dispatcher.web.app import make_app
from dispatcher.web.auth.tickets import make_ticket
from dispatcher.web.pages.actions import ACTIONS
from tests.support.certificates import make_certificate
from tests.support.service import job, loading_held, refused, until

BEHIND_A_TOKEN = {
    "/": "/",
    "/clusters/{cluster}": "/clusters/east",
    "/queues": "/queues",
    "/jobs": "/jobs",
    "/jobs/{job}": "/jobs/train",
    "/jobs/{job}/logs": "/jobs/train/logs",
    "/jobs/{job}/logs/download": "/jobs/train/logs/download",
    "/sweeps/{sweep}": "/sweeps/tune",
    "/audit": "/audit",
    "/metrics": "/metrics",
}
OPEN = {"/healthz", "/sign-in", "/sign-out", "/static"}


def session_of(response):
    [cookie] = response.cookies.values()
    return cookie


async def sign_in(site, token, **form):
    return await site.request("POST", "/sign-in", data={"token": token, **form})


async def test_every_route_is_closed_to_all_but_users(site):
    routes = {route.canonical for route in make_app(site.server).router.resources()}
    assert routes == {
        *BEHIND_A_TOKEN,
        *OPEN,
        *(f"/jobs/{{job}}/{name}" for name in ACTIONS),
    }  # see test_actions.py
    await site.attach("east")
    await site.admin.submit(job("train", cpus=9), job("tune", cpus=9, copies=2))
    user, agent = await site.token("ada", queues=["default"]), await site.token("agent", cluster="east")
    revoked = await site.token("gone", admin=True)
    await site.admin.RevokeToken(name="gone")
    expected = {None: 401, "dsp_wrong": 401, "é": 401, revoked.token: 401, agent.token: 403}
    for path in BEHIND_A_TOKEN.values():
        for token, status in {**expected, user.token: 200, site.admin.token: 200}.items():
            response = await site.request("GET", path, token)
            assert response.status == status, (path, token, response.page)
            assert status == 200 or "NeverFits" not in response.page
            assert "default-src 'none'" in response.headers["Content-Security-Policy"]
            assert response.headers["Cache-Control"] == "no-store"
        assert (await site.request("POST", path, site.admin.token)).status == 405


async def test_a_session_opens_only_pages_and_lasts_until_its_token_is_revoked(site):
    ada = await site.token("adä@lab", queues=["default"])
    response = await sign_in(site, f" {ada.token}\n", next="/jobs?state=failed")
    assert (response.status, response.headers["Location"]) == (303, "/jobs?state=failed")
    cookie = session_of(response)
    assert (cookie["httponly"], cookie["samesite"], cookie["secure"]) == (True, "Lax", "")
    assert ada.token not in cookie.value
    with refused("UNAUTHENTICATED"):
        await type(ada)(site, cookie.value).ListJobs()

    await site.restart()
    assert "adä@lab" in (await site.request("GET", "/", cookie=cookie.value)).page

    await site.admin.RevokeToken(name="adä@lab")
    await site.token("adä@lab", admin=True)
    assert (await site.request("GET", "/", cookie=cookie.value)).status == 401


async def test_a_page_extends_a_session_with_a_cookie_that_is_worth_nothing_alone(site):
    token, now = await site.server.tokens.authenticate(site.admin.token), site.server.leader.clock.now()
    ticket, other = make_ticket(token, now + 100), make_ticket(token, now + 101)
    renewal = session_of(await site.request("GET", "/", cookie=ticket))
    cookies = f"{renewal.key}={renewal.value}"
    assert (await site.request("GET", "/", headers={"Cookie": cookies})).status == 401
    with mock.patch.object(site.server.leader.clock, "now", lambda: now + 200):
        for cookie, status in {ticket: 401, f"{other}; {cookies}": 401, f"{ticket}; {cookies}": 200}.items():
            assert (await site.request("GET", "/", cookie=cookie)).status == status


async def test_the_link_signs_in_unless_it_is_changed_or_old(site):
    link = await sign_in_link(site.server, site.web)
    assert site.admin.token not in link
    path = link.removeprefix(f"http://{site.web}")
    response = await site.request("GET", path)
    assert (response.status, response.headers["Location"]) == (303, "/")
    assert (await site.request("GET", "/", cookie=session_of(response).value)).status == 200

    start, until, signature = path.split(".")
    token = await site.server.tokens.authenticate(site.admin.token)
    old = make_ticket(token, site.server.leader.clock.now() - 2)
    for bad in (
        f"{start}.{int(until) + 1}.{signature}",
        path[:-1],
        f"/sign-in?pass={old}",
        "/sign-in?pass=%FF",
    ):
        response = await site.request("GET", bad)
        assert (response.status, "has expired" in response.page, len(response.cookies)) == (401, True, 0)


async def test_the_form_refuses_plainly_and_leads_only_to_its_own_pages(site):
    agent = await site.token("agent", cluster="east")
    for token, status, text in [
        ("dsp_wrong", 401, "unknown or revoked"),
        (agent.token, 403, "only for its agent"),
    ]:
        response = await sign_in(site, token)
        assert (response.status, text in response.page, len(response.cookies)) == (status, True, 0)
        assert token not in response.page
    assert (await site.request("POST", "/sign-in", data=b"\xff=\xfe")).status == 401
    for elsewhere in (
        "//other.invalid",
        "/\\other.invalid",
        "https://other.invalid",
        "/\t/other.invalid",
        "",
    ):
        assert (await sign_in(site, site.admin.token, next=elsewhere)).headers["Location"] == "/"
    for path in ("/sign-in", "/sign-out"):
        foreign = {"Sec-Fetch-Site": "cross-site"}
        response = await site.request("POST", path, headers=foreign, data={"token": site.admin.token})
        assert (response.status, len(response.cookies)) == (403, 0)


async def test_under_tls_the_cookie_is_secure(tmp_path):
    certificate, key = make_certificate(tmp_path)
    config = ServerConfig(tmp_path, "127.0.0.1:0", tls_cert=certificate, tls_key=key)
    async with Server(config) as server, serve_web(server, "127.0.0.1:0") as address:
        trust, link = ssl.create_default_context(cafile=certificate), await sign_in_link(server, address)
        async with aiohttp.ClientSession() as visitor:
            assert session_of(await visitor.get(link, ssl=trust, allow_redirects=False))["secure"]


async def test_a_dispatcher_that_cannot_commit_says_so_and_tells_strangers_only_that(site):
    with site.failing():
        with refused("UNAVAILABLE"):
            await site.admin.submit(job())
        assert "recovering from a fault" in await site.page("/", status=503)
        metrics = await site.request("GET", "/metrics")
        assert (metrics.status, "dispatcher_" in metrics.page, "queue" in metrics.page) == (200, True, False)


async def test_a_leader_that_has_yet_to_load_its_database_shows_no_page_and_signs_nobody_in(site, caplog):
    caplog.set_level(logging.CRITICAL, "dispatcher.server.leader")
    link = await sign_in_link(site.server, site.web)
    pages = ["/", "/clusters/east", "/queues", "/jobs", "/jobs/x", "/jobs/x/logs", "/audit"]
    with loading_held() as loading:
        site.sql("UPDATE lease SET epoch = epoch + 1")
        with refused("UNAVAILABLE"):
            await site.admin.submit(job())
        await until(loading.is_set)
        for path in (*pages, link.partition(site.web)[2]):
            assert "taking over" in await site.page(path, status=503)
        assert (await sign_in(site, site.admin.token)).status == 503
        assert await site.page("/healthz", status=503) == "unavailable\n"
        assert "dispatcher_healthy 0" in await site.page("/metrics")
    await until(site.server.healthy)
    await site.page("/jobs")
