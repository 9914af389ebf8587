"""What is shown of a job in the object that it was adopted from, and the annotations that hold it."""

from __future__ import annotations

from dataclasses import dataclass

from dispatcher.formats.manifests import endings
from dispatcher.formats.manifests.adopted import STATUS_PREFIX
from dispatcher.formats.manifests.kinds import find_kind
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.adoption import AdoptedJob, RoleCounts
from dispatcher.model.states import JobState, Reason
from dispatcher.model.text import printable

STATE, MESSAGE, JOB_ID = (STATUS_PREFIX + name for name in ("state", "message", "job"))
_UID = STATUS_PREFIX + "uid"  # It tells an object's own annotations from those that came with a copied file.
# The states of an object that has no job.
HELD, REFUSED, NOT_QUEUED = "Held", "Refused", "NotQueued"

_FINAL = [state.value for state in JobState if state.final]
LONGEST_MESSAGE = 900  # An event's message is limited to 1 KiB.


@dataclass(frozen=True, slots=True)
class Shown:
    state: str
    reason: str
    message: str
    job: str = ""
    counts: tuple[RoleCounts, ...] = ()

    @property
    def is_final(self) -> bool:
        return self.state in _FINAL

    @property
    def is_placed(self) -> bool:
        return self.state in (JobState.STARTING, JobState.RUNNING, JobState.STOPPING)

    @property
    def is_running(self) -> bool:
        return self.state == JobState.RUNNING

    @property
    def is_warning(self) -> bool:
        return self.state in (JobState.FAILED, REFUSED, NOT_QUEUED) or self.reason == Reason.NEVER_FITS

    def annotations(self, obj: Json) -> Json:
        """As a patch has them."""
        return {STATE: self.state, MESSAGE: self.text, JOB_ID: self.job or None, _UID: obj["metadata"]["uid"]}

    @property
    def text(self) -> str:
        text = printable(self.message if self.reason == self.state else f"{self.reason}: {self.message}")
        return text.encode()[:LONGEST_MESSAGE].decode(errors="ignore")


def of_job(job: AdoptedJob) -> Shown:
    place = f" on the cluster {job.cluster}" if job.cluster else ""
    message = job.message or f"the job {job.id} is {job.state}{place}"
    return Shown(job.state.value, job.reason or job.state.value, message, job.id, job.counts)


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
