"""The newest part of a log, as a terminal would show it and as markup that holds only text."""

from __future__ import annotations

from collections import deque
from functools import lru_cache

from markupsafe import Markup, escape
from rich.color import ColorSystem
from rich.style import Style

from dispatcher.formats.logs.terminal import Line, Screen
from dispatcher.model.logs import split_lines

_REDRAWN_BYTES = 4096  # Of a line that is drawn over and over, about this much of the end is read.
_MAX_STYLED_RUNS = 5_000  # Older text is shown without styles, so that a page stays small.
_ATTRIBUTES = ("bold", "dim", "italic", "underline", "strike", "reverse")


class LogEnd:
    """Keeps a log's last bytes. A progress bar's earlier states do not count, or they would fill it."""

    def __init__(self, most_bytes: int) -> None:
        self.cut = False  # Whether older lines were left out.
        self.received = 0
        self._most_bytes = most_bytes
        self._lines: deque[bytes] = deque()
        self._size = 0

    def add(self, data: bytes) -> None:
        self.received += len(data)
        if self._lines and not self._lines[-1].endswith(b"\n"):
            self._size -= len(self._lines[-1])
            data = self._lines.pop() + data
        for whole in split_lines(data):
            line = whole[max(0, whole.rfind(b"\r", 0, max(0, len(whole) - _REDRAWN_BYTES))) :]
            self.cut |= len(line) > self._most_bytes
            self._lines.append(line[-self._most_bytes :])
            self._size += len(self._lines[-1])
        while self._size > self._most_bytes:
            self._size -= len(self._lines.popleft())
            self.cut = True

    def lines(self) -> list[Line]:
        return list(Screen().feed(b"".join(self._lines), final=True))


def markup_of(lines: list[Line]) -> Markup:
    rows, runs = [], 0
    for line in reversed(lines):
        parts = list(line.runs()) if runs < _MAX_STYLED_RUNS else [(line.text, Style.null())]
        runs += len(parts)
        rows.append("".join(_span(text, style) for text, style in parts))
    return Markup("\n".join(reversed(rows)))


def _span(text: str, style: Style) -> str:
    return f'<span class="{_classes(style)}">{escape(text)}</span>' if style else escape(text)


@lru_cache(maxsize=1024)
def _classes(style: Style) -> str:
    """The content security policy forbids inline styles, so each colour becomes the nearest of sixteen."""
    colours = {"fg": style.color, "bg": style.bgcolor}
    names = [f"{key}-{each.downgrade(ColorSystem.STANDARD).number}" for key, each in colours.items() if each]
    return " ".join([*names, *(name for name in _ATTRIBUTES if getattr(style, name))])
