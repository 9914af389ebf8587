"""Reads from a Kubernetes pod spec what the pod asks for and where it may run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import partial

from dispatcher.formats.exclusive import host_ports, kept_apart, unplanned_anti_affinity
from dispatcher.formats.parsing.quantities import parse_quantity, warning_about
from dispatcher.formats.parsing.raw import Field, Json, parse_json
from dispatcher.formats.parsing.scalars import choice
from dispatcher.model.errors import Invalid
from dispatcher.model.nodes import Effect, NodeFilter, Operator, Requirement, Toleration
from dispatcher.model.resources import CPU, MEMORY, Resources
from dispatcher.model.specs import PodSet
from dispatcher.model.volumes import Affinity

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_MAY_NOT_START = "is not considered when nodes are chosen, so the job is planned again if its node is refused"
_NOT_HONOURED = {
    f"affinity.podAffinity.{_REQUIRED}": f"{_MAY_NOT_START}; use sameDomain to keep pods together",
    f"affinity.podAffinity.{_PREFERRED}": "is ignored",
    f"affinity.podAntiAffinity.{_PREFERRED}": "is ignored",
    f"affinity.nodeAffinity.{_PREFERRED}": "is ignored; only required node affinity is honoured",
    "topologySpreadConstraints": _MAY_NOT_START,
    "schedulingGates": "hold the pod while its room is booked; it times out unless someone removes them",
    "runtimeClassName": "may add overhead or a node selector that is not counted; state them in the pod",
    "preemptionPolicy": "is ignored; the queue's rules decide what is preempted",
    "priority": "is ignored; give the job a priority",
}


class TolerationOperator(StrEnum):
    EQUAL = "Equal"
    EXISTS = "Exists"


def pod_request(spec: Json) -> Resources:
    """The resources that a template's or a live pod's `spec` takes from a node, apart from `pods`."""
    return _request(Field(spec))


def read_template(name: str, template: Field) -> PodSet:
    """A pod set with one pod of the template. Its first container gives the image, command and variables."""
    spec = template["spec"]
    main = next(iter(spec["containers"]), None)
    if main is None:
        raise spec["containers"].invalid("is missing or empty; a pod needs at least one container")
    # Without a command, the arguments are for the image's entry point, which only Kubernetes knows.
    command = [*main["command"], *main["args"]] if main["command"] else []
    return PodSet(
        name=name,
        requests=_request(spec),
        filter=_node_filter(spec),
        image=main["image"].text(),
        command=tuple(word.text() for word in command),
        env={each["name"].text(): each["value"].text() for each in main["env"] if not each["valueFrom"]},
    )


def from_template(pods: PodSet) -> PodSet:
    """Fills in a pod set from its template. Its own selector and tolerations are added to the template's."""
    try:
        read = read_template(pods.name, Field(parse_json(pods.template)))
    except Invalid as fault:
        raise fault.within("template") from None
    selector = dict(read.filter.selector)
    for key, value in pods.filter.selector:
        if selector.setdefault(key, value) != value:
            raise Invalid(f"nodeSelector.{key}", "differs from the template's; remove one of them")
    tolerations = tuple(dict.fromkeys(read.filter.tolerations + pods.filter.tolerations))
    rules = NodeFilter(tuple(sorted(selector.items())), read.filter.affinity, tolerations)
    return replace(
        pods, requests=read.requests, filter=rules, image=read.image, command=read.command, env=read.env
    )


def sets_kept_apart(sets: Sequence[PodSet]) -> tuple[PodSet, ...]:
    """A job file's pod sets, with the requests that their templates' anti-affinity amounts to."""
    if not any(pods.template for pods in sets):
        return tuple(sets)
    templates = [(pods.name, Field(parse_json(pods.template))) if pods.template else None for pods in sets]
    return tuple(kept_apart(sets, templates))


def node_affinity(selector: Field) -> Affinity:
    return tuple(
        (*_requirements(term["matchExpressions"], False), *_requirements(term["matchFields"], True))
        for term in selector["nodeSelectorTerms"]
    )


def containers(spec: Field) -> list[Field]:
    return [*spec["initContainers"], *spec["containers"], *spec["ephemeralContainers"]]


