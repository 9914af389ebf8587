"""Sends the folders that jobs upload, and downloads their outputs. Both clients block to do it."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Self

import grpc

from dispatcher.api.connection import Endpoint
from dispatcher.api.errors import Unavailable
from dispatcher.api.v1.files_pb2 import ListOutputsRequest
from dispatcher.api.views import JobDetails
from dispatcher.client.files import FilePath
from dispatcher.client.results import Download, PodOutputs
from dispatcher.client.retrying import Retry, Routes
from dispatcher.model.errors import Conflict, Invalid, NotFound, Refusal
from dispatcher.model.files import UPLOAD_LIMIT, outputs_problems, path_problem
from dispatcher.model.logs import natural_order
from dispatcher.transfer.folders import SafeFolder
from dispatcher.transfer.receiving import Receiver
from dispatcher.transfer.scanning import NOT_PLAIN, Scan, left_out_text
from dispatcher.transfer.sending import Sender
from dispatcher.transfer.transport import Transport


class ClientTransport(Transport):
    """Tries each address in turn, as other calls do. Closing it ends the calls that are under way."""

    def __init__(self, endpoints: Sequence[Endpoint], retry_for: float) -> None:
        self._routes = Routes(endpoints, Endpoint.channel)
        self._retry, self._retry_for = Retry(self._routes, retry_for), retry_for
        self._lock = threading.Lock()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._closed = True
        for channel in self._routes.take_channels():
            channel.close()

    def route(self) -> tuple[Endpoint, grpc.Channel]:
        with self._lock:
            if self._closed:
                raise Unavailable("the transfer was stopped")
            return self._retry.endpoint, self._retry.channel

    def failed(self, endpoint: Endpoint, error: grpc.RpcError) -> None:
        if error.code() is grpc.StatusCode.UNIMPLEMENTED:
            raise Conflict("this dispatcher is too old to store files; ask an admin to upgrade it") from None
        with self._lock:  # Another thread may have moved on to the next address already.
            pause = self._retry.pause_after(error) if endpoint == self._retry.endpoint else 0
        time.sleep(pause)

    def succeeded(self) -> None:
        with self._lock:
            self._retry.restart(self._retry_for)


def _scan(path: Path, folder: SafeFolder) -> Scan:
    """Raises `Invalid` if the folder cannot be sent as it is."""
    from dispatcher.transfer.ignoring import Ignoring

    scan = Scan(folder, is_ignored=Ignoring(path).is_ignored)
    scan.add(["."], UPLOAD_LIMIT)
    if refused := {each: why for each, why in scan.left_out.items() if why != NOT_PLAIN}:
        raise Invalid("upload", f"{left_out_text(refused)}; remove it, or name it in .gitignore")
    return scan


def upload(directory: FilePath, transport: Transport | None) -> str:
    """Returns the id that the folder is stored under. With no transport, it only checks the folder."""
    path = Path(os.path.realpath(os.path.expanduser(directory)))  # noqa: PTH111 (it raises no error)
    try:
        with SafeFolder(str(path)) as folder:
            scan = _scan(path, folder)
            if transport is None:
                return ""
            with suppress(NotFound), Sender(transport) as sender:
                return scan.send(sender)
            # A new leader has freed blocks that it did not know were wanted.
            with Sender(transport) as sender:
                return scan.send(sender)
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, NotADirectoryError) else error.strerror
        raise Invalid("upload", f"cannot read {path / (error.filename or '')}: {cause}") from None


def download(job: JobDetails, directory: FilePath | None, transport: Transport) -> Download:
    pods = transport.call("ListOutputs", ListOutputsRequest(job=job.id)).pods
    if not job.spec.outputs:
        raise NotFound(f"the job {job.id} has no outputs; name them with `outputs`, or `run --output-path`")
    root = Path(job.name if directory is None else directory)
    several = sum(each.count for each in job.spec.pod_sets) > 1
    saved = []
    for pod in pods:
        if path_problem(pod) or "/" in pod:
            raise Conflict(f"the dispatcher has named a pod {pod!r}, which cannot be a folder's name")
        with closing(Receiver(transport, job=job.id, pod=pod)) as receiver:
            if receiver.saved_by:
                saved.append(_write(receiver, pod, root, root / pod if several else root))
    warnings = outputs_problems(job.attempts[-1].pods) if job.attempts else []
    if not saved:
        cause = "a pod saves them when it ends" if not job.state.final else "no pod ran"
        raise NotFound(f"the job {job.id} has saved no outputs: {warnings[0] if warnings else cause}")
    return Download(saved, [*warnings, *_without_outputs(job, {each.pod for each in saved})])


def _without_outputs(job: JobDetails, saved: set[str]) -> list[str]:
    """Names the pods that have run and saved nothing, so that a part is not taken for the whole."""
    ran = {pod.name for attempt in job.attempts for pod in attempt.pods if pod.log}
    if not (missing := sorted(ran - saved, key=natural_order)):
        return []
    more = f" and {len(missing) - 1:,} more" if len(missing) > 1 else ""
    return [f"there are no outputs of pod {missing[0]}{more}" + ("" if job.state.final else " yet")]


def _write(receiver: Receiver, pod: str, root: Path, path: Path) -> PodOutputs:
    try:
        path.mkdir(parents=True, exist_ok=True)
        with SafeFolder(str(path), may_be_link=path == root) as folder:
            folder.write(receiver.index, receiver.content)
    except OSError as error:
        place = error.filename if error.filename == str(path) else path / (error.filename or "")
        cause = str(error.strerror) + "; no link is followed" * isinstance(error, NotADirectoryError)
        raise Refusal(f"cannot write {place}: {cause}; the dispatcher still has the outputs") from None
    files = [entry for entry in receiver.index if entry.is_file]
    return PodOutputs(pod, receiver.saved_by, path, len(files), sum(entry.size for entry in files))
