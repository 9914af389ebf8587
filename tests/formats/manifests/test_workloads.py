import json

import pytest

from dispatcher.formats.jobs import read_jobs
from dispatcher.formats.manifests.kinds import KINDS
from dispatcher.formats.parsing.documents import FileError
from dispatcher.model.specs import Backend
from tests.support.manifests import (
    EXAMPLES,
    batch_job,
    manifest,
    prepared,
    ray_job,
    ray_spec,
    read,
    spec_of,
    template,
    volcano_job,
    wrapper_v1,
    wrapper_v2,
)

KUBEFLOW = [("master", 1, 1000), ("worker", 3, 2000)]
SETS = {
    ("", "Pod"): [("main", 1, 1000)],
    ("batch", "Job"): [("main", 3, 1000)],
    ("apps", "Deployment"): [("main", 2, 1000)],
    ("apps", "StatefulSet"): [("main", 1, 1000)],
    ("jobset.x-k8s.io", "JobSet"): [("w", 6, 1000)],
    ("ray.io", "RayCluster"): [("head", 1, 1000), ("small", 4, 2000)],
    ("ray.io", "RayJob"): [("head", 1, 1000), ("small", 2, 2000), ("submitter", 1, 500)],
    ("batch.volcano.sh", "Job"): [("t0", 1, 1000), ("t1", 2, 1000)],
}
CONFIG = manifest("v1", "ConfigMap")
CUSTOM = manifest("example.com/v1", "Swarm", {"groups": [{"pod": template(2)}]})


def sets(*documents):
    return [(pods.name, pods.count, pods.requests["cpu"]) for pods in spec_of(*documents).pod_sets]


def warned(*documents):
    return [warning.split(": ")[1] for warning in read(*documents).warnings]


@pytest.mark.parametrize("key", [(kind.group, kind.name) for kind in KINDS if kind.slots and not kind.rules])
def test_every_kind_is_one_whole_gang(key):
    gang = spec_of(EXAMPLES[key]).gang()
    assert sets(EXAMPLES[key]) == SETS.get(key, KUBEFLOW)
    assert (gang.minimum, gang.backend) == (gang.whole, Backend.KUBERNETES)
    assert warned(EXAMPLES[key]) == []


@pytest.mark.parametrize(
    ("group", "workers"),
    [
        ({}, []),
        ({"minReplicas": 2}, [2]),
        ({"replicas": 9, "maxReplicas": 3}, [3]),
        ({"replicas": 2, "suspend": True}, []),
    ],
)
def test_ray_workers_are_counted_as_the_operator_does(group, workers):
    assert [count for _, count, _ in sets(manifest("ray.io/v1", "RayCluster", ray_spec(**group)))] == [
        1,
        *workers,
    ]


def test_a_ray_jobs_submitter_depends_on_its_mode():
    assert spec_of(ray_job()).pod_sets[-1].requests == {"cpu": 500, "memory": 200 * 2**20}
    assert sets(ray_job(submitterPodTemplate=template(3)))[-1] == ("submitter", 1, 3000)
    assert sets(ray_job(submissionMode="HTTPMode")) == [("head", 1, 1000), ("small", 2, 2000)]
    assert sets(ray_job(submissionMode="SidecarMode")) == [("head", 1, 1500), ("small", 2, 2000)]


@pytest.mark.parametrize(
    ("tasks", "stated", "minimum", "warns"),
    [
        ([{"replicas": 2}, {"replicas": 3, "minAvailable": 1}], 0, (2, 1), False),
        ([{"replicas": 2}, {"replicas": 3, "minAvailable": 1}], 4, (2, 2), False),
        ([{"replicas": 10}], 1, (1,), True),
        ([{"replicas": 2}, {"replicas": 3, "minAvailable": 2}], 3, (2, 1), True),
        ([{"replicas": 2, "minAvailable": 1}, {"replicas": 3, "minAvailable": 2}], 2, (1, 2), True),
    ],
)
def test_volcanos_minimum(tasks, stated, minimum, warns):
    job = volcano_job(tasks, minAvailable=stated)
    assert spec_of(job).gang().minimum == minimum
    assert warned(job) == ["spec.minAvailable"] * warns


