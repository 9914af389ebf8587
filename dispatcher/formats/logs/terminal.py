"""Reads a pod's output as a terminal would: in colour, and with lines that are drawn over.

Only text and styles come out. Escape sequences that move within the output are acted on, all others are
dropped, and any other control character is shown as an escape. A line has no right edge, since whoever shows
it knows the width.
"""

from __future__ import annotations

import codecs
import re
import unicodedata
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby

from rich.ansi import AnsiDecoder
from rich.style import Style

MAX_COLUMNS = 2**14  # A longer line is continued on the next.
_REACH = 200  # The cursor can go back this many lines.
_FARTHEST_MOVE = 200  # in columns; a few bytes must not become a very long line
_LONGEST_SEQUENCE = 2_100

_TOKEN = re.compile(
    r"(?P<text>[^\x1b\r\n\b\a]+)"
    r"|\x1b\[(?P<arguments>[0-?]{0,64})[ -/]{0,4}(?P<command>[@-~])"
    r"|\x1b[\]PX^_][^\x1b\a\n]{0,2048}(?:\a|\x1b\\)"  # a title, a link's address, or other data
    r"|\x1b(?:[ -/]{1,4}[0-~]|[0-OQ-WYZ\\`-~])"
    r"|(?P<control>.)",
    re.DOTALL,
)
_UNFINISHED = re.compile(r"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}|[\]PX^_][^\x1b\a\n]{0,2048}\x1b?|[ -/]{0,4})\Z")
_NOT_PLAIN = re.compile(r"[^\t -~]")
# Controls, and characters that are invisible, break a line, or change the direction of the text.
_ESCAPED_CATEGORIES = ("Cc", "Cf", "Zl", "Zp")
_JOINERS = "\u200c\u200d"  # Emoji and several scripts need these.
_PLAIN = Style.null()


class Line:
    def __init__(self) -> None:
        self.text = ""
        self._styles: list[Style] = []  # one for each character

    def runs(self, start: int = 0) -> Iterator[tuple[str, Style]]:
        """Yields each stretch of text that has one style, from that column on."""
        for style, alike in groupby(self._styles[start:]):
            end = start + len(list(alike))
            yield self.text[start:end], style
            start = end

    def put(self, column: int, text: str, style: Style) -> None:
        self._styles += [_PLAIN] * (column - len(self.text))
        self._styles[column : column + len(text)] = [style] * len(text)
        self.text = self.text[:column].ljust(column) + text + self.text[column + len(text) :]

    def cut(self, column: int) -> None:
        self.text = self.text[:column]
        del self._styles[column:]


class Screen:
    """One log's lines. It keeps only those that the cursor can reach, so a reader keeps what it needs."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._held = ""  # the start of an escape sequence, whose end has yet to come
        self._lines: deque[Line] = deque(maxlen=_REACH)
        self._row = self._column = 0  # The row is one past the last line until something is written there.
        self._style = _PLAIN
        self._changed: dict[Line, int] = {}

    @property
    def current_line(self) -> Line | None:
        return self._lines[self._row] if self._row < len(self._lines) else None

    def feed(self, data: bytes, *, final: bool = False) -> dict[Line, int]:
        """Returns the lines that are new or changed, each with the first column that changed."""
        text, self._held = self._held + self._decoder.decode(data, final), ""
        if not final and (unfinished := _UNFINISHED.search(text, max(0, len(text) - _LONGEST_SEQUENCE))):
            text, self._held = text[: unfinished.start()], unfinished[0]
        for token in _TOKEN.finditer(text):
            if token["command"]:
                self._obey(token["command"], token["arguments"])
            elif token[0] == "\n":
                self._next_line()
            elif token[0] in ("\r", "\b"):
                self._column = 0 if token[0] == "\r" else max(0, self._column - 1)
            elif token.lastgroup and token[0] != "\a":
                self._write(_harmless(token[0]))
        changed, self._changed = self._changed, {}
        return changed

    def _line(self) -> Line:
        if (line := self.current_line) is None:
            self._lines.append(line := Line())
            self._row, self._changed[line] = len(self._lines) - 1, 0
        return line

    def _touch(self, line: Line, column: int) -> None:
        self._changed[line] = min(column, len(line.text), self._changed.get(line, column))

    def _next_line(self) -> None:
        self._line()
        self._row, self._column = self._row + 1, 0

    def _write(self, text: str) -> None:
        while text:
            if self._column >= MAX_COLUMNS:
                self._next_line()
            line, room = self._line(), MAX_COLUMNS - self._column
            part, text = text[:room], text[room:]
            self._touch(line, self._column)
            line.put(self._column, part, self._style)
            self._column += len(part)

    def _obey(self, command: str, arguments: str) -> None:
        number = int(arguments) if arguments.isdigit() else 0
        steps = min(number or 1, _FARTHEST_MOVE)
        if command == "m":
            self._style = _restyled(self._style, arguments)
        elif command in "ABEF":  # up or down, and for the last two also to the line's start
            self._row = min(max(0, self._row + (steps if command in "BE" else -steps)), len(self._lines))
            self._column *= command in "AB"
        elif command in "CDG":  # right, left, or to a column
            column = {"C": self._column + steps, "D": self._column - steps, "G": steps - 1}[command]
            self._column = min(max(0, column), max(self._column, _FARTHEST_MOVE))
        elif command == "K":
            self._erase_in_line(number)
        elif command == "J" and number == 0:  # Clearing the whole screen would only lose earlier output.
            self._erase_in_line(0)
            for line in [each for each in list(self._lines)[self._row + 1 :] if each.text]:
                self._touch(line, 0)
                line.cut(0)

    def _erase_in_line(self, part: int) -> None:
        """Erases from the cursor on (0), up to the cursor (1), or everything (2)."""
        if (line := self.current_line) is None:
            return
        self._touch(line, 0 if part else self._column)
        if part == 1:
            line.put(0, " " * min(self._column + 1, len(line.text)), _PLAIN)
        else:
            line.cut(0 if part else self._column)


def _harmless(text: str) -> str:
    return text if text.isprintable() else _NOT_PLAIN.sub(lambda letter: _shown(letter[0]), text)


def _shown(letter: str) -> str:
    escaped = unicodedata.category(letter) in _ESCAPED_CATEGORIES and letter not in _JOINERS
    return ascii(letter)[1:-1] if escaped else letter


@lru_cache(maxsize=4096)
def _restyled(style: Style, codes: str) -> Style:
    """Applies the codes of a sequence such as `ESC[1;32m`, apart from those that hide text or blink."""
    decoder = AnsiDecoder()
    decoder.style = style
    decoder.decode_line(f"\x1b[{codes or 0}m")
    new = decoder.style
    color, background = (
        None if each is None or each.is_default else each for each in (new.color, new.bgcolor)
    )
    kept = Style(
        color=color,
        bgcolor=background,
        bold=new.bold or None,
        dim=new.dim or None,
        italic=new.italic or None,
        underline=new.underline or None,
        reverse=new.reverse or None,
        strike=new.strike or None,
    )
    return kept or _PLAIN
