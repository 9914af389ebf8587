"""Reads from a Kubernetes object's status whether it has ended, and how."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

from dispatcher.formats.parsing.raw import Json


@dataclass(frozen=True, slots=True)
class Ending:
    succeeded: bool
    message: str = ""


# Reads an object as the cluster has it, and returns None while the object still runs.
EndingReader = Callable[[Json], Ending | None]


def never(_: Json) -> None:
    return None


def conditions(succeeded: Collection[str], failed: Collection[str] = ("Failed",)) -> EndingReader:
    def read(live: Json) -> Ending | None:
        true = _true_conditions(live)
        for types, success in ((failed, False), (succeeded, True)):
            for name in types:
                if name in true:
                    return Ending(success, _message(name, true[name]))
        return None

    return read


def phase(path: str, succeeded: str, failed: Collection[str]) -> EndingReader:
    *parents, key = path.split(".")

    def read(live: Json) -> Ending | None:
        holder = _part(live, *parents)
        value = str(holder.get(key))
        return Ending(value == succeeded, _message(value, holder)) if value in (succeeded, *failed) else None

    return read


def ray_job(live: Json) -> Ending | None:
    """Reads a RayJob's ending. A failed `jobStatus` alone is not final, since the RayJob may try again."""
    status = _part(live, "status")
    deployment, job = status.get("jobDeploymentStatus"), status.get("jobStatus")
    if deployment in ("Failed", "ValidationFailed"):
        return Ending(False, _message(deployment, status))
    if deployment == "Complete":
        return Ending(job == "SUCCEEDED", _message(str(job), status))
    return None


def spark_application(live: Json) -> Ending | None:
    """Reads a SparkApplication's ending. After `SUBMISSION_FAILED` or `FAILING` it may try again."""
    state = _part(live, "status", "applicationState")
    if (name := state.get("state")) not in ("COMPLETED", "FAILED"):
        return None
    return Ending(name == "COMPLETED", _message(str(name), {"message": state.get("errorMessage")}))


def customary(live: Json) -> Ending | None:
    """Reads the ending of an unknown kind, by the conditions and phases that most controllers use."""
    by_condition = conditions(("Complete", "Completed", "Succeeded"))
    return by_condition(live) or phase("status.phase", "Succeeded", ("Failed",))(live)


def named(words: Collection[str], live: Json) -> Ending | None:
    """Reads an ending by an AppWrapper's `completionstatus`.

    Each of its words matches any condition whose type contains it, in any letter case.
    """
    matching = [name for name in _true_conditions(live) if any(w.lower() in name.lower() for w in words)]
    return conditions(matching, [name for name in matching if "fail" in name.lower()])(live)


def _true_conditions(live: Json) -> dict[str, Json]:
    listed = _part(live, "status").get("conditions")
    return {
        str(condition.get("type")): condition
        for condition in (listed if isinstance(listed, list) else ())
        if isinstance(condition, dict) and condition.get("status") == "True"
    }


def _part(live: Json, *keys: str) -> Json:
    """The mapping under these keys, or an empty one. A custom resource's status may have any shape."""
    for key in keys:
        child = live.get(key)
        live = child if isinstance(child, dict) else {}
    return live


def _message(state: str, holder: Json) -> str:
    return ": ".join(str(part) for part in (holder.get("reason") or state, holder.get("message")) if part)
