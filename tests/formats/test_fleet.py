import pytest

from dispatcher.formats.fleet import read_fleet
from dispatcher.formats.parsing.documents import FileError
from dispatcher.formats.scenario import Action, ScenarioEvent, read_scenario
from dispatcher.model.fleet import ClusterSpec, Fleet, QueueSpec
from dispatcher.model.nodes import Node, Taint
from dispatcher.model.resources import Resources


def test_every_field():
    fleet = read_fleet(
        b"""
        usageHalfLife: 2d
        priorityClasses: {high: 100}
        clusters:
          - name: north
            cost: 0.5
            startTimeout: 5m
            nodes:
              - name: a
                count: 2
                resources: {cpu: 4}
                used: {cpu: 1}
                labels: {rack: 01}
                taints: [{key: spot, value: true}]
              - {name: b, resources: {pods: 5}}
          - name: south
        queues:
          - name: lab
            parent: all
            weight: 1.5
            guarantee: {cpu: 1}
            capability: {cpu: 2, nvidia.com/gpu: 0}
            minRuntime: 1m
            reclaimFreelyFor: 1h
            maxPriority: 5
            maxTimeLimit: 1d
            allowNonPreemptible: false
            namespaces: [lab]
            serviceAccounts: [runner]
            kinds: [Role]
            privileged: true
        """,
        "fleet.yaml",
    )
    alike = (
        Resources({"cpu": 4000, "pods": 110}),
        Resources({"cpu": 1000}),
        {"rack": "01"},
        (Taint("spot", "true"),),
    )
    shares = 1.5, Resources({"cpu": 1000}), {"cpu": 2000, "nvidia.com/gpu": 0}
    assert fleet == Fleet(
        clusters=(ClusterSpec("north", 0.5, 300), ClusterSpec("south")),
        queues=(
            QueueSpec(
                "lab", "all", *shares, 60, 3600, 5, 86_400, False, ("lab",), ("runner",), ("Role",), True
            ),
        ),
        priority_classes={"high": 100},
        usage_half_life=172_800,
        nodes={
            "north": (Node("a-0", *alike), Node("a-1", *alike), Node("b", Resources({"pods": 5}))),
            "south": (),
        },
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("queues:\n- name: a\n  weight: 0", r"line 3: queues\[0\].weight: must be above 0"),
        ("queues: [{name: a, weight: .inf}]", "must be a number"),
        ("queues: [{name: a, weight: true}]", "must be a number"),
        ("queues: [{name: a, guarantees: {}}]", "did you mean 'guarantee'"),
        ("queues: [{name: a}]\n---\nqueues: [{name: a}]", "line 3: .* earlier document"),
        ("clusters: [{name: ../a}]", "not a valid name"),
        ("clusters: [{name: a, nodes: [{name: n, count: 999999999, resources: {}}]}]", r"nodes\[0\].count"),
        (
            "clusters: [{name: a, nodes: [{name: n, count: 1, resources: {}}, {name: n-0, resources: {}}]}]",
            "second node 'n-0'",
        ),
        ("name: a\npodSets: [{}]", "job file.*dispatcher submit"),
        ("apiVersion: batch/v1\nkind: Job", "dispatcher submit"),
        ("jobs: []", "scenario.*dispatcher simulate"),
    ],
)
def test_a_bad_fleet_file(text, words):
    with pytest.raises(FileError, match=words):
        read_fleet(text.encode(), "fleet.yaml")


def test_volcano_queues():
    queue = "{{apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {{name: {}}}, spec: {}}}"
    root, top = queue.format("root", "{}"), queue.format("top", "{parent: root, reclaimable: false}")
    lab = queue.format(
        "lab", "{parent: top, weight: 3, capability: {cpu: 8}, guarantee: {resource: {cpu: 2}}, priority: 4}"
    )
    warnings = []
    text = f"{{apiVersion: v1, kind: List, items: [{root}, {top}]}}\n---\n{lab}"
    fleet = read_fleet(text.encode(), "queues.yaml", warnings.append)
    assert fleet.queues == (
        QueueSpec("top"),
        QueueSpec("lab", "top", 3, Resources({"cpu": 2000}), {"cpu": 8000}),
    )
    assert [warning.split(": ")[1] for warning in warnings] == [
        "items[0].metadata.name",
        "items[1].spec.reclaimable",
        "spec.priority",
    ]


SCENARIO = """
clusters: [{name: north}]
queues: [{name: lab}]
jobs:
  - {name: a, runtime: 5m, podSets: [{}]}
  - {name: b, queue: lab, runtime: 1, submit: 1h, copies: 2, every: 10, grace: 7, podSets: [{}]}
events: [{at: 1m, cluster: north, action: cordon}]
"""


def test_a_scenario():
    scenario = read_scenario(SCENARIO.encode(), "s.yaml")
    assert scenario.fleet.clusters == (ClusterSpec("north"),)
    assert [(job.runtime, job.submit, job.every, job.spec.grace) for job in scenario.jobs] == [
        (300, 0, 0, 0),
        (1, 3600, 10, 7),
    ]
    assert scenario.events == (ScenarioEvent(60, "north", Action.CORDON),)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("runtime: 5m,", "", r"line 5: jobs\[0\].runtime: is required"),
        ("copies: 2", "copies: 0", r"line 6: jobs\[1\].copies"),
        ("queue: lab", "queue: lag1", r"line 6: jobs\[1\].queue: .* use one of default, lab"),
        ("cluster: north", "cluster: nort", r"line 7: events\[0\].cluster: .* did you mean 'north'"),
        ("cordon", "drain", r"line 7: events\[0\].action"),
    ],
)
def test_a_bad_scenario(old, new, words):
    with pytest.raises(FileError, match=words):
        read_scenario(SCENARIO.replace(old, new).encode(), "s.yaml")
