"""What the agent changes in objects and pods so that Volcano and KubeRay work with pinned pods.

Volcano's scheduler remembers, for a whole task, each node that one of the task's pods did not fit. A pinned
pod fits only its own node, so a task on two nodes would never be bound.
"""

from __future__ import annotations

from collections.abc import Mapping

from dispatcher.formats.manifests.plan import PlainObject
from dispatcher.formats.parsing.raw import Field, Json
from dispatcher.model.specs import GangSet

_DEFAULT_SCHEDULER = "default-scheduler"
_AUTOSCALER_VARIABLE = "RAY_enable_autoscaler_v2"


def adapt(planned: PlainObject, sets: Mapping[str, GangSet]) -> None:
    requests = [sets[name].shape.requests for name in planned.templates if name in sets]
    # Only Volcano's scheduler can assign its shared devices, and it binds a gang only if it has all the pods.
    needs_volcano = any(resource.startswith("volcano.sh/") for each in requests for resource in each)
    for template in planned.templates.values():
        if not needs_volcano:
            # Volcano's controller and Kubeflow's training operator fill in a name only if there is none.
            template["spec"]["schedulerName"] = _DEFAULT_SCHEDULER
        if planned.kind and planned.kind.group == "ray.io":
            _without_autoscaler(template)


def _without_autoscaler(template: Json) -> None:
    """The autoscaler has been switched off, and KubeRay refuses this variable without it."""
    for container in Field(template).at("spec.containers"):
        if variables := container["env"]:
            container.value["env"] = [v.value for v in variables if v["name"].value != _AUTOSCALER_VARIABLE]
