"""Which objects make one job, how many of its pods it needs, and which rules it is read by."""

import json

import pytest

from dispatcher.formats.jobs import read_jobs
from dispatcher.formats.manifests.plan import plan
from dispatcher.formats.parsing.documents import FileError
from dispatcher.formats.submission import prepare
from dispatcher.model.errors import Invalid
from dispatcher.model.fleet import QueueSpec, Settings
from dispatcher.model.specs import JobSpec
from tests.support.manifests import (
    EXAMPLES,
    batch_job,
    deployment,
    leader_worker_set,
    manifest,
    prepared,
    pytorch_job,
    read,
    spark_application,
    spec_of,
    template,
    train_job,
    training_runtime,
    volcano_job,
    wrapper_v1,
    wrapper_v2,
)

SERVICE = manifest("v1", "Service")
ELASTIC = {"minReplicas": 2, "maxReplicas": 8}
FRACTION = template(metadata={"annotations": {"gpu-fraction": "0.5", "gpu-fraction-num-devices": "2"}})
CRON_JOB = manifest("batch/v1", "CronJob", {"jobTemplate": {"spec": {"template": template()}}})
PIPELINE = manifest("tekton.dev/v1", "PipelineRun", {"pipelineRef": {"name": "build"}})
FEATURE = "agent feature manifest-rules-1"


def sizes(*documents):
    return [(pods.name, pods.min, pods.count) for pods in spec_of(*documents).gang().sets]


def test_a_leader_worker_set_has_a_leader_for_each_group():
    assert sizes(leader_worker_set()) == [("leader", 2, 2), ("worker", 4, 4)]
    assert sizes(leader_worker_set(size=1)) == [("leader", 2, 2)]
    sets = spec_of(leader_worker_set(leaderTemplate=template(5))).pod_sets
    assert [pods.requests["cpu"] for pods in sets] == [5000, 1000]


@pytest.mark.parametrize(
    ("job", "expected", "warns"),
    [
        (pytorch_job(4, ELASTIC), [("rendezvous", 1, 1), ("worker", 1, 3)], False),
        (pytorch_job(4, ELASTIC | {"rdzvHost": "etcd"}), [("worker", 2, 4)], False),
        (pytorch_job(4, ELASTIC | {"rdzvHost": "etcd", "metrics": [{}]}), [("worker", 2, 4)], True),
        (pytorch_job(4, {"maxReplicas": 4}), [("worker", 4, 4)], False),
        (pytorch_job(1, ELASTIC), [("worker", 1, 1)], False),
        (pytorch_job(4, ELASTIC, restartPolicy="Never"), [("worker", 4, 4)], True),
        (wrapper_v2(pytorch_job(4, ELASTIC)), [("worker", 4, 4)], True),
    ],
)
def test_an_elastic_policy(job, expected, warns):
    assert sizes(job) == expected
    assert bool(read(job).warnings) is warns


def test_anti_affinity_holds_for_the_first_worker_and_for_executors():
    def apart(**labels):
        term = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
        return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    pod = template(affinity=apart(**{"training.kubeflow.org/replica-type": "worker"}))
    first, rest = spec_of(pytorch_job(4, ELASTIC, template=pod)).pod_sets
    assert first.requests == rest.requests and len(first.requests) == 2

    executor = {"instances": 2, "labels": {"app": "etl"}, "affinity": apart(app="etl")}
    driver, executors = spec_of(spark_application(executor=executor)).pod_sets
    assert len(executors.requests) == len(driver.requests) + 1


def test_helpers_start_with_the_training_and_are_not_waited_for():
    documents = (deployment(), SERVICE, volcano_job([{"replicas": 3, "minAvailable": 1}], minAvailable=2))
    spec = prepared(spec_of(*documents))
    assert (spec.name, spec.gang().minimum, spec.gang().whole) == ("work", (2, 1), (3, 1))
    assert plan(spec).ending([{}, {}, {}]) is None
    assert plan(spec).ending([{}, {}, {"status": {"state": {"phase": "Completed"}}}]).succeeded
    assert sizes(pytorch_job(4, ELASTIC), deployment(), SERVICE)[1:] == [
        ("work-worker", 1, 3),
        ("helper", 1, 1),
    ]