def test_volcano_takes_tasks_of_the_highest_priority_first():
    tasks = [{"replicas": 3}, {"replicas": 1, "template": template(priorityClassName="high")}]
    assert prepared(spec_of(volcano_job(tasks, minAvailable=2)), {"high": 9}).gang().minimum == (1, 1)


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ([(3, 5)], [("head", 1, 5000), ("small", 2, 5000)]),
        ([(1, 1)], [("head", 1, 1000), ("small", 2, 2000)]),
        ([(1, 1), (2, 3)], [("head", 1, 1000), ("small", 2, 3000)]),
        ([(3, 1.8)], [("head", 1, 1400), ("small", 2, 2000)]),
        ([(5, 2)], [("head", 1, 2000), ("small", 2, 2000), ("extra", 2, 2000)]),
    ],
)
def test_a_wrappers_declared_demand_holds_unless_templates_ask_for_more(declared, expected):
    item = {
        "generictemplate": manifest("ray.io/v1", "RayCluster", ray_spec(replicas=2)),
        "custompodresources": [{"replicas": count, "requests": {"cpu": cpu}} for count, cpu in declared],
    }
    assert sets(wrapper_v1(item)) == expected


def test_a_wrapper_is_one_gang_of_any_kinds():
    custom = {"template": CUSTOM, "podSets": [{"path": "template.spec.groups[0].pod", "replicas": 4}]}
    wrapper = wrapper_v2(CONFIG, batch_job(), volcano_job([{"replicas": 2}], minAvailable=1), custom)
    assert sets(wrapper) == [("work", 1, 1000), ("work-t0", 2, 1000), ("work-pod", 4, 2000)]
    assert spec_of(wrapper).gang().minimum == (1, 2, 4)
    assert warned(wrapper) == [
        "spec.components[2].template.spec.minAvailable",
        "spec.components[3].template.kind",
    ]


def test_options_of_wrappers():
    scheduling = {
        "minAvailable": 7,
        "requeuing": {"maxNumRequeuings": 4, "timeInSeconds": 9},
        "dispatchDuration": {"limit": 60},
    }
    old = wrapper_v1({"generictemplate": batch_job()}, priority=9, schedulingSpec=scheduling)
    assert (spec_of(old).priority, spec_of(old).retries, spec_of(old).time_limit) == (9, 4, 60)
    assert warned(old) == ["spec.schedulingSpec.minAvailable", "spec.schedulingSpec.requeuing.timeInSeconds"]
    prefix = "workload.codeflare.dev.appwrapper/"
    notes = {
        f"{prefix}retryLimit": "2",
        f"{prefix}forcefulDeletionGracePeriodDuration": "2m",
        f"{prefix}other": "1",
    }
    new = wrapper_v2(batch_job(), annotations=notes)
    assert (spec_of(new).retries, spec_of(new).grace) == (2, 120)
    assert warned(new) == [f"metadata.annotations.{prefix}other"]


def test_options_from_labels_and_annotations():
    topology = {"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}}
    pod = template(metadata=topology, priorityClassName="high", terminationGracePeriodSeconds=90)
    ours = {"clusters": "north, south", "time-limit": "2h", "preemptible": "false"}
    metadata = {
        "namespace": "lab",
        "labels": {"kueue.x-k8s.io/queue-name": "vision", "app": "x"},
        "annotations": {f"multicluster-dispatcher/{key}": value for key, value in ours.items()},
    }
    spec = spec_of(batch_job(pod, metadata))
    assert (spec.queue, spec.namespace, spec.labels) == ("vision", "lab", {"app": "x"})
    assert (spec.same_domain, spec.priority_class, spec.grace) == ("rack", "high", 90)
    assert (spec.clusters, spec.time_limit, spec.preemptible) == (("north", "south"), 7200, False)


def test_the_first_source_of_an_option_holds():
    job = volcano_job([{"replicas": 1}], queue="first")
    job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "second"}
    assert spec_of(job).queue == "first"
    assert warned(job) == ["metadata.labels.kueue.x-k8s.io/queue-name"]


def test_what_is_not_honoured_is_named():
    pod = template(topologySpreadConstraints=[{"maxSkew": 1}], schedulerName="other")
    assert warned(batch_job(pod, {"annotations": {"kueue.x-k8s.io/job-min-parallelism": "1"}})) == [
        "metadata.annotations.kueue.x-k8s.io/job-min-parallelism",
        "spec.template.spec.topologySpreadConstraints",
        "spec.template.spec.schedulerName",
    ]


