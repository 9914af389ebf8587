"""An imported Kueue queue adopts its team's workloads, which get their nodes from a pool."""

import pytest
import yaml

from dispatcher.formats.fleet_writing import fleet_document
from dispatcher.formats.importing.convert import imported_fleet
from dispatcher.formats.parsing.documents import read_documents
from tests.adoption.conftest import KUEUES, labelled
from tests.adoption.test_pods import GPU, pod
from tests.support.control_plane import eventually
from tests.support.control_plane.autoscaler import Autoscaler
from tests.support.kubernetes_fleet import work
from tests.support.manifests import manifest

KUEUE, H100 = "kueue.x-k8s.io/v1beta2", {"model": "h100"}


@pytest.fixture
def scaler(fleet, east):
    quota = {"name": "h100", "resources": [{"name": "nvidia.com/gpu", "nominalQuota": 2}]}
    objects = [
        manifest(KUEUE, "ResourceFlavor", {"nodeLabels": H100}, name="h100"),
        manifest(
            KUEUE,
            "ClusterQueue",
            {"namespaceSelector": {}, "resourceGroups": [{"flavors": [quota]}]},
            name="team",
        ),
        manifest(KUEUE, "LocalQueue", {"clusterQueue": "team"}, name="user-queue", namespace=fleet.namespace),
        manifest(KUEUE, "WorkloadPriorityClass", name="high") | {"value": 7},
    ]
    imported = fleet_document(
        imported_fleet(read_documents(yaml.safe_dump_all(objects).encode(), "kueue.yaml"))[0]
    )
    imported["queues"][0]["adopt"] = True
    pool = {"name": "gpu", "max": 9, "resources": {"cpu": 4, **GPU}, "labels": H100}
    fleet.client.apply(
        fleet.write("fleet.yaml", imported | {"clusters": [{"name": "east", "pools": [pool]}]})
    )
    eventually(
        lambda: "user-queue" in str(east.api.get("ConfigMap", "dispatcher-adopting-queues", east.home))
    )
    yield Autoscaler(east.plane, {"cpu": 4, "memory": "16Gi", "pods": 110, **GPU}, H100, [])
    fleet.client.apply(fleet.write("fleet.yaml", {"clusters": [{"name": "east"}]}))


def test_adopted_workloads_ask_for_nodes_within_their_imported_quota(fleet, east, scaler):
    gang = labelled(work("gang", pods=2), "user-queue", KUEUES)
    gang["metadata"]["labels"]["kueue.x-k8s.io/priority-class"] = "high"
    gang["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = GPU
    job = fleet.client.get(east.shows(gang := east.create(gang), "Pending"))
    assert (job.queue, job.priority) == ("team", 7)
    eventually(lambda: east.noted(gang, "message").startswith("Provisioning"), "the reason")
    step = east.create(labelled(pod("step", GPU), "user-queue", KUEUES))
    waiting = east.shows(step, "Pending")
    eventually(lambda: scaler.nodes_wanted() == 2, "the gang's nodes to be asked for")
    assert fleet.client.get(waiting).reason == "QueueAtCapability"

    east.api.delete(gang)
    eventually(lambda: east.noted(step, "message").startswith("Provisioning") and scaler.nodes_wanted() == 1)
    scaler.add_node()
    east.shows(step, "Running")
    eventually(lambda: not east.api.list("Pod", labels="multicluster-dispatcher/placeholder"), "no request")
