"""Where an attempt's pods work. With an upload or outputs, each gets a private folder.

That folder is filled before the pod starts, and its outputs are saved once the pod has no process left. Until
then the pod is not reported gone, so the job's next attempt cannot start without them.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from agent.backend import NotYet
from agent.concurrency import in_own_thread
from agent.local.host import work_folders
from agent.local.host.accounts import Accounts
from agent.local.pods.launch import Identity, Launch
from agent.local.records.attempt_record import AttemptRecord
from agent.local.records.files import AttemptFiles
from agent.local.records.folder import WORKSPACE, serials
from agent.transfers import Transfers
from dispatcher.model.errors import Invalid, Refusal
from dispatcher.model.files import NO_DIRECTORY, NOT_SAVED, PARTLY_SAVED, output_paths
from dispatcher.model.jobs import Pod
from dispatcher.model.reports import Assignment, AttemptReport, PodReport
from dispatcher.model.text import printable
from dispatcher.transfer.scanning import left_out_text

log = logging.getLogger(__name__)


class NoWorkspace(Exception):
    """This machine cannot hold a pod's files, though another may."""


@dataclass(frozen=True, slots=True)
class _Workspace:
    """A pod's record. It has no `path` if it holds only a message, or once the folder has been dealt with."""

    pod: str
    path: str = ""
    uid: int | None = None  # The pod's account, if that is not the agent's.
    outputs: Sequence[str] = ()
    save_timeout: float | None = None
    message: str = ""


