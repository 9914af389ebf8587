"""The file store, for the event loop. All of its work is done on threads of its own.

Below the database's id, it has these folders. Each `blocks` holds only what the indexes beside it name.

    uploads/OWNER/blocks/DIGEST           uploads/OWNER/indexes/DIGEST
    jobs/JOB/outputs/POD/blocks/DIGEST    jobs/JOB/outputs/POD/indexes/ATTEMPT_NUMBER
    jobs/JOB/logs/ATTEMPT_ID/LOG/POSITION
"""

from __future__ import annotations

import asyncio
import base64
import errno
import logging
import re
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import ParamSpec, TypeVar

from google.protobuf.message import DecodeError

from dispatcher.api.errors import LimitReached, Unavailable
from dispatcher.api.files import index_from_proto
from dispatcher.api.v1 import files_pb2 as pb
from dispatcher.model.errors import Conflict, Invalid, NotFound
from dispatcher.model.files import BLOCK_BYTES, FileEntry, Index, digest_of
from dispatcher.server.files.locks import FolderLocks
from dispatcher.server.files.objects import FolderStore, ObjectStore
from dispatcher.server.leader.leader import Leader
from dispatcher.server.runtime.config import ServerConfig
from dispatcher.store.queries.files import add_job_files, has_job_files

log = logging.getLogger(__name__)

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_THREADS = 8
_READS_AHEAD = 2
_BLOCKS_IN_MESSAGE = 256
_DELETED_AT_ONCE = 200
_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9-]*")
_LOST = (
    "the dispatcher's file store has lost or damaged some of these files; "
    "if it has a standby, both need the same --files"
)


def open_objects(config: ServerConfig) -> ObjectStore:
    place = config.files or str(config.home / "files")
    try:
        if "://" not in place:
            return FolderStore(Path(place).expanduser())
        if not config.files_in_s3:
            raise Invalid("--files", "must be a folder, or a URL like s3://BUCKET/PREFIX")
        from dispatcher.server.files.s3 import S3Store

        return S3Store(place)
    except ImportError:
        raise Invalid("--files", "S3 needs an extra; install 'multicluster-dispatcher[s3]'") from None
    except OSError as error:
        raise Invalid("--files", f"cannot use {place}: {error.strerror or error}") from None


def as_key(name: str) -> str:
    """Any name as one part of a key."""
    return name if _PLAIN_NAME.fullmatch(name) else "_" + base64.urlsafe_b64encode(name.encode()).decode()


def from_key(key: str) -> str:
    return base64.urlsafe_b64decode(key[1:]).decode() if key.startswith("_") else key


