"""Commands that run the dispatcher."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from dispatcher.api.addresses import DEFAULT_ADDRESS, DEFAULT_WEB_ADDRESS, split_address
from dispatcher.cli.arguments.completion import complete_files
from dispatcher.cli.arguments.options import DURATION, Parsed, database_option, output_option

_Command = TypeVar("_Command", bound=Callable[..., None])


def _address(text: str) -> str:
    split_address(text)
    return text


def _retention(ctx: click.Context, param: click.Parameter, seconds: float | None) -> float | None:
    if seconds == 0:
        raise click.BadParameter("must be longer than 0; leave it out to keep jobs for ever")
    return seconds


_ADDRESS = Parsed("host:port", _address)
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_SERVER_OPTIONS = (
    click.option(
        "--listen", type=_ADDRESS, default=DEFAULT_ADDRESS, show_default=True, help="For clients and agents."
    ),
    click.option(
        "--web",
        type=_ADDRESS,
        default=DEFAULT_WEB_ADDRESS,
        show_default=True,
        help="For the dashboard and metrics. Port 0 is any free one.",
    ),
    database_option,
    click.option(
        "--retention",
        type=DURATION,
        callback=_retention,
        help="Delete jobs, their audit and files this long after they end, such as 90d. Default: never.",
    ),
    click.option(
        "--key-file",
        type=click.Path(dir_okay=False, path_type=Path),
        help="The server's key, which a standby must share. Default: DISPATCHER_HOME/key.",
    ),
    click.option(
        "--forget-key",
        default="",
        metavar="ID",
        help="Delete the secrets of this key, which is lost for good.",
    ),
    click.option(
        "--files",
        metavar="FOLDER|URL",
        envvar="DISPATCHER_FILES",
        help="Keep uploads, outputs and logs in this folder, or at s3://BUCKET/PREFIX. "
        "Default: DISPATCHER_HOME/files.",
    ),
    click.option("--tls-cert", type=_FILE, help="Serve TLS with this PEM certificate chain."),
    click.option("--tls-key", type=_FILE, help="The certificate's private key."),
    click.option("--insecure", is_flag=True, help="Allow an address other than loopback without TLS."),
    click.option("--oidc-issuer", metavar="URL", help="Let people sign on at this OpenID Connect provider."),
    click.option("--oidc-client-id", metavar="ID", help="The dispatcher's public client at that provider."),
    click.option(
        "--oidc-user-claim",
        metavar="CLAIM",
        help="The claim that names a person. Default: email, or else sub.",
    ),
    click.option(
        "--oidc-groups-claim", metavar="CLAIM", help="The claim with their groups. Default: groups."
    ),
    click.option(
        "--oidc-scopes",
        metavar="S,...",
        help="What to ask for besides openid. Default: those of email, profile, groups and offline_access "
        "that the provider supports.",
    ),
    click.option("--oidc-ca", type=_FILE, help="The signer of the provider's certificate, if it is private."),
    output_option,
)


def _server_options(command: _Command) -> _Command:
    for option in reversed(_SERVER_OPTIONS):
        command = option(command)
    return command


@click.command()
@click.argument("fleet", required=False, shell_complete=complete_files)
@click.option("--enforce", is_flag=True, help="Hold each pod to the memory and CPUs that it asks for.")
@_server_options
def up(fleet: str | None, **options: Any) -> None:
    """Run a dispatcher and local clusters, until Ctrl-C.

    Each cluster of the FLEET file that lists nodes gets an agent on this machine. With no file, this
    machine is one cluster named `local`. Ctrl-C stops the running jobs and puts them back in their queues.
    """
    from dispatcher.cli.foreground.serving import run_up

    run_up(fleet, **options)


@click.command()
@_server_options
def serve(**options: Any) -> None:
    """Run a dispatcher, for agents to connect to.

    Stopping it stops no job. Its first start puts the admin's token in DISPATCHER_HOME/token.
    On PostgreSQL, it stands by while another dispatcher leads.
    """
    from dispatcher.cli.foreground.serving import run_serve

    run_serve(**options)
