"""Restarts, outages and things that vanish."""

import asyncio
import json

import pytest

from agent.kubernetes.api import labels
from dispatcher.api.agents import Position
from dispatcher.model.errors import Conflict
from dispatcher.model.states import Outcome, Reason
from tests.support.kubernetes_agent import Site, batch, job_file, until
from tests.support.manifests import manifest


def uids(job):
    return sorted(pod["metadata"]["uid"] for pod in job.pods())


def record_of(job):
    return next((r for r in job.site.records() if r["metadata"]["name"] == f"dispatcher.{job.attempt}"), None)


async def test_a_restarted_agent_takes_up_its_attempts(site):
    jobs = [
        await site.start(each) for each in (job_file(2), job_file(), batch("done"), job_file(), job_file())
    ]
    kept, deleted, finished, settled, stopped = jobs
    for job in jobs:
        await job.running()
    settled.finish(code=4)
    result, _ = await settled.gone(), await stopped.stop()
    await site.backend.remember(Position("database", 2, 30))
    records_id, before = site.memory.records_id, uids(kept)

    await site.close()
    site.api.delete(deleted.pod(0), grace=0)
    finished.finish()
    await until(lambda: finished.objects("Job")[0]["status"].get("completionTime"))
    await site.open()

    assert (site.memory.records_id, site.memory.seen) == (records_id, Position("database", 2, 30))
    assert site.view.reports.keys() == {job.attempt for job in jobs}
    assert kept.report.running and not site.view.nodes["node-1"].used
    assert (await finished.gone()).outcome is Outcome.SUCCEEDED  # with no word from the dispatcher
    for job in jobs:
        await job.run()
    assert (await deleted.gone()).reason is Reason.LOST
    assert await settled.gone() == result
    assert (await stopped.gone()).outcome is None
    assert uids(kept) == before and len(site.requests("create", "pods")) == 5


async def test_what_was_created_and_not_launched_resumes(site):
    """As if the agent had died between creating the objects and recording their UIDs."""
    body = batch() | {"metadata": {"generateName": "work-"}}
    site.create(quota := manifest("v1", "ResourceQuota", {"hard": {"pods": "0"}}, namespace=site.namespace))
    await until(lambda: site.get("ResourceQuota", "work").get("status"))
    job = await site.start(body, manifest("v1", "ConfigMap"))
    await job.stuck("exceeded quota")
    await site.close()
    facts = json.loads((record := record_of(job))["data"]["attempt.json"])
    facts["objects"] = [each | {"uid": ""} for each in facts["objects"]]
    site.api.patch(record, {"data": {"attempt.json": json.dumps(facts)}})
    site.api.delete(quota)

    await site.open()
    await job.run()
    await job.running()
    assert len(site.api.list("Job", site.namespace)) == 1
    await job.stop()
    assert job.objects("ConfigMap") == job.objects("Job") == []


async def test_two_agents_at_once_run_an_attempt_once(site):
    twin = await Site(site.plane, site.namespace, site.kubeconfig).open()
    try:
        job = site.job(job_file(3))
        await asyncio.gather(job.run(), twin.backend.run(job.assignment))
        await job.placed()
        job.finish()
        assert (await job.gone()).outcome is Outcome.SUCCEEDED
        await until(lambda: twin.view.reports[job.attempt].gone)
        assert twin.view.reports[job.attempt].outcome is Outcome.SUCCEEDED
        assert len(site.requests("patch", "pods")) >= 3 and len(site.requests("create", "pods")) == 3
    finally:
        await twin.close()


async def test_a_vanished_node_loses_its_attempts(site):
    left, collected = await site.start(job_file(2)), await site.start(batch(), nodes=("node-2",))
    await left.running()
    await collected.running()
    site.kubelet.remove_node("node-1", leave_pods=True)
    await site.close()
    site.kubelet.remove_node("node-2")
    await site.open()
    await collected.run()
    for job, node in ((left, "node-1"), (collected, "node-2")):
        report = await job.gone()
        assert (report.outcome, report.reason) == (Outcome.FAILED, Reason.LOST)
        assert f"the node {node} has vanished" in report.message


async def test_an_object_that_was_replaced_is_lost_and_its_successor_is_left_alone(site):
    job = await site.start(batch())
    await job.running()
    await site.close()
    site.api.delete(site.get("Job", "work"))
    theirs = site.create(batch(suspend=True))
    await site.open()
    report = await job.gone()
    assert (report.reason, report.message) == (Reason.LOST, "Job work was deleted")
    assert site.get("Job", "work")["metadata"]["uid"] == theirs["metadata"]["uid"]


async def test_a_stop_is_answered_without_a_record(site):
    assert (await site.job(batch()).stop()).outcome is None
    job = await site.start(batch(), manifest("v1", "ConfigMap"))
    await job.running()
    await site.close()
    site.api.delete(record_of(job))
    await site.open()
    assert job.attempt not in site.view.reports and site.used_cpus("node-0") == 1
    await job.stop()
    assert job.objects("Job") == job.objects("ConfigMap") == []


async def test_a_deleted_namespace_loses_its_attempts_although_the_agents_rights_go_with_it(site):
    job = await site.start(batch(), manifest("v1", "ConfigMap"))
    await job.running()
    await site.close()
    namespace = site.api.get("Namespace", site.namespace)
    site.api.delete(namespace)
    for kind in ("RoleBinding", "Job"):  # as its controller would, some seconds later
        for each in site.api.list(kind, site.namespace):
            site.api.delete(each)
    await until(lambda: not job.pods())
    await site.open()
    assert (await job.gone()).reason is Reason.LOST


async def test_records_that_cannot_be_read_stop_the_agent(site):
    await site.close()
    record = manifest("v1", "ConfigMap", name="dispatcher.a", labels={labels.RECORDS: "east"})
    created = site.api.create(record, site.home)
    for text, cause in (
        ('{"format": 2}', "written by a newer agent"),
        ("{", "not a record that can be read"),
    ):
        site.api.patch(created, {"data": {"attempt.json": text}})
        with pytest.raises(Conflict, match=cause):
            await site.open()
        await site.close()
