"""Gives pods their job's secrets. The values are in a Secret of the attempt's, and never in a pod's spec."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Sequence

from agent.kubernetes.api import labels
from dispatcher.formats.manifests.plan import PlainObject
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.reports import Assignment
from dispatcher.model.secrets import KUBERNETES_SECRET_PREFIX


def secret_name(assignment: Assignment) -> str:
    return KUBERNETES_SECRET_PREFIX + labels.digest(assignment.attempt, 16)


def secret_objects(assignment: Assignment, namespaces: Iterable[str]) -> list[PlainObject]:
    """A pod can read only a Secret of its own namespace, so each namespace gets one."""
    data = {name: base64.b64encode(value.encode()).decode() for name, value in assignment.secrets.items()}
    return [
        PlainObject(
            {
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": secret_name(assignment), "namespace": namespace},
                "immutable": True,
                "data": data,
            },
            None,
            {},
            has_pods=False,
        )
        for namespace in sorted(set(namespaces))
    ]


def add_secret_variables(spec: Json, secret: str, names: Sequence[str]) -> None:
    """They come first, so that the job's own variables can refer to them."""
    for container in (*(spec.get("initContainers") or ()), *(spec.get("containers") or ())):
        ours = [
            {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": name}}} for name in names
        ]
        container["env"] = ours + [
            each for each in container.get("env") or () if each.get("name") not in names
        ]
