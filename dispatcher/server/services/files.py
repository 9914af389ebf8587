"""FileService: users send uploads and fetch outputs, and agents do the reverse and keep whole logs."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from typing import cast

from dispatcher.api.files import index_from_proto, index_to_proto, with_blocks
from dispatcher.api.v1 import files_pb2 as pb
from dispatcher.api.v1.files_pb2_grpc import FileServiceServicer
from dispatcher.model import limits
from dispatcher.model.checks import check_range, check_text
from dispatcher.model.errors import Conflict, Invalid
from dispatcher.model.files import (
    MAX_BLOCKS_IN_CALL,
    OUTPUTS_LIMIT,
    UPLOAD_LIMIT,
    FileEntry,
    Index,
    SizeLimit,
    check_sizes,
    is_digest,
    output_paths,
    with_outputs,
)
from dispatcher.server.files.outputs import Outputs
from dispatcher.server.files.store import FileStore
from dispatcher.server.files.uploads import Uploads
from dispatcher.server.files.whole_logs import WholeLogs
from dispatcher.server.jobs.selections import find_job
from dispatcher.server.rpc.calls import Context, current_caller
from dispatcher.store.queries.assignments import read_spec
from dispatcher.store.queries.files import AttemptFiles, attempt_files
from dispatcher.store.queries.jobs import jobs_with_owners, pruned

_MAX_NAME_BYTES = 128


class FileService(FileServiceServicer):
    def __init__(self, store: FileStore) -> None:
        self._store = store
        self._read = store.leader.storage.read
        self._uploads, self._outputs, self._logs = Uploads(store), Outputs(store), WholeLogs(store)

    async def FindMissingBlocks(
        self, request: pb.FindMissingBlocksRequest, context: Context
    ) -> pb.FindMissingBlocksResponse:
        if len(request.blocks) > MAX_BLOCKS_IN_CALL or not all(map(is_digest, request.blocks)):
            raise Invalid("blocks", f"must be at most {MAX_BLOCKS_IN_CALL:,} digests")
        async with self._sending(request.transfer) as (folder, _):
            missing = await self._store.missing_blocks(folder, request.blocks[:])
        return pb.FindMissingBlocksResponse(missing=missing)

    async def PutBlocks(self, request: pb.PutBlocksRequest, context: Context) -> pb.PutBlocksResponse:
        check_range("blocks", len(request.blocks), 0, MAX_BLOCKS_IN_CALL)
        async with self._sending(request.transfer) as (folder, _):
            await self._store.put_blocks(folder, request.blocks)
        return pb.PutBlocksResponse()

    async def PutIndex(self, request: pb.PutIndexRequest, context: Context) -> pb.PutIndexResponse:
        upload = ""
        async with self._sending(request.transfer) as (folder, attempt):
            index = await self._store.run(_checked, request.index, OUTPUTS_LIMIT if attempt else UPLOAD_LIMIT)
            if attempt:
                await self._store.put_index(folder, str(attempt.number), index)
            else:
                upload = await self._uploads.add(current_caller().owner, index)
            self._store.locks.end_transfer(folder, request.transfer.attempt or request.transfer.id)
        if attempt:
            await self._outputs.free_earlier(folder)
        return pb.PutIndexResponse(upload=upload)

    async def ListOutputs(self, request: pb.ListOutputsRequest, context: Context) -> pb.ListOutputsResponse:
        job = await self._own_job(request.job)
        return pb.ListOutputsResponse(job=job, pods=await self._outputs.pods(job))

    async def ReadFiles(
        self, request: pb.ReadFilesRequest, context: Context
    ) -> AsyncIterator[pb.ReadFilesResponse]:
        _check_name("pod", request.pod)
        check_range("skip", request.skip, 0, 2**31)
        attempt = await self._live_attempt(request.attempt) if request.attempt else None
        folder = self._outputs.folder(
            attempt.job if attempt else await self._own_job(request.job), request.pod
        )
        async with self._store.locks.using(folder):
            saved_by, outputs = await self._outputs.latest(folder)
            index, folder_of = await self._with_upload(attempt, folder, outputs if saved_by else None)
            yield pb.ReadFilesResponse(index=await self._store.run(index_to_proto, index), saved_by=saved_by)
            async with aclosing(self._store.blocks(index, folder_of, request.skip)) as batches:
                async for blocks in batches:
                    # sent as it is
                    yield cast(pb.ReadFilesResponse, with_blocks(pb.ReadFilesResponse(), blocks))

    async def PutLogSegment(
        self, request: pb.PutLogSegmentRequest, context: Context
    ) -> pb.PutLogSegmentResponse:
        attempt = await self._attempt(request.attempt)
        await self._logs.put(attempt.job, request.attempt, request.segment)
        return pb.PutLogSegmentResponse()

    @asynccontextmanager
    async def _sending(self, transfer: pb.Transfer) -> AsyncIterator[tuple[str, AttemptFiles | None]]:
        """Gives the folder that the caller's transfer goes to, and its attempt unless it is an upload."""
        _check_name("transfer.id", transfer.id)
        if not transfer.attempt:
            current_caller().check_may_upload()
            async with self._store.locks.using(
                folder := self._uploads.folder(current_caller().owner), transfer.id
            ):
                yield folder, None
            return
        _check_name("transfer.pod", transfer.pod)
        attempt = await self._live_attempt(transfer.attempt)
        folder = self._outputs.folder(attempt.job, transfer.pod)
        # An agent that tries again goes on with the same save, whatever id it gives.
        async with self._store.adding_to_job(attempt.job), self._store.locks.using(folder, transfer.attempt):
            yield folder, attempt

    async def _with_upload(
        self, attempt: AttemptFiles | None, folder: str, outputs: Index | None
    ) -> tuple[Index, Callable[[FileEntry], str]]:
        """Returns the index to send, and a function that gives the folder of each entry's blocks."""
        spec = await self._read(read_spec, attempt.spec_id) if attempt else None
        if not (spec and spec.upload):
            return outputs or (), lambda _: folder
        uploads, index = await self._uploads.read(spec.upload)
        if outputs is not None:
            index = await self._store.run(with_outputs, index, outputs, output_paths(spec.outputs))
        saved = {entry.path for entry in outputs or ()}
        return index, lambda entry: folder if entry.path in saved else uploads

    async def _own_job(self, target: str) -> str:
        caller = current_caller()
        job = await find_job(self._store.leader, caller, target)
        if not (found := await self._read(jobs_with_owners, [job])):
            raise pruned(job)
        caller.check_may_download(*found[0])
        return job

    async def _attempt(self, id: str) -> AttemptFiles:
        _check_name("attempt", id)
        attempt = await self._read(attempt_files, id)
        current_caller().check_cluster(attempt.cluster)
        return attempt

    async def _live_attempt(self, id: str) -> AttemptFiles:
        if not (attempt := await self._attempt(id)).live:
            raise Conflict("the attempt has ended")
        return attempt


def _check_name(field: str, name: str) -> None:
    if not check_text(field, name, _MAX_NAME_BYTES):
        raise Invalid(field, "is required")


def _checked(message: pb.FileIndex, limit: SizeLimit) -> pb.FileIndex:
    """Returns the index without any field that this release does not know."""
    check_range("index", len(message.entries), 0, limits.MAX_FILES)
    index = index_from_proto(message)
    check_sizes({entry.path: entry.size for entry in index}, limit)
    return index_to_proto(index)
