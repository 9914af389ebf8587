"""A folder on disk, in which no link is ever followed.

Someone with fewer rights may own what is in it, and may change that at any moment. So each path is opened one
name at a time, from the folder's descriptor.
"""

from __future__ import annotations

import os
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, Self

from dispatcher.model.files import FileEntry

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class SafeFolder:
    """An `OSError` from here names the path within the folder."""

    def __init__(self, path: str, *, may_be_link: bool = False) -> None:
        self.path = path
        self._root = os.open(path, _FOLDER & ~os.O_NOFOLLOW if may_be_link else _FOLDER)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self._root)

    def names(self, path: str) -> list[str]:
        with self._within(f"{path}/." if path else ".") as (folder, _):
            return sorted(os.listdir(folder))  # noqa: PTH208

    def status(self, path: str) -> os.stat_result:
        with self._within(path) as (folder, name):
            return os.stat(name, dir_fd=folder, follow_symlinks=False)

    def link_target(self, path: str) -> str:
        with self._within(path) as (folder, name):
            return os.readlink(name, dir_fd=folder)

    def open(self, path: str, owner: int | None = None) -> BinaryIO:
        """Opens a plain file. With `owner`, a hard link to somebody else's file is refused too."""
        with self._within(path) as (folder, name):
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or owner not in (None, status.st_uid):
            os.close(descriptor)
            raise OSError(0, "it was replaced while it was being read", path)
        return os.fdopen(descriptor, "rb")

    def write(self, index: Iterable[FileEntry], content: Callable[[FileEntry], Iterable[bytes]]) -> None:
        """Takes a checked index. A file that is there already is replaced only once the new one is whole."""
        for entry in index:
            with self._within(entry.path) as (folder, name):
                if entry.is_folder:
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=folder)
                    continue
                draft = f".partial-{uuid.uuid4().hex}"
                try:
                    _create(folder, draft, entry, content)
                    os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
                except BaseException:
                    with suppress(OSError):
                        os.unlink(draft, dir_fd=folder)
                    raise

    def sync(self, index: Iterable[FileEntry]) -> None:
        """Returns once the folder and these entries of it are on disk."""
        for path in (".", *(entry.path for entry in index if not entry.link)):
            with self._within(path) as (folder, name):
                descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    @contextmanager
    def _within(self, path: str) -> Iterator[tuple[int, str]]:
        """Gives the descriptor of the folder that holds the path, and its name there."""
        *parents, name = path.split("/")
        folder = os.open(".", _FOLDER, dir_fd=self._root)
        try:
            for parent in parents:
                folder, outer = os.open(parent, _FOLDER, dir_fd=folder), folder
                os.close(outer)
            yield folder, name
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None
        finally:
            os.close(folder)


def _create(
    folder: int, name: str, entry: FileEntry, content: Callable[[FileEntry], Iterable[bytes]]
) -> None:
    if entry.link:
        os.symlink(entry.link, name, dir_fd=folder)
        return
    mode = 0o777 if entry.executable else 0o666
    with os.fdopen(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as file:
        file.writelines(content(entry))
    if entry.modified:
        os.utime(name, (entry.modified, entry.modified), dir_fd=folder, follow_symlinks=False)