def test_workloads_with_nothing_between_them_stay_separate_jobs():
    assert len(read(deployment(), batch_job()).specs) == 2


@pytest.mark.parametrize(
    ("documents", "newer"),
    [
        *(([each], False) for each in EXAMPLES.values()),
        ([wrapper_v2(deployment(), batch_job())], False),
        ([pytorch_job(2, ELASTIC)], False),
        ([batch_job(activeDeadlineSeconds=5)], False),
        ([pytorch_job(4, ELASTIC)], True),
        ([deployment(), SERVICE, batch_job()], True),
        ([batch_job(FRACTION)], True),
        ([wrapper_v2(leader_worker_set())], True),
        ([spark_application()], True),
        ([train_job(), training_runtime()], True),
    ],
)
def test_only_a_job_that_the_first_release_would_read_otherwise_needs_a_newer_agent(documents, newer):
    assert (FEATURE in prepared(spec_of(*documents)).needs) is newer


@pytest.mark.parametrize(
    ("documents", "sets"),
    [
        ([pytorch_job(4, ELASTIC)], ["worker"]),
        ([batch_job(FRACTION, {"labels": {"kai.scheduler/queue": "no name"}})], ["main"]),
        ([batch_job(), spark_application(), PIPELINE], ["main"]),
        ([wrapper_v1({"generictemplate": leader_worker_set()})], ["workertemplate"]),
    ],
)
def test_a_job_that_the_first_release_stored_keeps_its_pod_sets(documents, sets):
    objects = plan(JobSpec("work", (), namespace="lab", manifests=tuple(map(json.dumps, documents)))).objects
    assert [name for each in objects for name in each.templates] == sets
    assert len(objects) == len(documents) and "nvidia.com" not in json.dumps([each.body for each in objects])


def test_a_part_of_a_gpu_becomes_a_whole_one():
    file = read(batch_job(FRACTION, {"labels": {"kai.scheduler/queue": "vision"}}))
    spec = prepared(file.specs[0])
    pod = plan(spec).objects[0].templates["main"]
    assert (spec.queue, spec.pod_sets[0].requests["nvidia.com/gpu"]) == ("vision", 2)
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "2"}
    assert pod["metadata"]["annotations"] == {} and "2 whole GPUs" in file.warnings[0]
    for elsewhere in (
        batch_job(metadata=FRACTION["metadata"]),
        {"name": "a", "podSets": [{"template": FRACTION}]},
    ):
        assert "gets the job no GPU" in read(elsewhere).warnings[0]


@pytest.mark.parametrize(
    ("documents", "limit"),
    [
        ([batch_job(activeDeadlineSeconds=600)], 600),
        ([batch_job(template(activeDeadlineSeconds=600))], None),  # The Job would replace such a pod.
        (
            [
                batch_job(
                    None,
                    {"annotations": {"multicluster-dispatcher/time-limit": "1m"}},
                    activeDeadlineSeconds=9,
                )
            ],
            60,
        ),
        ([deployment(), SERVICE, batch_job(activeDeadlineSeconds=600)], 600),
        ([wrapper_v2(deployment(), batch_job(activeDeadlineSeconds=600))], None),
        ([train_job(activeDeadlineSeconds=7)], 7),
    ],
)
def test_a_deadline_is_a_time_limit(documents, limit):
    assert spec_of(*documents).time_limit == limit


def test_a_deadline_is_cut_to_what_the_queues_allow():
    queues = {
        "top": QueueSpec("top", max_time_limit=60),
        "default": QueueSpec("default", "top", max_time_limit=90),
    }
    read_by_client = spec_of(batch_job(activeDeadlineSeconds=10**12))
    for sent in (read_by_client, JobSpec("", (), manifests=read_by_client.manifests)):
        assert prepare(sent, queues, Settings()).time_limit == 60
    # A limit that the user asked of the dispatcher is left for the queue to refuse.
    assert (
        prepare(JobSpec("", (), time_limit=70, manifests=sent.manifests), queues, Settings()).time_limit == 70
    )


