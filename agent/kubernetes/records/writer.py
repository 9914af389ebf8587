"""Collects changes to one attempt's record in memory, and writes them to its ConfigMap."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from agent.ending import Ending
from agent.kubernetes.api.client import ApiError
from agent.kubernetes.records.attempt_record import AttemptRecord
from agent.kubernetes.records.config_maps import RecordChanged, RecordConfigMaps

_LONGEST_MESSAGE = 2000


def truncated(message: str) -> str:
    """Truncates a message, since those of controllers and webhooks may be of any length."""
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}..."


class RecordWriter:
    def __init__(self, config_maps: RecordConfigMaps, attempt: str, stored: AttemptRecord) -> None:
        self.record = stored
        self.stored = stored  # Only the stored record is reported to the dispatcher, or allows a pod to run.
        self.may_be_missing = False  # Then the next `save` writes the record even if it has not changed.
        self._config_maps = config_maps
        self._attempt = attempt

    def update(self, **changes: Any) -> None:
        self.record = replace(self.record, **changes)

    def end(self, ending: Ending) -> None:
        """Sets the attempt's ending, unless it already has one."""
        self.update(ending=self.record.ending or replace(ending, message=truncated(ending.message)))

    async def save(self) -> None:
        """If this raises `RecordChanged`, the record was reloaded, and the caller must decide again."""
        if (record := self.record) == self.stored and not self.may_be_missing:
            return
        try:
            await self._config_maps.save(self._attempt, record)
        except RecordChanged:
            if found := await self._config_maps.load(self._attempt):
                self.record = self.stored = found
            raise
        except ApiError as error:
            raise ApiError(error.code, {"message": f"the agent cannot write its record: {error}"}) from None
        self.stored, self.may_be_missing = record, False
