"""Reads the counts in the status of an adopted workload's copy, to be shown in the original."""

from __future__ import annotations

from collections.abc import Iterable

from dispatcher.formats.parsing.raw import Field, Json
from dispatcher.model.adoption import Origin, RoleCounts
from dispatcher.model.checks import check_long_name
from dispatcher.model.errors import Invalid
from dispatcher.model.limits import MAX_POD_SETS


def copy_counts(origin: Origin, states: Iterable[Json | None]) -> tuple[RoleCounts, ...]:
    """`states` are those of the attempt's objects. A status of an unexpected shape has no counts."""
    copy = next((state for state in states if state and state["kind"] == origin.kind), None)
    try:
        return tuple(_counts(*role) for role in _roles(origin, Field(copy)["status"])[:MAX_POD_SETS])
    except Invalid:
        return ()


def _roles(origin: Origin, status: Field) -> list[tuple[str, Field]]:
    if (origin.group, origin.kind) == ("batch", "Job"):
        return [("", status)] if status else []
    listed = [
        (each["name"].text(), each) for each in (*status["replicatedJobsStatus"], *status["jobsStatus"])
    ]
    roles = listed or status["replicaStatuses"].items()
    for name, _ in roles:
        check_long_name("role", name)
    return roles


def _counts(role: str, status: Field) -> RoleCounts:
    numbers = {key: status[key].count(0) for key in ("active", "ready", "succeeded", "failed")}
    return RoleCounts(role, **numbers)
