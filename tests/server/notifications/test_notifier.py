"""Which events send a message, and what happens while a channel fails."""

import pytest

from dispatcher.model.notifications import parse_notify
from dispatcher.model.states import Outcome, Reason
from dispatcher.server.notifications import notifier
from tests.support.service import Service, job, refused, until

EVENTS = ("ended", "succeeded", "failed", "evicted")


def notifying(name, *entries, **fields):
    return job(name, notify=tuple(map(parse_notify, entries)), **fields)


async def apply(api, **urls):
    channels = [{"name": name, "url": url} for name, url in urls.items()]
    return list((await api.ApplyFleet(fleet={"channels": channels})).warnings)


async def webhooks(service, inboxes, *names):
    assert await apply(service.admin, **{name: f"json://{inboxes.http}/{name}" for name in names}) == []


async def cancelled(service, name, *entries):
    await service.admin.submit(notifying(name, *entries, cpus=100))
    await service.admin.CancelJobs(selection={"jobs": [name]})


async def fail(agent, attempt):
    await agent.report(
        attempt, gone=True, outcome=Outcome.FAILED, reason=Reason.POD_FAILED, message="pod died"
    )


async def emptied(service):
    await until(lambda: service.sql("SELECT count(*) FROM outbox") == [(0,)])


async def audit(service):
    return [each for each in (await service.admin.ListDecisions()).decisions if each.kind == "notify"]


def titles(inboxes):
    return {name: [post["title"] for post in posts] for name, posts in inboxes.posts.items()}


async def test_each_event_goes_once_to_the_channels_that_ask_for_it(service, inboxes):
    await webhooks(service, inboxes, *EVENTS)
    entries = [*(f"{each}:{each}" for each in EVENTS), "ended:failed"]
    agent = await service.attach(cpus=1)
    [low] = await service.admin.submit(notifying("low", *entries))
    evicted = (await agent.told("run")).attempt
    await agent.report(evicted, running=True)
    await service.admin.submit(notifying("high", *entries, priority=9))
    await agent.told("stop")
    await agent.report(evicted, gone=True)
    await agent.report((await agent.told("run")).attempt, gone=True, outcome=Outcome.SUCCEEDED)
    await fail(agent, (await agent.told("run")).attempt)
    await service.admin.reaches("low", "FAILED")
    await cancelled(service, "unwanted", *entries)
    await emptied(service)

    assert titles(inboxes) == {
        "evicted": ["Job low was evicted"],
        "succeeded": ["Job high succeeded"],
        "failed": ["Job low failed"],
        "ended": ["Job high succeeded", "Job low failed", "Job unwanted was cancelled"],
    }
    [post] = inboxes.posts["failed"]
    assert (post["type"], post["event"]["id"], post["event"]["state"]) == ("failure", low.id, "Failed")
    assert "PodFailed: pod died" in post["message"]
    assert service.sql("SELECT * FROM subscriptions") == []


async def test_a_sweep_sends_one_message_for_all_its_copies_and_another_after_a_rerun(service, inboxes):
    await webhooks(service, inboxes, "team")
    agent = await service.attach(cpus=3)
    await service.admin.submit(notifying("lr", "team", "team:evicted", copies=3))
    for attempt in [(await agent.told("run")).attempt for _ in range(3)]:
        await agent.report(attempt, gone=True, outcome=Outcome.FAILED, reason=Reason.DISRUPTED)
        await service.admin.ListQueues()  # Each eviction has a commit of its own.
    first, *others = [(await agent.told("run")).attempt for _ in range(3)]
    await fail(agent, first)
    for attempt in others:
        await agent.report(attempt, gone=True, outcome=Outcome.SUCCEEDED)
    assert "1 failed, 2 succeeded" in (await inboxes.received("team", 2))[1]["message"]

    await service.admin.RerunJobs(selection={"labels": {"sweep": "lr"}}, only_failed=True)
    await agent.report((await agent.told("run")).attempt, gone=True, outcome=Outcome.SUCCEEDED)
    assert "3 succeeded" in (await inboxes.received("team", 3))[2]["message"]
    await emptied(service)
    assert titles(inboxes) == {
        "team": ["Sweep lr had copies evicted", "Sweep lr failed", "Sweep lr succeeded"]
    }


