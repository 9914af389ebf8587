"""Writes pods' output: unchanged into a pipe, and only as text, colours and redraws onto a terminal."""

from __future__ import annotations

from typing import TextIO

from dispatcher.cli.output.printing import before_notes, note
from dispatcher.formats.logs.joining import JoinedLogs
from dispatcher.model.logs import LogChunk
from dispatcher.model.wording import joined


class PodOutput:
    """With `prefixed`, each line starts with its pod's name."""

    def __init__(self, stream: TextIO, *, prefixed: bool, chosen: str | None = None) -> None:
        self._stream = stream
        self._attempt = 0
        self._joined = JoinedLogs(prefixed=prefixed, chosen=chosen)
        self._terminal = None
        if stream.isatty():
            from dispatcher.cli.output.terminal_logs import TerminalLogs

            self._terminal = TerminalLogs(stream, self._joined.prefix)

    def write(self, chunk: LogChunk) -> None:
        if chunk.note:
            note(joined(chunk.pod, chunk.note))
        if not chunk.data:
            return
        if chunk.attempt != self._attempt:
            self.finish()
            self._attempt = chunk.attempt
        if self._terminal:
            before_notes.add(self._terminal.leave_lines)
            self._terminal.write(chunk.pod, chunk.data)
        else:
            self._send(self._joined.add(chunk.pod, chunk.data))

    def finish(self) -> None:
        """Writes what was held back."""
        if self._terminal:
            before_notes.discard(self._terminal.leave_lines)
            self._terminal.finish()
        else:
            self._send(self._joined.finish())

    def _send(self, data: bytes) -> None:
        if data:
            self._stream.buffer.write(data)
            self._stream.buffer.flush()