class Workspaces:
    def __init__(
        self, files: AttemptFiles, accounts: Accounts, transfers: Transfers, changed: Callable[[], None]
    ) -> None:
        self._files = files
        self._attempt = files.logs.name
        self._accounts = accounts
        self._transfers = transfers
        self._changed = changed
        self._known: dict[int, _Workspace] = {}  # All of these are keyed by serial.
        self._fetches: dict[int, asyncio.Task[None]] = {}
        self._closings: dict[int, asyncio.Task[None]] = {}
        self._fetch_problem = ""

    def load(self) -> None:
        for serial in serials(self._files.folder.names(), WORKSPACE):
            record = self._files.folder.read(f"{serial}{WORKSPACE}")
            assert record
            self._known[serial] = _Workspace(**record["workspace"])

    async def fetch(self, assignment: Assignment, pods: Sequence[Pod]) -> None:
        """Returns if the pods have their files. Raises `NotYet`, `NoWorkspace`, `NoAccount` or `Invalid`."""
        if not (assignment.spec and assignment.spec.has_files):
            return
        user = (await in_own_thread(self._accounts.of, assignment.owner)).identity
        for pod in pods:
            if pod.serial not in self._fetches:
                self._fetches[pod.serial] = asyncio.create_task(self._fetch(assignment, pod, user))
        fetches = {pod.serial: self._fetches[pod.serial] for pod in pods}
        for serial, fetch in fetches.items():
            if fetch.done() and fetch.exception():
                self._fetches.pop(serial).result()
        if waiting := [fetch for fetch in fetches.values() if not fetch.done()]:
            raise NotYet(self._fetch_problem, waiting)

    async def direct(self, assignment: Assignment, launches: Sequence[Launch], record: AttemptRecord) -> None:
        """Sends each pod to its folder, or says that this machine lacks the submitter's."""
        assert assignment.spec
        if assignment.spec.has_files:
            for launch in launches:
                launch["directories"] = [str(work_folders.inside(self._known[launch["serial"]].path))]
        elif assignment.spec.working_directory:
            self._known |= await in_own_thread(self._note_missing_directory, launches, record)

    def amend(self, record: AttemptRecord, report: AttemptReport) -> AttemptReport:
        """Begins to save what the ended pods have left, and returns the report as that makes it."""
        if record.ending:
            for fetch in self._fetches.values():
                fetch.cancel()
        if not self._known:
            return report
        for serial in (record.starts.keys() & self._known.keys()) - record.present - self._closings.keys():
            if self._known[serial].path:
                self._closings[serial] = asyncio.create_task(self._close(serial))
        saving = {s for s in self._closings if self._known[s].path and self._known[s].outputs}
        pods = tuple(self._amend_pod(pod, pod.serial in saving) for pod in report.pods)
        return replace(report, gone=report.gone and not saving, pods=pods)

    async def saved(self) -> None:
        if self._closings:
            await asyncio.wait(self._closings.values())

    async def close(self) -> None:
        for task in (tasks := [*self._fetches.values(), *self._closings.values()]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def discard(self) -> None:
        """Deletes the folders that are left, which are those of pods that never started."""
        await self.saved()
        for workspace in self._known.values():
            if workspace.path:
                await in_own_thread(work_folders.delete, workspace.path)

    def _amend_pod(self, pod: PodReport, saving: bool) -> PodReport:
        if not (workspace := self._known.get(pod.serial)):
            return pod
        own = workspace.message or ("its outputs are being saved" if saving else "")
        return replace(pod, gone=pod.gone and not saving, message="; ".join(filter(None, (pod.message, own))))

    async def _fetch(self, assignment: Assignment, pod: Pod, user: Identity | None) -> None:
        spec = assignment.spec
        assert spec

        async def fetch_once() -> None:
            if (earlier := self._known.pop(pod.serial, None)) and earlier.path:
                await in_own_thread(work_folders.delete, earlier.path)
            path = work_folders.choose(self._files.work, user)
            outputs, uid = output_paths(spec.outputs), user["uid"] if user else None
            # The record comes first, so that no folder can leak.
            workspace = self._known[pod.serial] = _Workspace(pod.name, path, uid, outputs, spec.save_timeout)
            await in_own_thread(self._write, pod.serial, workspace)
            async with self._transfers.transport("fetch") as transport:
                await in_own_thread(work_folders.fill, path, transport, self._attempt, pod.name, user)

        def tell(cause: str) -> None:
            self._fetch_problem = f"the files of pod {pod.name} have yet to be fetched: {cause}"

        try:
            await self._transfers.keep_trying(fetch_once, tell)
        except OSError as error:
            raise NoWorkspace(f"this machine cannot hold the files of pod {pod.name}: {error}") from None
        except Refusal as refusal:
            raise Invalid("", f"cannot fetch the files of pod {pod.name}: {refusal}") from None

    async def _close(self, serial: int) -> None:
        workspace, message, keep = self._known[serial], "", False

        async def save_once() -> dict[str, str]:
            async with self._transfers.transport("save") as transport:
                save = partial(work_folders.save, workspace.path, transport, self._attempt, workspace.pod)
                return await in_own_thread(save, workspace.outputs, workspace.uid)

        def tell(cause: str) -> None:
            self._known[serial] = replace(workspace, message=f"its outputs have yet to be saved: {cause}")
            self._changed()

        try:
            if workspace.outputs and (
                left_out := await self._transfers.keep_trying(save_once, tell, workspace.save_timeout)
            ):
                message = f"{PARTLY_SAVED}: {left_out_text(left_out)}"
        except Exception as error:
            folder = work_folders.inside(workspace.path)
            keep = await in_own_thread(folder.is_dir)
            message = f"{NOT_SAVED}: {error}" + f"; its machine keeps them in {folder}" * keep
            log.warning("pod %s of attempt %s: %s", workspace.pod, self._attempt, printable(message))
        if not keep:
            # This is recorded first, or after a crash a half-deleted folder would be saved again.
            await self._try_to_record(serial, replace(workspace, outputs=(), message=message))
            await in_own_thread(work_folders.delete, workspace.path)
        await self._try_to_record(serial, _Workspace(workspace.pod, message=message))

    async def _try_to_record(self, serial: int, workspace: _Workspace) -> None:
        with suppress(OSError):  # The pod may be what has filled the disk.
            await in_own_thread(self._write, serial, workspace)
        self._known[serial] = workspace
        self._changed()

    def _note_missing_directory(
        self, launches: Sequence[Launch], record: AttemptRecord
    ) -> dict[int, _Workspace]:
        noted = {}
        for launch in launches:
            wanted, *others = launch["directories"]
            if launch["serial"] in self._known or work_folders.can_enter(wanted, launch["user"]):
                continue
            used = next((each for each in others if work_folders.can_enter(each, launch["user"])), "/")
            message = (
                f"{NO_DIRECTORY} {wanted} that it may enter, so it runs in {used}; "
                "to send the directory along, use `upload: .` or `run --upload .`"
            )
            noted[launch["serial"]] = _Workspace(launch["name"], message=message)
            self._write(launch["serial"], noted[launch["serial"]])
            _append(
                record.log(launch["serial"], self._files.logs), f"dispatcher: pod {launch['name']}: {message}"
            )
        return noted

    def _write(self, serial: int, workspace: _Workspace) -> None:
        self._files.folder.replace(f"{serial}{WORKSPACE}", {"workspace": asdict(workspace)})


def _append(path: Path, line: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write(printable(line) + "\n")
