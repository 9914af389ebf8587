import json
from dataclasses import replace

from dispatcher.api.specs import spec_from_proto, spec_to_proto
from dispatcher.formats.manifests.plan import native_template, plan
from dispatcher.formats.pods import pod_request
from dispatcher.model.resources import Resources
from dispatcher.model.specs import JobSpec, PodSet
from tests.support.manifests import batch_job, ray_job, spec_of, template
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


def _native(pod):
    return JobSpec("work", (PodSet("main", template=json.dumps(pod)),))


def _with_resources(resources):
    return {"spec": {"containers": [{"name": "main", "image": "example/work:1", "resources": resources}]}}


async def test_manifests_and_templates_are_booked_and_created_with_the_defaults(service):
    defaults = {"cpu": 500, "memory": 64, "nvidia.com/gpu": 1}
    await service.admin.ApplyFleet(fleet={"queues": [{"name": "default", "default_requests": defaults}]})
    cases = [
        (template(cpu=2), {"cpu": 2000, "memory": 64}, {}),
        (_with_resources(None), {"cpu": 500, "memory": 64}, {}),
        (_with_resources({"limits": {"cpu": 0, "memory": 9}}), {"cpu": 500, "memory": 9}, {"cpu": 500}),
    ]
    for number, (pod, booked, left_out) in enumerate(cases):
        for spec in (_native(pod), spec_of(batch_job(pod))):
            name = f"work-{number}-{len(spec.manifests)}"
            await service.admin.submit(spec_to_proto(replace(spec, name=name)))
            stored = spec_from_proto((await service.admin.GetJob(job=name)).spec)
            [pods] = stored.pod_sets
            made = plan(stored).objects[0].templates[pods.name] if spec.manifests else native_template(pods)
            assert (pods.requests, pod_request(made["spec"]) + left_out) == (booked, booked)


def test_what_an_operator_adds_to_a_pod_is_not_taken_for_a_default():
    spec = spec_of(ray_job(submissionMode="SidecarMode"))
    assert "memory" in spec.pod_sets[0].requests
    assert pod_request(plan(spec).objects[0].templates["head"]["spec"]) == {"cpu": 1000}


async def test_a_default_that_no_pod_may_ask_for_is_refused(service):
    with refused("INVALID_ARGUMENT", "defaultRequests.pods"):
        await service.admin.ApplyFleet(fleet={"queues": [{"name": "lab", "default_requests": {"pods": 2}}]})
