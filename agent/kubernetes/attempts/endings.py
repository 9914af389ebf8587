"""Decides from its pods and objects whether an attempt has ended by itself, and how. It does no I/O."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from agent.ending import Ending
from agent.kubernetes.cache.pods import LivePod
from agent.kubernetes.records.attempt_record import AttemptRecord, OwnedObject
from dispatcher.formats.manifests.kinds import find_kind
from dispatcher.formats.manifests.plan import PlainObject, Plan
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.states import Outcome, Reason

SUCCESS = Ending(Outcome.SUCCEEDED)

# What Kubernetes says when activeDeadlineSeconds has passed, and what Kubeflow's training operator says.
_PAST_DEADLINE = re.compile("DeadlineExceeded|was active longer than specified deadline")


def of_pods(record: AttemptRecord, pods: Sequence[LivePod]) -> Ending | None:
    """Returns the ending of a job file's attempt, whose first failure ends it, as no pod is replaced.

    The first pods are launched together. Once all that were launched have succeeded, the attempt succeeds
    without waiting for a pod that was added later.
    """
    by_serial = {pod.serial: pod for pod in pods}
    launched = record.launched & record.booked
    started = [
        (serial, by_serial.get(serial)) for serial in sorted(launched) if record.exits.get(serial) != 0
    ]
    for _, pod in started:
        if pod and pod.failed and not (pod.deleting or pod.disrupted):
            return _failure(f"pod {pod.name}: {pod.problem}", pod, pod.reason)
    for serial, pod in started:
        if pod is None or pod.deleting or (pod.disrupted and pod.finished):
            return _lost(f"pod {record.pod_name(serial)} was deleted")
    return SUCCESS if launched and not started else None


def with_final_states(
    objects: Sequence[OwnedObject], states: Sequence[Json | None]
) -> tuple[OwnedObject, ...]:
    ends = [_planned(owned).ending(state or {}) for owned, state in zip(objects, states, strict=True)]
    return tuple(
        replace(owned, final=state) if end and end.succeeded else owned
        for owned, state, end in zip(objects, states, ends, strict=True)
    )


def pod_to_blame(pods: Sequence[LivePod]) -> LivePod | None:
    """Returns the pod that best explains its controller's failure."""
    failed = (pod for pod in pods if (pod.crashed or pod.out_of_memory) and not pod.deleting)
    return max(failed, key=lambda pod: (pod.out_of_memory, pod.created, pod.name), default=None)


def of_objects(
    objects: Sequence[OwnedObject], states: Sequence[Json | None], blamed: LivePod | None
) -> Ending | None:
    """Returns the ending that the objects' states imply.

    A state is None for an object that is gone, and empty for one that is not watched or not yet created.
    """
    plan = Plan(tuple(map(_planned, objects)), frozenset())
    if end := plan.ending([state or {} for state in states]):
        return SUCCESS if end.succeeded else _failure(end.message, blamed, end.message)
    missing = (owned for owned, state in zip(objects, states, strict=True) if state is None)
    return next((_lost(f"{owned.title} was deleted") for owned in missing), None)


def _planned(owned: OwnedObject) -> PlainObject:
    kind = find_kind(owned.resource.api_version, owned.resource.kind)
    return PlainObject({}, kind, {}, owned.has_pods, owned.completion, owned.helper)


def _failure(message: str, pod: LivePod | None, cause: str) -> Ending:
    if _PAST_DEADLINE.search(cause):
        return Ending(Outcome.FAILED, Reason.TIME_LIMIT, message)
    if pod and pod.problem not in message:
        message += f"; pod {pod.name}: {pod.problem}"
    reason = Reason.OUT_OF_MEMORY if pod and pod.out_of_memory else Reason.POD_FAILED
    return Ending(Outcome.FAILED, reason, message)


def _lost(message: str) -> Ending:
    return Ending(Outcome.FAILED, Reason.LOST, message)
