"""Reads a stored folder from the dispatcher. A call that breaks is made again from where it had come to."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc

from dispatcher.api.files import index_from_proto
from dispatcher.api.v1 import files_pb2 as pb
from dispatcher.api.v1.files_pb2_grpc import FileServiceStub
from dispatcher.model.errors import Conflict
from dispatcher.model.files import BLOCK_BYTES, FileEntry
from dispatcher.transfer.transport import Transport


class Receiver:
    """Take the content of each of the index's files in order, and then close this."""

    def __init__(self, transport: Transport, *, pod: str, job: str = "", attempt: str = "") -> None:
        self._transport = transport
        self._request = pb.ReadFilesRequest(job=job, attempt=attempt, pod=pod)
        self._messages = self._read()
        first = next(self._messages)
        self.index = index_from_proto(first.index)
        self.saved_by = first.saved_by  # The number of the attempt that saved the outputs, or 0.
        self._blocks = (block for message in self._messages for block in message.blocks)

    def close(self) -> None:
        self._messages.close()

    def content(self, entry: FileEntry) -> Iterator[bytes]:
        for start in range(0, entry.size, BLOCK_BYTES):
            block = next(self._blocks, b"")
            if len(block) != min(BLOCK_BYTES, entry.size - start):
                raise Conflict(f"the stored blocks of {entry.path!r} do not add up to its size")
            yield block

    def _read(self) -> Generator[pb.ReadFilesResponse, None, None]:
        first = None
        while True:
            endpoint, channel = self._transport.route()
            # If Ctrl-C came while gRPC opens a stream, closing the channel would wait for ever.
            with ThreadPoolExecutor(1) as opener:
                read = FileServiceStub(channel).ReadFiles
                stream = opener.submit(read, self._request, metadata=endpoint.metadata()).result()
            try:
                opening = next(stream)
                if first is None:
                    yield (first := opening)
                elif opening != first:
                    raise Conflict("the pod saved newer outputs while these were being read; try again")
                for message in stream:
                    self._transport.succeeded()
                    self._request.skip += len(message.blocks)
                    yield message
                return
            except grpc.RpcError as error:
                self._transport.failed(endpoint, error)
            finally:
                stream.cancel()
