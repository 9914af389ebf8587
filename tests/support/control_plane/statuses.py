"""The statuses that a kubelet would write."""

from datetime import UTC, datetime

from tests.support.control_plane.api import Json


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def node_condition(ready: bool) -> Json:
    return {"conditions": [{"type": "Ready", "status": str(ready), "lastHeartbeatTime": _now()}]}


def pulling(pod: Json) -> Json:
    message = f'Back-off pulling image "{pod["spec"]["containers"][0]["image"]}"'
    return _status(pod, "Pending", {"waiting": {"reason": "ImagePullBackOff", "message": message}})


def rejected() -> Json:
    message = "Pod was rejected: Allocate failed due to no healthy devices present, which is unexpected"
    return {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}


def running(pod: Json) -> Json:
    return _status(pod, "Running", {"running": {"startedAt": _now()}})


def ended(pod: Json, exit_code: int, reason: str = "") -> Json:
    return _status(pod, "Failed" if exit_code else "Succeeded", _terminated(exit_code, reason))


def exited(pod: Json, exit_code: int, reason: str = "") -> Json:
    """A container's exit ends its pod only if the restart policy lets it."""
    policy = pod["spec"]["restartPolicy"]
    if policy == "Never" or (policy == "OnFailure" and not exit_code):
        return ended(pod, exit_code, reason)
    status = _status(pod, "Running", {"waiting": {"reason": "CrashLoopBackOff"}})
    for container in status["containerStatuses"]:
        container.update(lastState=_terminated(exit_code, reason), restartCount=1)
    return status


def _terminated(exit_code: int, reason: str) -> Json:
    reason = reason or ("Error" if exit_code else "Completed")
    return {"terminated": {"exitCode": exit_code, "reason": reason, "finishedAt": _now()}}


def _status(pod: Json, phase: str, state: Json) -> Json:
    ready = "running" in state
    conditions = {"PodScheduled": True, "Initialized": True, "ContainersReady": ready, "Ready": ready}
    return {
        "phase": phase,
        "startTime": pod["status"].get("startTime", _now()),
        "conditions": [
            # A kubelet keeps the conditions that others have set.
            *(each for each in pod["status"].get("conditions", ()) if each["type"] not in conditions),
            *(
                {"type": name, "status": str(holds), "lastTransitionTime": _now()}
                for name, holds in conditions.items()
            ),
        ],
        "containerStatuses": [
            {"name": each["name"], "image": each["image"], "ready": ready, "started": ready, "state": state}
            for each in pod["spec"]["containers"]
        ],
    }
