"""What an agent creates on Kubernetes for a job, and how it tells that the job has ended."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dispatcher.formats.manifests import endings
from dispatcher.formats.manifests.composition import Composition, compose
from dispatcher.formats.manifests.endings import Ending
from dispatcher.formats.manifests.kinds import Kind, find_kind
from dispatcher.formats.manifests.members import Member
from dispatcher.formats.manifests.operators import trainer
from dispatcher.formats.manifests.options import PREFIX, is_queueing_mark
from dispatcher.formats.manifests.runtimes import is_train_job
from dispatcher.formats.parsing.raw import Field, Json, parse_json
from dispatcher.formats.pods import pod_request
from dispatcher.model.resources import CONTAINER_RESOURCES, CPU, NOTHING, Resources
from dispatcher.model.specs import JobSpec, PodSet

# This annotation on a template names the pod set of its first replica, if that has one of its own.
FIRST_REPLICA_SET = f"{PREFIX}first-replica-set"

# Other metadata is set by the API server, or would tie the object's life to another object. Only an object's
# own namespace is put back, since an operator might obey a template's, which no queue has allowed.
_KEPT_METADATA = frozenset({"name", "generateName", "labels", "annotations"})
# These are removed from pods, since the dispatcher has already applied them. A priority would evict other
# owners' pods, and a pod with a nodeName cannot have a scheduling gate.
_DECIDED = ("priorityClassName", "priority", "preemptionPolicy", "nodeName")


@dataclass(frozen=True, slots=True)
class PlainObject:
    body: Json  # Ready to create. It has a namespace, and a name or a generateName.
    kind: Kind | None  # None for an unknown kind, whose resource must be found by the cluster's discovery.
    # The pod template of each pod set. Each is a part of `body` or of a TrainJob's runtime, and has a
    # `metadata`. A set that the job's spec lacks is granted no pod.
    templates: Mapping[str, Json]
    has_pods: bool
    completion: tuple[str, ...] = ()
    helper: bool = False  # The job does not wait for it to end.

    def deadlines(self) -> dict[str, int]:
        """The whole object's `activeDeadlineSeconds`, by their paths."""
        fields = {path: Field(self.body).at(path) for path in (self.kind.deadlines if self.kind else ())}
        return {path: field.value for path, field in fields.items() if field and type(field.value) is int}

    def ending(self, live: Json) -> Ending | None:
        if self.kind is not None:
            own = self.kind.ending(live)
        else:
            own = endings.customary(live) if self.has_pods else None
        return own or endings.named(self.completion, live)


@dataclass(frozen=True, slots=True)
class Plan:
    objects: tuple[PlainObject, ...]  # In the order of creation, which puts those without pods first.
    # The pod sets that book room but have no template, so that none of their pods is awaited.
    room_only: frozenset[str]
    on_demand: frozenset[str] = frozenset()  # The pod sets whose pods the running job makes as it needs them.

    def ending(self, live: Sequence[Json]) -> Ending | None:
        """The job's ending, given the live state of each of `objects`. None while the job runs."""
        ends = [planned.ending(state) for planned, state in zip(self.objects, live, strict=True)]
        for state, end in zip(live, ends, strict=True):
            if end and not end.succeeded:
                return Ending(
                    False, f"{state.get('kind')} {state.get('metadata', {}).get('name')}: {end.message}"
                )
        any_named = any(planned.completion for planned in self.objects)
        awaited = [
            end
            for planned, end in zip(self.objects, ends, strict=True)
            if (planned.completion if any_named else planned.has_pods and not planned.helper)
        ]
        return Ending(True) if all(awaited) else None


def plan(spec: JobSpec) -> Plan:
    """The plan for a stored job with manifests. Each call makes new objects, which the caller may change."""
    return plan_of(compose(spec.manifests, spec.manifest_rules), spec)


