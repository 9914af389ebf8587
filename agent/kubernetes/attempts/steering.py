"""Which pod gets which booking, and whether it may go there. No I/O.

A booking holds one pod at a time. When that pod has finished or is gone, the next of its set takes it, so
replacements and a Job's later completions are steered like the first pods.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from agent.kubernetes.api import labels
from agent.kubernetes.api.refusals import Refused
from agent.kubernetes.attempts.workload import Workload
from agent.kubernetes.cache.nodes import Nodes
from agent.kubernetes.cache.pods import REQUIRED_AFFINITY, LivePod
from agent.kubernetes.records.facts import Facts
from dispatcher.formats.raw import Json
from dispatcher.model.jobs import Pod
from dispatcher.model.logs import natural_order
from dispatcher.model.resources import Resources, format_amounts
from dispatcher.model.states import Reason


@dataclass(slots=True)
class Steering:
    ready: list[tuple[LivePod, Pod]] = field(default_factory=list)  # to pin to their bookings now
    obstacles: list[Refused] = field(default_factory=list)


def steer(
    work: Workload, booked: Mapping[int, Pod], pods: Sequence[LivePod], facts: Facts, nodes: Nodes
) -> Steering:
    steering, room = Steering(), _Room(work, nodes)
    if not facts.launched:  # the last moment at which the gang can be sent back with nothing started
        whole = _Room(work, nodes)
        steering.obstacles += filter(
            None, (whole.take(b, work.sets[b.set].shape.requests) for b in booked.values())
        )
    for pod in pods:
        booking = booked.get(pod.serial) if pod.serial is not None else None
        if booking and not (
            pod.gated or pod.node or pod.deleting or pod.finished
        ):  # pinned, and not yet bound
            obstacle = room.admit(pod, booking)
            if obstacle and pod.problem:  # the scheduler has the last word
                steering.obstacles.append(obstacle)
    for pod, booking in pairs(booked, pods, facts):
        if obstacle := room.admit(pod, booking):
            steering.obstacles.append(obstacle)
        else:
            steering.ready.append((pod, booking))
    return steering


def pairs(booked: Mapping[int, Pod], pods: Sequence[LivePod], facts: Facts) -> list[tuple[LivePod, Pod]]:
    """The gated pods that have a booking. The rest stay gated, which makes any kind elastic."""
    held = {pod.serial for pod in pods if pod.present}
    free: dict[str, list[Pod]] = defaultdict(list)
    # Taken from the end: first a booking that lacks its pod, and only then one whose pod has finished.
    for booking in sorted(booked.values(), key=lambda b: (b.serial in facts.exits, b.index), reverse=True):
        if booking.serial not in held:
            free[booking.set].append(booking)
    by_label = {labels.token(name): bookings for name, bookings in free.items()}
    found = []
    for pod in sorted(
        (p for p in pods if p.gated and not (p.deleting or p.finished)), key=lambda p: natural_order(p.name)
    ):
        if pod.serial is None and by_label.get(pod.set):
            found.append((pod, by_label[pod.set].pop()))
        elif pod.serial is not None and pod.serial in booked:
            found.append((pod, booked[pod.serial]))
    return found


def pin(pod: LivePod, booking: Pod) -> Json:
    """The patch that sends a pod to its node. Terms are alternatives, so each must name the node."""
    only = {"key": "metadata.name", "operator": "In", "values": [booking.node]}
    terms: Iterable[Json] = pod.terms or [{}]
    required = {"nodeSelectorTerms": [{**t, "matchFields": [*t.get("matchFields", ()), only]} for t in terms]}
    return {
        "metadata": {"uid": pod.uid, "annotations": labels.of_booking(booking)},
        "spec": {
            "affinity": {"nodeAffinity": {REQUIRED_AFFINITY: required}},
            "schedulingGates": [{"name": labels.GATE, "$patch": "delete"}],
        },
    }


class _Room:
    def __init__(self, work: Workload, nodes: Nodes) -> None:
        self._work = work
        self._nodes = nodes
        self._left: dict[str, Resources] = {}
        self._spare: dict[str, Resources] = {}

    def admit(self, pod: LivePod, booking: Pod) -> Refused | None:
        """What admission or an operator added to a pod may use room that nobody was promised."""
        excess = pod.requests.less(self._work.sets[booking.set].shape.requests)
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
        if not self._work.sets[booking.set].shape.filter.admits(node):
            return _displaced(booking, "no longer has the labels or taints that it had")
        left = self._left[node.name] if node.name in self._left else self._nodes.room(node)
        if lacking := requests.less(left):
            return _displaced(
                booking, f"was taken by another owner's pod, and lacks {format_amounts(lacking)}"
            )
        self._left[node.name] = left.less(requests)
        return None


def _displaced(booking: Pod, how: str) -> Refused:
    return Refused(Reason.DISPLACED, f"the node {booking.node}, planned for pod {booking.name}, {how}")


def _outgrown(pod: LivePod, booking: Pod, excess: Resources) -> Refused:
    return Refused(
        Reason.UNSUITABLE,
        f"as the cluster admitted it, pod {pod.name} asks for {format_amounts(excess)} more than was booked, "
        f"which the node {booking.node} cannot spare; "
        "state in the job what a LimitRange, a RuntimeClass, a webhook or its operator adds",
    )
