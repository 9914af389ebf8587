"""Tracks the latest database position that the dispatcher has shown, to detect a stale dispatcher."""

from __future__ import annotations

import asyncio

from agent.backend import Backend
from dispatcher.api.agents import Position


class DatabaseMismatch(Exception):
    """The dispatcher's database lacks commits that this agent has seen, so its orders cannot be trusted."""


class PositionTracker:
    """The position changes in memory at once and is stored later, with one write for all who wait."""

    def __init__(self, backend: Backend, position: Position | None) -> None:
        self.position = position
        self._backend = backend
        self._version = 0
        self._stored_version = 0
        self._storing = asyncio.Lock()

    def advance(self, new: Position) -> None:
        old = self.position
        if old and new.database_id != old.database_id:
            raise DatabaseMismatch("the dispatcher's database is not the one that this cluster last served")
        if old and new.epoch < old.epoch:
            raise DatabaseMismatch(
                f"the dispatcher is at epoch {new.epoch}, but this cluster has served epoch {old.epoch}: "
                "it is no longer the leader, or its database is an older copy"
            )
        if old and new.commit < old.commit:
            raise DatabaseMismatch(
                f"the dispatcher's database is an older copy: it is at commit {new.commit}, "
                f"but this cluster has seen commit {old.commit}"
            )
        self.replace(new)

    def replace(self, new: Position) -> None:
        if new != self.position:
            self.position = new
            self._version += 1

    async def store(self) -> None:
        """Returns once the position that is current now, or a later one, is durable."""
        needed = self._version
        if self._stored_version >= needed:
            return
        async with self._storing:
            if self._stored_version < needed and self.position:
                version = self._version
                await self._backend.save_position(self.position)
                self._stored_version = version
