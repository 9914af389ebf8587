"""What an upload leaves out: `.git`, and whatever the `.gitignore` files that apply to it name."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

_MAX_FILE_BYTES = 2**20


class Ignoring:
    """As in git, a nearer file overrides one further up. Those above the folder count within a repository."""

    def __init__(self, folder: Path) -> None:
        top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
        self._top = top
        self._start = folder.relative_to(top).parts
        self._rules: dict[tuple[str, ...], GitIgnoreSpec | None] = {}
        # An ignored folder, such as `build`, is sent if it is the one that was named.
        self._outermost = 0
        if any(self._matches(self._start[: n + 1], True) for n in range(len(self._start))):
            self._outermost = len(self._start)

    def is_ignored(self, path: str, is_folder: bool) -> bool:
        parts = (*self._start, *path.split("/"))
        return parts[-1] == ".git" or self._matches(parts, is_folder)

    def _matches(self, parts: tuple[str, ...], is_folder: bool) -> bool:
        for depth in reversed(range(self._outermost, len(parts))):
            if rules := self._rules_in(parts[:depth]):
                verdict = rules.check_file("/".join(parts[depth:]) + "/" * is_folder).include
                if verdict is not None:
                    return verdict
        return False

    def _rules_in(self, folder: tuple[str, ...]) -> GitIgnoreSpec | None:
        if folder not in self._rules:
            file = self._top.joinpath(*folder, ".gitignore")
            self._rules[folder] = _read(file) if file.is_file() and not file.is_symlink() else None
        return self._rules[folder]


def _read(file: Path) -> GitIgnoreSpec:
    with file.open("rb") as opened:
        data = opened.read(_MAX_FILE_BYTES + 1)
    if len(data) > _MAX_FILE_BYTES:
        raise OSError(0, "it is larger than 1 MiB", str(file))
    # PowerShell's `>` writes UTF-16.
    text = data.decode("utf-16", "replace") if data[:2] in (b"\xff\xfe", b"\xfe\xff") else os.fsdecode(data)
    lines = []
    for line in text.removeprefix("\ufeff").splitlines():
        with suppress(ValueError):  # Git too passes over a line that is no pattern.
            GitIgnoreSpec.from_lines([line])
            lines.append(line)
    return GitIgnoreSpec.from_lines(lines)
