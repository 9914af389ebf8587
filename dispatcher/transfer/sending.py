"""Sends a folder's files. It holds only a few blocks in memory, and sends only those that are not stored."""

from __future__ import annotations

import uuid
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Self

from dispatcher.api.files import index_to_proto, with_blocks
from dispatcher.api.v1 import files_pb2 as pb
from dispatcher.model.files import BLOCK_BYTES, FileEntry, digest_of
from dispatcher.transfer.transport import Transport

_CALLS_AT_ONCE = 4
_BLOCKS_IN_CALL = 128


class Sender:
    def __init__(self, transport: Transport, attempt: str = "", pod: str = "") -> None:
        self._transport = transport
        self._transfer = pb.Transfer(id=uuid.uuid4().hex, attempt=attempt, pod=pod)
        self._threads = ThreadPoolExecutor(_CALLS_AT_ONCE, "sender")
        self._calls: deque[Future[list[str]]] = deque()
        self._batch: list[bytes] = []
        self._batch_bytes = 0
        self._added = 0  # The number of blocks so far.
        self._digests: list[str] = []  # Of the blocks that are known to be stored, in order.
        self._entries: dict[str, tuple[FileEntry, slice]] = {}  # Each with its place among those digests.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def add(self, entry: FileEntry, read: Callable[[int], bytes] | None = None) -> None:
        """`read` gives a file's content. The file is stored as it was read, should it have become shorter."""
        first, size = self._added, 0
        while read and (block := read(min(BLOCK_BYTES, entry.size - size))):
            self._add_block(block)
            size += len(block)
            if len(block) < BLOCK_BYTES:
                break
        self._entries[entry.path] = replace(entry, size=size), slice(first, self._added)

    def add_copy(self, path: str, original: str) -> bool:
        """Adds a second name of an entry, and returns False if there is no such entry."""
        if found := self._entries.get(original):
            self._entries[path] = replace(found[0], path=path), found[1]
        return found is not None

    def finish(self) -> str:
        """Returns once all is stored. For an upload, it returns the id."""
        self._flush()
        while self._calls:
            self._digests += self._calls.popleft().result()
        index = [
            replace(entry, blocks=tuple(self._digests[place])) for entry, place in self._entries.values()
        ]
        request = pb.PutIndexRequest(transfer=self._transfer, index=index_to_proto(index))
        return str(self._transport.call("PutIndex", request).upload)

    def _add_block(self, block: bytes) -> None:
        self._batch.append(block)
        self._batch_bytes, self._added = self._batch_bytes + len(block), self._added + 1
        if self._batch_bytes >= BLOCK_BYTES or len(self._batch) == _BLOCKS_IN_CALL:
            self._flush()

    def _flush(self) -> None:
        if len(self._calls) > _CALLS_AT_ONCE:
            self._digests += self._calls.popleft().result()
        if self._batch:
            self._calls.append(self._threads.submit(self._send, self._batch))
        self._batch, self._batch_bytes = [], 0

    def _send(self, blocks: list[bytes]) -> list[str]:
        digests = list(map(digest_of, blocks))
        by_digest = dict(zip(digests, blocks, strict=True))
        question = pb.FindMissingBlocksRequest(transfer=self._transfer, blocks=list(by_digest))
        if missing := self._transport.call("FindMissingBlocks", question).missing:
            wanted = [by_digest[digest] for digest in missing]
            self._transport.call(
                "PutBlocks", with_blocks(pb.PutBlocksRequest(transfer=self._transfer), wanted)
            )
        return digests
