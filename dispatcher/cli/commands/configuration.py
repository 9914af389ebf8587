"""Commands that print and apply fleet files."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from dispatcher.cli.arguments.completion import complete_files
from dispatcher.cli.arguments.options import output_option
from dispatcher.cli.connection import connect
from dispatcher.cli.output.dry_run import fleet_preview
from dispatcher.cli.output.fleet_changes import change_json, change_lines
from dispatcher.cli.output.json_output import share_change_json
from dispatcher.cli.output.printing import note, print_json, say, warn
from dispatcher.formats.fleet_writing import fleet_document, fleet_lines
from dispatcher.model.fleet_diff import DELETE
from dispatcher.model.notifications import MASK
from dispatcher.model.wording import counted

if TYPE_CHECKING:
    from dispatcher.client import Applied, FleetPreview


@click.command()
@output_option
def fleet(as_json: bool) -> None:
    """Print the whole configuration, as a file that `apply` takes back unchanged."""
    whole = connect().fleet()
    if as_json:
        print_json(fleet_document(whole))
    else:
        say(*fleet_lines(whole))
    for channel in whole.channels:
        if MASK in channel.url:
            warn(
                f"a credential in the URL of the channel {channel.name} is shown as {MASK}, so only this "
                "dispatcher can apply the file; store it with `dispatcher secret set NAME`, and write $(NAME)"
            )


@click.command()
@click.argument("file", shell_complete=complete_files)
@click.option("--diff", is_flag=True, help="Only show every field that would change.")
@click.option("--dry-run", is_flag=True, help="Likewise, and also what each queue would then deserve.")
@click.option("--prune", is_flag=True, help="Delete what the file leaves out, from the lists that it has.")
@output_option
def apply(file: str, diff: bool, dry_run: bool, prune: bool, as_json: bool) -> None:
    """Set the queues, clusters, flavors and channels of a fleet file.

    It replaces those entries, all or none, so a field that an entry leaves out returns to its default. Nodes
    come from agents, not from here.
    """
    client = connect()
    if dry_run:
        _print_preview(client.preview_apply(file, prune=prune), as_json)
    elif diff:
        _print_diff(client.diff(file, prune=prune), as_json)
    else:
        _print_applied(client.apply(file, prune=prune), prune, as_json)


def _print_applied(applied: Applied, prune: bool, as_json: bool) -> None:
    _print_warnings(applied)
    if as_json:
        print_json(_changes_json(applied) if prune else _names_json(applied))
        return
    *parts, last = (
        counted(len(applied.queues), "queue"),
        counted(len(applied.clusters), "cluster"),
        *([counted(len(applied.flavors), "flavor")] if applied.flavors else []),
        *([counted(len(applied.channels), "channel")] if applied.channels else []),
    )
    deleted = (f"Deleted the {each.kind} {each.name}." for each in applied.changes if each.action == DELETE)
    say(f"Applied {', '.join(parts)} and {last}.", *deleted)


def _print_diff(diff: Applied, as_json: bool) -> None:
    _print_warnings(diff)
    if as_json:
        print_json(_changes_json(diff))
    elif diff.changes:
        say(*change_lines(diff.changes))
        note("Nothing was applied.")
    else:
        note("Nothing would change.")


def _print_preview(preview: FleetPreview, as_json: bool) -> None:
    _print_warnings(preview)
    if as_json:
        print_json({**_changes_json(preview), "deserved": list(map(share_change_json, preview.shares))})
    else:
        say(*fleet_preview(preview), *(["", *change_lines(preview.changes)] if preview.changes else []))
        note("This was a dry run: nothing was applied. A queue deserves no more than its jobs ask for.")


def _print_warnings(applied: Applied) -> None:
    for warning in applied.warnings:
        warn(warning)


def _names_json(applied: Applied) -> dict[str, object]:
    names: dict[str, object] = {
        "queues": applied.queues,
        "clusters": applied.clusters,
        "flavors": applied.flavors,
    }
    return names | {"channels": applied.channels} if applied.channels else names


def _changes_json(applied: Applied) -> dict[str, object]:
    return {**_names_json(applied), "changes": list(map(change_json, applied.changes))}
