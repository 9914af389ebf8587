"""Where stored objects lie: in a folder, or in S3. Every method blocks, and a failure is an `OSError`."""

from __future__ import annotations

import errno
import os
import shutil
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from dispatcher.api.private_files import sync

# A folder store leaves this much of its disk free, because the database is often on the same disk.
_SPARE_BYTES = 2**30
_SPARE_SHARE = 0.02
_DRAFTS = "drafts"
_OLD_DRAFT_SECONDS = 3_600


class ObjectStore(ABC):
    """Objects by key, such as `a/b/c`. An object is whole or absent, whenever its writer dies."""

    @abstractmethod
    def put(self, objects: Mapping[str, bytes]) -> None:
        """Returns once they are durable."""

    @abstractmethod
    def get(self, keys: Iterable[str]) -> list[bytes]:
        """Raises `FileNotFoundError` if one is missing."""

    @abstractmethod
    def missing(self, folder: str, names: Collection[str]) -> list[str]:
        """Those of the names that no object in the folder has."""

    @abstractmethod
    def names(self, folder: str) -> list[str]:
        """The objects and folders that are directly in the folder."""

    @abstractmethod
    def delete(self, keys: Collection[str]) -> None: ...

    @abstractmethod
    def delete_folder(self, folder: str) -> None: ...


class FolderStore(ObjectStore):
    def __init__(self, root: Path) -> None:
        self._root = root
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        for draft in (root / _DRAFTS).glob("*"):  # A standby may share the folder, so new ones are left.
            with suppress(FileNotFoundError):
                if draft.stat().st_mtime < time.time() - _OLD_DRAFT_SECONDS:
                    draft.unlink()

    def put(self, objects: Mapping[str, bytes]) -> None:
        self._make(self._root / _DRAFTS)
        disk = shutil.disk_usage(self._root)
        if disk.free - sum(map(len, objects.values())) < min(_SPARE_BYTES, _SPARE_SHARE * disk.total):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        drafts = {key: self._root / _DRAFTS / uuid.uuid4().hex for key in objects}
        folders = {(self._root / key).parent for key in objects}
        try:
            for key, draft in drafts.items():
                draft.write_bytes(objects[key])
            for draft in drafts.values():  # The first of these commits the file system's journal for all.
                sync(draft)
            for folder in folders:
                self._make(folder)
            for key in objects:
                drafts[key].rename(self._root / key)
                del drafts[key]
            for folder in folders:
                sync(folder)
        finally:
            for draft in drafts.values():
                draft.unlink(missing_ok=True)

    def get(self, keys: Iterable[str]) -> list[bytes]:
        return [(self._root / key).read_bytes() for key in keys]

    def missing(self, folder: str, names: Collection[str]) -> list[str]:
        path = self._root / folder
        return [name for name in names if not (path / name).exists()]

    def names(self, folder: str) -> list[str]:
        try:
            return os.listdir(self._root / folder)  # noqa: PTH208 (there may be millions)
        except FileNotFoundError:
            return []

    def delete(self, keys: Collection[str]) -> None:
        for key in keys:
            (self._root / key).unlink(missing_ok=True)

    def delete_folder(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._root / folder)

    def _make(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make(folder.parent)
            folder.mkdir(mode=0o700, exist_ok=True)
            sync(folder.parent)
