"""A fleet's slips are pointed out, and a fleet without any gets no warning."""

import pytest

from dispatcher.formats.fleet import read_fleet
from dispatcher.formats.fleet_warnings import mismatch_warnings
from dispatcher.model.flavors import Flavor
from tests.support.scenarios import GPU, as_bytes, cluster, nodes

PRODUCT, GKE = "nvidia.com/gpu.product", "cloud.google.com/gke-accelerator"
H100 = {"name": "h100", "nodeSelector": {PRODUCT: "NVIDIA-H100"}}
CLOUD = {"name": "cloud"}  # It has reported no nodes.
POOL = {"name": "gpu", "max": 2, "resources": {GPU: 8}}


def gpus(name, label, model):
    return nodes(name, labels={label: model}, cpu=8, gpu=8)


EAST = cluster("east", gpus("h", PRODUCT, "NVIDIA-H100"), nodes("c", labels={"pool": "cpu"}, cpu=8))


def warnings(clusters=(EAST,), flavors=(), **queue):
    document = {"clusters": clusters, "flavors": flavors, "queues": [{"name": "q", **queue}]}
    fleet = read_fleet(as_bytes(document), "fleet")
    return fleet.warnings() + mismatch_warnings(fleet, fleet.nodes)


@pytest.mark.parametrize(
    ("fleet", "words"),
    [
        ({"guarantee": {"nvidia.com/gpus": 1}}, f"guarantee, but no node offers that; did you mean '{GPU}'?"),
        ({"capability": {"gpu": 0}}, f"capability, but no node offers that; did you mean '{GPU}'?"),
        ({"shareBy": "user", "perUser": {"capability": {"cpus": 1}}}, "perUser.capability, but no node"),
        ({"clusters": [EAST, CLOUD], "guarantee": {"tpu/v5": 1}}, "(no nodes are known yet for cloud)"),
        ({"flavors": [{"name": "a", "nodeSelector": {PRODUCT: "H100"}}]}, "is 'NVIDIA-H100', never 'H100'"),
        ({"flavors": [{"name": "a", "nodeSelector": {"pol": "cpu"}}]}, "'pol'; did you mean 'pool'?"),
        ({"clusters": [EAST, CLOUD | {"pools": [POOL]}]}, "the pool gpu of cloud lists no cpu"),
        ({"flavors": [{"name": "all"}, H100]}, "have the earlier flavor all"),
        ({"flavors": [{"name": "a", "clusters": ["eats"]}]}, "not known; did you mean 'east'?"),
    ],
)
def test_a_slip_gets_one_warning(fleet, words):
    [warning] = warnings(**fleet)
    assert words in warning


@pytest.mark.parametrize(
    ("queue", "words"),
    [
        ({"flavors": {"H100": {}}}, "unknown flavor 'H100' in flavors; did you mean 'h100'?"),
        ({"shareBy": "user", "perUser": {"flavors": {"spot": {}}}}, "'spot' in perUser.flavors; add it"),
        ({"flavors": {"rest": {"guarantee": {GPU: 1}}}}, "but no node of that flavor offers that"),
        (
            {"flavors": {"h100": {"guarantee": {GPU: 4}, "capability": {GPU: 2}}}},
            "4 of the flavor h100, but can never hold more than its capability of 2",
        ),
        ({"capability": {GPU: 3}, "flavors": {"h100": {"guarantee": {GPU: 4}}}}, "its capability of 3"),
    ],
)
def test_a_slip_in_a_queues_flavors_gets_one_warning(queue, words):
    document = {"clusters": [EAST], "queues": [{"name": "q", **queue}]}
    fleet = read_fleet(as_bytes(document), "fleet")
    known = [Flavor("h100", H100["nodeSelector"]), Flavor("rest")]
    [warning] = fleet.warnings() + mismatch_warnings(fleet, fleet.nodes, known)
    assert words in warning


@pytest.mark.parametrize(
    ("other", "flavors", "several"),
    [
        (gpus("o", PRODUCT, "NVIDIA-H100-PCIe"), [], True),
        (gpus("o", GKE, "nvidia-l4"), [], True),
        (gpus("o", GKE, "nvidia-h100-80gb"), [], False),
        (gpus("o", PRODUCT, "NVIDIA-L4"), [H100], False),
    ],
)
def test_several_gpu_models_need_flavors(other, flavors, several):
    found = warnings([EAST, cluster("west", other)], flavors)
    assert ["several GPU models" in warning for warning in found] == [True] * several


def test_nothing_is_said_of_hardware_that_has_not_been_reported():
    assert warnings([CLOUD], [H100], guarantee={GPU: 8}) == []
    assert warnings([EAST, CLOUD], [{"name": "spot", "clusters": ["cloud"]}], guarantee={GPU: 8}) == []


def test_a_parent_queue_cannot_adopt():
    queues = [{"name": "all", "adopt": True}, {"name": "team", "parent": "all", "adopt": True}]
    [warning] = mismatch_warnings(read_fleet(as_bytes({"queues": queues}), "fleet"), {})
    assert warning.startswith("the queue all takes no jobs, so it adopts nothing")
