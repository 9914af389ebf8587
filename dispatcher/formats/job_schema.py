"""The keys of a job in a file. Most come from the fields of `JobSpec`, as do all defaults."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Required

from dispatcher.formats.devices import references, uncounted
from dispatcher.formats.manifests.gpu_sharing import sharing_warnings
from dispatcher.formats.manifests.options import is_queueing_mark
from dispatcher.formats.parsing.quantities import warning_about
from dispatcher.formats.parsing.raw import Field, json_text, parse_json
from dispatcher.formats.parsing.scalars import is_null
from dispatcher.formats.pods import from_template, sets_kept_apart, template_warnings
from dispatcher.formats.schema import (
    Text,
    TextByName,
    built_with,
    entry_of,
    file_type,
    keys_for,
    list_of,
    read_with,
)
from dispatcher.formats.sweeps import SWEEP_KEYS
from dispatcher.model.errors import Invalid
from dispatcher.model.nodes import NodeFilter, Toleration
from dispatcher.model.specs import DEFAULT_SET_NAME, JobSpec, PodSet

_ANY_NODE = NodeFilter()


def _pod_set(entry: dict[str, Any]) -> PodSet:
    entry.setdefault("name", DEFAULT_SET_NAME)
    selector, tolerations = entry.pop("node_selector", {}), entry.pop("tolerations", ())
    rules = (
        NodeFilter(selector=tuple(sorted(selector.items())), tolerations=tolerations)
        if selector or tolerations
        else _ANY_NODE
    )
    pods = PodSet(**entry, filter=rules)
    if not pods.template:
        return pods
    for key in ("requests", "image", "command", "env"):
        if key in entry:
            raise Invalid(key, "cannot go with `template`; move it into the template's container")
    return from_template(pods)


_POD_SET_KEYS = keys_for(PodSet, without=("filter", "template")) | {
    "name": Text,  # A file may leave it out.
    "node_selector": TextByName,
    "tolerations": list_of(file_type(Toleration)),
    "template": Annotated[str, read_with(json_text)],
}
# These fields of a job come from the client, a manifest or the server, so a job file has no keys for them.
_NOT_IN_FILES = (
    *("interactive", "working_directory", "manifests", "manifest_rules"),
    *("priority_class", "needs", "origin"),
)
JOB_KEYS = keys_for(JobSpec, without=_NOT_IN_FILES) | {
    **SWEEP_KEYS,
    "pod_sets": Required[
        Annotated[list_of(entry_of(_POD_SET_KEYS, built_with(_pod_set))), built_with(sets_kept_apart)]
    ],
}


# Where each key belongs that people write at the top of a job, though it describes a pod.
_EXAMPLES = {
    "command": "command: [python, train.py]",
    "args": "command: [python, train.py, --fast]",
    "image": "image: pytorch/pytorch",
    "env": "env: {EPOCHS: 3}",
    "count": "count: 2",
    "nodeSelector": "nodeSelector: {disk: ssd}",
    "tolerations": "tolerations: [{key: spot, operator: Exists}]",
    "template": "template: {spec: {containers: [...]}}",
    **dict.fromkeys(("requests", "resources", "cpu", "cpus"), "requests: {cpu: 2}"),
    "memory": "requests: {memory: 8Gi}",
    **dict.fromkeys(("gpu", "gpus"), "requests: {nvidia.com/gpu: 1}"),
}


def refuse_pod_keys(written: Mapping[str, Any]) -> None:
    if not _EXAMPLES.keys().isdisjoint(written):
        key = next(key for key in _EXAMPLES if key in written)
        raise Invalid(key, f"belongs in a pod set, not at the top; write `podSets: [{{{_EXAMPLES[key]}}}]`")


def job_warnings(written: Mapping[str, Any], spec: JobSpec) -> Iterator[Invalid]:
    """Yields a warning for each part of a job that is valid, but probably not what was meant."""
    for index, (entry, pods) in enumerate(zip(written["podSets"], spec.pod_sets, strict=True)):
        if pods.template:
            yield from (warning.within(f"podSets[{index}].template") for warning in _template_warnings(pods))
        elif not is_null(entry.get("requests")):
            for resource, value in entry["requests"].items():
                if problem := warning_about(str(resource), value):
                    yield Invalid(f"podSets[{index}].requests.{resource}", problem)
    for index, cluster in enumerate(spec.prefer_clusters):
        if spec.clusters and cluster not in spec.clusters:
            yield Invalid(f"preferClusters[{index}]", "has no effect, since `clusters` does not list it")


def _template_warnings(pods: PodSet) -> Iterator[Invalid]:
    template = Field(parse_json(pods.template))
    yield from (uncounted(name) for _, name in references(template))
    yield from template_warnings(template)
    yield from sharing_warnings(template["metadata"])
    marks = template.at("metadata.labels").items() + template.at("metadata.annotations").items()
    options = [template.at("spec.priorityClassName"), *(f for key, f in marks if is_queueing_mark(key))]
    yield from (field.invalid("is ignored; use the job's own fields") for field in options if field)
