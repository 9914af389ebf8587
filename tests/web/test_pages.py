"""What pages show, to whom, and what they refuse."""

import re
from html import unescape

from dispatcher.model.flavors import Flavor
from dispatcher.model.fleet import Fleet, QueueSpec, ShareBy
from dispatcher.model.resources import Resources
from dispatcher.model.states import Outcome, Reason
from tests.support.service import job


def text_of(page):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", page.partition("<main")[2])).split())


def listed(page):
    return re.findall(r'<a href="/jobs/[^"]*" title="[^"]*">([^<]*)</a>', page)


def next_page(page):
    found = re.search(r'rel="next" href="([^"]*)"', page)
    return found and unescape(found[1])


async def test_an_empty_dispatcher_says_what_to_do(site):
    assert "dispatcher-agent --cluster NAME" in await site.page("/")
    assert "No jobs yet" in await site.page("/jobs")
    assert "No job matches" in await site.page("/jobs?name=x")
    assert "No decision matches" in await site.page("/audit?kind=evict")
    assert "default weight 1" in text_of(await site.page("/queues"))


async def test_the_fleet_and_the_queues_show_what_is_held(site):
    await site.server.apply(Fleet(queues=(QueueSpec("lab"), QueueSpec("a", "lab"), QueueSpec("zoo"))))
    agent = await site.attach("east", cpus=10)
    await site.admin.submit(job(cpus=2, queue="a"), job(cpus=1, queue="a", preemptible=False), job(cpus=11))
    await agent.told("run")

    fleet = text_of(await site.page("/"))
    assert "Running 2 Waiting 1 CPU 30% 3 of 10 used 7 available · 2 preemptable" in fleet
    assert "Connected Used Preemptable Available CPU 3 2 7" in fleet
    assert "<title>node: 30% used</title>" in await site.page("/clusters/east?resource=cpu")
    queues = await site.page("/queues")
    assert re.findall(r'id="queue-(\w+)"', queues) == ["default", "lab", "a", "zoo"]
    assert "a in lab · weight 1 2 0 3 3 3" in text_of(queues)

    agent.call.cancel()
    await site.admin.has_connected()
    assert "0 of 1 cluster taking jobs" in text_of(await site.page("/"))
    assert "what it last reported" in await site.page("/clusters/east")


async def test_jobs_are_filtered_and_paged(site):
    await site.server.apply(Fleet(queues=(QueueSpec("lab"), QueueSpec("vision", "lab"))))
    agent = await site.attach("east")
    await site.admin.submit(job("bad"))
    attempt = (await agent.told("run")).attempt
    await agent.report(attempt, gone=True, outcome=Outcome.FAILED, reason=Reason.POD_FAILED, message="exit 3")
    await site.admin.reaches("bad", "FAILED")
    ada = await site.token("ada", queues=["vision"])
    [own] = await ada.submit(job("own", queue="vision", labels={"team": "a=b&c"}))
    await site.admin.submit(job("sweep", cpus=9, copies=110))

    for query, names in {
        "state=failed": ["bad"],
        "state=running&cluster=east": ["own"],
        "queue=lab": ["own"],
        "user=ada": ["own"],
        "label=team%3Da%3Db%26c": ["own"],
        f"name={own.id}": ["own"],
        "name=EEP-109": ["sweep-109"],
        "name=%25": [],
    }.items():
        assert listed(await site.page(f"/jobs?{query}")) == names, query
    assert "PodFailed exit 3" in text_of(await site.page("/jobs/bad"))

    seen, path = [], "/jobs?state=pending"
    while path:
        page = await site.page(path)
        seen, path = [*seen, listed(page)], next_page(page)
        assert "NeverFits" in page
    assert [len(names) for names in seen] == [50, 50, 10]
    assert [name for names in seen for name in names] == [f"sweep-{n}" for n in reversed(range(110))]


async def test_counts_by_state_cover_every_live_job_and_say_when_finished_ones_are_left_out(
    site, monkeypatch
):
    jobs = await site.admin.submit(job("sweep", cpus=9, copies=6))
    await site.admin.CancelJobs(selection={"jobs": [jobs[0].id, jobs[5].id]})
    assert "All 6 Pending 4 Running 0 Succeeded 0 Failed 0 Cancelled 2 " in text_of(await site.page("/jobs"))
    monkeypatch.setattr("dispatcher.store.queries.dashboard.ROWS_SEARCHED", 2)
    shown = text_of(await site.page("/jobs?state=failed"))
    assert "All 5+ Pending 4 Running 0 Succeeded 0+ Failed 0+ Cancelled 1+ " in shown


async def test_a_drain_without_a_deadline_outlasts_a_restart(site):
    await site.attach("east")
    await site.admin.DrainCluster(name="east")
    await site.restart()
    assert "Disconnected Drained" in text_of(await site.page("/"))


