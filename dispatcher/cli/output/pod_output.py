"""Writes pods' output: unchanged into a pipe, and with control characters escaped onto a terminal."""

from __future__ import annotations

import codecs
import re
from collections import defaultdict
from io import IncrementalNewlineDecoder
from typing import TextIO

from dispatcher.cli.output.printing import note
from dispatcher.model.logs import LogChunk, split_lines
from dispatcher.model.text import printable
from dispatcher.model.wording import joined

_BETWEEN_BLANKS = re.compile(r"[^\n\t]+")
_MAX_LINE_BYTES = 2**20  # At most this much of a line is held back. A longer line is split.


class PodOutput:
    """With `prefixed`, each line starts with its pod's name, and is held back until it is whole."""

    def __init__(self, stream: TextIO, *, prefixed: bool, chosen: str | None = None) -> None:
        self._stream = stream
        self._terminal = stream.isatty()
        self._prefixed = prefixed
        self._chosen = chosen
        self._attempt = 0
        self._decoders: defaultdict[str, IncrementalNewlineDecoder] = defaultdict(_decoder)
        self._unfinished: dict[str, bytes] = {}
        self._mid_line = False

    def write(self, chunk: LogChunk) -> None:
        if chunk.note:
            self._end_line()
            note(joined(chunk.pod, chunk.note))
        if chunk.data:
            if chunk.attempt != self._attempt:
                self.finish()
                self._attempt = chunk.attempt
            self._add(chunk.pod, self._as_text(chunk.pod, chunk.data) if self._terminal else chunk.data)

    def finish(self) -> None:
        """Writes what was held back."""
        for pod in self._decoders:
            self._add(pod, self._as_text(pod, b"", final=True))
        for pod, rest in self._unfinished.items():
            self._send_lines(pod, [rest] if rest else [])
        self._decoders.clear()
        self._unfinished.clear()
        self._end_line()

    def _as_text(self, pod: str, data: bytes, *, final: bool = False) -> bytes:
        text = _BETWEEN_BLANKS.sub(lambda part: printable(part[0]), self._decoders[pod].decode(data, final))
        return text.encode(self._stream.encoding, "backslashreplace")

    def _add(self, pod: str, data: bytes) -> None:
        is_one_of_several_containers = "/" in pod and pod != self._chosen
        if not (self._prefixed or is_one_of_several_containers):
            self._send(data)
            return
        lines = split_lines(self._unfinished.pop(pod, b"") + data)
        if lines and not lines[-1].endswith(b"\n") and len(lines[-1]) < _MAX_LINE_BYTES:
            self._unfinished[pod] = lines.pop()
        self._send_lines(pod, lines)

    def _send_lines(self, pod: str, lines: list[bytes]) -> None:
        prefix = f"[{printable(pod)}] ".encode(self._stream.encoding, "backslashreplace")
        self._send(b"".join(prefix + line.removesuffix(b"\n") + b"\n" for line in lines))

    def _end_line(self) -> None:
        if self._terminal and self._mid_line:
            self._send(b"\n")

    def _send(self, data: bytes) -> None:
        if data:
            self._stream.buffer.write(data)
            self._stream.buffer.flush()
            self._mid_line = not data.endswith(b"\n")


def _decoder() -> IncrementalNewlineDecoder:
    """Turns carriage returns into newlines, so that a pod cannot overwrite what is on the screen."""
    return IncrementalNewlineDecoder(
        codecs.getincrementaldecoder("utf-8")("backslashreplace"), translate=True
    )
