"""Turns a stored folder into a tar stream, and a pod's tar stream into a stored folder. It blocks.

Nothing is unpacked on the agent's own disk, and nothing that a pod sends is trusted.
"""

from __future__ import annotations

import tarfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import IO, cast

from agent.kubernetes.files.container import END_MARK, LAST_MEMBER, WORK
from dispatcher.api.errors import Unavailable
from dispatcher.model import limits
from dispatcher.model.errors import Conflict
from dispatcher.model.files import OUTPUTS_LIMIT, FileEntry, check_sizes, inner_link, path_problem, plain_file
from dispatcher.transfer.receiving import Receiver
from dispatcher.transfer.scanning import LEADS_OUT, NOT_PLAIN
from dispatcher.transfer.sending import Sender
from dispatcher.transfer.transport import Transport

_READ_BYTES = 2**16
_LONGEST_HEADER = 2**16


def pack(transport: Transport, attempt: str, pod: str) -> Iterator[bytes]:
    """Yields the folder that the pod starts in."""
    with closing(Receiver(transport, attempt=attempt, pod=pod)) as receiver:
        for entry in receiver.index:
            member = tarfile.TarInfo(f"./{entry.path}")
            member.type = (
                tarfile.DIRTYPE if entry.is_folder else tarfile.SYMTYPE if entry.link else tarfile.REGTYPE
            )
            member.mode = 0o666 if entry.is_file and not entry.executable else 0o777
            member.size, member.linkname = entry.size, entry.link
            member.mtime = int(entry.modified or time.time())
            yield member.tobuf(tarfile.GNU_FORMAT, "utf-8")
            yield from receiver.content(entry)
            yield bytes(-entry.size % tarfile.BLOCKSIZE)
    yield tarfile.TarInfo(LAST_MEMBER).tobuf(tarfile.GNU_FORMAT) + bytes(2 * tarfile.BLOCKSIZE)


def check_listing(listing: bytes) -> None:
    """Takes lines of a size, a mode in hexadecimal and a path. Raises `Invalid` past a limit."""
    sizes = {}
    for line in listing.decode(errors="replace").split("\n"):
        size, mode, path = (*line.split(" ", 2), "", "")[:3]
        if size.isdecimal() and len(size) < 20 and path:  # Other lines are the rest of a name with a newline.
            sizes[_plain(path)] = int(size) if mode.startswith("8") else 0
    check_sizes(sizes, OUTPUTS_LIMIT)


def store(read: Callable[[], bytes], transport: Transport, attempt: str, pod: str) -> dict[str, str]:
    """`read` gives the stream's next bytes, or none at its end. Returns what was left out, and why."""
    source, outputs = _Source(read), _Outputs(Sender(transport, attempt, pod))
    with outputs.sender as sender:
        try:
            stream = cast(IO[bytes], source)
            with tarfile.open(fileobj=stream, mode="r|", bufsize=_READ_BYTES, tarinfo=_Member) as archive:
                for member in archive:
                    outputs.add(archive, member)
            problem = ""
        except (tarfile.TarError, ValueError) as error:
            problem = str(error)
        if not source.is_whole():
            raise Unavailable("the connection to the pod broke")
        if problem:
            raise Conflict(f"the pod's archive cannot be read: {problem}")
        sender.finish()
    return outputs.left_out


class _Member(tarfile.TarInfo):
    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> _Member:
        """A long name or an extended header is read into memory, so its length is limited."""
        member = super().frombuf(buf, encoding, errors)
        if member.type == tarfile.GNUTYPE_SPARSE or (not member.isreg() and member.size > _LONGEST_HEADER):
            raise ValueError("it has an overlong header")
        return member


class _Source:
    def __init__(self, read: Callable[[], bytes]) -> None:
        self._read = read
        self._rest = memoryview(b"")
        self._last = b""

    def read(self, size: int) -> bytes:
        if not self._rest:
            self._rest = memoryview(data := self._read())
            self._last = (self._last + data[-len(END_MARK) :])[-len(END_MARK) :]
        taken, self._rest = self._rest[:size], self._rest[size:]
        return bytes(taken)

    def is_whole(self) -> bool:
        while self.read(_READ_BYTES):
            pass
        return self._last == END_MARK


class _Outputs:
    def __init__(self, sender: Sender) -> None:
        self.sender = sender
        self.left_out: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        self._folders = {""}
        self._bytes = self._members = 0

    def add(self, archive: tarfile.TarFile, member: tarfile.TarInfo) -> None:
        path = _plain(member.name)
        self._bytes, self._members = self._bytes + member.size, self._members + 1
        if self._bytes > OUTPUTS_LIMIT.most_bytes or self._members > 2 * limits.MAX_FILES:
            raise Conflict("they grew past the limit while they were being saved")
        if path and (problem := path_problem(path) or self._place(path) or self._add(archive, member, path)):
            self.left_out[path] = problem

    def _place(self, path: str) -> str:
        """Adds the folders above the path, which the archive lacks if they are above an output."""
        parent = path.rpartition("/")[0]
        if path in self._sizes or (parent not in self._folders and self._place(parent)):
            return "is repeated, or lies below a file or a link"
        if parent not in self._folders:
            self._add_folder(parent)
        return ""

    def _add_folder(self, path: str) -> None:
        self._folders.add(path)
        self._sizes[path] = 0
        self.sender.add(FileEntry(path, is_folder=True))

    def _add(self, archive: tarfile.TarFile, member: tarfile.TarInfo, path: str) -> str:
        if member.isdir():
            self._add_folder(path)
        elif member.issym():
            if not (target := inner_link(path, member.linkname, WORK)):
                return LEADS_OUT
            self.sender.add(FileEntry(path, link=target))
        elif member.islnk():
            if not self.sender.add_copy(path, _plain(member.linkname)):
                return NOT_PLAIN
        elif member.isreg() and (content := archive.extractfile(member)):
            entry = plain_file(path, size=member.size, mode=member.mode, modified=member.mtime)
            self.sender.add(entry, content.read)
        else:
            return NOT_PLAIN
        self._sizes[path] = member.size
        return ""


def _plain(name: str) -> str:
    return "/".join(part for part in name.split("/") if part not in ("", "."))
