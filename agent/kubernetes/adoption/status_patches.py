"""Writes a job's progress and ending in the terms of each kind's own `status`. It does no I/O."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from agent.kubernetes.adoption import holds
from agent.kubernetes.adoption.holds import JOB, KUBEFLOW_KINDS, POD, GroupKind
from agent.kubernetes.adoption.statuses import LONGEST_MESSAGE, Shown, has_ended
from dispatcher.formats.parsing.raw import Field, Json
from dispatcher.model.adoption import RoleCounts
from dispatcher.model.states import JobState, Reason


def status_patch(obj: Json, shown: Shown, now: str) -> Json | None:
    """Returns None if nothing is to change.

    The controller of a suspended object keeps writing its status until that shows an ending. So progress is
    written only where that controller has been told to stand aside.
    """
    if has_ended(obj) or not holds.is_held(obj):  # A pod that was let run has its kubelet's status.
        return None
    if not (shown.is_final or holds.is_delegated(obj)):
        return None
    body = Field(obj)
    patch = _WRITERS[holds.kind_of(obj)](body, shown, now)
    changed = any((body["status"][key].value or None) != (value or None) for key, value in patch.items())
    return patch if changed else None


def _conditions(body: Field, shown: Shown, now: str, **values: bool) -> list[Json]:
    """The object's conditions with these set. They go last, since Kubeflow shows the last as the state."""
    old = {each["type"].text(): each.mapping() for each in body.at("status.conditions")}
    new = []
    for name, value in sorted(values.items(), key=lambda item: item[1]):
        if old.get(name, {}).get("status", "False") != str(value):
            condition = {"type": name, "status": str(value), "lastTransitionTime": now}
            new.append(condition | {"reason": shown.reason, "message": shown.text})
            old.pop(name, None)
    return [*old.values(), *new]


def _either(shown: Shown, succeeded: str, failed: str = "Failed") -> str:
    return succeeded if shown.state == JobState.SUCCEEDED else failed


def _phase(shown: Shown, *, starting: str, succeeded: str) -> str:
    if shown.is_final:
        return _either(shown, succeeded)
    return "Suspended" if not shown.is_placed else starting if shown.state == JobState.STARTING else "Running"


def _start_time(body: Field, shown: Shown, now: str) -> Json:
    return {"startTime": body.at("status.startTime").value or now} if shown.is_placed else {}


def _numbers(shown: Shown, own: Field, counts: RoleCounts | None, *keys: str) -> Json:
    """One role's counts. Without new ones it keeps its `own`. A job that is not placed has no pods."""
    numbers = {key: getattr(counts, key) if counts else own[key].count(0) for key in keys}
    return numbers if shown.is_placed else numbers | {key: 0 for key in keys if key in ("active", "ready")}


def _by_role(shown: Shown, own: dict[str, Field], *keys: str) -> dict[str, Json]:
    reported = {each.role: each for each in shown.counts}
    return {
        role: _numbers(shown, own.get(role, Field(None)), reported.get(role), *keys)
        for role in {**own, **reported}
    }


def _job(body: Field, shown: Shown, now: str) -> Json:
    own = body["status"]
    status = _numbers(shown, own, next(iter(shown.counts), None), "active", "ready", "succeeded", "failed")
    # The API server lets neither of these fall, though the copy of a later attempt counts from nothing.
    status |= {key: max(status[key], own[key].count(0)) for key in ("succeeded", "failed")}
    status["ready"] = min(status["ready"], status["active"])
    if shown.is_final:
        return status | _job_ending(body, shown, now, status)
    conditions = _conditions(body, shown, now, Suspended=not shown.is_placed)
    return status | _start_time(body, shown, now) | {"conditions": conditions}


def _job_ending(body: Field, shown: Shown, now: str, counted: Json) -> Json:
    """The API server takes an ending only with its interim condition, a start time, and no pod left."""
    spec, started = body["spec"], body.at("status.startTime").text() or now
    status = {"terminating": 0, "uncountedTerminatedPods": None, "startTime": started}
    if shown.state != JobState.SUCCEEDED:
        pod_failed = shown.reason in (Reason.POD_FAILED, Reason.OUT_OF_MEMORY)
        return status | {
            "conditions": _conditions(body, shown, now, Suspended=False, FailureTarget=True, Failed=True),
            "failed": max(counted["failed"], int(pod_failed)),
        }
    # With a success policy or with no number of completions, only one pod is sure to have succeeded.
    completions = 1 if spec["successPolicy"] else spec["completions"].count(1)
    if spec["completionMode"].value == "Indexed" and not spec["successPolicy"]:
        status["completedIndexes"] = f"0-{completions - 1}" if completions > 1 else "0"
    return status | {
        "conditions": _conditions(body, shown, now, Suspended=False, SuccessCriteriaMet=True, Complete=True),
        "succeeded": max(counted["succeeded"], completions),
        "completionTime": max(started, now),
    }