def plan_of(parts: Composition, spec: JobSpec) -> Plan:
    """Makes the plan from the job's objects, which it changes in place."""
    objects, booked = [], {pods.name: pods.requests for pods in spec.pod_sets}
    for position, member in enumerate(parts.members):
        with member.blamed():
            _clean(member, spec.namespace)
            if member.kind and is_train_job(member.api_version, member.kind_name):
                runtime = trainer.split_off_runtime(member.body, f"{spec.name}/{member.name}/{position}")
                objects.append(
                    PlainObject(runtime, find_kind(member.api_version, trainer.RUNTIME), {}, False)
                )
        templates = {}
        for demand in parts.demands:
            if demand.member is member and demand.slot:
                template = demand.slot.template
                if demand.slot.first_replica:
                    notes = template.at("metadata.annotations").mapping()
                    template.value["metadata"]["annotations"] = notes | {FIRST_REPLICA_SET: demand.pods.name}
                else:
                    templates[demand.pods.name] = template.value
                    _add_default_requests(
                        template, booked.get(demand.pods.name, NOTHING), demand.pods.requests
                    )
        objects.append(
            PlainObject(
                member.body.value, member.kind, templates, member.has_pods, member.completion, member.helper
            )
        )
    return Plan(
        objects=tuple(sorted(objects, key=lambda each: each.has_pods)),
        room_only=frozenset(demand.pods.name for demand in parts.demands if demand.slot is None),
        on_demand=frozenset(each.pods.name for each in parts.demands if each.slot and each.slot.on_demand),
    )


def native_template(pods: PodSet) -> Json:
    """A job file's `template`, cleaned as those in manifests are."""
    template = Field(parse_json(pods.template))
    clean_template(template)
    _add_default_requests(template, pods.requests, pod_request(template["spec"].mapping()))
    return template.mapping()


def clean_template(template: Field, scheduler: str = "") -> None:
    _clean_metadata(template["metadata"])
    spec = template["spec"]
    for key in _DECIDED:
        spec[key].remove()
    _keep_only(spec["schedulerName"], scheduler)
    if gates := spec["schedulingGates"]:
        spec.value["schedulingGates"] = [g.value for g in gates if not is_queueing_mark(g["name"].text())]
    template.value["metadata"] = template["metadata"].mapping()


def _add_default_requests(template: Field, booked: Resources, asked: Resources) -> None:
    """What is booked and was not asked for is the queue's default, and goes to the first container."""
    main = next(iter(template.at("spec.containers")), None)
    for name in CONTAINER_RESOURCES:
        # A request may not be above a limit, which here would be 0.
        if main and booked[name] and not asked[name] and name not in main.at("resources.limits").mapping():
            amount = f"{booked[name]}m" if name == CPU else str(booked[name])
            requests = {**main.at("resources.requests").mapping(), name: amount}
            main.value["resources"] = {**main["resources"].mapping(), "requests": requests}


def _clean(member: Member, default_namespace: str) -> None:
    body, kind, namespace = member.body, member.kind, member.namespace or default_namespace
    for metadata in member.metadata():
        _clean_metadata(metadata)
    for slot in member.slots:
        clean_template(slot.template, kind.scheduler if kind else "")
        if slot.marked:
            _remove_marks(slot.marked["labels"])
            _remove_marks(slot.marked["annotations"])
    if kind and kind.slots:
        # The selector must still match the template, which loses the same labels.
        _remove_marks(body.at("spec.selector.matchLabels"))
    if kind and kind.scheduler:  # The object's pods inherit its schedulerName.
        _keep_only(body.at("spec.schedulerName"), kind.scheduler)
    body["status"].remove()
    if kind:
        for path in filter(None, (*kind.dropped, kind.queue, kind.priority_class)):
            for field in body.each(path):
                field.remove()
        for field in kind.more_dropped(body) if kind.more_dropped else ():
            field.remove()
    own = body.value["metadata"] = body["metadata"].mapping()
    own["namespace"] = namespace
    if not member.name:
        own["generateName"] = f"{member.kind_name.lower()}-"


def _keep_only(field: Field, value: str) -> None:
    if field.text() != value:
        field.remove()


def _clean_metadata(metadata: Field) -> None:
    for key, field in metadata.items():
        if key not in _KEPT_METADATA or field.value is None:
            field.remove()
    _remove_marks(metadata["labels"])
    _remove_marks(metadata["annotations"])


def _remove_marks(marks: Field) -> None:
    for key, field in marks.items():
        if is_queueing_mark(key):
            field.remove()
