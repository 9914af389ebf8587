"""Joins several logs into one stream of bytes, as a pipe or a downloaded file gets them."""

from __future__ import annotations

from dispatcher.model.logs import split_lines
from dispatcher.model.text import printable

_MAX_LINE_BYTES = 2**20  # At most this much of a line is held back. A longer line is split.


class JoinedLogs:
    """With `prefixed`, each line starts with its log's name, and is held back until it is whole.

    So do the lines of a pod with several containers, unless one of those is the `chosen` log.
    """

    def __init__(self, *, prefixed: bool, chosen: str | None = None) -> None:
        self._prefixed = prefixed
        self._chosen = chosen
        self._unfinished: dict[str, bytes] = {}

    def prefix(self, log: str) -> str:
        return f"[{printable(log)}] " if self._prefixed or ("/" in log and log != self._chosen) else ""

    def add(self, log: str, data: bytes) -> bytes:
        """Returns what can be written now."""
        if not self.prefix(log):
            return data
        lines = split_lines(self._unfinished.pop(log, b"") + data)
        if lines and not lines[-1].endswith(b"\n") and len(lines[-1]) < _MAX_LINE_BYTES:
            self._unfinished[log] = lines.pop()
        return self._with_prefix(log, lines)

    def finish(self) -> bytes:
        """Returns what was held back."""
        held, self._unfinished = self._unfinished, {}
        return b"".join(self._with_prefix(log, [rest]) for log, rest in held.items())

    def _with_prefix(self, log: str, lines: list[bytes]) -> bytes:
        prefix = self.prefix(log).encode()
        return b"".join(prefix + line.removesuffix(b"\n") + b"\n" for line in lines)
