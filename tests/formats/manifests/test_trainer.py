import json
from dataclasses import replace

import pytest

from dispatcher.formats.manifests.plan import plan
from dispatcher.formats.manifests.runtimes import runtime_offers
from dispatcher.formats.parsing.documents import FileError
from dispatcher.model.errors import Invalid
from tests.support.manifests import (
    prepared,
    read,
    runtime_job,
    spec_of,
    train_job,
    training_runtime,
    wrapper_v2,
)

THREE = {"numNodes": 3, "resourcesPerNode": {"requests": {"cpu": 4}}}
MPI = (runtime_job("node"), runtime_job("launcher", "trainer"))
STAGES = (runtime_job("data", "dataset-initializer", cpu=2), runtime_job("node", "trainer"))
POD_PATCH = {
    "nodeSelector": {"pool": "a"},
    "containers": [{"name": "node", "volumeMounts": [{"mountPath": "/d"}]}],
}
NODE = [{"name": "node"}]


def sets(spec):
    return [(pods.name, pods.count, pods.requests["cpu"]) for pods in spec.pod_sets]


def offered(*runtimes):
    return frozenset(offer for each in runtimes for offer in runtime_offers(each["kind"], each))


@pytest.mark.parametrize(
    ("runtime", "trainer", "expected"),
    [
        (training_runtime(numNodes=2), {}, [("node", 2, 1000)]),
        (training_runtime(*STAGES, torch={}), THREE, [("data", 1, 2000), ("node", 3, 4000)]),
        (training_runtime(*MPI, mpi={}), THREE, [("node", 3, 1000), ("launcher", 1, 4000)]),
        (
            training_runtime(*MPI, mpi={"runLauncherAsNode": True}),
            THREE,
            [("node", 2, 4000), ("launcher", 1, 4000)],
        ),
    ],
)
def test_pods_are_counted_as_the_trainer_does(runtime, trainer, expected):
    job = train_job(trainer=trainer)
    assert sets(spec_of(runtime, job)) == sets(spec_of(wrapper_v2(job, runtime))) == expected
    assert sets(prepared(spec_of(job), offers={"east": offered(runtime)})) == expected


def test_offline_it_says_what_it_could_not_know():
    file = read(train_job(trainer=THREE))
    assert sets(file.specs[0]) == [("node", 3, 4000)]
    assert file.warnings == [] and "spec.runtimeRef.name: is not in this file" in file.unknowns[0]
    assert read(train_job(), training_runtime()).unknowns == []


def test_train_jobs_may_share_a_files_runtime():
    file = read(
        training_runtime(), training_runtime(name="spare"), train_job(), train_job(name="b", trainer=THREE)
    )
    assert list(map(sets, file.specs)) == [[("node", 1, 1000)], [("node", 3, 4000)]]
    (warning,) = file.warnings
    assert "is ignored" in warning and "'spare'" in warning
    names = {plan(prepared(spec)).objects[0].body["metadata"]["name"] for spec in file.specs}
    assert len(names) == 2


@pytest.mark.parametrize(
    "patches",
    [
        {"podSpecOverrides": [{"targetJobs": NODE, **POD_PATCH}]},
        {"podTemplateOverrides": [{"targetJobs": NODE, "spec": POD_PATCH}]},
        {
            "runtimePatches": [
                {
                    "trainingRuntimeSpec": {
                        "template": {
                            "spec": {
                                "replicatedJobs": [
                                    {"name": "node", "template": {"spec": {"template": {"spec": POD_PATCH}}}}
                                ]
                            }
                        }
                    }
                }
            ]
        },
    ],
)
def test_the_job_gets_its_own_runtime_with_its_patches(patches):
    shared = training_runtime(name="torchtune-llama3.2-1b")
    shared["spec"]["podGroupPolicy"] = {"volcano": {}}
    asked = train_job(
        "torchtune-llama3.2-1b", trainer={"resourcesPerNode": {"limits": {"cpu": 8}}}, suspend=True, **patches
    )
    spec = prepared(spec_of(shared, asked), namespaces=("lab",))
    runtime, job = plan(spec).objects
    name = runtime.body["metadata"]["name"]

    assert (
        dict(spec.pod_sets[0].filter.selector) == {"pool": "a"} and spec.pod_sets[0].requests["cpu"] == 1000
    )
    assert (runtime.body["kind"], runtime.body["metadata"]["namespace"]) == ("TrainingRuntime", "lab")
    assert name.split("-")[1:] == ["llama3.2", "1b"]  # The Trainer reads the model from these parts.
    assert job.body["spec"] == {
        "runtimeRef": {"name": name, "kind": "TrainingRuntime", "apiGroup": "trainer.kubeflow.org"},
        "trainer": {"resourcesPerNode": {"requests": {"cpu": "1"}, "limits": {"cpu": "8"}}},
    }
    job.templates["node"]["metadata"]["labels"] = {"steered": "yes"}
    text = json.dumps(runtime.body)
    assert all(word in text for word in ("steered", "/d", "example/work")) and "volcano" not in text


