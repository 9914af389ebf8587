"""The index of a folder and the segments of a log, to and from protobuf. The store holds them so too."""

from __future__ import annotations

from collections.abc import Iterable

from dispatcher.api.messages import MessageMap
from dispatcher.api.v1 import files_pb2 as pb
from dispatcher.model import limits
from dispatcher.model.errors import Invalid
from dispatcher.model.files import FileEntry, Index, check_index
from dispatcher.model.logs import LogSegment

_LENGTH_DELIMITED = 2  # Protobuf's wire type for bytes.
_ENTRIES = MessageMap(FileEntry, pb.FileEntry)
LOG_SEGMENTS = MessageMap(LogSegment, pb.LogSegment)


def index_to_proto(index: Index) -> pb.FileIndex:
    return pb.FileIndex(entries=map(_ENTRIES.to_proto, index))


def index_from_proto(message: pb.FileIndex) -> list[FileEntry]:
    """Raises `Invalid` if anything in it would reach outside its folder."""
    if len(message.entries) > 2 * limits.MAX_FILES:  # A pod's folder has both an upload and outputs.
        raise Invalid("index", f"has more than the limit of {limits.MAX_FILES:,} files and folders")
    index = list(map(_ENTRIES.from_proto, message.entries))
    check_index(index)
    return index


def with_blocks(message: pb.PutBlocksRequest | pb.ReadFilesResponse, blocks: Iterable[bytes]) -> bytes:
    """Serializes the message with these as its `blocks`. Protobuf would copy each block three times."""
    tag = _varint(message.DESCRIPTOR.fields_by_name["blocks"].number << 3 | _LENGTH_DELIMITED)
    parts = (part for block in blocks for part in (tag, _varint(len(block)), block))
    return b"".join((message.SerializeToString(), *parts))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