def test_what_means_less_here_than_to_its_operator_is_named():
    staged = volcano_job([{"replicas": 1}, {"replicas": 1, "dependsOn": {"name": ["t0"]}}], schedulerName="x")
    assert warned(staged) == ["spec.tasks[1].dependsOn", "spec.schedulerName"]
    endless = wrapper_v1(
        {"generictemplate": batch_job()}, schedulingSpec={"requeuing": {"maxNumRequeuings": 0}}
    )
    assert warned(endless) == ["spec.schedulingSpec.requeuing.maxNumRequeuings"]


def test_a_role_that_is_null_has_no_pods():
    roles = {"Launcher": {"template": template()}, "Worker": None}
    assert sets(manifest("kubeflow.org/v1", "MPIJob", {"mpiReplicaSpecs": roles})) == [("launcher", 1, 1000)]


def test_an_unknown_kind_without_a_name_is_left_to_the_queue_to_judge():
    assert warned({"apiVersion": "example.com/v1", "kind": "Step"}, batch_job()) == ["kind"]


def test_objects_without_pods_join_the_one_workload():
    assert len(spec_of(CONFIG, batch_job(), manifest("v1", "Service")).manifests) == 3
    assert len(spec_of({"apiVersion": "v1", "kind": "List", "items": [CONFIG, batch_job()]}).manifests) == 2
    assert len(read(batch_job(), {"name": "native", "podSets": [{}]}, batch_job()).specs) == 3


def test_unquoted_values_are_typed_as_kubernetes_wants_them():
    text = """
        apiVersion: v1
        kind: Pod
        metadata: {name: 2031, labels: {version: 1.10}}
        spec:
          enableServiceLinks: no
          volumes: [{name: v, secret: {defaultMode: 0644}}]
          containers: [{env: [{name: A, value: on}, {name: B, value: }], ports: [{containerPort: 80}]}]
    """
    pod = json.loads(read_jobs(text.encode(), "pod.yaml").specs[0].manifests[0])
    assert pod["metadata"] == {"name": "2031", "labels": {"version": "1.10"}}
    assert pod["spec"] == {
        "enableServiceLinks": False,
        "volumes": [{"name": "v", "secret": {"defaultMode": 0o644}}],
        "containers": [
            {
                "env": [{"name": "A", "value": "on"}, {"name": "B", "value": None}],
                "ports": [{"containerPort": 80}],
            }
        ],
    }


@pytest.mark.parametrize(
    ("documents", "words"),
    [
        ([CONFIG], "has no pods"),
        ([CONFIG, batch_job(), ray_job()], "second workload.*RayJob 'work'"),
        ([CONFIG, CONFIG, batch_job()], "name of another object"),
        ([CONFIG, batch_job(parallelism=-1)], "line 32: spec.parallelism: .*in Job 'work'"),
        ([batch_job(parallelism=0)], "makes no pods"),
        ([batch_job(metadata={"name": None})], "metadata.name: is required"),
        ([batch_job(metadata={"name": "../nodes"})], "not a valid name"),
        (
            [batch_job(metadata={"annotations": {"multicluster-dispatcher/timelimit": "1h"}})],
            "did you mean 'time-limit'",
        ),
        ([batch_job(template("1 core"))], r"containers\[0\].resources.requests.cpu"),
        ([batch_job(), CUSTOM], "not a kind of job.*Swarm"),
        ([manifest("batch/v1", "job")], "did you mean 'Job'"),
        ([manifest("scheduling.volcano.sh/v1beta1", "Queue")], "dispatcher apply"),
        ([ray_job(clusterSelector={"a": "b"})], "spec.clusterSelector"),
        ([volcano_job([{"replicas": 1}], minAvailable=2)], "spec.minAvailable: is more than"),
        ([wrapper_v2(CUSTOM)], r"components\[0\].podSets: does not count"),
        (
            [wrapper_v2({"template": CUSTOM, "podSets": [{"path": "template.spec.no"}]})],
            "leads to no pod template",
        ),
        ([wrapper_v2(wrapper_v2(batch_job()))], "cannot hold another"),
    ],
)
def test_what_cannot_be_honoured_is_refused(documents, words):
    with pytest.raises(FileError, match=words):
        read(*documents)