async def test_a_message_outlasts_failures_and_a_restart(url, tmp_path, inboxes):
    service = Service(tmp_path / "home")
    await service.start(database=url)
    try:
        await webhooks(service, inboxes, "team")
        inboxes.failing.add("team")
        await cancelled(service, "job", "team")
        await until(lambda: service.server.notifier.results["team", "failed"] >= 2)
        [failing] = await audit(service)
        assert failing.reason == "Failing" and "error=500" in failing.message
        await service.stop()
        inboxes.failing.clear()
        await service.start()
        await until(lambda: service.server.notifier.results["team", "sent"])
        assert titles(inboxes) == {"team": ["Job job was cancelled"]}
    finally:
        await service.stop()


async def test_nothing_is_sent_for_a_commit_that_fails(service, inboxes, expect_errors):
    await webhooks(service, inboxes, "team")
    await service.admin.submit(notifying("job", "team"))
    with service.failing("INSERT ON outbox"), refused("UNAVAILABLE"):
        await service.admin.CancelJobs(selection={"jobs": ["job"]})
    await until(service.server.healthy)
    assert (await service.admin.state("job"), inboxes.requests) == ("PENDING", [])
    await service.admin.CancelJobs(selection={"jobs": ["job"]})
    await emptied(service)
    assert len(inboxes.posts["team"]) == 1


async def test_channels_that_never_answer_delay_no_other(service, inboxes):
    dead = [f"dead-{number}" for number in range(12)]
    await apply(service.admin, **dict.fromkeys(dead, f"json://{inboxes.http}/dead?rto=100"))
    await webhooks(service, inboxes, "team")
    inboxes.hanging.add("dead")
    await cancelled(service, "first", *dead)
    await until(lambda: len(inboxes.requests) == len(dead))
    await cancelled(service, "second", *dead, "team")
    await inboxes.received("team")
    assert not inboxes.posts["dead"]


async def test_messages_are_given_up_in_the_end_or_with_their_channel(service, inboxes, monkeypatch):
    await webhooks(service, inboxes, "team", "other")
    inboxes.failing |= {"team", "other"}
    await cancelled(service, "job", "team", "other")
    await service.admin.DeleteChannel(name="other")
    monkeypatch.setattr(notifier, "_GIVE_UP_AFTER", 0)
    await emptied(service)
    assert "the channel team gave up 1 message" in (await audit(service))[-1].message
    with refused("INVALID_ARGUMENT", "notify[0].channel: there is no channel 'other'; use one of team"):
        await service.admin.submit(notifying("job", "other"))


async def test_a_channel_that_is_deleted_during_a_send_is_not_said_to_be_tried_again(service, inboxes):
    await webhooks(service, inboxes, "team")
    inboxes.hanging.add("team")
    inboxes.failing.add("team")
    await cancelled(service, "job", "team")
    await until(lambda: inboxes.requests)
    await service.admin.DeleteChannel(name="team")
    inboxes.closing.set()
    await service.server.notifier.stop()  # It waits for the send to end.
    assert await audit(service) == []


async def test_a_channel_uses_the_secrets_of_the_admin_who_applied_it(service, inboxes, caplog):
    url = f"json://bot:$(PASSWORD)@{inboxes.http}/$(HOOK)"
    [warning] = await apply(service.admin, team=url)
    assert "the secret HOOK of admin does not exist" in warning
    await cancelled(service, "job", "team")
    await until(lambda: audit(service))
    await service.admin.SetSecret(name="PASSWORD", value="hunter2@/?#")
    await service.admin.SetSecret(name="HOOK", value="team/hunter3")
    await emptied(service)
    [request] = inboxes.requests
    assert (request.path, request.headers["Authorization"]) == ("/team/hunter3", "Basic Ym90Omh1bnRlcjJALz8j")
    assert [each.reason for each in await audit(service)] == ["Failing", "Delivering"]
    assert "hunter" not in caplog.text + str(await service.admin.ListDecisions())

    other = await service.token("eve", admin=True)
    assert await apply(other, team=url) == []
    assert "of eve does not exist" in (await apply(other, team=f"{url}/elsewhere"))[0]


@pytest.mark.parametrize("call", ["ApplyFleet", "PreviewFleet"])
async def test_a_url_of_no_service_is_refused(service, call, expect_errors):
    with refused("INVALID_ARGUMENT", "channels[0]: its URL is not one that Apprise knows"):
        await getattr(service.admin, call)(fleet={"channels": [{"name": "team", "url": "pigeon://loft"}]})
