"""The resources that a local cluster's attempts share, and how an assignment's pods get them."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from agent.concurrency import in_own_thread
from agent.local.host.accounts import Accounts
from agent.local.host.enforcement import NoEnforcement
from agent.local.host.gpus import Gpus, gpu_runs
from agent.local.host.ports import Ports
from agent.local.pods.environment import expand, pod_variables
from agent.local.pods.launch import Launch
from agent.local.records.attempt_record import AttemptPlan, AttemptRecord, PlannedPod
from dispatcher.model.errors import Invalid
from dispatcher.model.jobs import Pod
from dispatcher.model.nodes import Node
from dispatcher.model.reports import Assignment
from dispatcher.model.resources import GPU, PODS, SHARED_GPU
from dispatcher.model.specs import JobSpec, PodSet


class NoRoom(Exception):
    """A node or a GPU that was booked is no longer available."""


@dataclass(frozen=True, slots=True)
class Host:
    nodes: Mapping[str, Node]
    accounts: Accounts
    gpus: Gpus
    ports: Ports
    enforcement: NoEnforcement = field(default_factory=NoEnforcement)
    # Every pod gets these, unless its job has others.
    variables: Mapping[str, str] = field(default_factory=dict)

    def plan(self, assignment: Assignment, old: AttemptPlan | None) -> AttemptPlan:
        """Adds the assignment's new pods to `old`. Raises `Invalid` if no local cluster can run the job."""
        sets = _runnable_sets(assignment)
        pods = dict(old.pods) if old else {}
        for pod in assignment.pods:
            if pod.serial not in pods:
                pods[pod.serial] = PlannedPod(
                    name=pod.name, node=pod.node, requests=sets[pod.set].requests + {PODS: 1}, initial=not old
                )
        return AttemptPlan(
            assignment.job,
            old.port if old else self.ports.choose(assignment.attempt),
            pods,
            extension=assignment.extension,
        )

    async def launches(
        self, assignment: Assignment, pods: Sequence[Pod], record: AttemptRecord, folder: str
    ) -> list[Launch]:
        """Locks all the pods' GPUs or none; the caller closes the locks.

        Raises `NoRoom`, `NoAccount` or `Invalid`.
        """
        assert record.plan and assignment.spec
        if missing := {pod.node for pod in pods} - self.nodes.keys():
            raise NoRoom(f"the cluster no longer has the node {min(missing)}")
        sets, spec, world_size = _runnable_sets(assignment), assignment.spec, len(record.booked)
        account = await in_own_thread(self.accounts.of, assignment.owner)
        own = gpu_runs(self.nodes.values())
        wanted = [own[pod.node] for pod in pods for _ in range(sets[pod.set].requests[GPU])]
        locks = await self.gpus.acquire(assignment.attempt, wanted, assignment.cordoned_gpus)
        if locks is None:
            raise NoRoom("another process has taken a GPU that was booked for it")
        devices, launches = iter(locks), []
        directories = [path for path in (spec.working_directory, account.environment.get("HOME")) if path]
        deadline = _deadline(spec, record)
        share_locks: dict[int, list[int]] = {pod.serial: [] for pod in pods}
        try:
            for pod in pods:
                whole, shares = list(islice(devices, sets[pod.set].requests[GPU])), share_locks[pod.serial]
                gpus = whole + self._shared_gpus(assignment, pod, sets[pod.set].requests[SHARED_GPU], shares)
                variables = pod_variables(
                    assignment, pod, sets[pod.set], world_size=world_size, port=record.plan.port, gpus=gpus
                )
                variables = {
                    **self.variables,
                    **self.enforcement.variables(sets[pod.set].requests),
                    **variables,
                }
                launch = Launch(
                    folder=folder,
                    serial=pod.serial,
                    name=pod.name,
                    node=pod.node,
                    command=expand(sets[pod.set].command, variables),
                    program=sets[pod.set].command[0],
                    environment={**account.environment, **variables},
                    directories=directories,
                    user=account.identity,
                    limits=self.enforcement.limits(assignment.attempt, pod.serial, sets[pod.set].requests),
                    grace=spec.grace,
                    deadline=deadline,
                    extension=assignment.extension,
                    gpus=gpus,
                    gpu_locks=[*(locks[gpu] for gpu in whole), *shares],
                )
                launches.append(launch)
        except Exception:
            for lock in chain(locks.values(), *share_locks.values()):
                os.close(lock)
            raise
        return launches

    def _shared_gpus(self, assignment: Assignment, pod: Pod, number: int, locks: list[int]) -> list[str]:
        if not number:
            return []
        of_node = self.nodes[pod.node].gpu_shares.keys() & self.gpus.shares.keys()
        gpus = self.gpus.acquire_shares(number, of_node.difference(assignment.cordoned_gpus), locks)
        if gpus is None:
            raise NoRoom("a share of a GPU that was booked for it is no longer free")
        return gpus


def _runnable_sets(assignment: Assignment) -> dict[str, PodSet]:
    assert assignment.spec
    if problem := assignment.spec.why_not_local():
        raise Invalid("", problem)
    return {pods.name: pods for pods in assignment.spec.pod_sets}


def _deadline(spec: JobSpec, record: AttemptRecord) -> float | None:
    """The time limit counts from the first pod's start, also for pods that join later."""
    if spec.time_limit is None:
        return None
    return min((start.time for start in record.starts.values()), default=time.time()) + spec.time_limit
