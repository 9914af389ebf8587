"""The command that fetches a job's outputs."""

from __future__ import annotations

from pathlib import Path

import click

from dispatcher.cli.arguments.options import job_argument, output_option
from dispatcher.cli.connection import connect
from dispatcher.cli.output.printing import print_json, print_table, warn
from dispatcher.model.wording import size_text


@click.command()
@job_argument
@click.argument("directory", required=False, metavar="[DIR]", type=click.Path(path_type=Path))
@output_option
def download(job: str, directory: Path | None, as_json: bool) -> None:
    """Fetch the outputs that a job's pods have saved.

    They go into DIR, or a folder named after the job, with a folder for each pod if there are several.
    Files of the same names are replaced. Only the job's submitter and admins may do this.
    """
    saved = connect().download(job, directory)
    for warning in saved.warnings:
        warn(warning)
    if as_json:
        print_json(
            [
                {"pod": s.pod, "attempt": s.attempt, "path": str(s.path), "files": s.files, "bytes": s.size}
                for s in saved
            ]
        )
        return
    rows = ((each.pod, each.attempt, each.files, size_text(each.size), str(each.path)) for each in saved)
    print_table(("POD", "ATTEMPT", "FILES", "SIZE", "FOLDER"), rows)
    if not any(each.files for each in saved):
        warn("no pod wrote a file at the paths that the job names as its outputs")
