"""Gets a pod past a LimitRange whose default limit is below the pod's request."""

from __future__ import annotations

import copy
import re

from dispatcher.formats.parsing.raw import Json

_EXCESS = re.compile(
    r"spec\.(containers|initContainers)\[(\d+)\]\.resources\.requests[^:]*: Invalid value: [^:]*: "
    r"must be less than or equal to (\S+) limit"
)


def with_limits(pod: Json, refusal: str) -> Json | None:
    """Returns the pod with a limit for each request that the refusal names, or None if all had one."""
    raised = copy.deepcopy(pod)
    for key, index, resource in _EXCESS.findall(refusal):
        for container in raised["spec"].get(key, ())[int(index) : int(index) + 1]:
            resources = container.get("resources") or {}
            if resource in (resources.get("requests") or ()):
                resources["limits"] = {
                    resource: resources["requests"][resource],
                    **(resources.get("limits") or {}),
                }
    return None if raised == pod else raised
