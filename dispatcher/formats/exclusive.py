"""Reads the exclusive resources of pods: their host ports, and anti-affinity that allows one on each node."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dispatcher.formats.parsing.raw import Field
from dispatcher.formats.parsing.scalars import choice
from dispatcher.model.errors import Invalid
from dispatcher.model.exclusive import host_port, one_per_node
from dispatcher.model.limits import MAX_RESOURCES
from dispatcher.model.nodes import Node, Operator, Requirement
from dispatcher.model.resources import NOTHING, Resources
from dispatcher.model.specs import PodSet

_TERMS = "affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution"
_HOSTNAME = "kubernetes.io/hostname"
# Controllers add these labels to pods, so a template does not show them. The first ones name the workload.
_OF_WORKLOAD = (
    *("job-name", "controller-uid", "jobset-name", "ray.io/cluster", "pod-template-hash"),
    "leaderworkerset.sigs.k8s.io/name",
)
_OF_ROLE = ("replica-type", "job-role", "replicatedjob-name", "task-spec", "ray.io/group", "spark-role")


def host_ports(spec: Field) -> Iterator[str]:
    """On the host's network, every port that a container declares is a host port."""
    # The ports of an init container are free again before the pod runs, unless it is a sidecar.
    sidecars = [each for each in spec["initContainers"] if each["restartPolicy"].value == "Always"]
    for container in (*sidecars, *spec["containers"]):
        for port in container["ports"]:
            on_host = port["hostPort"].count(0) or (
                spec["hostNetwork"].flag() and port["containerPort"].count(0)
            )
            if on_host:
                yield host_port(on_host, port["protocol"].text())


def kept_apart(sets: Sequence[PodSet], templates: Sequence[tuple[str, Field] | None]) -> list[PodSet]:
    """Adds a request for each required anti-affinity that keeps a set's own pods on different nodes.

    `templates` has each set's role and template, if it has one. A set of one pod, such as a launcher, also
    gets the request if another set's term selects it.
    """
    own = [dict(_own_selectors(*each)) if each else {} for each in templates]
    every = {name: selector for selectors in own for name, selector in selectors.items()}
    if not every:
        return list(sets)
    if len(every) > MAX_RESOURCES:
        raise Invalid("", f"the job has more than the limit of {MAX_RESOURCES} different anti-affinities")
    found = []
    for pods, template, names in zip(sets, templates, own, strict=True):
        if template and pods.count == 1:
            names |= {name: selector for name, selector in every.items() if _selects(selector, *template)}
        found.append(replace(pods, requests=Resources({**pods.requests, **dict.fromkeys(names, 1)})))
    return found


def unplanned_anti_affinity(template: Field) -> Iterator[Field]:
    return (term for term in template["spec"].at(_TERMS) if not _keeps_apart(term, None, template))


def _own_selectors(role: str, template: Field) -> Iterator[tuple[str, list[Requirement]]]:
    for term in template["spec"].at(_TERMS):
        if _keeps_apart(term, role, template):
            selector = _selector(term)
            yield one_per_node(",".join(sorted(map(_words, selector))) or "all"), selector


def _keeps_apart(term: Field, role: str | None, template: Field) -> bool:
    # A term without a selector selects no pod, and one with `mismatchLabelKeys` only pods unlike its own.
    if term["labelSelector"].value is None or term["mismatchLabelKeys"]:
        return False
    return term["topologyKey"].text() == _HOSTNAME and _selects(_selector(term), role, template)


def _selector(term: Field) -> list[Requirement]:
    selector = term["labelSelector"]
    return [
        *(Requirement(key, Operator.IN, (value.text(),)) for key, value in selector["matchLabels"].items()),
        *(
            Requirement(
                each["key"].text(), each["operator"].read(_operator), tuple(map(Field.text, each["values"]))
            )
            for each in selector["matchExpressions"]
        ),
    ]


def _operator(value: object) -> Operator:
    return choice(Operator, value)


def _selects(selector: list[Requirement], role: str | None, template: Field) -> bool:
    """With no `role`, any role is taken to match."""
    labels = {key: value.text() for key, value in template.at("metadata.labels").items()}
    for each in selector:
        if each.key not in labels and each.key.endswith(_OF_ROLE) and role is not None:
            labels[each.key] = role.lower()
        elif each.key not in labels and each.key.endswith((*_OF_WORKLOAD, *_OF_ROLE)):
            labels[each.key] = each.values[0] if each.operator is Operator.IN and each.values else ""
    return all(each.matches(Node("", NOTHING, labels=labels)) for each in selector)


def _words(requirement: Requirement) -> str:
    negated = requirement.operator in (Operator.NOT_IN, Operator.DOES_NOT_EXIST)
    values = "+".join(sorted(requirement.values))
    return "!" * negated + requirement.key.replace("/", ".") + (values and f":{values}")
