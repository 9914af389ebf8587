"""Finds the fields of a pod template that a local cluster cannot honour, since it only runs a command."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

# A local cluster can honour or safely ignore these keys. Any other key may change what the pod does, and so
# needs Kubernetes.
_LOCAL_POD_KEYS = frozenset(
    {
        *("containers", "resources", "overhead", "nodeName", "nodeSelector", "affinity", "tolerations"),
        # The job's own fields decide these on any cluster.
        *("terminationGracePeriodSeconds", "priority", "priorityClassName", "preemptionPolicy"),
        "schedulerName",
        # These mean nothing for a process on the agent's machine, or are true of it already.
        *("imagePullSecrets", "topologySpreadConstraints", "dnsPolicy", "hostNetwork", "hostIPC", "hostPID"),
    }
)
_LOCAL_CONTAINER_KEYS = frozenset(
    {
        *("name", "command", "args", "env", "resources", "image", "imagePullPolicy", "ports"),
        *("terminationMessagePath", "terminationMessagePolicy"),
    }
)


def kubernetes_only_fields(template: str) -> Iterator[str]:
    """Yields the path of each field that needs Kubernetes. The template must be valid."""
    spec = json.loads(template).get("spec") or {}
    if spec.get("restartPolicy") == "Never":  # A local pod is never restarted either.
        del spec["restartPolicy"]
    yield from _others("spec", spec, _LOCAL_POD_KEYS)
    for index, container in enumerate(spec.get("containers") or ()):
        path = f"spec.containers[{index}]"
        if index:
            yield path
        elif container:
            yield from _others(path, container, _LOCAL_CONTAINER_KEYS)
            for number, variable in enumerate(container.get("env") or ()):
                if variable and variable.get("valueFrom"):
                    yield f"{path}.env[{number}].valueFrom"


def _others(path: str, fields: dict[str, Any], known: frozenset[str]) -> Iterator[str]:
    return (f"{path}.{key}" for key, value in fields.items() if value and key not in known)
