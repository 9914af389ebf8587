"""Commands that set up TLS: one on the dispatcher's machine, and one wherever it is called from."""

from __future__ import annotations

import shlex
from pathlib import Path

import click

from dispatcher.api.addresses import DEFAULT_ADDRESS, home, split_address, trusted_file
from dispatcher.cli.arguments.options import output_option
from dispatcher.cli.output.printing import print_done, print_json, say, table, time_json
from dispatcher.formats.parsing.times import time_text


@click.group()
def certificate() -> None:
    """Make the dispatcher's TLS certificate, or trust it."""


@certificate.command()
@click.argument("hosts", nargs=-1, required=True, metavar="HOST...")
@click.option(
    "--folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Keep the files here. Default: DISPATCHER_HOME/tls.",
)
@output_option
def create(hosts: tuple[str, ...], folder: Path | None, as_json: bool) -> None:
    """Make a certificate for the names and IP addresses by which the dispatcher is reached.

    Run it again to change the names. Those who trust the dispatcher then need do nothing.
    """
    from dispatcher.api import certificates

    if folder is None:
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
    made = certificates.create((folder or home() / "tls").absolute(), hosts)
    if as_json:
        files = {"certificate": str(made.certificate), "key": str(made.key), "authority": str(made.authority)}
        print_json(
            {
                **files,
                "fingerprint": made.fingerprint,
                "hosts": made.hosts,
                "expires": time_json(made.expires),
            }
        )
        return
    host, port = f"[{hosts[0]}]" if ":" in hosts[0] else hosts[0], split_address(DEFAULT_ADDRESS)[1]
    fields = [
        ("For:", ", ".join(made.hosts)),
        ("Expires:", time_text(made.expires)),
        ("Fingerprint:", made.fingerprint),
    ]
    say(
        "Made a certificate."
        if made.new_authority
        else "Made a certificate. Restart the dispatcher to use it.",
        *table((), fields, "  "),
        "The dispatcher takes it as:",
        f"  {shlex.join(('--tls-cert', str(made.certificate), '--tls-key', str(made.key)))}",
        "Once that runs, each machine and laptop trusts it with:",
        f"  dispatcher certificate trust {shlex.quote(f'{host}:{port}')} {made.fingerprint}",
    )


@certificate.command()
@click.argument("address")
@click.argument("fingerprint")
@output_option
def trust(address: str, fingerprint: str, as_json: bool) -> None:
    """Trust the dispatcher at ADDRESS, if it has the FINGERPRINT that its admin gave you.

    Commands, agents and Python clients with this DISPATCHER_HOME then need no DISPATCHER_CA for that address.
    """
    from dispatcher.api import certificates
    from dispatcher.api.private_files import PUBLIC, replace_file

    split_address(address, "ADDRESS")
    authority, file = certificates.fetch_authority(address, fingerprint), trusted_file(address)
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    file.parent.mkdir(exist_ok=True)
    replace_file(file, authority, PUBLIC)
    print_done(f"Trusted the dispatcher at {address}.", {"address": address, "file": str(file)}, as_json)
