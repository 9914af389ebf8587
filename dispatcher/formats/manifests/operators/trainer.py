"""Works out the pods of a Kubeflow TrainJob, whose templates are in the runtime that it refers to.

A runtime is shared, and each release of the Trainer has another way to patch one. So every TrainJob gets a
copy of its runtime with its own patches applied, and that copy carries our gates. While the job is read, the
copy is kept under `spec.runtimeRef.spec`. The plan makes a TrainingRuntime of it.
"""

from __future__ import annotations

import copy
import hashlib
import json
from collections.abc import Iterator
from typing import Any

from dispatcher.formats.manifests.slots import Slot
from dispatcher.formats.parsing.raw import Field, Json
from dispatcher.formats.parsing.scalars import suggestion
from dispatcher.formats.pods import read_template, requested
from dispatcher.model.checks import quoted
from dispatcher.model.job_checks import check_job_text

GROUP = "trainer.kubeflow.org"
API_VERSION = f"{GROUP}/v1alpha1"
CLUSTER_RUNTIME, RUNTIME = "ClusterTrainingRuntime", "TrainingRuntime"
# The fields that are applied to the copy of the runtime, and so leave the TrainJob.
APPLIED = ("runtimePatches", "podTemplateOverrides", "podSpecOverrides", "labels", "annotations")

_STEP = f"{GROUP}/trainjob-ancestor-step"  # A Job with this label takes the TrainJob's part of that name.
_NODE = "node"  # The name of the trainer's container, and of the Job with MPI's workers.
# The key by which a patch's list is matched with the runtime's. Any other list is replaced.
_MERGE_KEYS = dict.fromkeys(
    ("containers", "initContainers", "env", "volumes", "imagePullSecrets", "schedulingGates"), "name"
) | {"volumeMounts": "mountPath"}
_PLAIN_JOB = {
    "metadata": {"labels": {_STEP: "trainer"}},
    "spec": {"template": {"spec": {"containers": [{"name": _NODE}]}}},
}
_PLAIN_RUNTIME = {"template": {"spec": {"replicatedJobs": [{"name": _NODE, "template": _PLAIN_JOB}]}}}


def reference(job: Field) -> tuple[str, str]:
    """The kind and the name of the TrainJob's runtime."""
    ref = job.at("spec.runtimeRef")
    if not ref["name"].text():
        raise ref["name"].invalid("is required; name a runtime, such as torch-distributed")
    if ref["apiGroup"].text() not in ("", GROUP):
        raise ref["apiGroup"].invalid(f"must be {GROUP}, since the dispatcher can read no other runtimes")
    if ref["kind"].text() not in ("", CLUSTER_RUNTIME, RUNTIME):
        raise ref["kind"].invalid(f"must be {CLUSTER_RUNTIME} or {RUNTIME}")
    return ref["kind"].text() or CLUSTER_RUNTIME, ref["name"].text()


def check_runtime(runtime: Field) -> None:
    if not (jobs := runtime.at("spec.template.spec.replicatedJobs")):
        raise jobs.invalid("is missing or empty; a runtime needs at least one")
    for job in jobs:
        read_template("", job.at("template.spec.template"))


def slots(job: Field, runtime: Json | None = None) -> Iterator[Slot]:
    """Without the `spec` of its runtime, the job is taken to have only the trainer's own pods."""
    reference(job)
    spec = job["spec"]
    spec["runtimeRef"].value["spec"] = copy.deepcopy(runtime or _PLAIN_RUNTIME)
    own = spec.at("runtimeRef.spec")
    jobs = list(own.at("template.spec.replicatedJobs"))
    _apply_patches(spec, own["template"], {each["name"].text(): each for each in jobs}, runtime is not None)
    trainer, policy = spec["trainer"], own["mlPolicy"]
    requested(trainer["resourcesPerNode"])  # This reports a bad amount where the file has it.
    launcher_trains = policy.at("mpi.runLauncherAsNode").flag()
    for each in jobs:
        name, step = each["name"].text(), each.at("template.metadata.labels")[_STEP].text()
        template = each.at("template.spec.template")
        count = each.at("template.spec.parallelism").count(1)
        if step == "trainer" and policy.value is not None:
            count = policy["numNodes"].count(1)
        if trainer["numNodes"].value is not None:
            nodes = trainer["numNodes"].count(1)
            if policy["mpi"].value is None:
                count = nodes if step == "trainer" else count
            elif name == _NODE:
                count = max(nodes - 1, 1) if launcher_trains else nodes
        for container in template.at("spec.containers"):
            if container["name"].text() == _NODE and (
                step == "trainer" or (launcher_trains and name == _NODE)
            ):
                _apply_trainer(trainer, container, step == "trainer")
            elif container["name"].text() == step and step.endswith("-initializer"):
                _apply_initializer(spec["initializer"][step.removesuffix("-initializer")], container)
        yield Slot(name, template, count * each["replicas"].count(1), job_size=count)


