"""Builds the objects that an attempt creates, with their names, labels and gates. It does no I/O."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

from agent.kubernetes.api import labels
from agent.kubernetes.api.refusals import Refused
from agent.kubernetes.api.resources import ServedKinds
from agent.kubernetes.attempts import job_file_pods, operators
from agent.kubernetes.attempts.secrets import add_secret_variables, secret_name, secret_objects
from agent.kubernetes.cache.pods import RAY_CLEAN_UP, RAY_NODE_TYPE
from agent.kubernetes.files import container as file_container
from agent.kubernetes.records.attempt_record import OwnedObject
from agent.rendezvous import rendezvous_variables
from dispatcher.formats.manifests.copies import make_copy
from dispatcher.formats.manifests.plan import PlainObject, plan
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.jobs import Pod
from dispatcher.model.reports import Assignment
from dispatcher.model.specs import DEFAULT_GRACE, JobSpec
from dispatcher.model.states import PodState, Reason

_GRACE = "terminationGracePeriodSeconds"
_LONGEST_PREFIX = 58  # The API server truncates a generateName to this length.


class Workload:
    """The same assignment always gives the same names, so a restarted agent finds what it had created."""

    def __init__(self, assignment: Assignment, spec: JobSpec, files_image: str) -> None:
        self.spec = spec
        self.gang = spec.gang()
        self.sets = {pods.name: pods for pods in self.gang.sets}
        self.flavor_tolerations = dict(assignment.tolerations)
        self.namespace = spec.namespace or "default"
        self.pod_prefix = "" if spec.manifests else job_file_pods.name_prefix(assignment)
        self.room_only: Collection[str] = ()
        self.on_demand: Collection[str] = ()
        self.objects: tuple[PlainObject, ...] = ()
        self._labels = {
            labels.ATTEMPT: labels.encode(assignment.attempt),
            labels.JOB: labels.encode(assignment.job),
        }
        self._has_peers = not spec.manifests and sum(self.gang.whole) > 1
        self.withheld = assignment.withheld
        if spec.manifests:
            planned = plan(spec)
            self.objects, self.room_only = planned.objects, planned.room_only
            self.on_demand = planned.on_demand
            if spec.is_sweep:
                values = spec.matrix.values_of(0) if spec.matrix else {}  # It has only this copy's row.
                make_copy(self.objects, assignment.copy, values, self._labels)
            for each in self.objects:
                operators.adapt(each, self.sets)
            self._templates = {name: t for each in self.objects for name, t in each.templates.items()}
            for template in self._templates.values():
                _add_node_variable(template["spec"])
        else:
            self._templates = {pods.name: job_file_pods.template(pods) for pods in spec.pod_sets}
            if self._has_peers:
                service = job_file_pods.peers_service(
                    name=self.pod_prefix, namespace=self.namespace, label=self._labels[labels.ATTEMPT]
                )
                self.objects = (PlainObject(service, None, {}, has_pods=False),)
        if spec.secrets:
            self._add_secrets(assignment)
        self._name_and_gate(assignment.attempt)
        for template in self._templates.values() if spec.has_files else ():
            file_container.add_to(template["spec"], spec, files_image)

    def owned(self, served: ServedKinds) -> tuple[OwnedObject, ...]:
        owned, origin = [], self.spec.origin
        adopted_uid = origin.uid if origin and origin.runs_in_place else ""
        for each in self.objects:
            api_version, kind, metadata = each.body["apiVersion"], each.body["kind"], each.body["metadata"]
            if (resource := served.get((api_version, kind))) is None:
                raise Refused(Reason.UNSUITABLE, f"the cluster does not serve {kind} of {api_version}")
            namespace = metadata["namespace"] if resource.namespaced else ""
            owned.append(
                OwnedObject(
                    resource=resource,
                    namespace=namespace,
                    name=metadata["name"],
                    has_pods=each.has_pods,
                    completion=each.completion,
                    helper=each.helper,
                    adopted=bool(adopted_uid),
                    uid=adopted_uid,
                )
            )
        return tuple(owned)

    def pods(self, assignment: Assignment, names: Mapping[Pod, str]) -> list[Json]:
        """Returns a job file's pods for these bookings."""
        booked = [pod for pod in assignment.pods if pod.state is PodState.BOOKED]
        first = min(booked, key=lambda pod: pod.rank)
        master = "{hostname}.{subdomain}.{namespace}.svc".format(
            namespace=self.namespace, **self._host(first)
        )
        address = master if self._has_peers else "127.0.0.1"
        return [self._pod(assignment, pod, name, len(booked), address) for pod, name in names.items()]

    def _pod(self, assignment: Assignment, pod: Pod, name: str, world_size: int, master: str) -> Json:
        template = self._templates[pod.set]
        spec = {**template["spec"], **(self._host(pod) if self._has_peers else {})}
        rendezvous = rendezvous_variables(
            pod.rank, world_size, master, job_file_pods.MASTER_PORT, self.sets[pod.set].shape.requests
        )
        for key in ("initContainers", "containers"):
            spec[key] = [
                job_file_pods.with_variables(c, assignment, pod, rendezvous) for c in spec.get(key) or ()
            ]
        metadata = {**template["metadata"], "name": name, "namespace": self.namespace}
        body = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        labels.add(body, "annotations", labels.of_booking(pod))
        return body

    def _host(self, pod: Pod) -> Json:
        return job_file_pods.host(self._templates[pod.set]["spec"], pod.rank, self.pod_prefix)

    def _add_secrets(self, assignment: Assignment) -> None:
        for template in self._templates.values():
            add_secret_variables(template["spec"], secret_name(assignment), self.spec.secrets)
        namespaces = [each.body["metadata"]["namespace"] for each in self.objects if each.templates]
        self.objects = (*secret_objects(assignment, namespaces or [self.namespace]), *self.objects)

    def _name_and_gate(self, attempt: str) -> None:
        for position, each in enumerate(self.objects):
            labels.add(each.body, "labels", self._labels)
            metadata = each.body["metadata"]
            prefix = metadata.pop("generateName", "")[:_LONGEST_PREFIX]
            metadata["name"] = metadata.get("name") or prefix + labels.digest(f"{attempt}/{position}", 5)
        specs = [template["spec"] for template in self._templates.values()]
        graces = [DEFAULT_GRACE if spec.get(_GRACE) is None else spec[_GRACE] for spec in specs]
        # The job's grace came from the templates, so each keeps its own.
        keep_graces = max(graces, default=None) == self.spec.grace
        for name, template in self._templates.items():
            labels.add(template, "labels", {**self._labels, labels.SET: labels.encode(name)})
            # A pod with this label runs without a booking, so only KubeRay may set it.
            if labels.label(template, RAY_NODE_TYPE) == RAY_CLEAN_UP:
                del template["metadata"]["labels"][RAY_NODE_TYPE]
            spec = template["spec"]
            spec["schedulingGates"] = [*(spec.get("schedulingGates") or ()), {"name": labels.GATE}]
            if not keep_graces:
                # With a grace of 0, a pod would vanish from the API while its processes still ran.
                spec[_GRACE] = max(1, math.ceil(self.spec.grace))


def _add_node_variable(spec: Json) -> None:
    """A manifest's pods share a template, so the kubelet fills in each one's node."""
    variable = {"name": "DISPATCHER_NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
    for container in (*(spec.get("initContainers") or ()), *(spec.get("containers") or ())):
        own = [each for each in container.get("env") or () if each.get("name") != variable["name"]]
        container["env"] = [variable, *own]
