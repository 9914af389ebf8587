"""Commands that give and take away access."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress

import click

from dispatcher.api.views import Scope, TokenSummary
from dispatcher.cli.arguments.completion import complete_clusters
from dispatcher.cli.arguments.options import DURATION, offline_option, output_option, queue_option
from dispatcher.cli.connection import connect
from dispatcher.cli.output.json_output import token_json
from dispatcher.cli.output.printing import note, print_done, print_json, print_table, warn
from dispatcher.formats.parsing.times import time_text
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
@click.option("--read-only", is_flag=True, help="It may only look: at everything, unless --queue is given.")
@click.option("--expires", type=DURATION, help="It ends after this long, such as 90d. Default: never.")
@offline_option
@output_option
def create(
    name: str,
    admin: bool,
    queues: tuple[str, ...],
    cluster: str,
    read_only: bool,
    expires: float | None,
    database: str | None,
    as_json: bool,
) -> None:
    """Create a token and print it, this once.

    NAME is the user of the jobs that it submits. The token takes over the jobs, the secrets and the Unix
    account of any earlier token of that name.
    """
    if read_only and cluster:
        raise click.UsageError("An agent must report, so --read-only cannot go with --cluster.")
    admin = admin or (read_only and not queues)
    if [admin, bool(queues), bool(cluster)].count(True) != 1:
        raise click.UsageError("Give exactly one of --admin, --queue and --cluster.")
    scope = Scope(admin, queues, cluster, read_only)
    secret = (
        _create(name, scope, expires) if database is None else _create_offline(database, name, scope, expires)
    )
    print_done(secret, {"name": name, "token": secret}, as_json)
    if not as_json:
        note("Its holder sets DISPATCHER_TOKEN to this. It cannot be shown again.")
    if not (as_json or cluster or read_only):
        note(f"It takes over the jobs, secrets and Unix account of any earlier token named {name}.")
        note(
            f"Where an agent has --run-as-submitter, its jobs run as the Unix account {name}, or the one "
            "that --accounts gives that name."
        )


@token.command("list")
@offline_option
@output_option
def list_tokens(database: str | None, as_json: bool) -> None:
    """List the tokens that have not been revoked, without their secrets."""
    tokens = _tokens(database)
    if as_json:
        print_json(list(map(token_json, tokens)))
    else:
        print_table(
            ("NAME", "SCOPE", "CREATED", "EXPIRES"),
            ((t.name, _scope(t.scope), time_text(t.created_at), _expiry(t)) for t in tokens),
        )


@token.command()
@click.argument("name")
@offline_option
@output_option
def revoke(name: str, database: str | None, as_json: bool) -> None:
    """End a token. Its jobs run on."""
    # The tokens are listed first, since the caller may be revoking its own.
    admins = [
        t.name
        for t in _tokens(database)
        if t.scope.admin and not (t.scope.read_only or t.has_expired(time.time()))
    ]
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


def _create(name: str, scope: Scope, expires: float | None) -> str:
    client = connect()
    secret = client.create_token(name, scope, expires=expires)
    with suppress(Refusal):  # A failure of this check must not keep the secret from being printed.
        for queue in sorted({*scope.queues} - {status.spec.name for status in client.queues()}):
            warn(f"no queue is named {queue!r} yet; the token can use it once `dispatcher apply` creates it")
    return secret


def _create_offline(database: str, name: str, scope: Scope, expires: float | None) -> str:
    from dispatcher.server import create_token_offline

    try:
        _tokens(database)
    except NotFound as unused:
        warn(f"{unused}. Setting it up as a new one.")
    return create_token_offline(
        database, name, scope.admin, scope.queues, scope.cluster, read_only=scope.read_only, expires=expires
    )


def _tokens(database: str | None) -> Sequence[TokenSummary]:
    if database is None:
        return connect().tokens()

    from dispatcher.server import list_tokens_offline

    return list_tokens_offline(database)


def _scope(scope: Scope) -> str:
    if scope.cluster:
        return f"cluster {scope.cluster}"
    reach = "admin" if scope.admin else f"queue {', '.join(scope.queues)}"
    return f"{reach} (read-only)" if scope.read_only else reach


def _expiry(token: TokenSummary) -> str:
    if token.expires_at is None:
        return "never"
    return time_text(token.expires_at) + " (expired)" * token.has_expired(time.time())
