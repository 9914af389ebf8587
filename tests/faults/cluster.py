"""A cluster in memory, whose pods and records outlive its agents. It keeps a backend's promises."""

import asyncio
from dataclasses import replace
from pathlib import Path

from agent.backend import AgentRecord, Backend
from agent.ending import Ending, disrupted
from agent.local.records.attempt_record import AttemptPlan, AttemptRecord, PlannedPod, PodExit, PodStart
from dispatcher.model import specs
from dispatcher.model.resources import PODS, Resources
from dispatcher.model.states import Outcome, PodState, Reason

_STUCK_SECONDS = 140  # longer than the dispatcher waits for a pod to stop
_REFUSALS = (Reason.UNSUITABLE, Reason.TEMPORARY, Reason.DISPLACED)


class Cluster:
    """With `node`, it is only that machine of the cluster."""

    def __init__(self, world, witness, name, nodes, node=""):
        self.name, self.node = name, node
        self.agent = f"agent {name} {node}".strip()
        self.nodes = {node.name: node for node in nodes}
        self.records = {}  # facts by attempt
        self.seen = None
        self.unwritable_until = 0
        self.on_change = lambda attempt: None
        self._world = world
        self._witness = witness
        self._exits = {}  # the timer of each live pod, by attempt and serial
        self._stopping = set()

    def use_of(self, attempts, node):
        record = [self.records[attempt] for attempt in attempts if attempt in self.records]
        pods = [each.planned[serial] for each in record for serial in each.present]
        return Resources.total((pod.requests, 1) for pod in pods if pod.node == node.name) + node.used

    def plan(self, assignment):
        """Returns the serials of the pods that are to start."""
        record = self.records.get(assignment.attempt, AttemptRecord())
        if record.ending:
            return []
        requests = {pods.name: pods.requests + {PODS: 1} for pods in assignment.spec.pod_sets}
        pods = {
            p.serial: PlannedPod(p.name, p.node, requests[p.set], not record.plan) for p in assignment.pods
        }
        releasing = {pod.serial for pod in assignment.pods if pod.state is not PodState.BOOKED}
        joins = assignment.peers and assignment.peers.running
        refused = not record.starts and not joins and self._world.strikes("refusal")
        port = record.plan.port if record.plan else self._world.random.randrange(1, 2**16)
        self._record(
            assignment.attempt,
            plan=AttemptPlan(assignment.job, port, {**pods, **record.planned}),
            released=record.released | releasing,
            ending=Ending(Outcome.REFUSED, self._world.random.choice(_REFUSALS)) if refused else None,
        )
        if assignment.awaits_peers and not refused:
            self._witness.accepted(self, assignment.attempt, port)
        return [] if assignment.awaits_peers else sorted(pods.keys() - releasing - record.starts.keys())

    def start(self, attempt, serial, peers):
        record = self.records[attempt]
        if record.ending or serial in record.starts or serial in record.released:
            return
        self._exit_in(self._world.seconds(0.1, 15), attempt, serial)
        starts = {**record.starts, serial: PodStart(0, self._world.now, ())}
        self._record(attempt, starts=starts, supervised=record.supervised | {serial})
        self._witness.pod_started(self, record.plan.job, attempt, serial, peers)
        node = self.nodes[record.planned[serial].node]
        self._world.require(
            self.use_of(self.records.keys() - self._witness.started_when_gone, node).fits_in(
                node.allocatable
            ),
            f"{attempt} overfilled the node {node.name} of {self.name}",
        )

    def stop(self, attempt):
        self._record(attempt, ending=self.records.get(attempt, AttemptRecord()).ending or Ending())

    def forget(self, attempt):
        self._witness.forgotten(self, attempt)
        self.records.pop(attempt, None)

    def lose(self, attempt):
        """Its pods and its record vanish, as if someone had deleted them."""
        for serial in sorted(self.records.pop(attempt).present):
            self._exits.pop((attempt, serial)).cancel()
            self._witness.pod_exited(attempt, serial)
        self._witness.vanished.add(attempt)

    def disrupt(self):
        """The cluster takes away one of its pods, which its agent learns from the records."""
        live = [key for key in self._exits if key not in self._stopping]
        if live:
            attempt, serial = self._world.random.choice(live)
            self._world.note("disrupted pod", f"{attempt}/{serial}")
            self._record(attempt, ending=disrupted("a pod was evicted"))

    def reboot(self):
        """Every pod dies, and the next agent finds that they are missing."""
        for attempt, record in list(self.records.items()):
            for serial in sorted(record.present):
                self._exits.pop((attempt, serial)).cancel()
                self._witness.pod_exited(attempt, serial)
            ending = record.ending or replace(record, supervised=frozenset()).conclusion(None)
            lost = dict.fromkeys(record.present, PodExit(None, False, "was lost"))
            self._record(attempt, ending=ending, exits={**record.exits, **lost}, supervised=frozenset())

    def _record(self, attempt, **changes):
        record = replace(self.records.get(attempt, AttemptRecord()), **changes)
        record = self.records[attempt] = replace(record, ending=record.ending or record.conclusion(None))
        self._witness.recorded(self, attempt, record.ending)
        for serial in sorted(record.present):
            if (record.ending or serial in record.released) and (attempt, serial) not in self._stopping:
                self._stopping.add((attempt, serial))
                self._exits[attempt, serial].cancel()
                stuck = self._world.strikes("stuck pod")
                self._exit_in(_STUCK_SECONDS if stuck else self._world.seconds(0.001, 5), attempt, serial)
        self.on_change(attempt)

    def _exit_in(self, seconds, attempt, serial):
        self._exits[attempt, serial] = self._world.later(seconds, self._exit, attempt, serial)

    def _exit(self, attempt, serial):
        del self._exits[attempt, serial]
        self._witness.pod_exited(attempt, serial)
        record, stopped = self.records[attempt], (attempt, serial) in self._stopping
        failed = not stopped and self._world.strikes("failed pod")
        self._record(
            attempt,
            exits={**record.exits, serial: PodExit(int(failed), stopped and bool(record.ending), "")},
            supervised=record.supervised - {serial},
            ending=Ending(Outcome.FAILED, Reason.POD_FAILED) if failed else record.ending,
        )


