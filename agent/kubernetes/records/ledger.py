"""One attempt's facts: as they are now known, and as they are safely stored."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from agent.ending import Ending
from agent.kubernetes.api.client import ApiError
from agent.kubernetes.records.config_maps import Overtaken, Records
from agent.kubernetes.records.facts import Facts

_LONGEST_MESSAGE = 2000


def brief(message: str) -> str:
    """Controllers and webhooks may say any amount."""
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}..."


class Ledger:
    def __init__(self, records: Records, attempt: str, stored: Facts) -> None:
        self.facts = stored
        self.stored = stored  # only this is reported, or lets a pod run
        self._records = records
        self._attempt = attempt

    def note(self, **changes: Any) -> None:
        self.facts = replace(self.facts, **changes)

    def end(self, ending: Ending) -> None:
        """The first ending counts."""
        self.note(ending=self.facts.ending or replace(ending, message=brief(ending.message)))

    async def save(self) -> None:
        """After `Overtaken`, the facts are the record's, and all must be judged afresh."""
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