def _of_jobs(key: str, succeeded: str, body: Field, shown: Shown, now: str) -> Json:
    """For the kinds that list their child Jobs' counts under `key`."""
    own = {each["name"].text(): each for each in body["status"][key]}
    roles = _by_role(shown, own, "active", "ready", "succeeded", "failed")
    ending = {_either(shown, succeeded): True} if shown.is_final else {}
    waits = not (shown.is_placed or shown.is_final)
    return {
        "conditions": _conditions(body, shown, now, Suspended=waits, **ending),
        key: [{"name": role, "suspended": 0, **numbers} for role, numbers in roles.items()],
    }


def _job_set(body: Field, shown: Shown, now: str) -> Json:
    ending = {"terminalState": _either(shown, "Completed")} if shown.is_final else {}
    return _of_jobs("replicatedJobsStatus", "Completed", body, shown, now) | ending


def _kubeflow(body: Field, shown: Shown, now: str) -> Json:
    own = dict(body.at("status.replicaStatuses").items())
    status = {"replicaStatuses": _by_role(shown, own, "active", "succeeded", "failed")}
    runs = shown.is_placed and shown.state != JobState.STARTING
    states = {"Running": runs, "Suspended": not (runs or shown.is_final)}
    if shown.is_final:
        conditions = _conditions(body, shown, now, **states, **{_either(shown, "Succeeded"): True})
        return status | {"conditions": conditions, "completionTime": now}
    return status | _start_time(body, shown, now) | {"conditions": _conditions(body, shown, now, **states)}


def _ray_job(body: Field, shown: Shown, now: str) -> Json:
    status = {"jobDeploymentStatus": _phase(shown, starting="Initializing", succeeded="Complete")}
    if not shown.is_final:
        return status | _start_time(body, shown, now)
    return status | {
        "jobStatus": _either(shown, "SUCCEEDED", "FAILED"),
        "message": shown.text,
        "endTime": now,
    }


def _ray_cluster(body: Field, shown: Shown, now: str) -> Json:
    return {"state": "failed" if shown.is_final else "ready" if shown.is_running else "suspended"}


def _app_wrapper(body: Field, shown: Shown, now: str) -> Json:
    return {"phase": _phase(shown, starting="Resuming", succeeded="Succeeded")}


def _spark_ending(body: Field, shown: Shown, now: str) -> Json:
    state = {"state": _either(shown, "COMPLETED", "FAILED"), "errorMessage": _either(shown, "", shown.text)}
    return {"applicationState": state, "terminationTime": now, "driverInfo": {}}


def _volcano_ending(body: Field, shown: Shown, now: str) -> Json:
    state = {"phase": _either(shown, "Completed"), "reason": shown.reason, "message": shown.text}
    return {"state": state | {"lastTransitionTime": now}}


def _pod_ending(body: Field, shown: Shown, now: str) -> Json:
    return {"phase": "Failed", "reason": shown.reason, "message": shown.message[:LONGEST_MESSAGE]}


# The last three have no `managedBy`, so they are written only at the end.
_WRITERS: dict[GroupKind, Callable[[Field, Shown, str], Json]] = {
    JOB: _job,
    ("jobset.x-k8s.io", "JobSet"): _job_set,
    **dict.fromkeys(KUBEFLOW_KINDS, _kubeflow),
    ("trainer.kubeflow.org", "TrainJob"): partial(_of_jobs, "jobsStatus", "Complete"),
    ("ray.io", "RayJob"): _ray_job,
    ("ray.io", "RayCluster"): _ray_cluster,
    ("workload.codeflare.dev", "AppWrapper"): _app_wrapper,
    ("sparkoperator.k8s.io", "SparkApplication"): _spark_ending,
    ("batch.volcano.sh", "Job"): _volcano_ending,
    POD: _pod_ending,
}
