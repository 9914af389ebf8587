"""The command that turns Kueue's and Volcano's objects into a fleet file."""

from __future__ import annotations

import sys

import click

from dispatcher.cli.arguments.completion import complete_files
from dispatcher.cli.arguments.options import output_option
from dispatcher.cli.output.printing import print_json, say, warn


@click.command("import")
@click.argument("files", nargs=-1, required=True, metavar="FILE...", shell_complete=complete_files)
@click.option(
    "--sum", "add_up", is_flag=True, help="Add up the quotas of a queue that several clusters have."
)
@output_option
def import_(files: tuple[str, ...], add_up: bool, as_json: bool) -> None:
    """Print Kueue's and Volcano's queues as a fleet file, offline.

    A file holds what `kubectl get -o yaml` prints, and `-` is standard input. Each setting that does not
    carry over gets a warning, which says what the effect is.
    """
    from dispatcher.formats.fleet_writing import fleet_document, fleet_lines
    from dispatcher.formats.importing.convert import imported_fleet
    from dispatcher.formats.parsing.documents import read_bytes, read_documents
    from dispatcher.formats.scenario_writing import WARNING

    documents = [document for path in files for document in read_documents(read_bytes(path), path)]
    fleet, warnings = imported_fleet(documents, add_up=add_up)
    if as_json:
        print_json(fleet_document(fleet))
    else:
        # A file keeps the warnings for whoever reviews it. A terminal would show them twice.
        comments = [] if sys.stdout.isatty() else [WARNING + warning for warning in warnings]
        say(*comments, *fleet_lines(fleet) or ["{}"])
    for warning in warnings:
        warn(warning)
