"""Collects changes to one attempt's record in memory, and writes them to its ConfigMap."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from agent.ending import Ending
from agent.kubernetes.api.client import ApiError
from agent.kubernetes.records.config_maps import Overtaken, Records
from agent.kubernetes.records.facts import Facts

_LONGEST_MESSAGE = 2000


def brief(message: str) -> str:
    """Truncates a message, since those of controllers and webhooks may be of any length."""
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}..."


class Ledger:
    def __init__(self, records: Records, attempt: str, stored: Facts) -> None:
        self.facts = stored
        self.stored = stored  # Only the stored record is reported to the dispatcher, or allows a pod to run.
        self._records = records
        self._attempt = attempt

    def note(self, **changes: Any) -> None:
        self.facts = replace(self.facts, **changes)

    def end(self, ending: Ending) -> None:
        """Sets the attempt's ending, unless it already has one."""
        self.note(ending=self.facts.ending or replace(ending, message=brief(ending.message)))

    async def save(self) -> None:
        """If this raises `RecordChanged`, the record was reloaded, and the caller must decide again."""
        if (facts := self.facts) == self.stored:
            return
        try:
            await self._records.save(self._attempt, facts)
        except Overtaken:
            if found := await self._records.load(self._attempt):
                self.facts = self.stored = found
            raise
        except ApiError as error:
            raise ApiError(error.code, {"message": f"the agent cannot write its record: {error}"}) from None
        self.stored = facts
