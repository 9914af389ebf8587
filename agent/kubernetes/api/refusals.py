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


class Refused(Exception):
    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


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


def _without_values(error: ApiError) -> str:
    """Summarises the error, because the server's or a webhook's message may quote a Secret's data."""
    known = _TEMPORARY.search(str(error)) or _THIS_CLUSTER.search(str(error))
    causes = (error.status.get("details") or {}).get("causes") or ()
    fields = ", ".join(cause["field"] for cause in causes if cause.get("field"))
    summary = known[0] if known else f"HTTP {error.code}"
    return f"{summary}{fields and f' for {fields}'} (the full text is withheld, as it may quote the data)"
