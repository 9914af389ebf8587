"""Matches gated pods to bookings, and checks that each can still go to its node. It does no I/O.

To pin a pod is to give it an affinity for its booked node and remove its scheduling gate. A booking holds one
pod at a time. When that pod has finished or is gone, the next pod of its set takes the booking, so
replacements and a Job's later completions are pinned just as the first pods are.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from agent.kubernetes.api import labels
from agent.kubernetes.api.refusals import Refused
from agent.kubernetes.attempts.tolerations import with_tolerations
from agent.kubernetes.attempts.workload import Workload
from agent.kubernetes.cache.nodes import NodeCache
from agent.kubernetes.cache.pods import REQUIRED_AFFINITY, VOLCANO_TASK, LivePod
from agent.kubernetes.records.attempt_record import AttemptRecord
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.exclusive import without_exclusive
from dispatcher.model.jobs import Pod
from dispatcher.model.logs import natural_order
from dispatcher.model.nodes import Node, Toleration
from dispatcher.model.resources import Resources, format_amounts
from dispatcher.model.specs import GangSet
from dispatcher.model.states import Reason


@dataclass(slots=True)
class PinningPlan:
    # The pods to pin now, each with its booking.
    ready: list[tuple[LivePod, Pod]] = field(default_factory=list)
    obstacles: dict[int, Refused] = field(default_factory=dict)  # by the booking's serial


def plan_pinning(
    workload: Workload,
    booked: Mapping[int, Pod],
    pods: Sequence[LivePod],
    record: AttemptRecord,
    nodes: NodeCache,
) -> PinningPlan:
    pinning, room = PinningPlan(), _RoomCheck(workload, nodes)
    if not record.launched:  # This is the last moment at which the gang can be refused with nothing started.
        whole = _RoomCheck(workload, nodes)
        for each in booked.values():
            if obstacle := whole.take(each, workload.sets[each.set].shape.requests):
                pinning.obstacles[each.serial] = obstacle
    for pod in pods:
        booking = booked.get(pod.serial) if pod.serial is not None else None
        # The pod is pinned, but not yet bound.
        if booking and not (pod.gated or pod.node or pod.deleting or pod.finished):
            obstacle = room.take_for_pod(pod, booking)
            # The obstacle counts only if kube-scheduler has also failed to place the pod.
            if obstacle and pod.problem:
                pinning.obstacles.setdefault(booking.serial, obstacle)
    for pod, booking in match_bookings(booked, pods, record, nodes.by_name, workload.sets):
        if obstacle := room.take_for_pod(pod, booking):
            pinning.obstacles.setdefault(booking.serial, obstacle)
        else:
            pinning.ready.append((pod, booking))
    return pinning


def match_bookings(
    booked: Mapping[int, Pod],
    pods: Sequence[LivePod],
    record: AttemptRecord,
    nodes: Mapping[str, Node],
    sets: Mapping[str, GangSet],
) -> list[tuple[LivePod, Pod]]:
    """Gives gated pods their bookings. Surplus pods stay gated, which lets any kind run elastically."""
    held = {pod.serial for pod in pods if pod.present}
    free: dict[str, list[Pod]] = defaultdict(list)

    def order(booking: Pod) -> tuple[bool, bool, int]:
        """One that lacks its pod is used before one whose pod has finished, and a cordoned one last."""
        usable = booking.node in nodes and nodes[booking.node].usable
        return not usable, booking.serial in record.exits, booking.index

    for booking in sorted(booked.values(), key=order, reverse=True):  # They are popped from the end.
        if booking.serial not in held:
            free[booking.set].append(booking)
    by_label = {labels.encode(name): bookings for name, bookings in free.items()}
    found: list[tuple[LivePod, Pod]] = []
    sliced: dict[str, _Slices] = {}
    for pod in sorted(
        (p for p in pods if p.gated and not (p.deleting or p.finished)), key=lambda p: natural_order(p.name)
    ):
        if pod.serial is None and (bookings := by_label.get(pod.set)):
            if (pod_set := sets[bookings[0].set]).slice_size and pod.set not in sliced:
                sliced[pod.set] = _Slices(bookings, pod_set, jobs=pod.replica[1])
            if chosen := sliced[pod.set].take_for(pod) if pod.set in sliced else bookings.pop():
                found.append((pod, chosen))
        elif pod.serial is not None and pod.serial in booked:
            found.append((pod, booked[pod.serial]))
    return found


class _Slices:
    """The free bookings of a set with slices. Each of its Jobs has one range of the bookings' indexes."""

    def __init__(self, bookings: list[Pod], pod_set: GangSet, jobs: int) -> None:
        self._job_size, self._slice_size = max(1, pod_set.count // jobs), pod_set.slice_size
        self._by_job: dict[int, dict[int, list[Pod]]] = defaultdict(lambda: defaultdict(list))
        for booking in bookings:
            self._by_job[booking.index // self._job_size][booking.index // self._slice_size].append(booking)

    def take_for(self, pod: LivePod) -> Pod | None:
        """Takes a booking of the pod's Job: in the slice that its index says, or else in any."""
        job = pod.replica[0]
        slices = self._by_job[job]
        own = (job * self._job_size + (pod.completion_index or 0)) // self._slice_size
        bookings = slices.get(own) or next(filter(None, slices.values()), None)
        return bookings.pop() if bookings else None


def pin_patch(pod: LivePod, booking: Pod, tolerations: Sequence[Toleration]) -> Json:
    """Returns the patch that pins a pod. Affinity terms are alternatives, so each must name the node."""
    only = {"key": "metadata.name", "operator": "In", "values": [booking.node]}
    terms: Iterable[Json] = pod.terms or [{}]
    required = {"nodeSelectorTerms": [{**t, "matchFields": [*t.get("matchFields", ()), only]} for t in terms]}
    # KubeRay can be set up to use Volcano whatever a template says. `operators` says why a task is a problem.
    no_task = {VOLCANO_TASK: None} if pod.has_volcano_task else {}
    return {
        "metadata": {"uid": pod.uid, "annotations": {**labels.of_booking(booking), **no_task}},
        "spec": {
            "affinity": {"nodeAffinity": {REQUIRED_AFFINITY: required}},
            **labels.UNGATE,
            # A patch replaces the whole list, and Kubernetes accepts that only if every old entry is kept.
            **({"tolerations": with_tolerations(pod.tolerations, tolerations)} if tolerations else {}),
        },
    }


class _RoomCheck:
    """Checks pods against their nodes one by one, subtracting the room that each takes."""

    def __init__(self, workload: Workload, nodes: NodeCache) -> None:
        self._workload = workload
        self._nodes = nodes
        self._left: dict[str, Resources] = {}
        self._spare: dict[str, Resources] = {}

    def take_for_pod(self, pod: LivePod, booking: Pod) -> Refused | None:
        """Takes a pod's room. Requests that a webhook or an operator added must fit in unbooked room."""
        excess = Resources(without_exclusive(pod.requests)).less(
            self._workload.sets[booking.set].shape.requests
        )
        if excess and (node := self._nodes.by_name.get(booking.node)):
            spare = self._spare[node.name] if node.name in self._spare else self._nodes.spare(node)
            if not excess.fits_in(spare):
                return _outgrown(pod, booking, excess)
            self._spare[node.name] = spare.less(excess)
        return self.take(booking, pod.requests)

    def take(self, booking: Pod, requests: Resources) -> Refused | None:
        node = self._nodes.by_name.get(booking.node)
        if node is None:
            return _displaced(booking, "is gone")
        if not node.usable:
            return _displaced(booking, "is not ready, or is cordoned")
        rules = self._workload.sets[booking.set].shape.node_filter
        if added := self._workload.flavor_tolerations.get(booking.flavor):
            rules = replace(rules, tolerations=rules.tolerations + added)
        if not rules.admits(node):
            return _displaced(booking, "no longer has the labels or taints that it had")
        left = self._left[node.name] if node.name in self._left else self._nodes.room(node)
        if ports := self._nodes.ports_taken(node, requests):
            return _displaced(booking, f"has another pod on {', '.join(ports)}", blamed=True)
        if lacking := Resources(without_exclusive(requests)).less(left):
            return _displaced(
                booking, f"was taken by another owner's pod, and lacks {format_amounts(lacking)}"
            )
        self._left[node.name] = left.less(requests)
        return None


def _displaced(booking: Pod, how: str, *, blamed: bool = False) -> Refused:
    """The node need not be blamed for anything that the dispatcher will see in the agent's report of it."""
    message = f"the node {booking.node}, planned for pod {booking.name}, {how}"
    return Refused(Reason.DISPLACED, message, booking.node if blamed else "")


def _outgrown(pod: LivePod, booking: Pod, excess: Resources) -> Refused:
    return Refused(
        Reason.UNSUITABLE,
        f"as the cluster admitted it, pod {pod.name} asks for {format_amounts(excess)} more than was booked, "
        f"which the node {booking.node} cannot spare; "
        "state in the job what a LimitRange, a RuntimeClass, a webhook or its operator adds",
    )
