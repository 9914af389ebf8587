"""One attempt on a local cluster. Its files are the source of truth: this writes them and acts on them."""

from __future__ import annotations

import asyncio
import logging
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from agent.concurrency import in_own_thread
from agent.ending import Ending
from agent.local.host.accounts import NoAccount
from agent.local.host.host import Host, NoRoom
from agent.local.pods.launch import Launch, start_supervisor
from agent.local.pods.orphans import kill_orphans
from agent.local.records.attempt_record import AttemptRecord
from agent.local.records.files import AttemptFiles
from agent.local.records.folder import CONTROL_PIPE, KILL, STOP
from agent.local.records.locks import wait_until_unlocked
from agent.local.workspaces import NoWorkspace, Workspaces
from agent.transfers import Transfers
from dispatcher.model.errors import Invalid
from dispatcher.model.reports import Assignment, AttemptReport
from dispatcher.model.states import Outcome, PodState, Reason

log = logging.getLogger(__name__)

_PODS_STARTED_AT_ONCE = 8
_RETRY_SECONDS = 1.0
# The pod may have succeeded, so this is no disruption, which would run it again.
_UNRECORDED = Ending(Outcome.FAILED, Reason.LOST, "a pod ended while its agent's records were deleted")


class LocalAttempt:
    def __init__(
        self,
        id: str,
        files: AttemptFiles,
        record: AttemptRecord,
        host: Host,
        transfers: Transfers,
        publish: Callable[[AttemptReport], None],
    ) -> None:
        self.id = id
        self.record = record
        self.gone = asyncio.Event()
        self._files = files
        self._host = host
        self._publish = publish
        self._lock = asyncio.Lock()
        self._wanted: Ending | None = None
        self._command = STOP
        self._sent_commands: dict[int, bytes] = {}
        # Each future is done when that pod's supervisor has exited.
        self._supervisors: dict[int, asyncio.Future[object]] = {}
        self._stale = asyncio.Event()
        self._accepted = False  # Its part of a gang could start, as far as can be told beforehand.
        self._restored = False  # Its files were deleted, and have been written again.
        self.workspaces = Workspaces(files, host.accounts, transfers, self._stale.set)
        for serial in record.supervised:
            self._watch(serial, partial(wait_until_unlocked, files.lock(serial)))
        if record.plan:
            host.ports.keep(id, record.plan.port)
        self._refresher = asyncio.create_task(self._keep_refreshing())

    def resume(self) -> None:
        """Reports the loaded record, and then finishes whatever the previous agent left undone."""
        self.workspaces.load()
        self._publish_report()
        self._stale.set()

    def refresh_soon(self) -> None:
        self._stale.set()

    def needs_restoring(self) -> bool:
        """Whether some of its files were deleted. This blocks, so call it on a thread."""
        return self._files.lacks_any_of(self.record)

    async def close(self) -> None:
        self._refresher.cancel()
        for exited in self._supervisors.values():
            exited.cancel()
        await asyncio.wait([self._refresher])
        await self.workspaces.close()

    async def discard(self) -> None:
        """Closes the attempt so that its files can be deleted."""
        await self.workspaces.discard()
        # A refresh's thread cannot be cancelled, and would write the deleted files again.
        async with self._lock:
            await self.close()

    async def run(self, assignment: Assignment) -> None:
        async with self._lock:
            await self._refresh()  # Refreshing first avoids adding pods to an attempt that has just finished.
            try:
                if not self.record.ending:
                    await self._forget_former_pods(assignment)
                    await self._write_plan(assignment)
                    await self._start_pods(assignment)
            except Invalid as error:
                self._wanted = self._wanted or Ending(Outcome.REFUSED, Reason.INVALID, str(error))
            except (NoRoom, NoAccount, NoWorkspace) as error:
                if self._is_running(assignment):
                    raise  # Refusing would stop the running pods, so the added pod is retried instead.
                reason = Reason.DISPLACED if isinstance(error, NoRoom) else Reason.UNSUITABLE
                self._wanted = self._wanted or Ending(Outcome.REFUSED, reason, str(error))
            finally:
                await self._refresh()

    async def stop(self) -> None:
        self.end(Ending())
        async with self._lock:
            await self._refresh()

    def end(self, ending: Ending, kill: bool = False) -> None:
        """Stops every pod in the background. If this is called twice, the first ending is kept."""
        self._wanted = self._wanted or ending
        if kill:
            self._command = KILL
        self._stale.set()

    async def _forget_former_pods(self, assignment: Assignment) -> None:
        if former := self.record.former({pod.serial for pod in assignment.pods}):
            record = self.record.without(former)
            assert record.plan
            await in_own_thread(self._files.forget, former, record.plan)
            self.record = record
            self._sent_commands = {s: sent for s, sent in self._sent_commands.items() if s not in former}

    async def _write_plan(self, assignment: Assignment) -> None:
        plan = self._host.plan(assignment, self.record.plan)
        if plan != self.record.plan:
            await in_own_thread(self._files.write_plan, plan)
            self.record = replace(self.record, plan=plan)
        releasing = {pod.serial for pod in assignment.pods if pod.state is not PodState.BOOKED}
        if released := releasing - self.record.released:
            await in_own_thread(self._files.write_released, released)
            await self._refresh()

    async def _start_pods(self, assignment: Assignment) -> None:
        due = self.record.booked - self.record.starts.keys()
        if due & self.record.supervised:
            raise OSError("a pod that the last agent was starting has yet to start")
        pods = [pod for pod in assignment.pods if pod.serial in due]
        if not pods or self.record.ending:
            self._accepted |= assignment.awaits_peers
            return
        if withheld := assignment.withheld:
            if self._is_running(assignment):
                raise OSError(withheld.message)  # Refusing would stop the pods that have their secrets.
            self._wanted = self._wanted or Ending(Outcome.REFUSED, withheld.reason, withheld.message)
            return
        await self.workspaces.fetch(assignment, pods)
        launches = await self._host.launches(assignment, pods, self.record, self._files.folder.path)
        if assignment.awaits_peers:  # Whatever would keep the pods from starting has been raised by now.
            _close_gpu_locks(launches)
            self._accepted = True
            return
        log.info("job %s: starting %d of attempt %d's pods", assignment.job, len(pods), assignment.number)
        try:
            await self.workspaces.direct(assignment, launches, self.record)
            for first in range(0, len(launches), _PODS_STARTED_AT_ONCE):
                if not self._wanted:
                    await self._launch_together(launches[first : first + _PODS_STARTED_AT_ONCE])
        finally:
            _close_gpu_locks(launches)
        await self._refresh()
        if not self.record.ending and (failed := {pod.serial for pod in pods} - self.record.starts.keys()):
            path = self.record.log(min(failed), self._files.logs)
            raise OSError(f"a pod's supervisor died before the pod started; see {path}")

    def _is_running(self, assignment: Assignment) -> bool:
        return bool(self.record.starts) or (assignment.peers is not None and assignment.peers.running)

    async def _launch_together(self, launches: list[Launch]) -> None:
        results = await asyncio.gather(*map(self._launch, launches), return_exceptions=True)
        for result in results:
            if result is not None:
                raise result

    async def _launch(self, launch: Launch) -> None:
        path = self.record.log(launch["serial"], self._files.logs)
        try:
            supervisor = await in_own_thread(start_supervisor, launch, path)
        except asyncio.CancelledError:
            # The agent is exiting, but the launch goes on. A last refresh must not take its pod for lost.
            self._supervisors[launch["serial"]] = asyncio.Future()
            raise
        self._watch(launch["serial"], supervisor.wait)

    def _watch(self, serial: int, wait_for_exit: Callable[[], object]) -> None:
        self._supervisors[serial] = in_own_thread(wait_for_exit)
        self._supervisors[serial].add_done_callback(lambda _: self._stale.set())

    async def _keep_refreshing(self) -> None:
        while True:
            await self._stale.wait()
            try:
                async with self._lock:
                    await self._refresh()
            except Exception as error:
                log.warning("attempt %s is stuck, and will be tried again: %s", self.id, error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _refresh(self) -> None:
        """Reads the attempt's files, ends it if necessary, reports it, and cleans up after lost pods."""
        self._stale.clear()
        try:
            await self._conclude()
            self._publish_report()
            if self._restored:
                await self._kill_unreachable_pods()
            if lost := self.record.lost:
                await in_own_thread(
                    kill_orphans, self.id, {serial: self.record.starts[serial] for serial in lost}
                )
                await in_own_thread(self._files.write_lost, lost)
                self._stale.set()
        except Exception:
            self._stale.set()  # The background task retries, whichever caller failed here.
            raise

    async def _conclude(self) -> None:
        try:
            await self._read()
            if not self.record.ending and (ending := self.record.conclusion(self._wanted)):
                if self._restored and ending.reason is Reason.DISRUPTED:
                    ending = _UNRECORDED
                recorded = await in_own_thread(self._files.write_ending, ending)
                self.record = replace(self.record, ending=recorded)
        finally:
            # Pods are stopped even if the disk is full, since a pod may be what fills it.
            self._send_commands()

    async def _read(self) -> None:
        self._supervisors = {
            serial: exited for serial, exited in self._supervisors.items() if not exited.done()
        }
        self.record = await in_own_thread(self._restore_and_read, frozenset(self._supervisors))

    def _restore_and_read(self, supervised: frozenset[int]) -> AttemptRecord:
        if self.needs_restoring():
            self._restored = True
            self._files.restore(self.record)
        return self._files.read(self.record, supervised)

    async def _kill_unreachable_pods(self) -> None:
        """A supervisor whose control pipe was deleted gets no command, so its pod can have no grace."""
        told = self._sent_commands.keys() & self._supervisors.keys() & self.record.starts.keys()
        if deaf := [serial for serial in told if not self._files.folder.has(f"{serial}{CONTROL_PIPE}")]:
            await in_own_thread(
                kill_orphans, self.id, {serial: self.record.starts[serial] for serial in deaf}
            )

    def _send_commands(self) -> None:
        ending = self.record.ending or self._wanted
        for serial in self._supervisors:
            if (ending or serial in self.record.released) and self._sent_commands.get(
                serial
            ) != self._command:
                self._sent_commands[serial] = self._command
                self._files.folder.send_command(serial, self._command)

    def _publish_report(self) -> None:
        record = self.record
        starts = [record.starts[serial] for serial in record.present if serial in record.starts]
        self._host.enforcement.set_held(self.id, (cpu for start in starts for cpu in start.cpus))
        self._host.gpus.set_held(self.id, (gpu for start in starts for gpu in start.gpus))
        report = self.workspaces.amend(record, record.report(self.id, self._files.logs))
        self._publish(replace(report, port=record.plan.port) if record.plan and self._accepted else report)
        if record.gone and not self.gone.is_set():
            self._host.ports.release(self.id)
            self.gone.set()
            if record.plan and record.ending:
                outcome, message = record.ending.outcome or "stopped", record.ending.message
                log.info("job %s: %s%s", record.plan.job, outcome, message and f": {message}")


def _close_gpu_locks(launches: list[Launch]) -> None:
    for launch in launches:
        for lock in launch["gpu_locks"]:
            os.close(lock)
