"""Whatever is put anywhere in a file, it is read or refused with a message: nothing else is raised."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatcher.formats.fleet import read_fleet
from dispatcher.formats.jobs import read_jobs
from dispatcher.formats.manifests.plan import plan
from dispatcher.formats.parsing.documents import FileError
from dispatcher.formats.scenario import read_scenario
from dispatcher.model.errors import Invalid
from tests.support.manifests import (
    EXAMPLES,
    batch_job,
    leader_worker_set,
    manifest,
    prepared,
    pytorch_job,
    spark_application,
    template,
    train_job,
    training_runtime,
    wrapper_v1,
    wrapper_v2,
)

ODD = [None, True, -1, 10**40, 0.5, "", "\ud800\x1b", [], [None], [[1]], {}, {"\ud800": {"spec": 1}}]
TOLERATIONS = [{"key": "k", "value": "v", "effect": "NoSchedule"}]
POD = template(
    metadata={"labels": {"a": "b"}}, tolerations=TOLERATIONS, volumes=[{"secret": {"secretName": "s"}}]
)
CUSTOM = manifest("example.com/v1", "Swarm", {"replicas": 2, "template": POD})
JOB = {
    "name": "a",
    "timeLimit": 5,
    "labels": {"a": "b"},
    "podSets": [
        {"name": "p", "count": 2, "requests": {"cpu": 1}, "command": ["x"], "tolerations": TOLERATIONS},
        {"template": POD},
    ],
}
SCENARIO = {
    "clusters": [
        {
            "name": "c",
            "cost": 1,
            "nodes": [{"name": "n", "count": 1, "resources": {"cpu": 1}, "taints": TOLERATIONS}],
        }
    ],
    "queues": [{"name": "q", "weight": 1, "capability": {"cpu": 1}, "kinds": ["K"]}],
    "priorityClasses": {"high": 1},
    "jobs": [{"name": "a", "runtime": 1, "podSets": [{}]}],
    "events": [{"at": 1, "cluster": "c", "action": "cordon"}],
}
ITEM = {
    "generictemplate": CUSTOM,
    "completionstatus": "Done",
    "custompodresources": [{"replicas": 3, "requests": {"cpu": 2}}],
}
COMPONENT = {"template": CUSTOM, "podSets": [{"path": "template.spec.template", "replicas": 2}]}
SPARK = spark_application(
    driver={"memory": "1g", "labels": {"a": "b"}, "volumeMounts": [{"name": "v"}], "sidecars": [{}]},
    executor={"gpu": {"name": "a/b", "quantity": 1}, "template": {"spec": {"containers": [{"name": "c"}]}}},
    volumes=[{"name": "v"}],
    sparkConf={"spark.executor.memoryOverheadFactor": "1"},
    dynamicAllocation={"enabled": True, "maxExecutors": 2},
)
PATCH = {"targetJobs": [{"name": "node"}], "spec": {"containers": [{"name": "node", "env": [{"name": "A"}]}]}}
TRAINING = [
    training_runtime(),
    train_job(trainer={"numNodes": 2, "resourcesPerNode": {"limits": {}}}, podTemplateOverrides=[PATCH]),
]
ELASTIC = pytorch_job(3, {"minReplicas": 2}, template=template(metadata={"annotations": {"gpu-memory": "1"}}))


def submit(data, source):
    for spec in read_jobs(data, source).specs:
        stored = prepared(spec, kinds=("Swarm",))
        if stored.manifests:
            plan(stored)


def variations(value):
    yield from ODD
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for inner in variations(value[key]):
            changed = copy.copy(value)
            changed[key] = inner
            yield changed


def read_or_refuse(read, data):
    try:
        read(data, "f")
    except FileError as error:
        assert str(error).startswith("f") and str(error).isprintable()
    except Invalid as error:
        assert read is submit and str(error).isprintable()


@pytest.mark.parametrize(
    ("read", "value"),
    [
        (submit, JOB),
        (submit, batch_job(POD)),
        (submit, wrapper_v1(ITEM, schedulingSpec={"minAvailable": 1, "requeuing": {"maxNumRequeuings": 1}})),
        (submit, wrapper_v2(COMPONENT)),
        *(
            (submit, each)
            for (_, kind), each in EXAMPLES.items()
            if kind in ("Job", "JobSet", "TFJob", "RayJob")
        ),
        *((submit, each) for each in (SPARK, TRAINING, leader_worker_set(), ELASTIC)),
        (read_scenario, SCENARIO),
        (
            read_fleet,
            manifest(
                "scheduling.volcano.sh/v1beta1", "Queue", {"weight": 1, "guarantee": {"resource": {"cpu": 1}}}
            ),
        ),
    ],
)
def test_any_value_in_any_place(read, value):
    read(json.dumps(value).encode(), "f")
    for changed in variations(value):
        read_or_refuse(read, json.dumps(changed).encode())


PIECES = [
    b"name",
    b"podSets",
    b"apiVersion",
    b": ",
    b"\n",
    b"  ",
    b"- ",
    b"&a ",
    b"*a",
    b"<<",
    b"? ",
    b"!!int ",
    b"---",
    b"\xff\xfe",
    b"\0",
    b"\\ud800",
    *(bytes([c]) for c in b"[]{},\"'|%\t1"),
]


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map(b"".join))
def test_any_bytes(data):
    for read in (submit, read_fleet, read_scenario):
        read_or_refuse(read, data)
