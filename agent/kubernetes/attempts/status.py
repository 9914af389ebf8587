"""Decides whether an attempt is running, and builds the reports of its pods. It does no I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from agent.kubernetes.attempts.workload import Workload
from agent.kubernetes.cache.pods import LivePod
from agent.kubernetes.records.attempt_record import AttemptRecord
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.jobs import Pod
from dispatcher.model.reports import PodReport


def exits(record: AttemptRecord, pods: Sequence[LivePod]) -> dict[int, int]:
    """Returns the recorded exit codes, plus those of the pods that have finished by themselves."""
    found = dict(record.exits)
    for pod in sorted(pods, key=_age):
        ended_alone = (
            not (pod.deleting or pod.disrupted or pod.rejected) and pod.serial not in record.released
        )
        if ended_alone and pod.serial is not None and pod.exit_code is not None:
            found[pod.serial] = pod.exit_code
    return found


def unmade_sets(booked: Mapping[int, Pod], record: AttemptRecord) -> set[str]:
    """Returns the pod sets in which no pod was ever allowed to run."""
    return {b.set for b in booked.values()} - {b.set for b in booked.values() if b.serial in record.launched}


def has_minimum(
    workload: Workload,
    booked: Mapping[int, Pod],
    pods: Sequence[LivePod],
    record: AttemptRecord,
    excused: set[str],
) -> bool:
    """Whether the gang's minimum has started. The pod sets in `excused` count as complete.

    A pod that finished by itself still counts, because its controller decides whether another follows.
    """
    placed = [
        (booked[pod.serial].set, pod) for pod in pods if pod.serial is not None and pod.serial in booked
    ]
    granted = Counter(booking.set for booking in booked.values())
    stuck = Counter(name for name, pod in placed if pod.phase == "Pending" and pod.problem)
    started = Counter(name for name, pod in placed if pod.running)
    started.update(booking.set for booking in booked.values() if booking.serial in record.exits)
    served = {
        name: granted[name]
        if name in excused or name in workload.room_only
        else min(started[name], granted[name] - stuck[name])
        for name in workload.sets
    }
    enough = all(served[name] >= pods.min for name, pods in workload.sets.items())
    templateless = all(name in workload.room_only for name in workload.sets)
    return enough and sum(served.values()) >= workload.gang.min_pods and (bool(started) or templateless)


def pod_problem(record: AttemptRecord, pods: Sequence[LivePod]) -> str:
    stuck = [pod for pod in pods if pod.problem and not pod.finished and pod.serial not in record.released]
    first = min(stuck, key=lambda pod: pod.name, default=None)
    return f"pod {first.name}: {first.problem}" if first else ""


def replica_failure(states: Iterable[Json]) -> str:
    """Returns why a Deployment cannot create pods. The events are on its ReplicaSet, so read a condition."""
    for state in states:
        if state["kind"] == "Deployment" and isinstance(state["status"], dict):
            for condition in state["status"].get("conditions") or ():
                if condition.get("type") == "ReplicaFailure" and condition.get("status") == "True":
                    return f"Deployment {state['metadata']['name']}: {condition.get('message')}"
    return ""


def pod_reports(record: AttemptRecord, pods: Sequence[LivePod], gone: bool) -> tuple[PodReport, ...]:
    latest = {pod.serial: pod for pod in sorted(pods, key=_age)}
    serials = record.launched | record.released
    if record.ending or (record.ran and not record.pod_prefix):
        serials |= record.booked
    # No pod is let through its gate after the ending, so each booking is free once its own pods have stopped.
    # A pod that was made without the gate could stand for any booking.
    live = {pod.serial for pod in pods if not (pod.finished or pod.gated or pod.cleans_up)}
    stopped = serials - live if record.ending and None not in live else frozenset()
    reports = (_pod_report(serial, record, latest.get(serial), gone) for serial in sorted(serials))
    return tuple(replace(each, gone=True) if each.serial in stopped else each for each in reports)


def _age(pod: LivePod) -> tuple[bool, str, bool, str]:
    """A sort key for the pods of one booking. Times are in whole seconds, so a failed pod wins a tie."""
    return not pod.finished, pod.created, pod.failed, pod.name


def _pod_report(serial: int, record: AttemptRecord, pod: LivePod | None, gone: bool) -> PodReport:
    code = record.exits.get(serial)
    if pod is None:
        log = "deleted with its pod" if serial in record.launched else ""
        awaited = not (log or record.ending or serial in record.released)
        return PodReport(
            serial=serial,
            gone=gone or serial in record.released,
            exit_code=code,
            log=log,
            message="its controller has not made it yet" if awaited else "",
        )
    log = f"kubectl logs --namespace {pod.namespace} {pod.name}" if serial in record.launched else ""
    stopped = pod.deleting or serial in record.released
    return PodReport(
        serial=serial,
        gone=serial in record.released and not pod.present,
        exit_code=code,
        log=log,
        message="" if stopped else pod.problem,
        waiting=pod.phase == "Pending" and not stopped,
    )
