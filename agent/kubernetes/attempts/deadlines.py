"""Lengthens the `activeDeadlineSeconds` of an attempt's objects by as much as its time limit has grown."""

from __future__ import annotations

import math
from collections.abc import Sequence

from agent.kubernetes.attempts.objects import Objects
from agent.kubernetes.records.attempt_record import OwnedObject
from dispatcher.formats.manifests.plan import PlainObject
from dispatcher.formats.parsing.raw import Json

_LONGEST = 2**31 - 1  # A Pod's and a RayJob's deadline can be no longer.


class Deadlines:
    def __init__(self, planned: Sequence[PlainObject]) -> None:
        self._planned = planned
        self._submitted = [each.deadlines() for each in planned]
        self._extension = 0.0
        self._patched_for = 0.0  # A restarted agent patches again, which changes nothing.

    def extend(self, extension: float) -> None:
        """Changes the objects that are yet to be created."""
        if extension > self._extension:
            self._extension = extension
            for planned, submitted in zip(self._planned, self._submitted, strict=True):
                self._lengthened(submitted, planned.body)

    async def patch(self, objects: Objects, owned: Sequence[OwnedObject]) -> None:
        """Changes the objects that exist."""
        if self._extension > self._patched_for and all(each.uid for each in owned):
            for planned, submitted, each in zip(self._planned, self._submitted, owned, strict=True):
                if submitted and planned.kind and not planned.kind.fixed_deadline:
                    await objects.patch(each, self._lengthened(submitted, {}))
            self._patched_for = self._extension

    def _lengthened(self, submitted: dict[str, int], body: Json) -> Json:
        for path, seconds in submitted.items():
            *parents, key = path.split(".")
            holder = body
            for parent in parents:
                holder = holder.setdefault(parent, {})
            holder[key] = max(seconds, min(seconds + math.ceil(self._extension), _LONGEST))
        return body
