"""What the dispatcher itself checks and promises when an agent adopts a workload."""

import asyncio
import json

import pytest

from dispatcher.api.adoption import ORIGINS
from dispatcher.formats.manifests.adopted import origin_of
from tests.support.manifests import batch_job, wrapper_v2
from tests.support.service import job, refused

QUEUES = [
    {"name": "vision", "adopt": True, "namespaces": {"names": ["ml", "web"]}, "aliases": ["ml/local"]},
    {"name": "closed", "namespaces": {"names": ["ml"]}},
    {"name": "hidden", "adopt": True, "namespaces": {"names": ["ml"]}},
    {"name": "hiding", "namespaces": {"names": ["ml"]}, "aliases": ["ml/hidden"]},
]


def request(queue="vision", namespace="ml", body=None, cluster="east", **metadata):
    body = body or batch_job()
    labels = {"kueue.x-k8s.io/queue-name": queue}
    body["metadata"] |= {"namespace": namespace, "uid": "u-1", "labels": labels, **metadata}
    return {"origin": ORIGINS.to_proto(origin_of(cluster, body)), "manifest": json.dumps(body)}


@pytest.fixture
async def agent(service):
    await service.admin.ApplyFleet(fleet={"queues": QUEUES})
    return await service.token("east", cluster="east")


async def test_a_namespace_reaches_only_the_queues_that_adopt_from_it(service, agent):
    answer = await agent.WatchAdoptingQueues(cluster="east").read()
    assert answer.queues == dict.fromkeys(("ml/vision", "web/vision", "ml/local"), "vision")
    for queue, namespace in (("closed", "ml"), ("hidden", "ml"), ("vision", "other"), ("local", "web")):
        with refused("PERMISSION_DENIED", "adopt: true"):
            await agent.Adopt(**request(queue, namespace))
    with refused("PERMISSION_DENIED", "not 'west'"):
        await agent.Adopt(**request(cluster="west"))
    with refused("INVALID_ARGUMENT", "where it was created"):
        await agent.Adopt(**request(body=wrapper_v2(batch_job(metadata={"namespace": "web"}))))
    adopted = await agent.Adopt(**request(annotations={"multicluster-dispatcher/queue": "closed"}))
    assert [(each.id, each.queue) for each in (await service.admin.ListJobs()).jobs] == [
        (adopted.job, "vision")
    ]


async def test_an_object_gets_one_job_whatever_is_repeated(service, agent):
    with refused("NOT_FOUND"):
        await agent.Adopt(origin=request()["origin"])
    answers = await asyncio.gather(*(agent.Adopt(**request()) for _ in range(3)))
    await service.admin.ApplyFleet(fleet={"queues": [{"name": "vision"}]})
    await service.restart()
    answers.append(await agent.Adopt(**request("edited")))
    [only] = (await service.admin.ListJobs()).jobs
    assert {each.job for each in answers} == {only.id}

    watch = agent.WatchAdoptedJobs(cluster="east")
    assert not (await watch.read()).caught_up
    answer = await watch.read()
    assert answer.caught_up and [each.origin for each in answer.jobs] == [request()["origin"]]
    assert (await service.admin.WatchAdoptedJobs(cluster="west").read()).caught_up


async def test_a_namespace_is_not_the_token_of_its_name(service, agent):
    adopted, namesake = (await agent.Adopt(**request())).job, await service.token("ml", queues=["vision"])
    [result] = (await namesake.CancelJobs(selection={"jobs": [adopted]})).results
    assert "only they or an admin" in result.refusal.message
    assert not (await namesake.ListJobs(mine=True)).jobs

    spec = job("own", queue="vision")
    spec.origin.CopyFrom(request()["origin"])
    await namesake.submit(spec)
    assert not (await namesake.GetJob(job="own")).spec.HasField("origin")

    await agent.CancelAdoptedJob(origin=request()["origin"])
    [result] = (await service.admin.RerunJobs(selection={"jobs": [adopted]})).results
    assert "adopted from Job ml/work" in result.refusal.message