class ClusterBackend(Backend):
    """One agent process's hold on a cluster. Every call takes time, and may fail or be the agent's last."""

    kind = specs.Backend.LOCAL
    how_to_start_afresh = "delete the records"

    def __init__(self, world, cluster, process):
        self._world, self._cluster, self._process = world, cluster, process
        self.node, self.address = cluster.node, cluster.node and f"{cluster.node}.invalid"
        self._unbooked = frozenset()
        self._accepted = set()

    async def open(self, view):
        self.view = view
        self._cluster.on_change = self._publish
        for attempt in self._cluster.records:
            self._publish(attempt)
        self._publish_nodes()
        return AgentRecord(f"records-of-{self._cluster.name}{self.node}", self._cluster.seen)

    async def close(self):
        """Pods run on."""

    async def save_position(self, seen):
        if self._world.now < self._cluster.unwritable_until:
            raise OSError("the records cannot be written")
        await self._do(setattr, self._cluster, "seen", seen)

    async def run(self, assignment):
        for serial in await self._do(self._cluster.plan, assignment):
            await self._do(self._cluster.start, assignment.attempt, serial, assignment.peers)
        if assignment.awaits_peers:
            self._accepted.add(assignment.attempt)
        self._publish(assignment.attempt)

    async def stop(self, attempt):
        await self._do(self._cluster.stop, attempt)

    async def forget(self, attempt):
        await self._do(self._cluster.forget, attempt)

    def set_unbooked(self, attempts):
        self._unbooked = attempts
        self._publish_nodes()

    async def _do(self, action, *arguments):
        world = self._world
        await asyncio.sleep(world.seconds(0.1, 15) if world.strikes("slow backend") else 0.001)
        self._survive()
        result = action(*arguments)
        self._survive()
        return result

    def _survive(self):
        if not self._process.step():
            raise asyncio.CancelledError
        if self._world.strikes("backend error"):
            raise OSError("the cluster did not answer")

    def _publish(self, attempt):
        record = self._cluster.records[attempt]
        port = record.plan.port if record.plan and attempt in self._accepted else 0
        self.view.set_report(replace(record.report(attempt, Path()), port=port))
        if attempt in self._unbooked:
            self._publish_nodes()

    def _publish_nodes(self):
        for node in self._cluster.nodes.values():
            self.view.set_node(replace(node, used=self._cluster.use_of(self._unbooked, node)))