def test_where_runtimes_differ_the_job_stays_with_the_one_that_it_was_booked_by():
    small, large = (offered(training_runtime(numNodes=count)) for count in (1, 5))
    offers = {"a": large, "b": small, "c": small, "d": frozenset()}

    def outcome(offers, **options):
        spec = prepared(replace(spec_of(train_job()), **options), offers=offers)
        assert "ClusterTrainingRuntime torch" in spec.needs
        return spec.pod_sets[0].count, spec.clusters

    assert outcome(offers) == (1, ("b", "c"))
    assert outcome(offers, prefer_clusters=("a",)) == (5, ("a",))
    assert outcome(offers, clusters=("a", "d")) == (5, ("a", "d"))
    assert outcome({"b": small, "d": frozenset()}) == (1, ())


def test_a_reported_runtime_gives_needs_and_a_grace_and_obeys_the_queue():
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "models"}}]
    node = runtime_job("node", "trainer", volumes=volumes, terminationGracePeriodSeconds=90, hostIPC=True)
    offers = {"east": offered(training_runtime(STAGES[0], node))}
    asked = spec_of(train_job(initializer={"dataset": {"secretRef": {"name": "key"}}}))
    spec = prepared(asked, offers=offers, privileged=True)
    assert spec.grace == 90 and spec.needs >= {"PersistentVolumeClaim default/models", "Secret default/key"}
    with pytest.raises(Invalid, match="access to the host"):
        prepared(asked, offers=offers)


def test_a_namespaces_runtime_serves_only_that_namespace():
    runtime = training_runtime(kind="TrainingRuntime")
    runtime["metadata"]["namespace"] = "lab"
    offers = {"east": offered(runtime)}
    asked = spec_of(train_job(runtimeRef={"name": "torch", "kind": "TrainingRuntime"}))
    assert "TrainingRuntime lab/torch" in prepared(asked, offers=offers, namespaces=("lab",)).needs
    with pytest.raises(Invalid, match=r"no cluster .* put it in the job's file \("):
        prepared(asked, offers=offers)


def test_an_unknown_runtime_is_refused_with_the_nearest_one():
    with pytest.raises(Invalid, match=r"spec.runtimeRef.name: .*did you mean 'torch'"):
        prepared(spec_of(train_job("torhc")), offers={"east": offered(training_runtime())})


@pytest.mark.parametrize(
    ("documents", "words"),
    [
        ([train_job("")], "spec.runtimeRef.name: is required"),
        ([training_runtime()], "with the TrainJob that uses it"),
        (
            [train_job(trainer={"resourcesPerNode": {"limits": {"cpu": "a"}}})],
            "spec.trainer.resourcesPerNode",
        ),
        ([training_runtime(runtime_job("node", cpu="a")), train_job()], "cpu.*in ClusterTrainingRuntime"),
        (
            [training_runtime(), train_job(podTemplateOverrides=[{"targetJobs": [{"name": "nod"}]}])],
            "did you mean 'node'",
        ),
    ],
)
def test_refusals(documents, words):
    with pytest.raises(FileError, match=words):
        read(*documents)
