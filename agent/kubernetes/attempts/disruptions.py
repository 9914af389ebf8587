"""Tells when a node has refused an attempt's pod, or the cluster has taken one away. It does no I/O."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from agent.ending import Ending, disrupted
from agent.kubernetes.api.refusals import Refused
from agent.kubernetes.cache.pods import LivePod
from agent.kubernetes.records.attempt_record import AttemptRecord
from dispatcher.model.jobs import Pod
from dispatcher.model.nodes import Node
from dispatcher.model.states import Outcome, Reason

OBJECTION_SECONDS = 4.0


def of_placement(
    record: AttemptRecord,
    booked: Mapping[int, Pod],
    pods: Sequence[LivePod],
    nodes: Mapping[str, Node],
    on_demand: Container[str],
) -> Ending | None:
    """Returns an ending for a placement fault. No controller can repair one, as a booking never moves.

    The job itself makes up for a pod that it loses from a set in `on_demand`, as Spark does for an executor.
    """
    replaceable = {serial for serial, booking in booked.items() if booking.set in on_demand}
    for pod in pods:
        if pod.set and pod.serial is None and not (pod.gated or pod.deleting or record.ran):
            message = (
                f"pod {pod.name} was made without its template's scheduling gate, so it cannot be placed"
            )
            return Ending(Outcome.REFUSED, Reason.INVALID, f"{message}; its operator may be too old")
        if pod.serial not in record.booked:
            continue
        if pod.rejected:
            message = f"the node {pod.node} refused pod {pod.name}: {pod.problem}"
            return displaced(record, message, (pod.node,))
        if pod.serial in replaceable:
            continue
        if pod.node and pod.node not in nodes and not pod.finished:
            return displaced(record, f"the node {pod.node} has vanished, with pod {pod.name}")
        # A controller deletes pods for its own reasons too, so only an eviction counts at once.
        if (
            (pod.disrupted or record.pod_prefix)
            and _is_taken(record, pod)
            and not _is_usable(nodes, pod.node)
        ):
            return displaced(record, f"{_how_taken(pod)}, and its node {pod.node} takes no pods")
    for serial in sorted(record.launched - replaceable - record.exits.keys() - {pod.serial for pod in pods}):
        if (booking := booked.get(serial)) and not _is_usable(nodes, booking.node):
            how = "takes no pods" if booking.node in nodes else "has vanished"
            return displaced(record, f"pod {booking.name} is gone, and its node {booking.node} {how}")
    return None


def displaced(record: AttemptRecord, message: str, nodes: tuple[str, ...] = ()) -> Ending:
    """The ending of an attempt that needs other nodes. One that has done work is not refused but evicted."""
    ending = disrupted(message) if record.begun else Ending(Outcome.REFUSED, Reason.DISPLACED, message)
    return replace(ending, blamed_nodes=nodes)


def _is_usable(nodes: Mapping[str, Node], name: str) -> bool:
    return name in nodes and nodes[name].usable


class Objections:
    """Times the reasons why pods cannot go to their nodes. Some pass, as when the scheduler lags."""

    def __init__(self) -> None:
        self._found: dict[int, Refused] = {}  # by serial
        self._since: dict[int, float] = {}
        self.lasting: tuple[int, ...] = ()  # The serials whose objections have lasted, the oldest first.

    def observe(
        self, booked: Mapping[int, Pod], pods: Sequence[LivePod], obstacles: Mapping[int, Refused], now: float
    ) -> None:
        """Takes the scheduler's objections from the pods. The agent has found the `obstacles` itself."""
        found = {serial: each for serial, each in obstacles.items() if each.reason is Reason.DISPLACED}
        for pod in pods:
            booking = None if pod.serial is None else booked.get(pod.serial)
            if booking and pod.unfit and not (pod.deleting or pod.gated):
                message = f"the scheduler refused the node {booking.node} for pod {pod.name}: {pod.problem}"
                found[booking.serial] = Refused(Reason.DISPLACED, message, booking.node)
        self._found, self._since = found, {serial: self._since.get(serial, now) for serial in found}
        lasted = (serial for serial, since in self._since.items() if now - since >= OBJECTION_SECONDS)
        self.lasting = tuple(sorted(lasted, key=self._since.__getitem__))

    @property
    def blamed_nodes(self) -> tuple[str, ...]:
        """Once one objection has lasted, every node that has one is blamed."""
        return tuple(sorted({each.node for each in self._found.values() if each.node and self.lasting}))

    def ending(self, record: AttemptRecord) -> Ending | None:
        if not self.lasting:
            return None
        return displaced(record, str(self._found[self.lasting[0]]), self.blamed_nodes)


class Evictions:
    """Remembers the pods that the cluster has evicted, until others run in their places.

    A controller may fail its workload for an eviction, by which time the pod is gone.
    """

    def __init__(self) -> None:
        self._by_serial: dict[int | None, LivePod] = {}

    @property
    def unrepaired(self) -> str:
        return next(map(_how_taken, self._by_serial.values()), "")

    def note(self, record: AttemptRecord, pod: LivePod) -> None:
        """Takes a pod that is going or gone."""
        if pod.disrupted and _is_taken(record, replace(pod, deleting=True)):
            self._by_serial[pod.serial] = pod

    def observe(self, record: AttemptRecord, pods: Sequence[LivePod]) -> None:
        for pod in pods:
            if _is_taken(record, pod):
                self.note(record, pod)
        for pod in pods if self._by_serial else ():
            evicted = self._by_serial.get(pod.serial)
            if evicted and pod.created >= evicted.created and pod.phase != "Pending" and not pod.disrupted:
                del self._by_serial[pod.serial]
        for serial in self._by_serial.keys() - record.booked:
            del self._by_serial[serial]


def _is_taken(record: AttemptRecord, pod: LivePod) -> bool:
    """Whether a pod is going against its will. A drain also evicts pods that had finished by themselves."""
    had_finished = (
        pod.finished and pod.serial is not None and record.exits.get(pod.serial, -1) == pod.exit_code
    )
    return bool(pod.node and (pod.deleting or (pod.disrupted and pod.finished))) and not had_finished


def _how_taken(pod: LivePod) -> str:
    return f"pod {pod.name} was " + (f"evicted ({pod.disrupted})" if pod.disrupted else "deleted")
