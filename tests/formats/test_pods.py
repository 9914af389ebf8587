import pytest

from dispatcher.formats.parsing.raw import Field
from dispatcher.formats.pods import pod_request, read_template
from dispatcher.model.nodes import Node, Taint
from dispatcher.model.resources import Resources
from tests.support.manifests import template


def asking(cpu, **more):
    return {"resources": {"requests": {"cpu": cpu}}, **more}


def sidecar(cpu):
    return asking(cpu, restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "cores"),
    [
        ({"containers": [asking(1), asking(2), {}]}, 3),
        ({"containers": [{"resources": {"limits": {"cpu": 4}}}]}, 4),
        ({"containers": [{"resources": {"limits": {"cpu": 4}, "requests": {"cpu": 0}}}]}, 0),
        ({"containers": [asking(1)], "initContainers": [asking(3), asking(2)]}, 3),
        ({"containers": [asking(4)], "initContainers": [sidecar(1), asking(2)]}, 5),
        ({"containers": [asking(1)], "initContainers": [sidecar(1), asking(5), sidecar(2)]}, 6),
        ({"containers": [asking(1)], "resources": {"requests": {"cpu": 7}}, "overhead": {"cpu": 1}}, 8),
        ({"containers": [{}], "resources": {"limits": {"cpu": 7}}}, 7),
        ({"containers": [asking(1)], "resources": {"limits": {"cpu": 7}}}, 1),
    ],
)
def test_a_pods_request(spec, cores):
    assert pod_request(spec) == Resources({"cpu": cores * 1000})


def test_each_resource_is_judged_apart():
    spec = {
        "containers": [
            {"resources": {"requests": {"cpu": 2, "memory": 1}, "limits": {"example.com/fpga": 1}}}
        ],
        "initContainers": [{"resources": {"requests": {"cpu": 1, "memory": 9}}}],
        "resources": {"requests": {"example.com/fpga": 5, "hugepages-2Mi": 4}},
    }
    assert pod_request(spec) == {"cpu": 2000, "memory": 9, "example.com/fpga": 1, "hugepages-2Mi": 4}


def test_a_template_says_which_nodes_it_may_use():
    terms = [
        {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a"]}]},
        {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["named"]}]},
    ]
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    }
    nodes = [
        Node("zoned", Resources(), labels={"zone": "a"}, taints=(Taint("spot"),)),
        Node("named", Resources()),
        Node("tainted", Resources(), labels={"zone": "a"}, taints=(Taint("other"),)),
        Node("plain", Resources()),
    ]

    def admitted(**spec):
        rules = read_template(
            "p", Field(template(affinity=affinity, tolerations=[{"key": "spot"}], **spec))
        ).filter
        return [node.name for node in nodes if rules.admits(node)]

    assert admitted() == ["zoned", "named"]
    assert admitted(nodeName="zoned") == ["zoned"]
