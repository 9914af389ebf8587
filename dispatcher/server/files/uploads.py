"""People's uploads. The database says whose each one is, and each owner's blocks are stored apart."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial

from dispatcher.api.v1 import files_pb2 as pb
from dispatcher.model.errors import Conflict, Invalid
from dispatcher.model.files import UPLOAD_PREFIX, FileEntry, digest_of, is_upload_id
from dispatcher.model.specs import JobSpec
from dispatcher.server.auth.access import Caller
from dispatcher.server.files.store import FileStore, as_key
from dispatcher.store.queries.files import add_upload, delete_unused_uploads, upload_owners, uploads_of

_SUBMISSIONS = "submissions"  # In `FolderLocks`, this stands for the rows of all uploads.


class Uploads:
    def __init__(self, store: FileStore) -> None:
        self._store = store
        self._leader = store.leader

    def folder(self, owner: str) -> str:
        return self._store.folder("uploads", as_key(owner))

    async def add(self, owner: str, index: pb.FileIndex) -> str:
        """Returns the upload's id, which is the same whenever one owner sends the same files."""
        digest = await self._store.run(
            lambda: digest_of(f"{owner}\0".encode() + index.SerializeToString(deterministic=True))
        )
        await self._store.put_index(self.folder(owner), digest, index)
        upload = UPLOAD_PREFIX + digest
        await self._leader.write(
            partial(add_upload, upload=upload, owner=owner, now=self._leader.clock.now())
        )
        return upload

    async def read(self, upload: str) -> tuple[str, list[FileEntry]]:
        """Returns the folder of an upload's blocks, and its index."""
        owners = await self._leader.storage.read(upload_owners, [upload])
        if upload not in owners:
            raise Conflict("the job's upload is no longer stored; submit the job again")
        folder = self.folder(owners[upload])
        return folder, await self._store.index(folder, upload.removeprefix(UPLOAD_PREFIX))

    @asynccontextmanager
    async def for_submission(self, caller: Caller, specs: Sequence[JobSpec]) -> AsyncIterator[None]:
        """Checks that the caller may use the specs' uploads, and keeps them until the block ends."""
        if not (wanted := list({spec.upload for spec in specs if spec.upload})):
            yield
            return
        async with self._store.locks.using(_SUBMISSIONS):
            owners = await self._leader.storage.read(upload_owners, wanted)
            for index, spec in enumerate(specs):
                if spec.upload and not is_upload_id(spec.upload):
                    problem = "names a folder that was not sent; use `dispatcher submit` or the client"
                    raise Invalid(f"jobs[{index}].upload", problem)
                # Another's upload gets the same answer as none, so that an id tells nothing.
                owner = owners.get(spec.upload)
                if spec.upload and (owner is None or caller.only_jobs_of not in (None, owner)):
                    raise Invalid(f"jobs[{index}].upload", "is not among your uploads; name the folder again")
            yield

    async def free(self, owner: str, sent_before: float) -> None:
        """Deletes the owner's uploads that no job uses, and what broken transfers left. May raise `InUse`."""

        async def kept() -> set[str]:
            with self._store.locks.while_unused(_SUBMISSIONS) as delete:
                change = partial(delete_unused_uploads, owner=owner, sent_before=sent_before)
                await delete(partial(self._leader.write, change))
            ids = await self._leader.storage.read(uploads_of, owner)
            return {each.removeprefix(UPLOAD_PREFIX) for each in ids}

        await self._store.free_unused(self.folder(owner), kept)
