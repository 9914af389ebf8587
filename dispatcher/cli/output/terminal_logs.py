"""Draws pods' output on the user's terminal.

No escape sequence of a pod's gets there. Its output is read into lines, and those are drawn. So a pod can
draw over its own lines, but never over another pod's, a line's prefix, or what was on the screen before.
"""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TextIO

from rich.cells import cell_len

from dispatcher.formats.logs.terminal import Line, Screen

_USUAL_SIZE = os.terminal_size((80, 24))


@dataclass(slots=True)
class _Drawn:
    prefix: str
    length: int = 0  # in characters
    rows: int = 1


class TerminalLogs:
    def __init__(self, stream: TextIO, prefix_of: Callable[[str], str]) -> None:
        self._stream = stream
        self._prefix_of = prefix_of
        self._coloured = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        self._screens: defaultdict[str, Screen] = defaultdict(Screen)
        self._drawn: dict[Line, _Drawn] = {}  # the lines that are still on the screen, from the top
        self._mid_line = False  # Whether the cursor is at the end of the last line, or else below it.
        self._lock = threading.Lock()  # `run` writes output on one thread, and notes on another.

    def write(self, log: str, data: bytes, *, final: bool = False) -> None:
        with self._lock:
            self._send(self._update(log, data, final))

    def _update(self, log: str, data: bytes, final: bool) -> str:
        screen, size = self._screens[log], self._size()
        changed = screen.feed(data, final=final)
        parts = [self._redraw(changed, size)]
        for line in changed:
            if line not in self._drawn:
                self._drawn[line] = _Drawn(self._prefix_of(log))
                parts += ["\n" * self._mid_line, self._drawn[line].prefix, self._text(line, size)]
                self._mid_line = True
        last = next(reversed(self._drawn), None)
        if self._mid_line and last and self._drawn[last].prefix == self._prefix_of(log):
            self._mid_line = last is screen.current_line
            parts.append("" if self._mid_line else "\n")
        self._forget_scrolled_off(size)
        return "".join(parts)

    def leave_lines(self) -> None:
        """Makes way for other output. A line that changes after this is drawn again below that."""
        with self._lock:
            self._send("\n" * self._mid_line)
            self._drawn, self._mid_line = {}, False

    def finish(self) -> None:
        for log in self._screens:
            self.write(log, b"", final=True)
        self._screens.clear()
        self.leave_lines()

    def _redraw(self, changed: dict[Line, int], size: os.terminal_size) -> str:
        """Returns what brings the lines on the screen up to date."""
        lines = list(self._drawn)
        lines = lines[next((n for n, line in enumerate(lines) if line in changed), len(lines)) :]
        if not lines:
            return ""
        first = self._drawn[lines[0]]
        if len(lines) == 1 and self._mid_line and changed[lines[0]] >= first.length:
            return self._text(lines[0], size, first.length)
        up = sum(self._drawn[line].rows for line in lines) - self._mid_line
        erase = f"\r\x1b[{up}A\x1b[J" if up else "\r\x1b[K"
        if up >= size.lines:  # The line starts above the screen, so it is drawn again below.
            erase = "\n" * self._mid_line
        self._mid_line = True
        return erase + "\n".join(self._drawn[line].prefix + self._text(line, size) for line in lines)

    def _text(self, line: Line, size: os.terminal_size, start: int = 0) -> str:
        """Returns the line as it is written, and notes how much room it takes."""
        drawn = self._drawn[line]
        whole = (drawn.prefix + line.text).encode(self._stream.encoding, "backslashreplace")
        cells = cell_len(whole.decode(self._stream.encoding).expandtabs())
        drawn.length, drawn.rows = len(line.text), max(1, -(-cells // size.columns))
        if not self._coloured:
            return line.text[start:]
        return "".join(style.render(text) for text, style in line.runs(start))

    def _forget_scrolled_off(self, size: os.terminal_size) -> None:
        kept: list[tuple[Line, _Drawn]] = []
        rows = 0
        for line, drawn in reversed(self._drawn.items()):
            rows += drawn.rows
            if kept and rows >= size.lines:
                break
            kept.append((line, drawn))
        self._drawn = dict(reversed(kept))

    def _size(self) -> os.terminal_size:
        try:
            size = os.get_terminal_size(self._stream.fileno())
        except OSError:
            return _USUAL_SIZE
        return size if all(size) else _USUAL_SIZE

    def _send(self, text: str) -> None:
        self._stream.buffer.write(text.encode(self._stream.encoding, "backslashreplace"))
        self._stream.buffer.flush()
