"""What a tunnel leads to. A tunnel joins a caller to one command, or one TCP connection, in a running pod."""

from __future__ import annotations

from dataclasses import dataclass

from dispatcher.model.checks import check_range, check_text
from dispatcher.model.errors import Invalid

MAX_TUNNELS = 2_000
MAX_TUNNELS_OF_OWNER = 250
MAX_COMMAND_BYTES = 2**20
MAX_PORT = 65_535
MAX_TERMINAL_CELLS = 65_535  # In a row or a column.
UNATTENDED_SECONDS = 30.0  # How long an interactive job may be without its client.

_MAX_TERM_BYTES = 256


@dataclass(frozen=True, slots=True)
class TerminalSize:
    rows: int = 0
    columns: int = 0


@dataclass(frozen=True, slots=True)
class Command:
    words: tuple[str, ...] = ()
    stdin: bool = False  # Whether the caller will send input.
    terminal: TerminalSize | None = None  # None means pipes.
    term: str = ""  # The terminal's type, for TERM.


@dataclass(frozen=True, slots=True)
class TunnelRequest:
    """What the dispatcher asks an agent for: a command if there is one, and otherwise the port."""

    id: str = ""
    attempt: str = ""
    serial: int = 0
    container: str = ""  # Empty means the pod's main one.
    command: Command | None = None
    port: int = 0


def check_command(command: Command) -> None:
    if not (command.words and command.words[0]):
        raise Invalid("command", "is empty; name a program")
    size = sum(check_text("command", word, MAX_COMMAND_BYTES) + 1 for word in command.words)
    if size > MAX_COMMAND_BYTES:
        raise Invalid("command", f"is {size:,} bytes long, over the limit of {MAX_COMMAND_BYTES:,}")
    check_text("term", command.term, _MAX_TERM_BYTES)
    if command.terminal:
        check_range("terminal.rows", command.terminal.rows, 0, MAX_TERMINAL_CELLS)
        check_range("terminal.columns", command.terminal.columns, 0, MAX_TERMINAL_CELLS)
