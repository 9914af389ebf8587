"""The record of an attempt, which survives the agent's restarts, and its form as JSON. It does no I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby

from agent.ending import Ending
from agent.kubernetes.api.resources import ApiResource
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.states import Outcome, Reason


@dataclass(frozen=True, slots=True)
class OwnedObject:
    """One of an attempt's objects. It is recorded before it is created, so that none can leak."""

    resource: ApiResource
    namespace: str
    name: str
    has_pods: bool = False
    completion: tuple[str, ...] = ()
    uid: str = ""  # While this is empty, the object may or may not have been created.
    final: Json | None = None  # The object's state when it succeeded, kept in case the object is deleted.
    helper: bool = False  # The attempt does not wait for it to end.
    adopted: bool = False  # It is a user's own pod, which the attempt did not create.

    @property
    def path(self) -> str:
        return self.resource.path(self.namespace, self.name)

    @property
    def title(self) -> str:
        return f"{self.resource.kind} {self.name}"

    @property
    def followed(self) -> bool:
        return self.has_pods or bool(self.completion)


@dataclass(frozen=True, slots=True)
class AttemptRecord:
    """What the agent knows of an attempt. Each pod is identified by the serial number of its booking."""

    job: str = ""
    namespaces: frozenset[str] = frozenset()  # Empty until the attempt is first assigned.
    objects: tuple[OwnedObject, ...] = ()
    pod_prefix: str = ""  # The prefix of the pods' names for a job file. It is empty for a job of manifests.
    booked: frozenset[int] = frozenset()
    launched: frozenset[int] = frozenset()  # A booking is added just before its pod is allowed to run.
    released: frozenset[int] = frozenset()  # Bookings that were given back, and may never be used again.
    # For each booking, the exit code of its last pod that finished by itself.
    exits: Mapping[int, int] = field(default_factory=dict)
    ran: bool = False  # The gang's minimum has been running at some time.
    ending: Ending | None = None

    @property
    def begun(self) -> bool:
        """Whether the attempt has done work that a new one would repeat, and so cannot be refused."""
        return self.ran or bool(self.exits)

    @property
    def adopted_pod(self) -> OwnedObject | None:
        return next((each for each in self.objects if each.adopted), None)

    def pod_name(self, serial: int) -> str:
        return f"{self.pod_prefix}-{serial}"


def to_json(record: AttemptRecord) -> Json:
    by_code = defaultdict(list)
    for serial, code in record.exits.items():
        by_code[str(code)].append(serial)
    end = record.ending
    return {
        "job": record.job,
        "namespaces": sorted(record.namespaces),
        "objects": [_object_to_json(owned) for owned in record.objects],
        "podStem": record.pod_prefix,
        "booked": _ranges(record.booked),
        "launched": _ranges(record.launched),
        "released": _ranges(record.released),
        "exits": {code: _ranges(serials) for code, serials in by_code.items()},
        "ran": record.ran,
        "ending": end
        and {"outcome": end.outcome, "reason": end.reason, "message": end.message, "nodes": end.blamed_nodes},
    }


def from_json(data: Json) -> AttemptRecord:
    end = data["ending"]
    return AttemptRecord(
        job=data["job"],
        namespaces=frozenset(data["namespaces"]),
        objects=tuple(map(_object_from_json, data["objects"])),
        pod_prefix=data["podStem"],
        booked=_serials(data["booked"]),
        launched=_serials(data["launched"]),
        released=_serials(data["released"]),
        exits={serial: int(code) for code, ranges in data["exits"].items() for serial in _serials(ranges)},
        ran=data["ran"],
        ending=end
        and Ending(
            end["outcome"] and Outcome(end["outcome"]),
            end["reason"] and Reason(end["reason"]),
            end["message"],
            tuple(end.get("nodes", ())),
        ),
    )


def _object_to_json(owned: OwnedObject) -> Json:
    return {
        "apiVersion": owned.resource.api_version,
        "kind": owned.resource.kind,
        "resource": owned.resource.plural,
        "namespace": owned.namespace,
        "name": owned.name,
        "hasPods": owned.has_pods,
        "completion": owned.completion,
        **({"helper": True} if owned.helper else {}),
        **({"adopted": True} if owned.adopted else {}),
        "uid": owned.uid,
        "final": owned.final,
    }


def _object_from_json(data: Json) -> OwnedObject:
    resource = ApiResource(
        api_version=data["apiVersion"],
        kind=data["kind"],
        plural=data["resource"],
        namespaced=bool(data["namespace"]),
    )
    completion = tuple(data["completion"])
    return OwnedObject(
        resource=resource,
        namespace=data["namespace"],
        name=data["name"],
        has_pods=data["hasPods"],
        completion=completion,
        helper=data.get("helper", False),
        adopted=data.get("adopted", False),
        uid=data["uid"],
        final=data["final"],
    )


def _ranges(serials: Iterable[int]) -> list[tuple[int, int]]:
    """Compresses serials into inclusive ranges, so that the largest job's record stays small."""
    groups = (
        list(group) for _, group in groupby(enumerate(sorted(serials)), key=lambda pair: pair[1] - pair[0])
    )
    return [(group[0][1], group[-1][1]) for group in groups]


def _serials(ranges: Iterable[tuple[int, int]]) -> frozenset[int]:
    return frozenset(serial for first, last in ranges for serial in range(first, last + 1))
