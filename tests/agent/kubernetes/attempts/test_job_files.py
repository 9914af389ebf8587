"""Jobs that come as job files, and so have no controller."""

import asyncio

from dispatcher.model.states import Outcome, Reason
from tests.support.kubernetes_agent import job_file
from tests.support.manifests import template


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}


async def test_pods_know_themselves_and_their_peers(cluster):
    pods = {
        "requests": {"cpu": 1, "nvidia.com/gpu": 1},
        "command": ["train", "$(RANK)"],
        "env": {"MASTER_PORT": "1234", "DISPATCHER_POD": "mine", "PRICE": "$(RANK)"},
        "nodeSelector": {"rack": "a"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
    }
    job = await cluster.start(job_file(2, pods, name="7 Trains", grace=7))
    await job.running()
    assert job.placement() == job.planned()

    (service,), first, second = job.objects("Service"), job.pod(0), job.pod(1)
    assert service["spec"]["clusterIP"] == "None" and service["spec"]["publishNotReadyAddresses"]
    assert service["spec"]["selector"].items() <= first["metadata"]["labels"].items()
    assert first["spec"]["subdomain"] == service["metadata"]["name"]
    master = f"{first['spec']['hostname']}.{service['metadata']['name']}.{cluster.namespace}.svc"
    assert variables(second) == {
        "DISPATCHER_JOB_ID": "j-1",
        "DISPATCHER_ATTEMPT": "1",
        "DISPATCHER_COPY": "0",
        "DISPATCHER_SET": "worker",
        "DISPATCHER_POD": "1",
        "DISPATCHER_NODE": second["spec"]["nodeName"],
        "RANK": "1",
        "WORLD_SIZE": "2",
        "MASTER_ADDR": master,
        "MASTER_PORT": "1234",
        "PET_NODE_RANK": "1",
        "PET_NNODES": "2",
        "LOCAL_RANK": "0",
        "PET_NPROC_PER_NODE": "1",
        "PET_MASTER_ADDR": master,
        "PET_MASTER_PORT": "29500",
        "PRICE": "$$(RANK)",  # which the kubelet reads as $(RANK)
    }
    spec = second["spec"]
    assert spec["hostname"] != first["spec"]["hostname"]
    assert spec["containers"][0]["command"] == ["train", "$(RANK)"]
    assert spec["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    assert (spec["nodeSelector"], spec["terminationGracePeriodSeconds"]) == ({"rack": "a"}, 7)
    assert {"key": "spot", "operator": "Exists"} in spec["tolerations"]
    assert (
        job.report.pods[1].log == f"kubectl logs --namespace {cluster.namespace} {second['metadata']['name']}"
    )

    job.finish(0)
    await job.until(lambda: job.report.pods[0].exit_code == 0)
    assert job.report.running and job.report.outcome is None
    job.finish(1)
    report = await job.gone()
    assert report.outcome is Outcome.SUCCEEDED and [pod.exit_code for pod in report.pods] == [0, 0]
    assert job.objects("Service") == [] and report.pods[1].log == "deleted with its pod"


async def test_a_template_is_honoured_and_each_term_of_its_affinity_is_pinned(cluster):
    terms = [
        {"matchExpressions": [{"key": key, "operator": "Exists"}]}
        for key in ("rack", "kubernetes.io/hostname")
    ]
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    }
    own = template(
        2, {"labels": {"team": "x"}}, affinity=affinity, volumes=[{"name": "scratch", "emptyDir": {}}]
    )
    cluster.other_pod("makes-it-the-worst-choice", "node-2", 5)
    job = await cluster.start(
        {"name": "one", "podSets": [{"name": "Main_Set", "template": own}]}, nodes=("node-2",)
    )
    await job.running()
    pod = job.pod(0)
    assert (pod["spec"]["nodeName"], pod["metadata"]["labels"]["team"]) == ("node-2", "x")
    assert pod["spec"]["volumes"][0]["name"] == "scratch"
    assert variables(pod)["MASTER_ADDR"] == "127.0.0.1" and job.objects("Service") == []


async def test_the_first_failure_ends_the_gang_and_says_why(cluster):
    async def ending(mishap):
        job = await cluster.start(job_file(2))
        await job.running()
        name = job.pod(1)["metadata"]["name"]
        mishap(job)
        report = await job.gone()
        assert report.outcome is Outcome.FAILED and report.pods[0].exit_code is None
        return report.reason, report.pods[1].exit_code, report.message.replace(name, "P")

    def delete(job):
        cluster.kubelet.tell(job.pod(1), exit_code=0, run_for=600)  # it exits with 0 when it is signalled
        cluster.api.delete(job.pod(1))

    assert await asyncio.gather(
        ending(lambda job: job.finish(1, code=3)),
        ending(lambda job: job.finish(1, code=137, reason="OOMKilled")),
        ending(delete),
    ) == [
        (Reason.POD_FAILED, 3, "pod P: it exited with code 3"),
        (Reason.OUT_OF_MEMORY, 137, "pod P: it ran out of memory"),
        (Reason.LOST, None, "pod P was deleted"),
    ]


async def test_it_grows_and_shrinks(cluster):
    job = await cluster.start(job_file(3, {"min": 1}), granted={"worker": 1})
    await job.running()
    await job.grow("node-2")
    await job.placed()
    assert variables(job.pod(1))["WORLD_SIZE"] == "2"

    before = job.assignment
    await job.shrink(1)
    await job.until(lambda: job.report.pods[1].gone)
    await cluster.backend.run(before)  # This assignment is out of date.
    job.finish(0)
    assert (await job.gone()).outcome is Outcome.SUCCEEDED
    assert len(cluster.requests("create", "pods")) == 2


async def test_pods_that_the_dispatcher_no_longer_lists_are_forgotten(cluster):
    job = await cluster.start(job_file(2, {"min": 1}), granted={"worker": 1})
    await job.running()
    [first] = job.assignment.pods
    for serial in range(1, 5):
        await job.run([first, first._replace(serial=serial, index=1, rank=1)])
        await job.placed()
        await job.shrink(serial)
        await job.until(
            lambda serial=serial: job.report.pods[-1].serial == serial and job.report.pods[-1].gone
        )
    assert [pod.serial for pod in job.report.pods] == [0, 2, 3, 4]
    job.finish(0)
    assert (await job.gone()).outcome is Outcome.SUCCEEDED


async def test_a_gang_that_has_just_finished_is_not_grown(cluster):
    job = await cluster.start(job_file(2, {"min": 1}), granted={"worker": 1})
    await job.running()
    await cluster.close()
    job.finish()
    await job.until(lambda: job.pods("Succeeded"))
    await cluster.open()
    await job.grow("node-1")
    assert (await job.gone()).outcome is Outcome.SUCCEEDED
    assert len(cluster.requests("create", "pods")) == 1
