"""Lists what there is to send of a folder, and checks it against the limits before anything is sent."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from dispatcher.model import limits
from dispatcher.model.files import (
    FileEntry,
    SizeLimit,
    check_sizes,
    inner_link,
    is_within,
    path_problem,
    plain_file,
)
from dispatcher.transfer.folders import SafeFolder
from dispatcher.transfer.sending import Sender

LEADS_OUT = "is a link that leads out of the folder"
NOT_PLAIN = "is neither a file, a folder nor a link"


@dataclass(slots=True)
class Scan:
    folder: SafeFolder
    owner: int | None = None  # If this is set, only that account's files are taken.
    keep_times: bool = False
    is_ignored: Callable[[str, bool], bool] = lambda path, is_folder: False
    entries: dict[str, FileEntry] = field(default_factory=dict)  # by path
    left_out: dict[str, str] = field(default_factory=dict)  # Why each of these paths cannot be sent.

    def add(self, paths: Iterable[str], limit: SizeLimit) -> None:
        """Adds the paths, with all that is in them. Raises `Invalid` past a limit."""
        for path in paths:
            parts = path.split("/")
            if path == ".":
                self._add_children("")
            elif all(self._add_one("/".join(parts[: n + 1])) for n in range(len(parts))):
                self._add_children(path)
            elif path not in self.entries and not any(is_within(path, each) for each in self.left_out):
                self.left_out[path] = "does not exist"
        check_sizes({path: entry.size for path, entry in self.entries.items()}, limit)

    def send(self, sender: Sender) -> str:
        for entry in self.entries.values():
            if entry.size:
                with self.folder.open(entry.path, self.owner) as file:
                    sender.add(entry, file.read)
            else:
                sender.add(entry)
        return sender.finish()

    def _add_children(self, path: str) -> None:
        for name in self.folder.names(path):
            child = f"{path}/{name}" if path else name
            # Going on a little past the limit shows where most of the files are.
            if len(self.entries) < 2 * limits.MAX_FILES and self._add_one(child):
                self._add_children(child)

    def _add_one(self, path: str) -> bool:
        """Returns whether it has added a folder."""
        with suppress(FileNotFoundError):
            status = self.folder.status(path)
            is_folder = stat.S_ISDIR(status.st_mode)
            if not self.is_ignored(path, is_folder):
                found = path_problem(path) or self._entry(path, status)
                if isinstance(found, FileEntry):
                    self.entries[path] = found
                    return is_folder
                self.left_out[path] = found
        return False

    def _entry(self, path: str, status: os.stat_result) -> FileEntry | str:
        """Returns the entry, or why there can be none."""
        if self.owner not in (None, status.st_uid):
            return "belongs to another account"
        if stat.S_ISDIR(status.st_mode):
            return FileEntry(path, is_folder=True)
        if stat.S_ISLNK(status.st_mode):
            link = inner_link(path, self.folder.link_target(path), self.folder.path)
            return FileEntry(path, link=link) if link else LEADS_OUT
        if not stat.S_ISREG(status.st_mode):
            return NOT_PLAIN
        modified = status.st_mtime if self.keep_times else 0
        return plain_file(path, size=status.st_size, mode=status.st_mode, modified=modified)


def left_out_text(left_out: dict[str, str]) -> str:
    path, why = next(iter(left_out.items()))
    return f"{path[:200]!r} {why}" + (f" (and {len(left_out) - 1:,} more)" if len(left_out) > 1 else "")
