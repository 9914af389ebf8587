"""Every kind with plain templates: its pods are gated and pinned, its ending is read, and nothing is left."""

import asyncio
import copy

from agent.kubernetes.api import labels
from dispatcher.formats.manifests.kinds import KINDS
from dispatcher.model.states import Outcome, Reason
from tests.support import operators
from tests.support.kubernetes_agent import until
from tests.support.manifests import EXAMPLES, batch_job, manifest, template, wrapper_v2

ENDLESS = ("Deployment", "StatefulSet", "RayCluster")
PODLESS = {
    "ResourceClaim": {"apiVersion": "resource.k8s.io/v1", "spec": {}},
    "ResourceClaimTemplate": {"apiVersion": "resource.k8s.io/v1", "spec": {"spec": {}}},
    "Service": {"spec": {"clusterIP": "None"}},
    "ConfigMap": {"data": {"key": "value"}},
    "Secret": {"stringData": {"key": "value"}},
    "PersistentVolumeClaim": {
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    },
}


def example(kind, name):
    """Adds the fields that the API server requires of its built-in kinds."""
    body = copy.deepcopy(EXAMPLES[kind.group, kind.name])
    body["metadata"]["name"] = name
    spec = body["spec"]
    if kind.group == "apps":
        spec["template"]["metadata"] = {"labels": {"app": name}}
        spec["selector"] = {"matchLabels": {"app": name}}
    elif kind.group == "batch":
        spec["template"]["spec"]["restartPolicy"] = "Never"
        spec["backoffLimit"] = 0
    elif not kind.group:
        spec["restartPolicy"] = "Never"
    return body


async def polled(ask):
    """Waits in a thread, because polling for so many jobs on the event loop would starve the backend."""
    async with asyncio.timeout(90):
        while True:
            if answer := await asyncio.to_thread(ask):
                return answer
            await asyncio.sleep(0.5)


async def operate(job, owner):
    """Acts as the job's operator, and checks that no pod could run before the agent had seen it."""
    least = 0
    for stage in operators.stages(owner):
        assert not job.report.running
        least += len(stage)
        for child in await asyncio.to_thread(list, map(job.cluster.create, stage)):
            pod = child if child["kind"] == "Pod" else child["spec"]["template"]
            assert pod["spec"]["schedulingGates"] == [{"name": labels.GATE}]
        await polled(lambda least=least: len(job.pods("Running")) >= least)


async def live_through(cluster, kind, succeeds):
    body = example(kind, f"{kind.name.lower()}-{KINDS.index(kind)}-{'good' if succeeds else 'bad'}")
    full_kind = f"{body['apiVersion']}/{kind.name}"
    job = await cluster.start(body, nodes=("big-1", "big-0") if succeeds else ("big-0",))
    (owner,) = await polled(lambda: job.objects(full_kind))
    if full_kind in operators.CUSTOM_KINDS:
        await operate(job, owner)
    await job.running()
    assert job.placement() == job.planned()
    assert all(pod["spec"]["affinity"]["nodeAffinity"] for pod in job.pods())
    firsts = [container["env"][0] for pod in job.pods() for container in pod["spec"]["containers"]]
    assert {(each["name"], each["valueFrom"]["fieldRef"]["fieldPath"]) for each in firsts} == {
        ("DISPATCHER_NODE", "spec.nodeName")
    }

    if kind.name in ENDLESS:
        await cluster.backend.stop(job.attempt)
    elif full_kind in operators.CUSTOM_KINDS:
        cluster.api.set_status(owner, operators.final_status(owner, succeeds))
    else:
        job.finish(code=0 if succeeds else 3)
    report = await job.gone()
    assert job.objects(full_kind) == []
    assert succeeds or f"{kind.name} {body['metadata']['name']}" in report.message
    return report.outcome, report.reason


async def test_every_kind_is_pinned_and_its_ending_is_read(cluster):
    """The kinds run concurrently, since most of the time is spent waiting for controllers."""
    for name in ("big-0", "big-1"):
        cluster.kubelet.add_node(name, {"cpu": 200})
    await until(lambda: all(cluster.usable(name) for name in ("big-0", "big-1")))
    expected = {}
    for kind in (kind for kind in KINDS if kind.slots and not kind.rules):
        expected[kind.group, kind.name, True] = (None if kind.name in ENDLESS else Outcome.SUCCEEDED, None)
        if kind.name not in ENDLESS:
            expected[kind.group, kind.name, False] = (Outcome.FAILED, Reason.POD_FAILED)
    kinds = {(kind.group, kind.name): kind for kind in KINDS}

    endings = await asyncio.gather(*(live_through(cluster, kinds[key[:2]], key[2]) for key in expected))

    assert dict(zip(expected, endings, strict=True)) == expected
    assert (
        cluster.api.list("Job", cluster.namespace) == cluster.api.list("ReplicaSet", cluster.namespace) == []
    )
    assert cluster.plane.forbidden_requests() == []


async def test_kinds_without_pods_come_and_go_with_their_wrapper(cluster):
    kinds = [kind.name for kind in KINDS if not (kind.slots or kind.group)]
    pod = template(restartPolicy="Never", metadata={"annotations": {"stand-in/stuck": "terminating"}})
    job = await cluster.start(wrapper_v2(batch_job(pod), *(manifest("v1", k) | PODLESS[k] for k in kinds)))
    await job.running()
    assert all(job.objects(kind) for kind in kinds)

    await cluster.backend.stop(job.attempt)
    await job.until(lambda: "deletionTimestamp" in job.pods()[0]["metadata"])
    assert all(job.objects(kind) for kind in kinds) and not job.report.gone  # it may use them in its grace

    cluster.kubelet.tell(job.pods()[0], stuck=None, exit_code=0)
    assert (await job.gone()).outcome is None  # exit 0 after our signal is no success
    assert not any(job.objects(kind) for kind in (*kinds, "Job"))
    await cluster.backend.forget(job.attempt)
    assert [record["metadata"]["name"] for record in cluster.records()] == ["dispatcher-east"]
    assert cluster.plane.forbidden_requests() == []


async def test_a_kind_outside_the_table_is_found_by_discovery(cluster):
    widget = manifest("example.com/v1", "Widget", {"template": template()})
    job = await cluster.start(
        wrapper_v2({"template": widget, "podSets": [{"path": "template.spec.template"}]})
    )
    (owner,) = await job.until(lambda: job.objects("example.com/v1/Widget"))
    pod = owner["spec"]["template"]
    cluster.create({"apiVersion": "v1", "kind": "Pod", **pod, "metadata": pod["metadata"] | {"name": "made"}})
    await job.running()
    assert job.placement() == job.planned()
    cluster.api.set_status(owner, {"phase": "Succeeded"})
    assert (await job.gone()).outcome is Outcome.SUCCEEDED
