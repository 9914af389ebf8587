"""Empties the outbox. Each channel has a task and a thread of its own, so a dead one delays no other.

A message is deleted only after it was sent, so a crash between the two sends it again.
"""

from __future__ import annotations

import asyncio
import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from sqlalchemy import Connection

from dispatcher.api.errors import Unavailable
from dispatcher.model.changes import Changes
from dispatcher.model.decisions import Decision, DecisionKind
from dispatcher.model.secrets import Withheld
from dispatcher.model.wording import counted, duration_text
from dispatcher.server.auth.vault import Vault
from dispatcher.server.leader.leader import Leader
from dispatcher.server.notifications.channels import credentials
from dispatcher.server.notifications.delivery import deliver
from dispatcher.store.queries import outbox
from dispatcher.store.queries.audit import add_decisions

log = logging.getLogger(__name__)

RESULTS = ("sent", "failed", "dropped")

_FIRST_PAUSE = 1.0  # seconds; each further failure doubles it
_LONGEST_MESSAGE_PAUSE = 600.0
_LONGEST_CHANNEL_PAUSE = 60.0
_GIVE_UP_AFTER = 86_400.0
_LOOK_SECONDS = 0.2  # The outbox is read at most this often, however many commits there are.
_STOP_SECONDS = 3.0


class Notifier:
    def __init__(self, leader: Leader, vault: Vault) -> None:
        self.results: Counter[tuple[str, str]] = Counter()  # By channel, and one of `RESULTS`.
        self._leader = leader
        self._vault = vault
        self._senders: dict[str, _Sender] = {}
        self._wake = asyncio.Event()
        leader.on_commit.append(self._on_commit)
        leader.on_reset.append(lambda _: self._wake.set())

    def start(self) -> None:
        self._running = asyncio.create_task(self._run())

    async def stop(self) -> None:
        """Waits briefly for messages that are being sent, which would otherwise be sent again."""
        self._running.cancel()
        await asyncio.gather(*(sender.stop() for sender in self._senders.values()))

    def _on_commit(self, changes: Changes) -> None:
        if changes.decisions and self._leader.catalog.settings.channels:
            self._wake.set()

    async def _run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            if self._leader.healthy and self._leader.catalog.settings.channels:
                try:
                    await self._wake_senders()
                except Unavailable:
                    self._wake.set()
                await asyncio.sleep(_LOOK_SECONDS)

    async def _wake_senders(self) -> None:
        for channel in await self._leader.storage.read(outbox.waiting_by_channel):
            if channel not in self._senders:
                self._senders[channel] = _Sender(self._leader, self._vault, channel, self.results)
            self._senders[channel].wake.set()


class _Sender:
    def __init__(self, leader: Leader, vault: Vault, channel: str, results: Counter[tuple[str, str]]) -> None:
        self.wake = asyncio.Event()
        self._leader = leader
        self._vault = vault
        self._channel = channel
        self._results = results
        self._failures = 0  # in a row
        self._paused_until = 0.0
        self._stopping = False
        self._thread = ThreadPoolExecutor(1, f"channel-{channel}")
        self._task = asyncio.create_task(self._run())

    async def stop(self) -> None:
        self._stopping = True
        self.wake.set()
        await asyncio.wait([self._task], timeout=_STOP_SECONDS)
        self._task.cancel()
        self._thread.shutdown(wait=False)

    async def _run(self) -> None:
        while not self._stopping:
            self.wake.clear()
            try:
                pause = await self._send_next()
            except Unavailable:
                pause = _FIRST_PAUSE
            except Exception:
                log.exception("an unexpected error while sending to the channel %s", self._channel)
                pause = _LONGEST_CHANNEL_PAUSE
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self.wake.wait()

    async def _send_next(self) -> float | None:
        """Returns the seconds until there is more to do, or None if only a commit can bring more."""
        leader = self._leader
        channel = next(
            (each for each in leader.catalog.settings.channels if each.name == self._channel), None
        )
        if not (leader.healthy and channel):
            return None
        if (message := await leader.storage.read(outbox.next_message, channel.name)) is None:
            return None
        # No pause is taken to be longer than it can be, in case the clock was set back.
        wait = max(self._paused_until, message.due_at if message.tries else 0) - leader.clock.now()
        if 0 < wait <= _LONGEST_MESSAGE_PAUSE:
            return wait
        if isinstance(secrets := await credentials(self._vault, channel), Withheld):
            failure = secrets.message
        else:
            failure = await asyncio.wrap_future(
                self._thread.submit(deliver, channel.url, secrets, message.event)
            )
        await (self._note_failure(message, failure) if failure else self._note_success(message))
        return 0

    async def _note_success(self, message: outbox.Message) -> None:
        def write(connection: Connection) -> None:
            outbox.remove_message(connection, message)
            if self._failures:
                self._audit(connection, "Delivering", "delivers again")

        await self._leader.write(write)
        self._results[self._channel, "sent"] += 1
        self._failures = 0

    async def _note_failure(self, message: outbox.Message, failure: str) -> None:
        now = self._leader.clock.now()

        def write(connection: Connection, first: bool) -> int | None:
            if not outbox.postpone(connection, message, now + _pause(message.tries, _LONGEST_MESSAGE_PAUSE)):
                return None
            if first:
                self._audit(connection, "Failing", f"fails, and will be tried again: {failure}")
            if dropped := outbox.drop_older(connection, self._channel, now - _GIVE_UP_AFTER):
                what = f"{counted(dropped, 'message')} after {duration_text(_GIVE_UP_AFTER)}"
                self._audit(connection, "Dropped", f"gave up {what}: {failure}")
            return dropped

        dropped = await self._leader.write(partial(write, first=not self._failures))
        if dropped is None:  # The channel was deleted while the message was being sent.
            return
        self._results.update({(self._channel, "failed"): 1, (self._channel, "dropped"): dropped})
        # The whole channel pauses too, or a dead service would be called once for each waiting message.
        self._paused_until = now + _pause(self._failures, _LONGEST_CHANNEL_PAUSE)
        self._failures += 1

    def _audit(self, connection: Connection, reason: str, words: str) -> None:
        message = f"the channel {self._channel} {words}"
        log.warning("%s", message)
        decision = Decision(self._leader.clock.now(), DecisionKind.NOTIFY, reason=reason, message=message)
        add_decisions(connection, [decision])


def _pause(earlier_failures: int, longest: float) -> float:
    return min(longest, _FIRST_PAUSE * 2.0 ** min(earlier_failures, 30))
