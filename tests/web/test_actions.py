"""Who may change a job from its page."""

import re

from dispatcher.model.fleet import Fleet, QueueSpec
from dispatcher.web.auth.tickets import make_ticket
from dispatcher.web.pages.actions import ACTIONS
from tests.support.service import job


async def session(site, api, **form):
    [cookie] = (await site.request("POST", "/sign-in", data={"token": api.token, **form})).cookies.values()
    return cookie.value


async def form_of(site, cookie, name="train"):
    page = (await site.request("GET", f"/jobs/{name}", cookie=cookie)).page
    found = re.search(r'name="form-token" value="([^"]+)"', page)
    return found and {"form-token": found[1]}


async def post(site, action, cookie, form, name="train", **options):
    return await site.request("POST", f"/jobs/{name}/{action}", cookie=cookie, data=form, **options)


async def test_only_a_pass_that_acts_with_its_own_form_changes_a_job(site):
    await site.admin.submit(job("train"))
    token = await site.server.tokens.authenticate(site.admin.token)
    from_database = make_ticket(token, site.server.leader.clock.now() + 999)
    [by_link] = (await site.request("GET", f"/sign-in?pass={from_database}")).cookies.values()
    acting, wall = await session(site, site.admin), await session(site, site.admin, **{"read-only": "on"})
    form = await form_of(site, acting)
    others_form = await form_of(site, await session(site, await site.token("root", admin=True)))
    reading = [from_database, by_link.value, wall, f"{from_database}~{acting.partition('~')[2]}"]
    assert [await form_of(site, cookie) for cookie in reading] == [None] * 4
    assert "only reads" in (await site.request("GET", "/jobs/train", cookie=wall)).page

    before = site.sql("SELECT count(*) FROM decisions WHERE kind != 'wait'")
    for action in ACTIONS:
        refused = [await post(site, action, cookie, form) for cookie in reading]
        refused += [await post(site, action, acting, bad) for bad in ({}, {"form-token": "é"}, others_form)]
        refused += [
            await post(site, action, acting, form, headers={"Sec-Fetch-Site": where})
            for where in ("cross-site", "same-site")
        ]
        refused.append(await post(site, action, None, form, token=site.admin.token))
        assert {response.status for response in refused} == {403}
        assert (await post(site, action, None, form)).status == 401
        assert (await site.request("GET", f"/jobs/train/{action}", cookie=acting)).status == 405
    assert site.sql("SELECT count(*) FROM decisions WHERE kind != 'wait'") == before

    await site.restart()
    assert (await post(site, "cancel", acting, form)).status == 303
    assert await site.admin.state("train") == "CANCELLED"


async def test_actions_are_checked_and_audited_as_the_api_s_are(site):
    await site.server.apply(Fleet(queues=(QueueSpec("other"),)))
    ada, bob = await site.token("ada", queues=["default"]), await site.token("bob", queues=["default"])
    [train] = await ada.submit(job("train"))
    await bob.submit(job("his"))
    await site.admin.submit(job("hidden", queue="other"))
    hers, his = await session(site, ada), await session(site, bob)
    her_form, his_form = await form_of(site, hers), await form_of(site, his, "his")
    assert await form_of(site, his) is None
    refused = await post(site, "cancel", his, his_form)
    assert (refused.status, "only they or an admin" in refused.page) == (403, True)
    assert (await post(site, "cancel", his, his_form, "hidden")).status == 404

    for action in ("hold", "release", "cancel"):
        assert (await post(site, action, hers, her_form)).headers["Location"] == f"/jobs/{train.id}"
        assert site.sql("SELECT actor, job_id FROM decisions WHERE kind = ?", action) == [("ada", train.id)]
    late = await post(site, "hold", hers, her_form)
    assert (late.status, "has finished" in late.page, 'href="/jobs/train"' in late.page) == (409, True, True)

    assert (await post(site, "rerun", his, his_form, train.id)).status == 403
    assert [(await post(site, "rerun", hers, her_form, train.id)).status for _ in range(2)] == [303, 409]

    await site.admin.RevokeToken(name="bob")
    assert (await post(site, "cancel", his, his_form, "his")).status == 401


async def test_under_another_key_a_session_only_reads(site):
    await site.admin.submit(job("train"))
    cookie = await session(site, site.admin)
    form = await form_of(site, cookie)
    site.config.key_path.unlink()
    await site.restart()
    assert "only reads" in (await site.request("GET", "/jobs/train", cookie=cookie)).page
    assert (await post(site, "cancel", cookie, form)).status == 403
