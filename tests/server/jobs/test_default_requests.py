from dispatcher.api.specs import spec_to_proto
from dispatcher.model.resources import Resources
from dispatcher.model.specs import JobSpec, PodSet
from tests.support.service import refused


async def test_the_nearest_queue_fills_in_what_a_pod_does_not_ask_for(service):
    queues = [
        {"name": "lab", "default_requests": {"cpu": 2000, "memory": 64}},
        {"name": "small", "parent": "lab", "default_requests": {"cpu": 500}},
    ]
    await service.admin.ApplyFleet(fleet={"queues": queues})
    sets = (
        PodSet("bare", command=("true",)),
        PodSet("own", requests=Resources({"cpu": 100}), command=("true",)),
    )
    ada = await service.token("ada", queues=["lab"])
    await ada.submit(spec_to_proto(JobSpec("train", sets, queue="small")))
    stored = (await ada.GetJob(job="train")).spec.pod_sets
    assert [dict(pods.requests) for pods in stored] == [
        {"cpu": 500, "memory": 64},
        {"cpu": 100, "memory": 64},
    ]
    await service.attach()  # Its node has no memory.
    assert "memory" in (await ada.GetJob(job="train")).job.message


async def test_a_default_that_no_pod_may_ask_for_is_refused(service):
    with refused("INVALID_ARGUMENT", "defaultRequests.pods"):
        await service.admin.ApplyFleet(fleet={"queues": [{"name": "lab", "default_requests": {"pods": 2}}]})
