"""One attempt on a local cluster. Its files are the source of truth: this writes them and acts on them."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from agent.ending import Ending
from agent.local.facts import Facts
from agent.local.folder import KILL, STOP
from agent.local.host import Host, NoRoom
from agent.local.launch import Launch, start_supervisor
from agent.local.locks import wait_until_unlocked
from agent.local.records import AttemptRecords
from agent.local.strays import kill_strays
from agent.waiting import in_own_thread
from dispatcher.model.errors import Invalid
from dispatcher.model.reports import Assignment, AttemptReport
from dispatcher.model.states import Outcome, PodState, Reason

log = logging.getLogger(__name__)

_PODS_STARTED_AT_ONCE = 8
_RETRY_SECONDS = 1.0


class LocalAttempt:
    def __init__(
        self,
        id: str,
        records: AttemptRecords,
        facts: Facts,
        host: Host,
        publish: Callable[[AttemptReport], None],
    ) -> None:
        self.id = id
        self.facts = facts
        self.gone = asyncio.Event()
        self._records = records
        self._host = host
        self._publish = publish
        self._turn = asyncio.Lock()
        self._wanted: Ending | None = None
        self._word = STOP
        self._rung: dict[int, bytes] = {}
        # Each future is done when that pod's supervisor has exited.
        self._supervisors: dict[int, asyncio.Future[object]] = {}
        self._stale = asyncio.Event()
        for serial in facts.supervised:
            self._watch(serial, partial(wait_until_unlocked, records.lock(serial)))
        if facts.plan:
            host.ports.keep(id, facts.plan.port)
        self._follower = asyncio.create_task(self._follow())

    def resume(self) -> None:
        """Reports the loaded record, and then finishes whatever the previous agent left undone."""
        self._announce()
        self._stale.set()

    async def close(self) -> None:
        self._follower.cancel()
        for exited in self._supervisors.values():
            exited.cancel()
        await asyncio.wait([self._follower])

    async def run(self, assignment: Assignment) -> None:
        async with self._turn:
            await self._refresh()  # Refreshing first avoids adding pods to an attempt that has just finished.
            try:
                if not self.facts.ending:
                    await self._record(assignment)
                    await self._start_pods(assignment)
            except Invalid as error:
                self._wanted = self._wanted or Ending(Outcome.REFUSED, Reason.INVALID, str(error))
            except NoRoom as error:
                if self.facts.starts:
                    raise  # Refusing would stop the running pods, so the added pod is retried instead.
                self._wanted = self._wanted or Ending(Outcome.REFUSED, Reason.DISPLACED, str(error))
            finally:
                await self._refresh()

    async def stop(self) -> None:
        self.end(Ending())
        async with self._turn:
            await self._refresh()

    def end(self, ending: Ending, kill: bool = False) -> None:
        """Stops every pod in the background. If this is called twice, the first ending is kept."""
        self._wanted = self._wanted or ending
        if kill:
            self._word = KILL
        self._stale.set()

    async def _record(self, assignment: Assignment) -> None:
        plan = self._host.plan(assignment, self.facts.plan)
        if plan != self.facts.plan:
            await in_own_thread(self._records.write_plan, plan)
            self.facts = replace(self.facts, plan=plan)
        releasing = {pod.serial for pod in assignment.pods if pod.state is not PodState.BOOKED}
        if released := releasing - self.facts.released:
            await in_own_thread(self._records.write_released, released)
            await self._refresh()

    async def _start_pods(self, assignment: Assignment) -> None:
        due = self.facts.booked - self.facts.starts.keys()
        if due & self.facts.supervised:
            raise OSError("a pod that the last agent was starting has yet to start")
        pods = [pod for pod in assignment.pods if pod.serial in due]
        if not pods or self.facts.ending:
            return
        launches = await self._host.launches(assignment, pods, self.facts, self._records.folder.path)
        log.info("job %s: starting %d of attempt %d's pods", assignment.job, len(pods), assignment.number)
        try:
            for first in range(0, len(launches), _PODS_STARTED_AT_ONCE):
                if not self._wanted:
                    await self._launch_together(launches[first : first + _PODS_STARTED_AT_ONCE])
        finally:
            _close_gpu_locks(launches)
        await self._refresh()
        if not self.facts.ending and (failed := {pod.serial for pod in pods} - self.facts.starts.keys()):
            path = self.facts.log(min(failed), self._records.logs)
            raise OSError(f"a pod's supervisor died before the pod started; see {path}")

    async def _launch_together(self, launches: list[Launch]) -> None:
        results = await asyncio.gather(*map(self._launch, launches), return_exceptions=True)
        for result in results:
            if result is not None:
                raise result

    async def _launch(self, launch: Launch) -> None:
        path = self.facts.log(launch["serial"], self._records.logs)
        supervisor = await in_own_thread(start_supervisor, launch, path)
        self._watch(launch["serial"], supervisor.wait)

    def _watch(self, serial: int, wait_for_exit: Callable[[], object]) -> None:
        self._supervisors[serial] = in_own_thread(wait_for_exit)
        self._supervisors[serial].add_done_callback(lambda _: self._stale.set())

    async def _follow(self) -> None:
        while True:
            await self._stale.wait()
            try:
                async with self._turn:
                    await self._refresh()
            except Exception as error:
                log.warning("attempt %s is stuck, and will be tried again: %s", self.id, error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _refresh(self) -> None:
        """Reads the attempt's files, ends it if necessary, reports it, and cleans up after lost pods."""
        self._stale.clear()
        try:
            await self._conclude()
            self._announce()
            if lost := self.facts.lost:
                await in_own_thread(
                    kill_strays, self.id, {serial: self.facts.starts[serial] for serial in lost}
                )
                await in_own_thread(self._records.write_lost, lost)
                self._stale.set()
        except Exception:
            self._stale.set()  # The background task retries, whichever caller failed here.
            raise

    async def _conclude(self) -> None:
        try:
            await self._read()
            if not self.facts.ending and (ending := self.facts.conclusion(self._wanted)):
                recorded = await in_own_thread(self._records.write_ending, ending)
                self.facts = replace(self.facts, ending=recorded)
        finally:
            self._ring()  # Pods are stopped even if the disk is full, since a pod may be what fills it.

    async def _read(self) -> None:
        self._supervisors = {
            serial: exited for serial, exited in self._supervisors.items() if not exited.done()
        }
        self.facts = await in_own_thread(self._records.read, self.facts, frozenset(self._supervisors))

    def _ring(self) -> None:
        ending = self.facts.ending or self._wanted
        for serial in self._supervisors:
            if (ending or serial in self.facts.released) and self._rung.get(serial) != self._word:
                self._rung[serial] = self._word
                self._records.folder.ring(serial, self._word)

    def _announce(self) -> None:
        facts = self.facts
        starts = (facts.starts[serial] for serial in facts.present if serial in facts.starts)
        self._host.gpus.set_held(self.id, (gpu for start in starts for gpu in start.gpus))
        self._publish(facts.report(self.id, self._records.logs))
        if facts.gone and not self.gone.is_set():
            self._host.ports.release(self.id)
            self.gone.set()
            if facts.plan and facts.ending:
                outcome, message = facts.ending.outcome or "stopped", facts.ending.message
                log.info("job %s: %s%s", facts.plan.job, outcome, message and f": {message}")


def _close_gpu_locks(launches: list[Launch]) -> None:
    for launch in launches:
        for lock in launch["gpu_locks"]:
            os.close(lock)
