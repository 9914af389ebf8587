"""The printing functions of all commands, which escape users' text so that it cannot control a terminal."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from enum import IntEnum

import click

from dispatcher.model.text import printable

_GAP = "  "
_EMPTY = "-"

# Whatever redraws lines on the terminal must hear of a note, or it would draw over that.
before_notes: set[Callable[[], None]] = set()


class ExitCode(IntEnum):
    FAILED = 1  # A job failed, or a call was refused.
    BAD_INPUT = 2
    NO_DISPATCHER = 3
    TIMEOUT = 124


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def print_done(sentence: str, value: object, as_json: bool) -> None:
    """Prints the result of a command that changes one thing, as a sentence or as JSON."""
    if as_json:
        print_json(value)
    else:
        say(sentence)


def say(*lines: str) -> None:
    click.echo("\n".join(map(printable, lines)))


def note(line: str) -> None:
    """Prints to stderr what is not the command's result: warnings, progress and errors."""
    for make_way in list(before_notes):
        make_way()
    click.echo(printable(line), err=True)


def warn(warning: str) -> None:
    note(f"Warning: {warning}")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    say(*table(header, rows))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> list[str]:
    """Returns one line for each row, never cut or wrapped, so that `grep` and `awk` see whole values.

    With an empty header, it aligns only the rows.
    """
    cells = [[_EMPTY if value in (None, "") else printable(str(value)) for value in row] for row in rows]
    if header:
        cells.insert(0, list(header))
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    padded = (
        (cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        for row in cells
    )
    return [indent + _GAP.join(row).rstrip() for row in padded]


def time_json(time: float | None) -> str | None:
    """Formats a time, rounding down so that `audit --since` with a decision's time includes it."""
    if time is None:
        return None
    seconds, fraction = divmod(time, 1)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{int(fraction * 10**6):06d}Z"


def _width(text: str) -> int:
    if text.isascii():
        return len(text)

    from rich.cells import cell_len

    return cell_len(text)
