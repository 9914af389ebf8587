"""Pools on a real control plane, whose scheduler binds the placeholders. The autoscaler is a stand-in."""

import asyncio

import pytest

from agent.kubernetes import placeholders as asking
from agent.kubernetes.api.client import connect
from agent.kubernetes.placeholder_pods import PlaceholderPods
from agent.view import ClusterView
from dispatcher.model.pools import NodeRequest
from dispatcher.model.resources import Resources
from tests.support.control_plane.api import eventually
from tests.support.control_plane.autoscaler import Autoscaler
from tests.support.kubernetes_fleet import bound_nodes, work

SIZE, LABELS = {"cpu": 4, "memory": "16Gi", "pods": 110}, {"pool": "batch"}
TAINT = {"key": "batch", "effect": "NoSchedule"}


@pytest.fixture
def scaler(fleet, east):
    set_pool(fleet)
    yield Autoscaler(east.plane, SIZE, LABELS, [TAINT])
    fleet.client.apply(fleet.write("pools.yaml", {"clusters": [{"name": "east"}]}))
    eventually(lambda: not placeholders(east), "the placeholders to go")


def set_pool(fleet, **fields):
    pool = {"name": "batch", "max": 4, "resources": {"cpu": 4}, "labels": LABELS, "taints": [TAINT], **fields}
    fleet.client.apply(
        fleet.write("pools.yaml", {"clusters": [{"name": "east", "cost": 0.5, "pools": [pool]}]})
    )


def batch(name, pods):
    return work(name, pods, cpu=3, tolerations=[{"key": "batch", "operator": "Exists"}])


def placeholders(cluster):
    return cluster.api.list("Pod", labels="multicluster-dispatcher/placeholder")


def wait_until_wanted(scaler, nodes):
    eventually(lambda: scaler.nodes_wanted() == nodes, f"the autoscaler to want {nodes} nodes")


def running(fleet, job):
    return eventually(lambda: (seen := fleet.client.get(job)).state == "Running" and seen, "the job to run")


def test_a_gang_gets_its_nodes_keeps_the_early_ones_and_outlasts_its_agent(fleet, east, scaler):
    job = fleet.submit(batch("gang", 3))
    wait_until_wanted(scaler, 3)
    assert (fleet.client.get(job).reason, east.pods()) == ("Provisioning", [])
    assert [(each.nodes, each.requested, each.jobs) for each in east.status().pools] == [(0, 3, 1)]
    assert fleet.client.why(job).estimate.cluster == "east"
    scaler.add_node()
    eventually(lambda: "2 nodes of pool batch" in fleet.client.get(job).message, "the first node to be taken")
    wait_until_wanted(scaler, 2)
    eventually(lambda: not scaler.removable(), "the first node to be kept")
    east.agent.kill()
    scaler.add_node()
    east.start_agent()
    eventually(lambda: "1 node of pool batch" in fleet.client.get(job).message, "the second node to be taken")
    eventually(lambda: len(placeholders(east)) == 3 and not scaler.removable(), "two markers and a request")
    wait_until_wanted(scaler, 1)
    scaler.add_node()
    assert len(running(fleet, job).attempts) == 1
    assert bound_nodes(east.pods()) == sorted(scaler.nodes)
    eventually(lambda: not placeholders(east), "the placeholders to go")


def test_a_request_takes_no_node_from_a_job_and_is_made_again_if_an_old_node_takes_it(fleet, east, scaler):
    first, second = fleet.submit(batch("first", 1)), fleet.submit(batch("second", 1))
    wait_until_wanted(scaler, 2)
    scaler.add_node()
    assert len(running(fleet, first).attempts) == 1
    wait_until_wanted(scaler, 1)
    fleet.client.cancel(second)
    eventually(lambda: not placeholders(east), "the request to go")
    # The scheduler sees room on a node that is cordoned only here.
    spare = scaler.add_node()
    east.wait_until_seen()
    fleet.client.cordon("east", node=spare)
    third = fleet.submit(batch("third", 1))
    eventually(lambda: spare in bound_nodes(placeholders(east)), "a request to take the old node")
    wait_until_wanted(scaler, 1)
    scaler.add_node()
    assert len(running(fleet, third).attempts) == 1


def test_a_job_whose_nodes_do_not_come_runs_on_a_costlier_cluster(fleet, east, west, scaler):
    west.add_nodes("owned")
    set_pool(fleet, provisionTime=1, provisionTimeout=2)
    job = fleet.submit(batch("late", 1))
    assert running(fleet, job).cluster == "west"
    assert "did not come in time" in east.status().pools[0].message
    eventually(lambda: not placeholders(east), "the request to go")


def test_a_request_that_ended_while_the_agent_was_away_is_removed(fleet, east, scaler):
    job = fleet.submit(batch("held", 2))
    wait_until_wanted(scaler, 2)
    east.agent.kill()
    fleet.client.hold(job)
    east.start_agent()
    eventually(lambda: not placeholders(east), "the requests to go")


async def test_placeholders_suit_a_restricted_namespace_and_go_without_a_dispatcher(east, monkeypatch):
    namespace = east.plane.new_namespace(labels={"pod-security.kubernetes.io/enforce": "restricted"})
    client = await connect(east.plane.kubeconfig)
    asker = asking.Placeholders(client, ClusterView(), PlaceholderPods("other", namespace, "pause"))
    task = asyncio.create_task(asker.run())
    try:
        asker.request([NodeRequest("gpu", 2, Resources({"cpu": 500, "nvidia.com/gpu": 8}))])
        await asyncio.to_thread(eventually, lambda: len(placeholders(east)) == 2, "the requests")
        monkeypatch.setattr(asking, "PATIENCE_SECONDS", 0)
        asker.doubt()
        await asyncio.to_thread(eventually, lambda: not placeholders(east), "the requests to go")
    finally:
        task.cancel()
        await asyncio.wait([task])
        await client.close()