async def test_a_queue_s_token_sees_only_the_id_and_queue_of_the_job_that_evicted_its_own(site):
    await site.server.apply(
        Fleet(queues=(QueueSpec("vision"), QueueSpec("speech", guarantee=Resources({"cpu": 2000}))))
    )
    agent = await site.attach("east")
    ada, bob = await site.token("ada", queues=["vision"]), await site.token("secret-user", queues=["speech"])
    [victim] = await ada.submit(job("victim", cpus=2, queue="vision"))
    await agent.report((await agent.told("run")).attempt, running=True)
    [claimant] = await bob.submit(job("secret-name", cpus=2, queue="speech", labels={"secret-key": "x"}))
    await agent.report((await agent.told("stop")).attempt, gone=True)
    await site.admin.reaches(claimant.id, "STARTING")

    assert "its room went to job secret-name of queue speech" in text_of(await site.page("/jobs/victim"))
    assert "victim of vision was evicted, by the rule guarantee" in text_of(
        await site.page("/jobs/secret-name")
    )
    assert f"its room went to job {claimant.id} of queue speech" in text_of(
        await site.page("/jobs/victim", ada)
    )
    assert f"{victim.id} of vision gave up room" in text_of(await site.page("/jobs/secret-name", bob))
    assert listed(await site.page("/jobs", ada)) == ["victim"]
    for path in ("/", "/queues", "/jobs", "/jobs/victim", "/audit", "/audit?kind=admit", "/audit?job=victim"):
        assert "secret-" not in await site.page(path, ada), path
    for path in (f"/jobs/{claimant.id}", f"/jobs/{claimant.id}/logs", f"/audit?job={claimant.id}"):
        assert "secret-" not in await site.page(path, ada, 404)
    for path in ("/jobs?queue=speech", "/audit?queue=speech"):
        await site.page(path, ada, 403)
    assert 'queue="speech"' not in await site.page("/metrics", ada)
    assert 'queue="speech"' in await site.page("/metrics")


async def test_bad_addresses_and_parameters_get_a_plain_page(site):
    await site.attach("east")
    await site.admin.submit(job("twin", cpus=9), job("twin", cpus=9), job("one", cpus=9))
    for path, status, text in [
        ("/nowhere", 404, "no page at this address"),
        ("/clusters/west", 404, "No cluster is named 'west'"),
        ("/jobs/%3Cb%3E", 404, "No job has the id or name '<b>'"),
        ("/jobs/twin", 409, "Several live jobs are named"),
        ("/jobs/a%00", 400, "Job:"),
        ("/jobs/one?attempt=2", 404, "no attempt 2"),
        ("/jobs/one/logs?attempt=x", 400, "Attempt: 'x' is not a whole number"),
        ("/?page=0", 400, "Page: '0' is not a whole number"),
        ("/?resource=tea", 200, "has none"),
        ("/queues?resource=tea", 200, "default"),
        ("/jobs/one/logs/download?pod=x", 404, "has no pod 'x'"),
        ("/audit?cluster=west", 200, "No cluster is named 'west'"),
        ("/queues?span=1y", 400, "give one of: 15m"),
        ("/jobs?state=asleep", 400, "State: 'asleep'"),
        ("/jobs?label=x", 400, "KEY=VALUE"),
        ("/jobs?queue=a%20b", 400, "not a valid name"),
        ("/jobs?user=%00", 400, "User:"),
        (f"/jobs?before={10**19}", 400, "Before:"),
        (f"/jobs?name={'x' * 5000}", 400, "Name:"),
        ("/audit?since=soon", 400, "Since: 'soon' is not a date"),
        ("/audit?since=1h&until=2h", 400, "swap them"),
        ("/audit?kind=x", 400, "Kind:"),
        ("/?page=99", 200, "east"),
        ("/jobs?other=%FF%ED%A0%80", 200, "twin"),
        (f"/audit?before={10**17}", 200, "connect"),
    ]:
        shown = text_of(await site.page(path, status=status))
        assert text in shown and not re.search("dispatcher (jobs|queues|clusters)| --", shown), path


async def test_pages_show_flavors_to_everyone_and_a_queues_people_only_to_its_tokens(site):
    queues = QueueSpec("lab", share_by=ShareBy.USER), QueueSpec("ads")
    await site.server.apply(Fleet(queues=queues, flavors=(Flavor("fast", clusters=("east",)),)))
    agent = await site.attach("east", cpus=4)
    ada, bob = await site.token("adaline", queues=["lab"]), await site.token("bob", queues=["ads"])
    await ada.submit(job("hers", cpus=3, queue="lab", preemptible=False))
    await agent.told("run")
    await bob.submit(job("his", cpus=2, queue="ads"))

    assert "fast 1 3 of 4 east" in text_of(await site.page("/", bob))
    assert "node fast 3 of 4" in text_of(await site.page("/clusters/east", bob))
    assert "Attempt 1 east fast" in text_of(await site.page("/jobs/hers", ada))
    assert "queue lab is over its share by cpu 1 on flavor fast" in text_of(await site.page("/jobs/his", bob))
    hers, his = [text_of(await site.page("/queues", api)) for api in (ada, bob)]
    assert "user adaline 1 0 3 2 3 over their share by cpu 1" in hers
    assert "flavor fast 3 2 3 over its share by cpu 1" in his
    for path in ("/queues", "/jobs/his", "/audit", "/metrics"):
        assert "adaline" not in await site.page(path, bob)
