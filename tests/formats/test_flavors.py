"""Flavors, users and limits in files, and capabilities that mean no limit."""

import re

import pytest

from dispatcher.api.fleet import fleet_from_proto, fleet_to_proto
from dispatcher.api.v1 import fleet_pb2
from dispatcher.formats.fleet import read_fleet
from dispatcher.formats.jobs import job_from_mapping
from dispatcher.formats.parsing.documents import FileError
from dispatcher.formats.scenario import read_scenario
from dispatcher.model.flavors import Flavor
from dispatcher.model.fleet import FlavorQuota, Fleet, QueueSpec, ShareBy, UserLimits
from dispatcher.model.nodes import Toleration
from dispatcher.model.resources import Resources
from tests.support.kubernetes_fleet import work


def test_flavors_keep_their_order_across_documents():
    fleet = read_fleet(
        b"""
flavors:
  - {name: spot, clusters: [cloud], tolerations: [{key: spot, operator: Exists}]}
queues:
  - name: lab
    flavors:
      spot:
      h100: {guarantee: {cpu: 1}, capability: {cpu: 2}}
    shareBy: user
    perUser: {capability: {cpu: 0}, maxRunning: 2, flavors: {h100: {capability: {cpu: 1}}}}
    maxRunning: 0
---
flavors: [{name: h100, nodeSelector: {model: 0100}}]
""",
        "fleet.yaml",
    )
    assert fleet.flavors == (
        Flavor("spot", clusters=("cloud",), tolerations=(Toleration("spot"),)),
        Flavor("h100", {"model": "0100"}),
    )
    assert fleet.queues == (
        QueueSpec(
            "lab",
            flavors={"spot": FlavorQuota(), "h100": FlavorQuota(Resources({"cpu": 1000}), {"cpu": 2000})},
            share_by=ShareBy.USER,
            per_user=UserLimits({"cpu": 0}, 2, {"h100": FlavorQuota(capability={"cpu": 1000})}),
            max_running=0,
        ),
    )


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("flavors: [{name: a}, {name: A}]", "flavors[1].name: 'A' repeats"),
        ("flavors: [{name: a}]\n---\nflavors: [{name: a}]", "is in an earlier document too"),
        ("flavors: [{name: a b}]", "flavors[0].name: 'a b' is not a valid name"),
        ("flavors: [{name: a, tolerations: [{value: x}]}]", "flavors[0].tolerations[0].key: is required"),
        ("queues: [{name: q, flavors: [a]}]", "queues[0].flavors: must be a mapping"),
        ("queues: [{name: q, flavors: {a/b: {}}}]", "'a/b' is not a valid name"),
        ("queues: [{name: q, shareBy: users}]", "did you mean 'user'?"),
        ("queues: [{name: q, perUser: {maxRunning: 1}}]", "add `shareBy: user`"),
        ("queues: [{name: q, shareBy: user, perUser: {guarantee: {cpu: 1}}}]", "guarantee: unknown key"),
        (
            "queues: [{name: q, shareBy: user, perUser: {flavors: {a: {guarantee: {cpu: 1}}}}}]",
            "perUser.flavors.a.guarantee: cannot be given to each user",
        ),
        ("queues: [{name: q, maxRunning: -1}]", "maxRunning: must be between 0 and"),
        ("queues: [{name: q, guarantee: {memory: 1E}}]", "is too large"),
        ("queues: [{name: q, capability: {memory: -1E}}]", "is negative"),
        ("jobs: [{name: j, runtime: 1, podSets: [{}], flavors: [a, a]}]", "flavors[1]: 'a' is repeated"),
        ("jobs: [{name: j, runtime: 1, podSets: [{}], user: ''}]", "jobs[0].user: '' is not a valid name"),
    ],
)
def test_a_mistake_is_named(text, problem):
    with pytest.raises(FileError, match=re.escape(problem)):
        read_scenario(text.encode(), "scenario.yaml")


def test_a_huge_capability_is_no_limit_wherever_it_is_given():
    huge = "{capability: {cpu: 1E, memory: 7Ei, nvidia.com/gpu: 1e30, pods: 5}"
    text = f"""
queues:
  - {huge}, name: q, shareBy: user, flavors: {{a: {huge}}}}},
     perUser: {huge}, flavors: {{a: {huge}}}}}}}}}
---
{{apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {{name: v}}, spec: {huge}}}}}
"""
    queue, volcano = read_fleet(text.encode(), "fleet.yaml").queues
    holders = [queue, queue.flavors["a"], queue.per_user, queue.per_user.flavors["a"], volcano]
    assert [holder.capability for holder in holders] == [{"pods": 5}] * 5

    sent = fleet_to_proto(Fleet(queues=(QueueSpec("q", capability={"cpu": 10**21, "pods": 5}),)))
    raw = fleet_pb2.Fleet(queues=[{"name": "q", "capability": {"cpu": 2**63 - 1, "pods": 5}}])
    assert [fleet_from_proto(each).queues[0].capability for each in (sent, raw)] == [{"pods": 5}] * 2


def test_a_manifest_names_its_flavors_in_an_annotation():
    assert job_from_mapping(work("train", options={"flavors": "h100, a100"})).flavors == ("h100", "a100")
