"""Commands that give and take away access."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import click

from dispatcher.api.views import Scope, TokenSummary
from dispatcher.cli.arguments.completion import complete_clusters
from dispatcher.cli.arguments.options import offline_option, output_option, queue_option
from dispatcher.cli.connection import connect
from dispatcher.cli.output.json_output import token_json
from dispatcher.cli.output.printing import note, print_done, print_json, print_table, warn
from dispatcher.formats.times import time_text
from dispatcher.model.errors import NotFound, Refusal


class _CreateCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Reads `NAME --queue a b` as two queues, but only if NAME is first, or `b` could be the name."""
        words = args[:1]
        for word in args[1:]:
            after_queue = words[-2:-1] == ["--queue"] or words[-1].startswith("--queue=")
            is_queue = after_queue and not word.startswith("-") and not args[0].startswith("-")
            words += ["--queue", word] if is_queue else [word]
        return super().parse_args(ctx, words)


def _queues(ctx: click.Context, param: click.Parameter, lists: tuple[str, ...]) -> tuple[str, ...]:
    names = (name.strip() for each in lists for name in each.split(","))
    return tuple(dict.fromkeys(filter(None, names)))


@click.group()
def token() -> None:
    """Create, list and revoke tokens."""


@token.command(cls=_CreateCommand)
@click.argument("name")
@click.option("--admin", is_flag=True, help="It may do everything.")
@queue_option("queues", multiple=True, metavar="Q...", callback=_queues, help="It may use these queues.")
@click.option(
    "--cluster", default="", shell_complete=complete_clusters, help="It may serve this cluster as its agent."
)
@offline_option
@output_option
def create(
    name: str, admin: bool, queues: tuple[str, ...], cluster: str, database: str | None, as_json: bool
) -> None:
    """Create a token and print it, this once.

    NAME is the user of the jobs that it submits. The token takes over the jobs, the secrets and the Unix
    account of any earlier token of that name.
    """
    if [admin, bool(queues), bool(cluster)].count(True) != 1:
        raise click.UsageError("Give exactly one of --admin, --queue and --cluster.")
    if database is None:
        secret = _create(name, Scope(admin, queues, cluster))
    else:
        secret = _create_offline(database, name, Scope(admin, queues, cluster))
    print_done(secret, {"name": name, "token": secret}, as_json)
    if not as_json:
        note("Its holder sets DISPATCHER_TOKEN to this. It cannot be shown again.")
        if not cluster:
            note(f"It takes over the jobs, secrets and Unix account of any earlier token named {name}.")
    if not as_json and not cluster:
        note(
            f"Where an agent has --run-as-submitter, its jobs run as the Unix account {name}, or the one "
            "that --accounts gives that name. It takes over the jobs and the account of any earlier token of "
            "that name."
        )


@token.command("list")
@offline_option
@output_option
def list_tokens(database: str | None, as_json: bool) -> None:
    """List the tokens that are in force, without their secrets."""
    tokens = _tokens(database)
    if as_json:
        print_json(list(map(token_json, tokens)))
    else:
        print_table(
            ("NAME", "SCOPE", "CREATED"), ((t.name, _scope(t.scope), time_text(t.created_at)) for t in tokens)
        )


@token.command()
@click.argument("name")
@offline_option
@output_option
def revoke(name: str, database: str | None, as_json: bool) -> None:
    """End a token. Its jobs run on."""
    # The tokens are listed first, since the caller may be revoking its own.
    admins = [token.name for token in _tokens(database) if token.scope.admin]
    if database is None:
        connect().revoke_token(name)
    else:
        from dispatcher.server import revoke_token_offline

        revoke_token_offline(database, name)
    print_done(f"Revoked the token {name}.", {"name": name}, as_json)
    if admins == [name]:
        warn(
            "that was the last admin token. To get another, start the dispatcher again, which writes one "
            "to DISPATCHER_HOME/token, or run `dispatcher token create NAME --admin --database URL`."
        )


def _create(name: str, scope: Scope) -> str:
    client = connect()
    secret = client.create_token(name, scope)
    with suppress(Refusal):  # A failure of this check must not keep the secret from being printed.
        for queue in sorted({*scope.queues} - {status.spec.name for status in client.queues()}):
            warn(f"no queue is named {queue!r} yet; the token can use it once `dispatcher apply` creates it")
    return secret


def _create_offline(database: str, name: str, scope: Scope) -> str:
    from dispatcher.server import create_token_offline

    try:
        _tokens(database)
    except NotFound as unused:
        warn(f"{unused}. Setting it up as a new one.")
    return create_token_offline(database, name, scope.admin, scope.queues, scope.cluster)


def _tokens(database: str | None) -> Sequence[TokenSummary]:
    if database is None:
        return connect().tokens()

    from dispatcher.server import list_tokens_offline

    return list_tokens_offline(database)


def _scope(scope: Scope) -> str:
    if scope.admin:
        return "admin"
    return f"cluster {scope.cluster}" if scope.cluster else f"queue {', '.join(scope.queues)}"
