"""Writes the model's values as the entries of a scenario."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any

from dispatcher.formats.parsing.scalars import Bare, is_null
from dispatcher.formats.parsing.yaml_events import read_yaml
from dispatcher.model.fleet import ClusterSpec, QueueSpec
from dispatcher.model.nodes import DEFAULT_PODS_PER_NODE, Node, Requirement, Toleration
from dispatcher.model.notation import PLAIN, Entry, quantities, record_entry, without_empty, written
from dispatcher.model.resources import PODS
from dispatcher.model.specs import DEFAULT_SET_NAME, GangSet, Terms

WARNING = "# Warning: "  # This starts a line that says what a written file leaves out.

_FIRST_OF_GROUP = re.compile(r"(.+)-0")
# Limits on what jobs may ask for. They apply at submission, which the jobs of an export have passed.
_SUBMISSION_LIMITS = (
    *("max_priority", "max_time_limit", "allow_non_preemptible", "default_requests"),
    *("namespaces", "service_accounts", "kinds", "privileged", "adopt", "aliases"),
)


def as_one_value(text: str) -> Entry:
    """Merges documents that were written with `flow` into one value for JSON, joining their lists."""
    whole: Entry = {}
    for document, _ in read_yaml(text):
        for key, value in _typed(document).items():
            whole[key] = whole[key] + value if key in whole else value
    return whole


def queue_entry(queue: QueueSpec) -> Entry:
    """The fields of a queue that scheduling reads."""
    return record_entry(queue, always=("weight", "reclaim_freely_for"), without=_SUBMISSION_LIMITS)


def cluster_entry(cluster: ClusterSpec) -> Entry:
    return record_entry(cluster, always=("cost", "start_timeout"))


def node_entries(nodes: Iterable[Node], labels: Collection[str]) -> Iterator[Entry]:
    """Entries for nodes, with only the given labels.

    Like nodes numbered from 0 share an entry with a count.
    """
    left = {n.name: replace(n, labels={k: v for k, v in n.labels.items() if k in labels}) for n in nodes}
    for name in sorted(left):
        if (node := left.pop(name, None)) is None:
            continue
        count = 1
        if numbered := _FIRST_OF_GROUP.fullmatch(name):
            while left.get(twin := f"{numbered[1]}-{count}") == replace(node, name=twin):
                del left[twin]
                count += 1
            yield {"name": numbered[1], "count": count, **_node_fields(node)}
        else:
            yield {"name": name, **_node_fields(node)}


def terms_entry(terms: Terms) -> Entry:
    """A scenario's job that is scheduled under these terms.

    It has no command, image, variables or retries.
    """
    gang = terms.gang
    rigid = all(pods.min == pods.count for pods in gang.sets)
    entry = without_empty(
        podSets=[_pod_set(pods, explicit_min=not rigid) for pods in gang.sets],
        minAvailable=gang.min_pods if gang.min_pods > sum(pods.min for pods in gang.sets) else None,
    )
    entry |= record_entry(gang, without=("sets", "min_pods", "backend", "needs"))
    entry |= without_empty(timeLimit=terms.time_limit, grace=terms.grace)  # A scenario's default grace is 0.
    entry |= record_entry(terms, without=("gang", "time_limit", "grace", "preemptible", "retries"))
    return entry if terms.preemptible else entry | {"preemptible": False}


def _typed(value: object) -> Any:
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_typed, value))
    if is_null(value):
        return []
    return json.loads(value) if type(value) is Bare and not PLAIN.fullmatch(value) else value


def _node_fields(node: Node) -> Entry:
    resources = quantities({**node.allocatable, PODS: node.allocatable[PODS]})
    if resources[PODS] == DEFAULT_PODS_PER_NODE:
        del resources[PODS]
    taints = [
        without_empty(key=t.key, value=t.value, effect=t.effect, unlessRequested=t.unless_requested)
        for t in node.taints
    ]
    return {"resources": resources} | without_empty(
        used=quantities(node.used), labels=node.labels, taints=taints
    )


def _pod_set(pods: GangSet, *, explicit_min: bool) -> Entry:
    rules = pods.shape.filter
    requests = quantities({name: amount for name, amount in pods.shape.requests.items() if name != PODS})
    entry = without_empty(
        name=pods.name != DEFAULT_SET_NAME and pods.name,
        count=pods.count,
        priority=pods.priority,
        requests=not rules.affinity and requests,
        template=rules.affinity and _template(requests, rules.affinity),
        nodeSelector=dict(rules.selector),
        tolerations=[written(each, Toleration) for each in rules.tolerations],
    )
    entry |= record_entry(pods, without=("name", "shape", "count", "min", "priority"))
    return entry | {"min": pods.min} if explicit_min else entry


def _template(requests: Entry, affinity: Iterable[tuple[Requirement, ...]]) -> Entry:
    """A pod template with these requests. A job file has no other way to give a node affinity."""
    terms = [
        without_empty(
            matchExpressions=[_requirement(each) for each in term if not each.on_name],
            matchFields=[_requirement(each) for each in term if each.on_name],
        )
        for term in affinity
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {
        "spec": {
            "containers": [{"resources": {"requests": requests}}],
            "affinity": {"nodeAffinity": required},
        }
    }


def _requirement(requirement: Requirement) -> Entry:
    return without_empty(key=requirement.key, operator=requirement.operator, values=requirement.values)
