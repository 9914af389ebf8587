"""Nodes, other owners' use, and offers."""

import asyncio

from agent.kubernetes.api.client import connect
from agent.kubernetes.api.informer import Informer
from agent.kubernetes.api.resources import Resource
from dispatcher.formats.manifests import needs
from dispatcher.model.nodes import Effect, Taint
from dispatcher.model.resources import CPU, GPU, MAX_AMOUNT, PODS
from tests.support.kubernetes_agent import job_file, until
from tests.support.manifests import manifest


async def test_nodes_are_followed(site):
    node = site.view.nodes["node-0"]
    assert (node.allocatable[CPU], node.allocatable[GPU], node.labels["rack"]) == (8000, 2, "a")
    assert node.usable and not node.used
    site.view.take_everything()

    spot = {"key": "spot", "value": "yes", "effect": "NoSchedule"}
    site.kubelet.add_node("huge", {"ephemeral-storage": "8Pi"}, taints=[spot])
    site.kubelet.set_ready("node-0", True)  # a heartbeat
    site.kubelet.set_ready("node-1", False)
    site.api.patch(site.api.get("Node", "node-2"), {"spec": {"unschedulable": True}})
    await until(lambda: site.usable("huge") and not site.usable("node-1") and not site.usable("node-2"))
    assert [node.name for node in site.view.take_changes().nodes] == ["huge", "node-1", "node-2"]
    assert site.view.nodes["huge"].allocatable["ephemeral-storage"] == MAX_AMOUNT
    assert site.view.nodes["huge"].taints == (Taint("spot", "yes", Effect.NO_SCHEDULE),)

    site.kubelet.remove_node("huge")
    await until(lambda: "huge" not in site.view.nodes)
    assert site.view.take_changes().removed_nodes == ("huge",)


async def test_only_other_owners_and_unbooked_pods_count_as_use(site):
    other = site.other_pod("other", "node-0", "1500m")
    job = await site.start(job_file())
    await job.running()
    assert site.view.nodes["node-0"].used == {CPU: 1500, PODS: 1}

    site.backend.set_unbooked({job.attempt})
    assert site.view.nodes["node-0"].used == {CPU: 2500, PODS: 2}
    site.backend.set_unbooked(set())
    assert site.used_cpus("node-0") == 1.5

    site.kubelet.tell(other, exit_code=0)
    await until(lambda: not site.view.nodes["node-0"].used)


async def test_offers_are_kept_current(site):
    site.plane.install_crds("example.com/v1/Gadget")
    namespace, elsewhere = site.namespace, site.plane.new_namespace()
    gadgets = needs.served_kind("example.com/v1", "Gadget")
    assert {needs.served_kind("batch/v1", "Job"), needs.existing_namespace(namespace)} <= site.view.offers

    secret = site.create(manifest("v1", "Secret") | {"stringData": {"key": "value"}})
    site.create(manifest("v1", "ConfigMap"))
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    site.create(manifest("v1", "PersistentVolumeClaim", claim))
    names = [
        needs.existing_object(k, namespace, "work") for k in ("Secret", "ConfigMap", "PersistentVolumeClaim")
    ]
    await until(lambda: site.view.offers.issuperset([gadgets, *names]))
    assert needs.existing_namespace(elsewhere) not in site.view.offers

    site.api.delete(secret)
    site.plane.remove_crd("example.com/v1/Gadget")
    await until(lambda: site.view.offers.isdisjoint({names[0], gadgets}))


async def test_an_expired_watch_lists_again(site):
    """The first watch is asked for a version that the server no longer has."""
    client = await connect(site.plane.kubeconfig)
    widgets = Resource("example.com/v1", "Widget", "widgets")
    first, _ = (site.create(manifest("example.com/v1", "Widget", name=name)) for name in ("first", "kept"))
    watch, versions, changes = client.watch, [], []

    def late_watch(path, accept, query, version):
        versions.append(version)
        if len(versions) == 1:
            site.api.delete(first)
            site.create(manifest("example.com/v1", "Widget", name="second"))
        return watch(path, accept, query, "1" if len(versions) == 1 else version)

    client.watch = late_watch
    informer = Informer(
        widgets,
        lambda w: w["metadata"]["name"],
        lambda *change: changes.append(change),
        namespace=site.namespace,
    )
    task = asyncio.create_task(informer.run(client, lambda: changes.append(informer.current)))
    try:
        await until(lambda: len(versions) == 2)
    finally:
        task.cancel()
        await client.close()
    assert changes == [(None, "first"), (None, "kept"), True, (None, "second"), ("first", None)]
