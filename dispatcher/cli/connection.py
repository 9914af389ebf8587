"""The commands' connection to the dispatcher."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from dispatcher.client import Client

# This is long enough for a dispatcher to restart, and short enough for someone at a terminal.
RETRY_SECONDS = 2.5


def connect(retry_for: float = RETRY_SECONDS) -> Client:
    """Returns a client that the root context closes, so that the root can handle Ctrl-C first."""
    from dispatcher.client import Client

    return click.get_current_context().find_root().with_resource(Client(retry_for=retry_for))