@pytest.mark.parametrize(
    ("documents", "words"),
    [
        ([CRON_JOB], "write its spec.jobTemplate as a Job with a generateName"),
        ([batch_job(), CRON_JOB], "write its spec.jobTemplate"),
        ([manifest("apps/v1", "DaemonSet", {"template": template()})], "every node"),
        ([batch_job(), PIPELINE], "may make pods for which no room is booked"),
        ([wrapper_v2(batch_job(), PIPELINE)], "may make pods"),
        ([wrapper_v1({"generictemplate": batch_job()}, {"generictemplate": PIPELINE})], "may make pods"),
        ([manifest("example.com/v1", "TuneJob", {})], "no pod template .* apply it with kubectl"),
        ([manifest("kubeflow.org/v1", "PytorhJob", {})], "did you mean 'PyTorchJob'"),
        ([batch_job(), manifest("kubeflow.org/v1", "TrainJob", {})], "use one of trainer.kubeflow.org"),
        (
            [train_job(), training_runtime(kind="clustertrainingruntime")],
            "did you mean 'ClusterTrainingRuntime'",
        ),
        ([deployment("a"), deployment("b"), SERVICE], "second workload"),
        ([batch_job(metadata={"name": "Train_${RUN}"})], "line 5: metadata.name: .*holds a variable"),
        ([batch_job(metadata={"name": "Train_1"})], "metadata.name: 'Train_1' is not a valid name"),
        ([batch_job(metadata={"name": None, "generateName": "Train-"})], "metadata.generateName"),
        ([batch_job(), manifest("v1", "Service", name="a.b")], "up to 63 lower-case"),
    ],
)
def test_what_cannot_be_taken_is_refused_with_advice(documents, words):
    with pytest.raises(FileError, match=words):
        read(*documents)


def test_the_advice_can_be_followed():
    job = manifest("batch/v1", "Job", **CRON_JOB["spec"]["jobTemplate"], name=None, generateName="nightly-")
    assert prepared(spec_of(job)).name.startswith("nightly-")

    swarm = manifest("example.com/v1", "Swarm", {"groups": [{"pod": template()}]})
    with pytest.raises(FileError, match=r"such as template\.spec\.groups\[0\]\.pod,"):
        read(swarm)
    wrapper = wrapper_v2(
        {"template": swarm, "podSets": [{"path": "template.spec.groups[0].pod", "replicas": 2}]}
    )
    assert prepared(spec_of(wrapper), kinds=("Swarm",)).gang().whole == (2,)

    note = manifest(
        "example.com/v1", "Note", {"a": 1}, annotations={"multicluster-dispatcher/makes-pods": "false"}
    )
    ingress = manifest("networking.k8s.io/v1", "Ingress", {"rules": []})
    spec = spec_of(batch_job(), note, ingress)
    assert len(plan(prepared(spec, kinds=("Note", "Ingress"))).objects) == 3
    with pytest.raises(Invalid, match="does not allow the kind 'Note'"):
        prepared(spec, kinds=("Ingress",))


@pytest.mark.parametrize(
    ("line", "place"),
    [
        ("labels: {kueue.x-k8s.io/queue-name: no name}", "labels.kueue.x-k8s.io/queue-name"),
        ("annotations: {multicluster-dispatcher/retries: -1}", "annotations.multicluster-dispatcher/retries"),
        ("namespace: Lab", "namespace"),
    ],
)
def test_a_bad_option_is_reported_where_it_stands(line, place):
    text = f"apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\n  {line}\nspec: {{containers: [{{}}]}}\n"
    with pytest.raises(FileError, match=f"line 5: metadata.{place}: "):
        read_jobs(text.encode(), "pod.yaml")
