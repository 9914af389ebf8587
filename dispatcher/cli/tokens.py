"""Commands that give and take away access."""

from __future__ import annotations

from collections.abc import Sequence

import click

from dispatcher.api.views import Scope, TokenSummary
from dispatcher.cli.options import connect, output_option
from dispatcher.cli.output import note, print_done, print_json, print_table, time_text
from dispatcher.cli.shapes import token_json

_database_option = click.option(
    "--database", metavar="URL", help="Work on this database directly, with no dispatcher or token."
)


@click.group()
def token() -> None:
    """Create, list and revoke tokens."""


@token.command()
@click.argument("name")
@click.option("--admin", is_flag=True, help="It may do everything.")
@click.option("--queue", "queues", multiple=True, help="It may use this queue. Repeat it for several.")
@click.option("--cluster", default="", help="It may serve this cluster as its agent.")
@_database_option
@output_option
def create(
    name: str, admin: bool, queues: tuple[str, ...], cluster: str, database: str | None, as_json: bool
) -> None:
    """Create a token and print it, this once.

    NAME is the user of the jobs that it submits.
    """
    if [admin, bool(queues), bool(cluster)].count(True) != 1:
        raise click.UsageError("Give exactly one of --admin, --queue and --cluster.")
    if database is None:
        secret = connect().create_token(name, Scope(admin, queues, cluster))
    else:
        from dispatcher.server import create_token_offline

        secret = create_token_offline(database, name, admin=admin, queues=queues, cluster=cluster)
    print_done(secret, {"name": name, "token": secret}, as_json)
    if not as_json:
        note("Its holder sets DISPATCHER_TOKEN to this. It cannot be shown again.")


@token.command("list")
@_database_option
@output_option
def list_tokens(database: str | None, as_json: bool) -> None:
    """List the tokens that are in force, without their secrets."""
    tokens: Sequence[TokenSummary]
    if database is None:
        tokens = connect().tokens()
    else:
        from dispatcher.server import list_tokens_offline

        tokens = list_tokens_offline(database)
    if as_json:
        print_json(list(map(token_json, tokens)))
    else:
        print_table(
            ("NAME", "SCOPE", "CREATED"), ((t.name, _scope(t.scope), time_text(t.created_at)) for t in tokens)
        )


@token.command()
@click.argument("name")
@_database_option
@output_option
def revoke(name: str, database: str | None, as_json: bool) -> None:
    """End a token. Its jobs run on."""
    if database is None:
        connect().revoke_token(name)
    else:
        from dispatcher.server import revoke_token_offline

        revoke_token_offline(database, name)
    print_done(f"Revoked the token {name}.", {"name": name}, as_json)


def _scope(scope: Scope) -> str:
    if scope.admin:
        return "admin"
    return f"cluster {scope.cluster}" if scope.cluster else f"queue {', '.join(scope.queues)}"