def template_warnings(template: Field, scheduler: str = "") -> Iterator[Invalid]:
    """Yields a warning for each scheduling field that is not honoured, and for each likely mistake."""
    spec = template["spec"]
    for path, problem in _NOT_HONOURED.items():
        if field := spec.at(path):
            yield field.invalid(problem)
    yield from (term.invalid(_MAY_NOT_START) for term in unplanned_anti_affinity(template))
    yield from scheduler_warnings(spec["schedulerName"], scheduler)
    for container in containers(spec):
        for resource, field in _asked(container["resources"]).items():
            if warning := warning_about(resource, field.value or 0):
                yield field.invalid(warning)
        for key, field in container["resources"].items():
            if key not in ("requests", "limits", "claims"):
                yield field.invalid("is ignored; amounts go under `requests` or `limits`")


def scheduler_warnings(name: Field, kept: str) -> Iterator[Invalid]:
    if name.text() not in ("", "default-scheduler", kept):
        yield name.invalid("is ignored; no second scheduler may hold the job's pods")


def toleration(key: str, operator: TolerationOperator, value: str, effect: Effect | None) -> Toleration:
    if operator is TolerationOperator.EXISTS:
        if value:
            raise Invalid("value", "cannot go with `operator: Exists`; remove one of them")
        return Toleration(key=key, value=None, effect=effect)
    if not key:
        raise Invalid("key", "is required; to tolerate every taint, write `operator: Exists`")
    return Toleration(key=key, value=value, effect=effect)


def requested(resources: Field) -> Counter[str]:
    """The amounts of a mapping with `requests` and `limits`. A missing request takes the limit."""
    return amounts(_asked(resources).items())


def amounts(
    quantities: Iterable[tuple[str, Field]], parse: Callable[[str, object], int] = parse_quantity
) -> Counter[str]:
    return Counter(
        {
            resource: 0 if field.value is None else field.read(partial(parse, resource))
            for resource, field in quantities
        }
    )


def _request(spec: Field) -> Resources:
    sidecars: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec["initContainers"]:
        asked = requested(container["resources"])
        if container["restartPolicy"].value == "Always":
            sidecars.update(asked)
        else:
            peak |= asked + sidecars
    total = sidecars
    for container in spec["containers"]:
        total.update(requested(container["resources"]))
    for resource, amount in peak.items():
        total[resource] = max(total[resource], amount)
    if whole := spec["resources"]:
        for resource, amount in requested(whole).items():
            stated = resource in whole["requests"].mapping()
            # The pod's limit stands in for CPU and memory only if no container asks for them.
            if resource.startswith("hugepages-") or (
                resource in (CPU, MEMORY) and (stated or resource not in total)
            ):
                total[resource] = amount
    if overhead := spec["overhead"]:
        total.update(amounts(overhead.items()))
    return Resources({**total, **dict.fromkeys(host_ports(spec), 1)})


def _asked(resources: Field) -> dict[str, Field]:
    return dict(resources["limits"].items() + resources["requests"].items())


def _node_filter(spec: Field) -> NodeFilter:
    terms = node_affinity(spec.at(f"affinity.nodeAffinity.{_REQUIRED}"))
    if node := spec["nodeName"].text():
        pin = Requirement("metadata.name", Operator.IN, (node,), on_name=True)
        terms = tuple((*term, pin) for term in terms or [()])
    return NodeFilter(
        selector=tuple(sorted((key, value.text()) for key, value in spec["nodeSelector"].items())),
        affinity=terms,
        tolerations=tuple(map(read_toleration, spec["tolerations"])),
    )


def _requirements(expressions: Field, on_name: bool) -> Iterator[Requirement]:
    for each in expressions:
        if on_name and each["key"].text() != "metadata.name":
            raise each["key"].invalid("must be metadata.name; for a label, use matchExpressions")
        operator = each["operator"].read(partial(choice, Operator))
        yield Requirement(each["key"].text(), operator, tuple(v.text() for v in each["values"]), on_name)


def read_toleration(field: Field) -> Toleration:
    operator = field["operator"].read(lambda value: choice(TolerationOperator, value or "Equal"))
    effect = field["effect"].read(partial(choice, Effect)) if field["effect"] else None
    key, value = field["key"].text(), field["value"].text()
    return field.read(lambda _: toleration(key, operator, value, effect))
