"""Turns a log with the kubelet's timestamps into lines and positions. It does no I/O.

The API has no byte offsets, and a log may be rotated or restarted. A position is therefore the line's time in
nanoseconds, raised where necessary so that it exceeds the previous position.
"""

from __future__ import annotations

import re
from datetime import UTC, datetime
from functools import lru_cache

from dispatcher.model.logs import MAX_CHUNK_BYTES

_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d) ")
_LONGEST_STAMP = 36
_LONGEST_ERROR = 300
_SECOND = 10**9

Piece = tuple[bytes, int]  # A line or a part of a long line, and the position after it.


class StampedLines:
    def __init__(self) -> None:
        # Once a kubelet has begun to answer, it writes any error into the log, without a timestamp.
        self.kubelet_error = ""
        self._position = 0
        self._rest = b""
        self._in_line = False

    def feed(self, data: bytes) -> list[Piece]:
        """Empty `data` ends the log. A long line is split at the same places however it arrives."""
        *lines, self._rest = (self._rest + data).split(b"\n")
        pieces: list[Piece] = []
        for line in lines:
            self._take(line + b"\n", pieces, whole=True)
        if self._rest and (not data or len(self._rest) > MAX_CHUNK_BYTES + _LONGEST_STAMP):
            self._rest = self._take(self._rest, pieces, whole=not data)
        return pieces

    def _take(self, text: bytes, pieces: list[Piece], whole: bool) -> bytes:
        """Appends the line's pieces, and returns the part of an incomplete line that must wait."""
        if not self._in_line:
            if not (stamp := _STAMP.match(text)):
                self.kubelet_error = text[:_LONGEST_ERROR].decode(errors="replace").replace("\0", "").strip()
                return b""
            time = _seconds(stamp[1] + stamp[3]) * _SECOND + int((stamp[2] or b"").ljust(9, b"0"))
            self._position = max(self._position, time - 1)
            text = text[stamp.end() :]
        end = len(text) if whole else len(text) - len(text) % MAX_CHUNK_BYTES
        for start in range(0, end, MAX_CHUNK_BYTES):
            self._position += 1
            pieces.append((text[start : start + MAX_CHUNK_BYTES], self._position))
        self._in_line = not whole
        return text[end:]


def since(position: int) -> str:
    """Returns a `sinceTime` that includes every line after that position."""
    return datetime.fromtimestamp(position // _SECOND, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@lru_cache(maxsize=1024)
def _seconds(time: bytes) -> int:
    return int(datetime.fromisoformat(time.decode()).timestamp())