def split_off_runtime(job: Field, unique: str) -> Json:
    """Takes the copy of the runtime out of the TrainJob, which then refers to it by name."""
    ref = job.at("spec.runtimeRef").value
    spec = ref.pop("spec")
    # The prefix has no hyphen, since the Trainer reads a TorchTune model from the name's hyphenated parts.
    name = f"{hashlib.sha256(unique.encode()).hexdigest()[:10]}.{ref['name']}"
    ref.update(name=name, kind=RUNTIME, apiGroup=GROUP)
    # The Trainer merges `resourcesPerNode` into the runtime's since 2.3, and before that it replaced them.
    # If both are the merged amounts, every release makes the same pods.
    if (trainer := job.at("spec.trainer"))["resourcesPerNode"]:
        for each in Field(spec).each("template.spec.replicatedJobs.*.template"):
            for container in each.at("spec.template.spec.containers"):
                if each.at("metadata.labels")[_STEP].value == "trainer" and container["name"].value == _NODE:
                    trainer.value["resourcesPerNode"] = container["resources"].value
    metadata = {"name": name, "namespace": job.at("metadata.namespace").text()}
    return {"apiVersion": job["apiVersion"].text(), "kind": RUNTIME, "metadata": metadata, "spec": spec}


def _apply_trainer(trainer: Field, container: Field, is_trainer: bool) -> None:
    patch = {"resources": trainer["resourcesPerNode"], "env": trainer["env"]}
    _merge(container, patch | ({"image": trainer["image"]} if is_trainer else {}))


def _apply_initializer(initializer: Field, container: Field) -> None:
    """The Trainer adds these too. In the copy, they tell which Secrets and ConfigMaps the job needs."""
    _merge(container, {"env": initializer["env"]})
    if secret := initializer.at("secretRef.name").text():
        sources = [each.value for each in container["envFrom"]]
        container.value["envFrom"] = [*sources, {"secretRef": {"name": secret}}]


def _apply_patches(spec: Field, job_set: Field, jobs: dict[str, Field], checked: bool) -> None:
    _merge(job_set, {"metadata": Field({key: spec[key].value for key in ("labels", "annotations")})})
    for patch in spec.each("runtimePatches.*.trainingRuntimeSpec.template"):
        _merge(job_set, {"metadata": patch["metadata"]})
    size = 0
    for target, metadata, pod_metadata, pod_spec in _job_patches(spec):
        if (job := jobs.get(target.text())) is None:
            if not checked:
                continue
            raise target.invalid(
                f"the runtime has no job {quoted(target.text())}; {suggestion(target.text(), jobs)}"
            )
        template = job.at("template.spec.template")
        for key in ("containers", "initContainers") if checked else ():
            names = {each["name"].text() for each in template["spec"][key]}
            for each in pod_spec[key]:
                if each["name"].text() not in names:
                    raise each["name"].invalid(f"is not among the {key} of the runtime's job; correct it")
        # One patch may have many targets, so the copy could grow far beyond the file.
        check_job_text(size := size + len(json.dumps([pod_metadata.value, pod_spec.value, template.value])))
        _merge(job["template"], {"metadata": metadata})
        _merge(template, {"metadata": pod_metadata, "spec": pod_spec})


def _job_patches(spec: Field) -> Iterator[tuple[Field, Field, Field, Field]]:
    """Yields a Job's name, and the patches of its metadata, its pods' metadata and their spec."""
    nothing = Field(None)
    for patch in spec["podSpecOverrides"]:  # Trainer 2.0
        pod_spec = Field({key: field.value for key, field in patch.items() if key != "targetJobs"}, patch)
        yield from ((target["name"], nothing, nothing, pod_spec) for target in patch["targetJobs"])
    for patch in spec["podTemplateOverrides"]:  # Trainer 2.1
        yield from ((each["name"], nothing, patch["metadata"], patch["spec"]) for each in patch["targetJobs"])
    for patch in spec.each("runtimePatches.*.trainingRuntimeSpec.template.spec.replicatedJobs.*"):
        pod = patch.at("template.spec.template")
        yield patch["name"], patch.at("template.metadata"), pod["metadata"], pod["spec"]


def _merge(target: Field, patch: dict[str, Field]) -> None:
    """Applies a strategic merge patch, as far as a TrainJob can write one."""
    for key, field in patch.items():
        if field.value is not None:
            target.mapping()[key] = _merged(target[key], field, key)


def _merged(old: Field, patch: Field, key: str) -> Any:
    if isinstance(patch.value, dict):
        changes = {
            name: _merged(old[name], each, name) for name, each in patch.items() if each.value is not None
        }
        return old.mapping() | changes
    if key not in _MERGE_KEYS:
        return copy.deepcopy(patch.value)
    items = {item[_MERGE_KEYS[key]].text(): item for item in old}
    for item in patch:
        name = item[_MERGE_KEYS[key]].text()
        # Only containers are patched field by field. A volume or a variable is replaced whole.
        before = items.get(name) if key.lower().endswith("containers") else None
        items[name] = Field(_merged(before or Field(None), item, ""))
    return [item.value for item in items.values()]
