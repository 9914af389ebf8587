"""Restarts, outages and things that vanish."""

import asyncio
import json

import pytest

from agent.kubernetes.api import labels
from dispatcher.api.agents import Position
from dispatcher.model.errors import Conflict
from dispatcher.model.states import Outcome, Reason
from tests.support.kubernetes_agent import KubernetesCluster, batch, job_file, until
from tests.support.manifests import manifest


def uids(job):
    return sorted(pod["metadata"]["uid"] for pod in job.pods())


def record_of(job):
    return next(
        (r for r in job.cluster.records() if r["metadata"]["name"] == f"dispatcher.{job.attempt}"), None
    )


async def test_a_restarted_agent_takes_up_its_attempts(cluster):
    jobs = [
        await cluster.start(each) for each in (job_file(2), job_file(), batch("done"), job_file(), job_file())
    ]
    kept, deleted, finished, settled, stopped = jobs
    for job in jobs:
        await job.running()
    settled.finish(code=4)
    result, _ = await settled.gone(), await stopped.stop()
    await cluster.backend.save_position(Position("database", 2, 30))
    records_id, before = cluster.agent_record.records_id, uids(kept)

    await cluster.close()
    cluster.api.delete(deleted.pod(0), grace=0)
    finished.finish()
    await until(lambda: finished.objects("Job")[0]["status"].get("completionTime"))
    await cluster.open()

    assert (cluster.agent_record.records_id, cluster.agent_record.seen) == (
        records_id,
        Position("database", 2, 30),
    )
    assert cluster.view.reports.keys() == {job.attempt for job in jobs}
    assert kept.report.running and not cluster.view.nodes["node-1"].used
    assert (await finished.gone()).outcome is Outcome.SUCCEEDED  # with no word from the dispatcher
    for job in jobs:
        await job.run()
    assert (await deleted.gone()).reason is Reason.LOST
    assert await settled.gone() == result
    assert (await stopped.gone()).outcome is None
    assert uids(kept) == before and len(cluster.requests("create", "pods")) == 5


async def test_what_was_created_and_not_launched_resumes(cluster):
    """As if the agent had died between creating the objects and recording their UIDs."""
    body = batch() | {"metadata": {"generateName": "work-"}}
    cluster.create(
        quota := manifest("v1", "ResourceQuota", {"hard": {"pods": "0"}}, namespace=cluster.namespace)
    )
    await until(lambda: cluster.get("ResourceQuota", "work").get("status"))
    job = await cluster.start(body, manifest("v1", "ConfigMap"))
    await job.stuck("exceeded quota")
    await cluster.close()
    content = json.loads((record := record_of(job))["data"]["attempt.json"])
    content["objects"] = [each | {"uid": ""} for each in content["objects"]]
    cluster.api.patch(record, {"data": {"attempt.json": json.dumps(content)}})
    cluster.api.delete(quota)

    await cluster.open()
    await job.run()
    await job.running()
    assert len(cluster.api.list("Job", cluster.namespace)) == 1
    await job.stop()
    assert job.objects("ConfigMap") == job.objects("Job") == []


async def test_two_agents_at_once_run_an_attempt_once(cluster):
    twin = await KubernetesCluster(cluster.plane, cluster.namespace, cluster.kubeconfig).open()
    try:
        job = cluster.job(job_file(3))
        await asyncio.gather(job.run(), twin.backend.run(job.assignment))
        await job.placed()
        job.finish()
        assert (await job.gone()).outcome is Outcome.SUCCEEDED
        await until(lambda: twin.view.reports[job.attempt].gone)
        assert twin.view.reports[job.attempt].outcome is Outcome.SUCCEEDED
        assert len(cluster.requests("patch", "pods")) >= 3 and len(cluster.requests("create", "pods")) == 3
    finally:
        await twin.close()


async def test_a_vanished_node_disrupts_its_attempts(cluster):
    left, collected = await cluster.start(job_file(2)), await cluster.start(batch(), nodes=("node-2",))
    await left.running()
    await collected.running()
    cluster.kubelet.remove_node("node-1", leave_pods=True)
    await cluster.close()
    cluster.kubelet.remove_node("node-2")
    await cluster.open()
    await collected.run()
    for job, node in ((left, "node-1"), (collected, "node-2")):
        report = await job.gone()
        assert (report.outcome, report.reason) == (Outcome.FAILED, Reason.DISRUPTED)
        assert f"node {node} has vanished" in report.message


async def test_an_object_that_was_replaced_is_lost_and_its_successor_is_left_alone(cluster):
    job = await cluster.start(batch())
    await job.running()
    await cluster.close()
    cluster.api.delete(cluster.get("Job", "work"))
    theirs = cluster.create(batch(suspend=True))
    await cluster.open()
    report = await job.gone()
    assert (report.reason, report.message) == (Reason.LOST, "Job work was deleted")
    assert cluster.get("Job", "work")["metadata"]["uid"] == theirs["metadata"]["uid"]


async def test_a_stop_is_answered_without_a_record(cluster):
    assert (await cluster.job(batch()).stop()).outcome is None
    job = await cluster.start(batch(), manifest("v1", "ConfigMap"))
    await job.running()
    await cluster.close()
    cluster.api.delete(record_of(job))
    await cluster.open()
    assert job.attempt not in cluster.view.reports and cluster.used_cpus("node-0") == 1
    await job.stop()
    assert job.objects("Job") == job.objects("ConfigMap") == []


async def test_records_that_are_deleted_under_the_agent_are_written_again(cluster):
    job = await cluster.start(batch())
    await job.running()
    for record in cluster.records():
        cluster.api.delete(record)
    await cluster.backend.save_position(Position("database", 1, 1))
    await until(lambda: len(cluster.records()) == 2)
    await cluster.close()
    await cluster.open()
    await job.run()
    job.finish()
    assert (await job.gone()).outcome is Outcome.SUCCEEDED


async def test_a_deleted_namespace_loses_its_attempts_although_the_agents_rights_go_with_it(cluster):
    job = await cluster.start(batch(), manifest("v1", "ConfigMap"))
    await job.running()
    await cluster.close()
    namespace = cluster.api.get("Namespace", cluster.namespace)
    cluster.api.delete(namespace)
    for kind in ("RoleBinding", "Job"):  # as its controller would, some seconds later
        for each in cluster.api.list(kind, cluster.namespace):
            cluster.api.delete(each)
    await until(lambda: not job.pods())
    await cluster.open()
    assert (await job.gone()).reason is Reason.LOST


async def test_records_that_cannot_be_read_stop_the_agent(cluster):
    await cluster.close()
    record = manifest("v1", "ConfigMap", name="dispatcher.a", labels={labels.RECORDS: "east"})
    created = cluster.api.create(record, cluster.home)
    for text, cause in (
        ('{"format": 2}', "written by a newer agent"),
        ("{", "not a record that can be read"),
    ):
        cluster.api.patch(created, {"data": {"attempt.json": text}})
        with pytest.raises(Conflict, match=cause):
            await cluster.open()
        await cluster.close()
