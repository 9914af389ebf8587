"""How a job is shown in the object that it was adopted from. It does no I/O."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from agent.kubernetes.adoption import holds
from agent.kubernetes.adoption.holds import JOB, KUBEFLOW_KINDS, POD, GroupKind
from dispatcher.formats.manifests import endings
from dispatcher.formats.manifests.adopted import STATUS_PREFIX
from dispatcher.formats.manifests.kinds import find_kind
from dispatcher.formats.parsing.raw import Field, Json
from dispatcher.model.adoption import AdoptedJob
from dispatcher.model.states import JobState, Reason
from dispatcher.model.text import printable

STATE, MESSAGE, JOB_ID = (STATUS_PREFIX + name for name in ("state", "message", "job"))
_UID = STATUS_PREFIX + "uid"  # It tells an object's own annotations from those that came with a copied file.
# The states of an object that has no job.
HELD, REFUSED, NOT_QUEUED = "Held", "Refused", "NotQueued"

_FINAL = [state.value for state in JobState if state.final]
_LONGEST_MESSAGE = 900  # An event's message is limited to 1 KiB.


@dataclass(frozen=True, slots=True)
class Shown:
    state: str
    reason: str
    message: str
    job: str = ""

    @property
    def is_warning(self) -> bool:
        return self.state in (JobState.FAILED, REFUSED, NOT_QUEUED) or self.reason == Reason.NEVER_FITS

    def annotations(self, obj: Json) -> Json:
        """As a patch has them."""
        return {STATE: self.state, MESSAGE: self.text, JOB_ID: self.job or None, _UID: obj["metadata"]["uid"]}

    @property
    def text(self) -> str:
        text = printable(self.message if self.reason == self.state else f"{self.reason}: {self.message}")
        return text.encode()[:_LONGEST_MESSAGE].decode(errors="ignore")


def of_job(job: AdoptedJob) -> Shown:
    place = f" on the cluster {job.cluster}" if job.cluster else ""
    message = job.message or f"the job {job.id} is {job.state}{place}"
    return Shown(job.state.value, job.reason or job.state.value, message, job.id)


def noted(obj: Json, key: str) -> str:
    """One of the annotations that were written for this very object."""
    notes = obj["metadata"].get("annotations") or {}
    return str(notes.get(key, "")) if notes.get(_UID) == obj["metadata"]["uid"] else ""


def shows_ending(obj: Json) -> bool:
    return noted(obj, STATE) in _FINAL


def has_ended(obj: Json) -> bool:
    """By its own status."""
    kind = find_kind(obj["apiVersion"], obj["kind"])
    return (kind.ending if kind else endings.customary)(obj) is not None


def status_patch(obj: Json, shown: Shown, now: str) -> Json | None:
    """The changes to the object's `status`, in the terms of its own kind.

    The controller of a suspended object keeps writing its status until that shows an ending. So only an
    ending is written there, and progress only in a Job that we manage.
    """
    kind = holds.kind_of(obj)
    if has_ended(obj) or not holds.is_held(obj):  # A pod that was let run has its kubelet's status.
        return None
    if shown.state in _FINAL:
        write = _ENDINGS.get(kind)
        return write(Field(obj), shown, now) if write else None
    if kind == JOB and holds.is_managed(obj):
        status, patch = Field(obj)["status"], _job_progress(Field(obj), shown, now)
        return (
            patch
            if any((status[key].value or None) != (value or None) for key, value in patch.items())
            else None
        )
    return None


def _conditions(body: Field, shown: Shown, now: str, **values: bool) -> list[Json]:
    """The object's conditions with these set. They go last, since Kubeflow shows the last as the state."""
    old = {each["type"].text(): each.mapping() for each in body.at("status.conditions")}
    new = []
    for name, value in values.items():
        if old.get(name, {}).get("status", "False") != str(value):
            condition = {"type": name, "status": str(value), "lastTransitionTime": now}
            new.append(condition | {"reason": shown.reason, "message": shown.text})
            old.pop(name, None)
    return [*old.values(), *new]


