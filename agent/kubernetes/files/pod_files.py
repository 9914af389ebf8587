"""Gives an attempt's pods their files and saves their outputs, through the container that holds them.

All that has been done is known to that container, so an agent that restarts goes on where the last one was.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from agent.concurrency import in_own_thread, race
from agent.kubernetes.api import channels, client, labels
from agent.kubernetes.api.refusals import Refused
from agent.kubernetes.cache.pods import FileStage, LivePod
from agent.kubernetes.files import archives
from agent.kubernetes.files import container as scripts
from agent.transfers import Transfers
from dispatcher.api.errors import Unavailable
from dispatcher.model.errors import Conflict, Refusal
from dispatcher.model.files import NOT_SAVED, PARTLY_SAVED
from dispatcher.model.reports import PodReport
from dispatcher.model.states import Reason
from dispatcher.model.text import printable
from dispatcher.model.wording import joined
from dispatcher.transfer.scanning import left_out_text
from dispatcher.transfer.transport import Transport

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

_MESSAGE_BYTES = 2**18
_PAUSE_SECONDS = 0.2
_LONGEST_COMPLAINT = 300
_LONGEST_LISTING = 2**26
_TOO_LATE = "the pod ended first, as when its saveTimeout runs out or its node is lost"


@dataclass(frozen=True, slots=True)
class FileAccess:
    """What all attempts share."""

    api: client.ApiClient
    transfers: Transfers
    image: str


@dataclass(slots=True)
class _Progress:
    pod: LivePod
    fetching: asyncio.Task[None] | None = None
    saving: asyncio.Task[None] | None = None
    problem: str = ""  # Why the transfer is being tried again.
    result: str | None = None  # Once saving is over, what there is to say about it.


class PodFiles:
    def __init__(self, attempt: str, access: FileAccess, changed: Callable[[], None]) -> None:
        self.refusal: Refused | None = None  # Set if a pod can never get its files here.
        self._attempt = attempt
        self._access = access
        self._changed = changed
        self._pods: dict[str, _Progress] = {}  # Keyed by UID.
        self._messages: dict[int | None, str] = {}  # Keyed by serial, for the pods that have ended.

    def update(self, pods: Sequence[LivePod]) -> None:
        """Starts the transfers that the pods are ready for, and ends those of the pods that are gone."""
        present = {pod.uid: pod for pod in pods if pod.files is not FileStage.NONE}
        for uid in self._pods.keys() - present.keys():
            self._end(self._pods.pop(uid))
        for uid, pod in present.items():
            progress = self._pods.setdefault(uid, _Progress(pod))
            progress.pod = pod
            if pod.files is FileStage.AWAITED and not progress.fetching:
                progress.fetching = asyncio.create_task(self._fetch(progress))
            elif pod.files is FileStage.ENDING and not progress.saving:
                progress.saving = asyncio.create_task(self._save(progress))
            elif pod.files in (FileStage.OVER, FileStage.KILLED):
                self._end(progress)

    def amend(self, reports: tuple[PodReport, ...]) -> tuple[PodReport, ...]:
        said = self._messages | {each.pod.serial: _message(each) for each in self._pods.values()}
        return tuple(
            replace(report, message="; ".join(filter(None, (report.message, said[report.serial]))))
            if said.get(report.serial)
            else report
            for report in reports
        )

    async def close(self) -> None:
        tasks = [task for each in self._pods.values() for task in (each.fetching, each.saving) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _end(self, progress: _Progress) -> None:
        for task in filter(None, (progress.fetching, progress.saving)):
            task.cancel()
        if progress.result is None:
            had_outputs = progress.pod.files in (FileStage.IN_USE, FileStage.ENDING, FileStage.KILLED)
            progress.result = joined(NOT_SAVED, progress.problem or _TOO_LATE) if had_outputs else ""
        self._messages[progress.pod.serial] = progress.result

    async def _keep_trying(self, progress: _Progress, work: Callable[[], Awaitable[_Result]]) -> _Result:
        def tell(cause: str) -> None:
            progress.problem = cause
            self._changed()

        result = await self._access.transfers.keep_trying(work, tell)
        tell("")
        return result

    async def _fetch(self, progress: _Progress) -> None:
        pod = progress.pod
        try:
            # An operator's clean-up pod has no booking, and needs no files.
            work = partial(self._unpack, pod) if pod.booking else partial(self._run, pod, scripts.LET_RUN)
            await self._keep_trying(progress, work)
        except Refusal as error:
            # The dispatcher would give any other cluster the same answer.
            reason = Reason.UNSUITABLE if isinstance(error, _PodFault) else Reason.INVALID
            self.refusal = Refused(reason, f"cannot give pod {pod.booking} its files: {error}")
            self._changed()

    async def _unpack(self, pod: LivePod) -> None:
        def send(transport: Transport) -> None:
            for data in archives.pack(transport, self._attempt, pod.booking):
                for start in range(0, len(data), _MESSAGE_BYTES):
                    script.wait_for(script.command.write(data[start : start + _MESSAGE_BYTES]))
            script.wait_for(script.command.close_input())

        async def feed(transport: Transport) -> None:
            await in_own_thread(send, transport)
            await asyncio.Event().wait()

        async with (
            self._access.transfers.transport("fetch") as transport,
            self._start(pod, scripts.UNPACK, True) as script,
        ):
            await race(feed(transport), script.read())
        if script.code not in (0, scripts.NOT_NOW):
            raise (Unavailable if script.code > 128 else _PodFault)(script.complaint)

    async def _save(self, progress: _Progress) -> None:
        pod = progress.pod
        try:
            while not await self._keep_trying(progress, partial(self._check_once_ended, pod)):  # noqa: ASYNC110
                await asyncio.sleep(_PAUSE_SECONDS)
            left_out = await self._keep_trying(progress, partial(self._store, pod)) if pod.booking else ""
            progress.result = left_out and joined(PARTLY_SAVED, left_out)
        except Exception as error:
            progress.result = joined(NOT_SAVED, str(error))
            log.warning("pod %s: %s", pod.name, printable(progress.result))
        self._changed()
        with suppress(Refusal):
            await self._keep_trying(progress, partial(self._run, pod, scripts.LET_GO))

    async def _check_once_ended(self, pod: LivePod) -> bool:
        """Returns False if the job's containers have yet to end. Raises `Invalid` past a limit."""
        async with self._start(pod, scripts.LIST_ONCE_ENDED) as script:
            listing = await script.read(_LONGEST_LISTING)
        await in_own_thread(archives.check_listing, listing)
        return len(listing) >= _LONGEST_LISTING or not script.code

    async def _store(self, pod: LivePod) -> str:
        """Returns what was left out."""
        async with (
            self._access.transfers.transport("save") as transport,
            self._start(pod, scripts.PACK) as script,
        ):

            def read() -> bytes:
                return script.wait_for(script.read())

            left_out = await in_own_thread(archives.store, read, transport, self._attempt, pod.booking)
        return "; ".join(filter(None, (left_out_text(left_out) if left_out else "", script.complaint)))

    async def _run(self, pod: LivePod, text: str) -> None:
        async with self._start(pod, text) as script:
            await script.read()
        if script.code:
            raise Unavailable(script.complaint or f"a script in the pod exited with code {script.code}")

    @asynccontextmanager
    async def _start(self, pod: LivePod, text: str, stdin: bool = False) -> AsyncIterator[_Script]:
        try:
            async with channels.exec_in(
                self._access.api, pod.namespace, pod.name, labels.FILES, ("sh", "-c", text), stdin=stdin
            ) as command:
                yield _Script(command)
        except (client.ApiError, client.Unavailable, channels.ChannelError) as error:
            if isinstance(error, client.ApiError) and error.code == 403:
                raise _PodFault("the agent may not enter it; grant it pods/exec, as its chart does") from None
            raise Unavailable(f"cannot enter the pod: {error}") from None


class _PodFault(Conflict):
    """The cause lies in the cluster, as when a node's disk is full."""


class _Script:
    def __init__(self, command: channels.ContainerCommand) -> None:
        self.command = command
        self._output = command.output()
        self._errors = b""
        self._loop = asyncio.get_running_loop()

    @property
    def code(self) -> int:
        return self.command.exit_code

    @property
    def complaint(self) -> str:
        return "; ".join(self._errors.decode(errors="replace").strip().splitlines())

    async def read(self, enough: int = _MESSAGE_BYTES) -> bytes:
        """Returns the output once there is that much, or the script has exited."""
        data = bytearray()
        while len(data) < enough and (message := await anext(self._output, None)):
            if message[0] == channels.STDOUT:
                data += message[1]
            else:
                self._errors = (self._errors + message[1])[:_LONGEST_COMPLAINT]
        return bytes(data)

    def wait_for(self, work: Coroutine[None, None, _Result]) -> _Result:
        """Lets a thread read or write."""
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


def _message(progress: _Progress) -> str:
    if progress.result is not None:
        return progress.result
    if progress.saving:
        return joined("its outputs have yet to be saved", progress.problem)
    return progress.problem and joined("its files have yet to be fetched", progress.problem)
