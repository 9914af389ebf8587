"""A job as files write it. Defaults are the model's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, Any, Required

from pydantic import with_config
from typing_extensions import TypedDict

from dispatcher.formats.manifests.options import is_queueing_mark
from dispatcher.formats.pods import TolerationOperator, from_template, template_doubts, toleration
from dispatcher.formats.quantities import doubt_about
from dispatcher.formats.raw import Field, json_text, parse_json
from dispatcher.formats.scalars import choice, is_null
from dispatcher.formats.schema import (
    CAMEL_CASE,
    Boolean,
    Duration,
    Integer,
    ListOf,
    Quantities,
    TaintEffect,
    Text,
    TextByName,
    built_with,
    keys_of,
    read_with,
)
from dispatcher.model.errors import Invalid
from dispatcher.model.nodes import NodeFilter, Toleration
from dispatcher.model.resources import Resources
from dispatcher.model.specs import DEFAULT_SET_NAME, JobSpec, PodSet

_ANY_NODE = NodeFilter()


class _TolerationEntry(TypedDict, total=False):
    key: Text
    operator: Annotated[TolerationOperator, read_with(partial(choice, TolerationOperator))]
    value: Text
    effect: TaintEffect


def _toleration(entry: _TolerationEntry) -> Toleration:
    operator = entry.get("operator", TolerationOperator.EQUAL)
    return toleration(entry.get("key", ""), operator, entry.get("value", ""), entry.get("effect"))


@with_config(CAMEL_CASE)
class _PodSetEntry(TypedDict, total=False):
    name: Text
    count: Integer
    min: Integer
    priority: Integer
    requests: Annotated[Quantities, built_with(Resources)]
    image: Text
    command: ListOf[Text]
    env: TextByName
    node_selector: TextByName
    tolerations: ListOf[Annotated[_TolerationEntry, keys_of(_TolerationEntry), built_with(_toleration)]]
    template: Annotated[str, read_with(json_text)]


def _pod_set(entry: dict[str, Any]) -> PodSet:
    entry.setdefault("name", DEFAULT_SET_NAME)
    selector, tolerations = entry.pop("node_selector", {}), entry.pop("tolerations", ())
    rules = (
        NodeFilter(tuple(sorted(selector.items())), (), tolerations) if selector or tolerations else _ANY_NODE
    )
    pods = PodSet(**entry, filter=rules)
    if not pods.template:
        return pods
    for key in ("requests", "image", "command", "env"):
        if key in entry:
            raise Invalid(key, "cannot go with `template`; move it into the template's container")
    return from_template(pods)


@with_config(CAMEL_CASE)
class JobEntry(TypedDict, total=False):
    name: Required[Text]
    pod_sets: Required[ListOf[Annotated[_PodSetEntry, keys_of(_PodSetEntry), built_with(_pod_set)]]]
    queue: Text
    priority: Integer
    min_available: Integer
    clusters: ListOf[Text]
    prefer_clusters: ListOf[Text]
    same_domain: Text
    time_limit: Duration
    grace: Duration
    preemptible: Boolean
    retries: Integer
    requeue_after_lost: Duration
    copies: Integer
    namespace: Text
    labels: TextByName


def job_doubts(written: Mapping[str, Any], spec: JobSpec) -> Iterator[Invalid]:
    """What is valid in a job, but probably not what was meant."""
    for index, (entry, pods) in enumerate(zip(written["podSets"], spec.pod_sets, strict=True)):
        if pods.template:
            yield from (doubt.within(f"podSets[{index}].template") for doubt in _template_doubts(pods))
        elif not is_null(entry.get("requests")):
            for resource, value in entry["requests"].items():
                if problem := doubt_about(str(resource), value):
                    yield Invalid(f"podSets[{index}].requests.{resource}", problem)
    for index, cluster in enumerate(spec.prefer_clusters):
        if spec.clusters and cluster not in spec.clusters:
            yield Invalid(f"preferClusters[{index}]", "has no effect, since `clusters` does not list it")


def _template_doubts(pods: PodSet) -> Iterator[Invalid]:
    template = Field(parse_json(pods.template))
    yield from template_doubts(template)
    marks = template.at("metadata.labels").items() + template.at("metadata.annotations").items()
    options = [template.at("spec.priorityClassName"), *(f for key, f in marks if is_queueing_mark(key))]
    yield from (field.invalid("is ignored; use the job's own fields") for field in options if field)
