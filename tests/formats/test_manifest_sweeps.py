"""Each copy of a swept manifest gets objects of its own."""

import json

import pytest

from dispatcher.formats.jobs import read_jobs
from dispatcher.formats.manifests.copies import make_copy
from dispatcher.formats.manifests.plan import plan
from dispatcher.formats.parsing.documents import FileError
from dispatcher.formats.submission import prepare
from dispatcher.formats.sweeps import spec_of_copy
from dispatcher.model.fleet import QueueSpec, Settings

FILE = """
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  annotations:
    multicluster-dispatcher/matrix: |
      lr: [0.10, 1e-3]
      seed: [1, 2]
    multicluster-dispatcher/max-running: 2
spec:
  template:
    metadata: {labels: {app: train}}
    spec:
      subdomain: peers
      volumes:
        - {name: settings, configMap: {name: settings}}
        - {name: data, persistentVolumeClaim: {claimName: settings}}
      containers:
        - name: main
          image: i
          args: [$(lr), "peers-$(DISPATCHER_COPY):80"]
          envFrom: [{configMapRef: {name: settings}}, {configMapRef: {name: shared}}]
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {secretName: settings}}
---
{apiVersion: v1, kind: Service, metadata: {name: peers}, spec: {selector: {app: train, job-name: train}}}
"""
TRAIN_JOB = """
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata: {name: tune, annotations: {multicluster-dispatcher/copies: 2}}
spec: {runtimeRef: {name: torch}}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata: {name: torch}
spec:
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}}
            spec: {template: {spec: {containers: [{name: node, image: i}]}}}
"""


def stored(text):
    [spec] = read_jobs(text.encode(), "job.yaml").specs
    return prepare(spec, {"default": QueueSpec("default")}, Settings())


def objects_of(text, copy):
    spec = spec_of_copy(stored(text), copy)
    objects = plan(spec).objects
    make_copy(objects, copy, spec.matrix.values_of(0) if spec.matrix else {}, {"attempt": "a"})
    return {each.body["kind"]: each.body for each in objects}


def test_annotations_make_a_sweep_that_older_agents_do_not_get():
    spec = stored(FILE)
    assert (spec.job_names(), spec.max_running) == (["train-0", "train-1", "train-2", "train-3"], 2)
    assert "agent feature manifest-sweeps" in spec.needs


def test_a_copy_refers_to_its_own_objects_and_still_to_those_of_the_cluster():
    made = objects_of(FILE, 1)
    assert {each["metadata"]["name"] for each in made.values()} == {"train-1", "settings-1", "peers-1"}
    pod = made["Job"]["spec"]["template"]["spec"]
    assert pod["subdomain"] == "peers-1"
    assert pod["volumes"] == [
        {"name": "settings", "configMap": {"name": "settings-1"}},
        {"name": "data", "persistentVolumeClaim": {"claimName": "settings"}},
    ]
    [container] = pod["containers"]
    assert [each["configMapRef"]["name"] for each in container["envFrom"]] == ["settings-1", "shared"]
    values = {each["name"]: each["value"] for each in container["env"]}
    assert values == {"lr": "0.10", "seed": "2", "DISPATCHER_COPY": "1"}
    assert made["Service"]["spec"]["selector"] == {"app": "train", "job-name": "train-1", "attempt": "a"}
    assert made["ConfigMap"]["data"] == {"secretName": "settings"}


def test_each_copy_of_a_train_job_has_its_own_runtime():
    first, second = (objects_of(TRAIN_JOB, copy) for copy in range(2))
    names = [each["TrainingRuntime"]["metadata"]["name"] for each in (first, second)]
    assert len(set(names)) == 2
    assert [each["TrainJob"]["spec"]["runtimeRef"]["name"] for each in (first, second)] == names
    assert "DISPATCHER_COPY" in json.dumps(second["TrainingRuntime"])


def test_a_service_that_a_command_names_without_the_number_gets_a_warning():
    assert read_jobs(FILE.encode(), "job.yaml").warnings == []
    [warning] = read_jobs(FILE.replace("-$(DISPATCHER_COPY)", "").encode(), "job.yaml").warnings
    assert "write peers-$(DISPATCHER_COPY)" in warning


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (FILE.replace("peers", "p" * 62), "up to 63"),
        (FILE + "---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: a}}", "create the object sep"),
    ],
    ids=["long name", "other kind"],
)
def test_objects_that_cannot_be_renamed_are_refused(text, problem):
    with pytest.raises(FileError, match=problem):
        stored(text)
