"""Commands for single sign-on."""

from __future__ import annotations

import os

import click

from dispatcher.api.views import Identity
from dispatcher.cli.arguments.options import output_option
from dispatcher.cli.connection import RETRY_SECONDS, connect
from dispatcher.cli.output.printing import note, print_done, print_json, say, table, time_json, warn
from dispatcher.formats.parsing.times import time_text


@click.command()
@click.option(
    "--device/--browser",
    default=None,
    help="Confirm a code in a browser anywhere, or sign on in one on this machine. "
    "Default: --browser if this machine has a display.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    help="The loopback port that the browser comes back to. Default: 7452, or any if that is in use.",
)
@output_option
def login(device: bool | None, port: int | None, as_json: bool) -> None:
    """Sign on with your organization's account.

    Commands and the Python client then use this login, and renew it, unless DISPATCHER_TOKEN is set.
    """
    from dispatcher.cli.foreground.browser_login import has_browser, sign_on_in_browser
    from dispatcher.client.signing_on import find_registration, log_in
    from dispatcher.oidc.provider import Provider

    if device and port is not None:
        raise click.UsageError("--port is for a browser on this machine; leave it out with --device.")
    provider = Provider(find_registration(RETRY_SECONDS))
    if device and not provider.has_device_flow():
        raise click.ClickException("the sign-on provider has no device flow; use --browser")
    if device is None:
        device = port is None and not has_browser() and provider.has_device_flow()
    grant = provider.device_flow(_show_code) if device else sign_on_in_browser(provider, port)
    identity = log_in(provider.registration, grant, RETRY_SECONDS)
    print_done(f"Logged in as {identity.name}.", _identity_json(identity), as_json)
    if not (identity.admin or identity.queues):
        warn("you may use no queue yet; ask an admin to list you, or one of your groups, in a queue")
    if not grant.refresh_token and identity.expires_at:
        warn(f"the provider gave no refresh token, so this login ends at {time_text(identity.expires_at)}")
    if os.environ.get("DISPATCHER_TOKEN", "").strip():
        warn("DISPATCHER_TOKEN is set, and is used in place of the login; unset it")


@click.command()
@output_option
def logout(as_json: bool) -> None:
    """Forget the login, and have the provider end it."""
    from dispatcher.client.signing_on import log_out

    existed, problem = log_out()
    print_done("Logged out." if existed else "You were not logged in.", {"loggedOut": existed}, as_json)
    if problem:
        warn(f"the login is deleted here, but is not revoked, because {problem}")


@click.command()
@output_option
def whoami(as_json: bool) -> None:
    """Show who the dispatcher takes you for, and what you may use."""
    identity = connect().whoami()
    if as_json:
        print_json(_identity_json(identity))
        return
    is_person = identity.kind == "person"
    rows = {
        "Name": identity.name,
        "Kind": "read-only token" if identity.read_only else identity.kind,
        "Owner": identity.owner,
        "Groups": ", ".join(identity.groups) if is_person else None,
        "Admin": "yes" if identity.admin else "no",
        "Queues": None if identity.cluster else "all" if identity.admin else ", ".join(identity.queues),
        "Cluster": identity.cluster or None,
        "Expires": time_text(identity.expires_at) if identity.expires_at and not is_person else None,
    }
    say(*table((), [(f"{label}:", value) for label, value in rows.items() if value is not None]))


def _show_code(address: str, code: str) -> None:
    note("In a browser on any machine, open:")
    note(f"  {address}")
    note(f"and confirm the code {code}")


def _identity_json(identity: Identity) -> dict[str, object]:
    return {
        "name": identity.name,
        "kind": identity.kind,
        "owner": identity.owner,
        "groups": identity.groups,
        "admin": identity.admin,
        "queues": identity.queues,
        "cluster": identity.cluster or None,
        "readOnly": identity.read_only,
        "expiresAt": time_json(identity.expires_at),
    }