class FileStore:
    def __init__(self, leader: Leader, objects: ObjectStore) -> None:
        self.leader = leader
        self.objects = objects
        self.locks = FolderLocks()
        self._threads = ThreadPoolExecutor(_THREADS, "files")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def folder(self, *parts: str) -> str:
        """Another database may use the same store, and neither may delete what the other knows of."""
        assert self.leader.storage.position
        return "/".join((self.leader.storage.position.database_id, *parts))

    async def run(
        self, work: Callable[_Arguments, _Result], *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> _Result:
        """Runs blocking work on a thread, and turns the store's failures into refusals."""
        try:
            return await asyncio.wrap_future(self._threads.submit(work, *args, **kwargs))
        except (FileNotFoundError, DecodeError) as error:
            log.error("an object of the file store is missing or damaged: %s", error)
            raise Conflict(_LOST) from None
        except OSError as error:
            log.error("the file store has failed: %s", error)
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise LimitReached("the dispatcher's file store is full; ask an admin to make room") from None
            raise Unavailable("the dispatcher cannot use its file store; its log has the cause") from None

    @asynccontextmanager
    async def adding_to_job(self, job: str) -> AsyncIterator[None]:
        """Surrounds each write below a job's folder, so that none outlasts the job."""
        async with self.locks.using(self.folder("jobs", job)):
            if not await self.leader.storage.read(has_job_files, job):
                await self.leader.write(partial(add_job_files, job=job))
            yield

    async def missing_blocks(self, folder: str, digests: Collection[str]) -> list[str]:
        return await self.run(self.objects.missing, f"{folder}/blocks", digests)

    async def put_blocks(self, folder: str, blocks: Sequence[bytes]) -> None:
        def put() -> None:
            objects = {f"{folder}/blocks/{digest_of(block)}": block for block in blocks}
            if not all(0 < len(block) <= BLOCK_BYTES for block in objects.values()):
                raise Invalid("blocks", f"each must have 1 to {BLOCK_BYTES:,} bytes")
            self.objects.put(objects)

        await self.run(put)

    async def put_index(self, folder: str, name: str, index: pb.FileIndex) -> None:
        def put() -> None:
            digests = {digest for entry in index.entries for digest in entry.blocks}
            if self.objects.missing(f"{folder}/blocks", digests):
                raise NotFound("some of the files' blocks were not sent, or have been freed; send them again")
            self.objects.put({f"{folder}/indexes/{name}": index.SerializeToString()})

        await self.run(put)

    async def index_names(self, folder: str) -> list[str]:
        return await self.run(self.objects.names, f"{folder}/indexes")

    async def index(self, folder: str, name: str) -> list[FileEntry]:
        return await self.run(lambda: index_from_proto(self._stored_index(folder, name)))

    async def blocks(
        self, index: Index, folder_of: Callable[[FileEntry], str], skip: int
    ) -> AsyncGenerator[list[bytes], None]:
        """Yields the blocks of the files in order, about 4 MiB at a time, reading a little ahead."""
        reads: deque[asyncio.Task[list[bytes]]] = deque()
        try:
            for keys in await self.run(lambda: list(_batches(index, folder_of, skip))):
                reads.append(asyncio.create_task(self.run(self._checked_blocks, keys)))
                if len(reads) > _READS_AHEAD:
                    yield await reads.popleft()
            while reads:
                yield await reads.popleft()
        finally:
            for read in reads:
                read.cancel()
            await asyncio.gather(*reads, return_exceptions=True)

    async def free_unused(self, folder: str, kept: Callable[[], Awaitable[Collection[str]]]) -> None:
        """Deletes all but the `kept` indexes and their blocks. Raises `InUse` if it had to stop."""

        def unused(names: Collection[str]) -> list[str]:
            indexes = set(self.objects.names(f"{folder}/indexes"))
            blocks = set(self.objects.names(f"{folder}/blocks"))
            for name in indexes.intersection(names):
                for entry in self._stored_index(folder, name).entries:
                    blocks.difference_update(entry.blocks)
            return [
                *(f"{folder}/indexes/{name}" for name in indexes.difference(names)),
                *(f"{folder}/blocks/{digest}" for digest in blocks),
            ]

        epoch = self.leader.storage.epoch
        with self.locks.while_unused(folder) as delete:
            keys = await self.run(unused, await kept())
            for first in range(0, len(keys), _DELETED_AT_ONCE):
                if not self.leader.ready or self.leader.storage.epoch != epoch:
                    raise Unavailable("another dispatcher may be using the file store")
                await delete(partial(self.run, self.objects.delete, keys[first : first + _DELETED_AT_ONCE]))

    def _stored_index(self, folder: str, name: str) -> pb.FileIndex:
        return pb.FileIndex.FromString(*self.objects.get([f"{folder}/indexes/{name}"]))

    def _checked_blocks(self, keys: Sequence[str]) -> list[bytes]:
        blocks = self.objects.get(keys)
        if damaged := [key for key, b in zip(keys, blocks, strict=True) if not key.endswith(digest_of(b))]:
            self.objects.delete(damaged)  # Otherwise nobody would ever be asked to send them again.
            raise FileNotFoundError(f"{damaged[0]} did not match its digest")
        return blocks


def _batches(index: Index, folder_of: Callable[[FileEntry], str], skip: int) -> Iterator[list[str]]:
    keys: list[str] = []
    size = 0
    for entry in index:
        for digest in entry.blocks[skip:]:
            keys.append(f"{folder_of(entry)}/blocks/{digest}")
            size += min(entry.size, BLOCK_BYTES)
            if size >= BLOCK_BYTES or len(keys) == _BLOCKS_IN_MESSAGE:
                yield keys
                keys, size = [], 0
        skip = max(0, skip - len(entry.blocks))
    if keys:
        yield keys