def _job_progress(body: Field, shown: Shown, now: str) -> Json:
    parallelism = body.at("spec.parallelism").count(1)
    pods = min(parallelism, body.at("spec.completions").count(parallelism))
    placed = shown.state in (JobState.STARTING, JobState.RUNNING, JobState.STOPPING)
    return {
        "conditions": _conditions(body, shown, now, Suspended=not placed),
        "active": pods if placed else 0,
        "ready": pods if shown.state == JobState.RUNNING else 0,
        **({"startTime": body.at("status.startTime").value or now} if placed else {}),
    }


def _job_ending(body: Field, shown: Shown, now: str) -> Json:
    """The API server takes an ending only with its interim condition, a start time, and no pod left."""
    spec, started = body["spec"], body.at("status.startTime").text() or now
    status = {
        "active": 0,
        "ready": 0,
        "terminating": 0,
        "uncountedTerminatedPods": None,
        "startTime": started,
    }
    if shown.state != JobState.SUCCEEDED:
        pod_failed = shown.reason in (Reason.POD_FAILED, Reason.OUT_OF_MEMORY)
        return status | {
            "conditions": _conditions(body, shown, now, Suspended=False, FailureTarget=True, Failed=True),
            "failed": max(body.at("status.failed").count(0), int(pod_failed)),
        }
    # With a success policy or with no number of completions, only one pod is sure to have succeeded.
    completions = 1 if spec["successPolicy"] else spec["completions"].count(1)
    if spec["completionMode"].value == "Indexed" and not spec["successPolicy"]:
        status["completedIndexes"] = f"0-{completions - 1}" if completions > 1 else "0"
    return status | {
        "conditions": _conditions(body, shown, now, Suspended=False, SuccessCriteriaMet=True, Complete=True),
        "succeeded": max(body.at("status.succeeded").count(0), completions),
        "completionTime": max(started, now),
    }


def _by_condition(succeeded: str, body: Field, shown: Shown, now: str) -> Json:
    name = succeeded if shown.state == JobState.SUCCEEDED else "Failed"
    return {"conditions": _conditions(body, shown, now, Suspended=False, **{name: True})}


def _job_set_ending(body: Field, shown: Shown, now: str) -> Json:
    state = _either(shown, "Completed", "Failed")
    return _by_condition("Completed", body, shown, now) | {"terminalState": state}


def _kubeflow_ending(body: Field, shown: Shown, now: str) -> Json:
    return _by_condition("Succeeded", body, shown, now) | {"completionTime": now, "replicaStatuses": {}}


def _ray_ending(body: Field, shown: Shown, now: str) -> Json:
    return {
        "jobDeploymentStatus": _either(shown, "Complete", "Failed"),
        "jobStatus": _either(shown, "SUCCEEDED", "FAILED"),
        "message": shown.text,
        "endTime": now,
    }


def _spark_ending(body: Field, shown: Shown, now: str) -> Json:
    state = {"state": _either(shown, "COMPLETED", "FAILED"), "errorMessage": _either(shown, "", shown.text)}
    return {"applicationState": state, "terminationTime": now, "driverInfo": {}}


def _volcano_ending(body: Field, shown: Shown, now: str) -> Json:
    state = {"phase": _either(shown, "Completed", "Failed"), "reason": shown.reason, "message": shown.text}
    return {"state": state | {"lastTransitionTime": now}}


def _phase(body: Field, shown: Shown, now: str) -> Json:
    return {"phase": _either(shown, "Succeeded", "Failed")}


def _pod_ending(body: Field, shown: Shown, now: str) -> Json:
    return {"phase": "Failed", "reason": shown.reason, "message": shown.message[:_LONGEST_MESSAGE]}


def _either(shown: Shown, succeeded: str, failed: str) -> str:
    return succeeded if shown.state == JobState.SUCCEEDED else failed


_ENDINGS: dict[GroupKind, Callable[[Field, Shown, str], Json]] = {
    POD: _pod_ending,
    JOB: _job_ending,
    ("jobset.x-k8s.io", "JobSet"): _job_set_ending,
    **dict.fromkeys(KUBEFLOW_KINDS, _kubeflow_ending),
    ("trainer.kubeflow.org", "TrainJob"): partial(_by_condition, "Complete"),
    ("sparkoperator.k8s.io", "SparkApplication"): _spark_ending,
    ("ray.io", "RayJob"): _ray_ending,
    ("workload.codeflare.dev", "AppWrapper"): _phase,
    ("batch.volcano.sh", "Job"): _volcano_ending,
}
