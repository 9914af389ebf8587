"""Commands that look after the database."""

from __future__ import annotations

import os

import click

from dispatcher.api.addresses import DATABASE_VARIABLE, home, is_loopback
from dispatcher.cli.arguments.options import database_option, offline_option, output_option
from dispatcher.cli.connection import connect
from dispatcher.cli.output.printing import note, print_done
from dispatcher.model.errors import NotFound
from dispatcher.model.fleet import Recovery
from dispatcher.model.wording import counted


@click.command()
@database_option
@output_option
def migrate(database: str | None, as_json: bool) -> None:
    """Create or upgrade the database, as a start does."""
    from dispatcher.server import migrate_offline

    name, schema = migrate_offline(database, home())
    print_done(
        f"The database {name} is up to date, at schema {schema}.",
        {"database": name, "schema": schema},
        as_json,
    )


@click.command()
@offline_option
@output_option
def recover(database: str | None, as_json: bool) -> None:
    """Resume after the database was restored from a backup.

    Every waiting job is held for review, since it may have run after the backup was made. This asks the
    dispatcher or, if that is on this machine and not running, works on its database.
    """
    from dispatcher.server import recover_offline

    name, done = recover_offline(database, home()) if database else _recover_default()
    print_done(
        f"Recovered {name}: held {counted(done.held, 'waiting job')} for review, "
        f"with {counted(done.unconfirmed, 'attempt')} left for the clusters to confirm.",
        {"held": done.held, "unconfirmed": done.unconfirmed},
        as_json,
    )
    if done.held and not as_json:
        note("See `dispatcher jobs --state Pending` and `dispatcher audit`, then `release` or `cancel` each.")


def _recover_default() -> tuple[str, Recovery]:
    from dispatcher.api.connection import find_endpoints
    from dispatcher.api.errors import Unavailable
    from dispatcher.server import recover_offline

    try:
        return "the database", connect().recover()
    except Unavailable as unanswered:
        url = os.environ.get(DATABASE_VARIABLE)
        if not (url or all(is_loopback(endpoint.address) for endpoint in find_endpoints())):
            raise
        try:
            name, done = recover_offline(url, home())
        except NotFound:
            raise unanswered from None
        note(f"No dispatcher took the call, so this worked on {name} itself.")
        return name, done
