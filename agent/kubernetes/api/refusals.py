"""Classifies a cluster's refusal of an object: the job is invalid, the cluster unsuitable, or neither."""

from __future__ import annotations

import re

from agent.kubernetes.api.client import ApiError
from agent.kubernetes.api.resources import SECRETS, ApiResource
from dispatcher.model.states import Reason

_TEMPORARY = re.compile(r"exceeded quota|status unknown for quota|failed calling webhook")
# These errors have the HTTP codes of an invalid object, but another cluster may accept the object.
_THIS_CLUSTER = re.compile(r"denied (the )?request|already allocated|failed to allocate")
# The Trainer's webhook says this until its cache has the runtime that was created a moment ago.
_NOT_SEEN_YET = "must be created before the TrainJob"
# The reasons of the events with which Kubeflow's operators and KubeRay give up on an object.
INVALID_OBJECT = re.compile(r"ValidationError|FailedValidation|InvalidRay\w+(Spec|Metadata)")
# A request above its limit. Unless the pod states that limit, a LimitRange has given it as a default.
OVER_LIMIT = re.compile(r"must be less than or equal to \S+ limit")


class Refused(Exception):
    def __init__(self, reason: Reason, message: str, node: str = "") -> None:
        """`node` is given if the same node would refuse the job again, though it seems to have room."""
        super().__init__(message)
        self.reason = reason
        self.node = node


def classify(error: ApiError, resource: ApiResource, name: str) -> Exception:
    """Returns a `Refused`, or an `ApiError` if the same request is worth retrying."""
    cause = _without_values(error) if resource == SECRETS else str(error)
    message = f"the cluster refused {resource.kind} {name}: {cause}"
    if _NOT_SEEN_YET in str(error):
        return ApiError(error.code, {"message": message})
    if _TEMPORARY.search(str(error)):
        return Refused(Reason.TEMPORARY, message)
    if _THIS_CLUSTER.search(str(error)) or error.code in (403, 404, 405):
        return Refused(Reason.UNSUITABLE, message)
    if error.code in (400, 413, 422):
        return Refused(Reason.INVALID, message)
    return ApiError(error.code, {"message": message})


def of_event(reason: str, message: str) -> Reason | None:
    """Returns the refusal that a controller's warning amounts to, or None if it may yet get past it."""
    if OVER_LIMIT.search(message):
        return Reason.UNSUITABLE
    if INVALID_OBJECT.search(reason) or '" is invalid: ' in message:
        return Reason.UNSUITABLE if "is not installed" in message else Reason.INVALID
    return None


def _without_values(error: ApiError) -> str:
    """Summarises the error, because the server's or a webhook's message may quote a Secret's data."""
    known = _TEMPORARY.search(str(error)) or _THIS_CLUSTER.search(str(error))
    causes = (error.status.get("details") or {}).get("causes") or ()
    fields = ", ".join(cause["field"] for cause in causes if cause.get("field"))
    summary = known[0] if known else f"HTTP {error.code}"
    return f"{summary}{fields and f' for {fields}'} (the full text is withheld, as it may quote the data)"
