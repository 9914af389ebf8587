"""What the cache reports: nodes, other owners' use, and offers."""

import asyncio

from agent.kubernetes.api.client import connect
from agent.kubernetes.api.informer import Informer
from agent.kubernetes.api.resources import ApiResource
from dispatcher.formats.manifests import needs
from dispatcher.model.nodes import Effect, Taint
from dispatcher.model.resources import CPU, GPU, MAX_AMOUNT, PODS
from tests.support.kubernetes_agent import job_file, until
from tests.support.manifests import manifest


async def test_nodes_are_followed(cluster):
    node = cluster.view.nodes["node-0"]
    assert (node.allocatable[CPU], node.allocatable[GPU], node.labels["rack"]) == (8000, 2, "a")
    assert node.usable and not node.used
    cluster.view.take_everything()

    spot = {"key": "spot", "value": "yes", "effect": "NoSchedule"}
    cluster.kubelet.add_node("huge", {"ephemeral-storage": "8Pi"}, taints=[spot])
    cluster.kubelet.set_ready("node-0", True)  # a heartbeat
    cluster.kubelet.set_ready("node-1", False)
    cluster.api.patch(cluster.api.get("Node", "node-2"), {"spec": {"unschedulable": True}})
    await until(
        lambda: cluster.usable("huge") and not cluster.usable("node-1") and not cluster.usable("node-2")
    )
    assert [node.name for node in cluster.view.take_changes().nodes] == ["huge", "node-1", "node-2"]
    assert cluster.view.nodes["huge"].allocatable["ephemeral-storage"] == MAX_AMOUNT
    assert cluster.view.nodes["huge"].taints == (Taint("spot", "yes", Effect.NO_SCHEDULE),)

    cluster.kubelet.remove_node("huge")
    await until(lambda: "huge" not in cluster.view.nodes)
    assert cluster.view.take_changes().removed_nodes == ("huge",)


async def test_only_other_owners_and_unbooked_pods_count_as_use(cluster):
    other = cluster.other_pod("other", "node-0", "1500m")
    job = await cluster.start(job_file())
    await job.running()
    assert cluster.view.nodes["node-0"].used == {CPU: 1500, PODS: 1}

    cluster.backend.set_unbooked({job.attempt})
    assert cluster.view.nodes["node-0"].used == {CPU: 2500, PODS: 2}
    cluster.backend.set_unbooked(set())
    assert cluster.used_cpus("node-0") == 1.5

    cluster.kubelet.tell(other, exit_code=0)
    await until(lambda: not cluster.view.nodes["node-0"].used)


async def test_offers_are_kept_current(cluster):
    cluster.plane.install_crds("example.com/v1/Gadget")
    namespace, elsewhere = cluster.namespace, cluster.plane.new_namespace()
    gadgets = needs.served_kind("example.com/v1", "Gadget")
    assert {needs.served_kind("batch/v1", "Job"), needs.existing_namespace(namespace)} <= cluster.view.offers

    secret = cluster.create(manifest("v1", "Secret") | {"stringData": {"key": "value"}})
    cluster.create(manifest("v1", "ConfigMap"))
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    cluster.create(manifest("v1", "PersistentVolumeClaim", claim))
    names = [
        needs.existing_object(k, namespace, "work") for k in ("Secret", "ConfigMap", "PersistentVolumeClaim")
    ]
    await until(lambda: cluster.view.offers.issuperset([gadgets, *names]))
    assert needs.existing_namespace(elsewhere) not in cluster.view.offers

    cluster.api.delete(secret)
    cluster.plane.remove_crd("example.com/v1/Gadget")
    await until(lambda: cluster.view.offers.isdisjoint({names[0], gadgets}))


async def test_an_expired_watch_lists_again(cluster):
    """The first watch is asked for a version that the server no longer has."""
    client = await connect(cluster.plane.kubeconfig)
    widgets = ApiResource("example.com/v1", "Widget", "widgets")
    first, _ = (cluster.create(manifest("example.com/v1", "Widget", name=name)) for name in ("first", "kept"))
    watch, versions, changes = client.watch, [], []

    def late_watch(path, accept, query, version):
        versions.append(version)
        if len(versions) == 1:
            cluster.api.delete(first)
            cluster.create(manifest("example.com/v1", "Widget", name="second"))
        return watch(path, accept, query, "1" if len(versions) == 1 else version)

    client.watch = late_watch
    informer = Informer(
        widgets,
        lambda w: w["metadata"]["name"],
        lambda *change: changes.append(change),
        namespace=cluster.namespace,
    )
    task = asyncio.create_task(informer.run(client, lambda: changes.append(informer.current)))
    try:
        await until(lambda: len(versions) == 2)
    finally:
        task.cancel()
        await client.close()
    assert changes == [(None, "first"), (None, "kept"), True, (None, "second"), ("first", None)]
