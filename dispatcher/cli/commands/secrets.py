"""Commands that keep the caller's secrets."""

from __future__ import annotations

import sys
from typing import BinaryIO

import click

from dispatcher.cli.arguments.options import output_option
from dispatcher.cli.connection import connect
from dispatcher.cli.output.printing import note, print_done, print_json, print_table, time_json
from dispatcher.formats.parsing.times import time_text
from dispatcher.model.errors import Invalid
from dispatcher.model.secrets import MAX_SECRET_BYTES, check_secret_name

_MOST_READ = 2 * MAX_SECRET_BYTES + 8  # A value at the limit may be saved with a BOM and with CRLF.


@click.group()
def secret() -> None:
    """Set, list and delete your secrets."""


@secret.command("set", context_settings={"allow_extra_args": True})
@click.argument("name")
@click.option("--from-file", type=click.File("rb"), metavar="F", help="Read the value from this file.")
@output_option
def set_secret(name: str, from_file: BinaryIO | None, as_json: bool) -> None:
    """Store a secret, or replace its value.

    The value is read from a prompt or from stdin. A job of yours that has `secrets: [NAME]`, or is run with
    `--secret NAME`, gets it as the variable NAME.
    """
    if click.get_current_context().args:  # Click's own error would print the value.
        raise click.UsageError(
            "Give only the name, since other people can see a command's arguments. "
            "The value is read from a prompt, stdin or --from-file."
        )
    check_secret_name("NAME", name)
    if from_file is None and sys.stdin.isatty():
        value = click.prompt(f"The value of {name}", hide_input=True, err=True)
    else:
        value = _text_of((from_file or sys.stdin.buffer).read(_MOST_READ))
    connect().set_secret(name, value)
    print_done(f"Set the secret {name}.", {"name": name}, as_json)


@secret.command("list")
@output_option
def list_secrets(as_json: bool) -> None:
    """List your secrets, without their values."""
    secrets = connect().secrets()
    if as_json:
        print_json([{"name": each.name, "setAt": time_json(each.set_at)} for each in secrets])
        return
    print_table(("NAME", "SET"), ((each.name, time_text(each.set_at)) for each in secrets))
    if not secrets:
        note("You have no secrets. `dispatcher secret set NAME` stores one.")


@secret.command()
@click.argument("name")
@output_option
def delete(name: str, as_json: bool) -> None:
    """Delete a secret. A job that names it fails when it is next to start."""
    connect().delete_secret(name)
    print_done(f"Deleted the secret {name}.", {"name": name}, as_json)


def _text_of(data: bytes) -> str:
    """Drops what an editor or `echo` adds. Text of several lines keeps its last newline, which keys need."""
    if len(data) == _MOST_READ:
        raise Invalid("value", f"is longer than the limit of {MAX_SECRET_BYTES:,} bytes")
    try:
        text = data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise Invalid(
            "value", "is not UTF-8 text; save it as that, or encode it first, as with base64"
        ) from None
    line = text.removesuffix("\n")
    return text if "\n" in line else line
