"""Commands that read job files."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from dispatcher.cli.arguments.completion import complete_files
from dispatcher.cli.arguments.options import PRIORITY, output_option, queue_option, timeout_option
from dispatcher.cli.connection import connect
from dispatcher.cli.foreground.waiting import wait_for
from dispatcher.cli.output.dry_run import submission_preview, victims_names
from dispatcher.cli.output.job_text import after_text, print_outcome
from dispatcher.cli.output.json_output import job_preview_json, size_json
from dispatcher.cli.output.printing import note, print_json, say, table, warn
from dispatcher.cli.selection import Selection
from dispatcher.model.explanations import SubmissionPreview
from dispatcher.model.specs import Gang, JobSpec
from dispatcher.model.wording import amounts_text, counted

if TYPE_CHECKING:
    from dispatcher.client import Client

_COPIES_DESCRIBED = 10
_files_argument = click.argument(
    "files", nargs=-1, required=True, metavar="FILE...", shell_complete=complete_files
)


@click.command()
@_files_argument
@queue_option(help="The queue for every job, whatever its file says.")
@click.option("--priority", type=PRIORITY, metavar="N", help="Likewise the priority. Higher goes first.")
@click.option("--key", help="Makes it safe to repeat: the same key returns the first submission's jobs.")
@click.option("--wait", is_flag=True, help="Wait for the jobs, and exit as `dispatcher wait` does.")
@timeout_option
@click.option("--dry-run", is_flag=True, help="Only tell where each job would start, or why it would wait.")
@output_option
def submit(
    files: tuple[str, ...],
    queue: str | None,
    priority: int | None,
    key: str | None,
    wait: bool,
    timeout: float | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Submit all the jobs in some files, or none.

    A file is YAML or JSON, and `-` is standard input.
    """
    if timeout is not None and not wait:
        raise click.UsageError("--timeout limits the waiting; add --wait, or give the job a timeLimit.")
    if dry_run and wait:
        raise click.UsageError("--dry-run submits nothing, so there is nothing to --wait for; leave one out.")
    client = connect()
    if dry_run:
        _print_preview(client, client.preview_submit(files, queue=queue, priority=priority, key=key), as_json)
        return
    jobs = client.submit(files, queue=queue, priority=priority, key=key)
    for warning in jobs.warnings:
        warn(warning)
    if wait:
        what = f"{jobs[0].name} ({jobs[0].id})" if len(jobs) == 1 else counted(len(jobs), "job")
        note(f"Submitted {what}. Waiting; Ctrl-C stops only the waiting.")
        wait_for(client, Selection(tuple(job.id for job in jobs)), timeout, as_json)
    else:
        print_outcome(jobs, as_json)


@click.command()
@_files_argument
@output_option
def inspect(files: tuple[str, ...], as_json: bool) -> None:
    """Check job files offline, and show what each job asks for."""
    from dispatcher.formats.jobs import read_jobs
    from dispatcher.formats.parsing.documents import read_bytes

    specs: list[JobSpec] = []
    for path in files:
        file = read_jobs(read_bytes(path), path)
        specs += file.specs
        for warning in (*file.warnings, *file.unknowns):
            warn(warning)
    if as_json:
        sizes = ((spec, size_json(spec)) for spec in specs)
        print_json([{"name": name, **size} for spec, size in sizes for name in spec.job_names()])
    else:
        say(*[line for spec in specs for line in ("", *_describe(spec))][1:])


def _print_preview(client: Client, preview: SubmissionPreview, as_json: bool) -> None:
    for warning in preview.warnings:
        warn(warning)
    if as_json:
        print_json(list(map(job_preview_json, preview.jobs)))
    else:
        say(*submission_preview(preview.jobs, victims_names(client, preview.jobs)))
        note("This was a dry run: nothing was submitted.")


def _describe(spec: JobSpec) -> list[str]:
    gang, names = spec.gang(), spec.job_names()
    title = names[0] if len(names) == 1 else f"{names[0]} to {names[-1]} ({len(names):,} jobs), each"
    sets = [(pods.name, pods.count, pods.min, amounts_text(pods.shape.requests)) for pods in gang.sets]
    sums = [
        (label, counted(sum(counts), "pod"), amounts_text(gang.requests(counts)))
        for label, counts in (("Minimum:", gang.minimum), ("Total:", gang.whole))
    ]
    rows = [*table(("SET", "COUNT", "MIN", "EACH POD"), sets, "  "), *table((), sums, "  ")]
    return [f"{title}:", *rows, *_domains(gang), *_pipeline(spec)]


def _pipeline(spec: JobSpec) -> Iterator[str]:
    if spec.after:
        yield f"  Runs once {after_text(spec)}"
    if spec.max_running:
        yield f"  At most {spec.max_running:,} run at a time"
    if not spec.matrix:
        return
    for copy in range(min(spec.job_count, _COPIES_DESCRIBED)):
        values = spec.matrix.values_of(copy)
        yield f"  Copy {copy}: {', '.join(f'{name}={value}' for name, value in values.items())}"
    if spec.job_count > _COPIES_DESCRIBED:
        yield f"  and {spec.job_count - _COPIES_DESCRIBED:,} more"


def _domains(gang: Gang) -> Iterator[str]:
    rules = [("all pods", gang.same_domain and f" in one {gang.same_domain}", gang.prefer_domain)]
    rules += [(f"the set {pods.name}", pods.domains_text, pods.prefer_domain) for pods in gang.sets]
    for who, required, preferred in rules:
        if required:
            yield f"  Requires {who}{required}"
        if preferred:
            yield f"  Prefers {who} in one {preferred}"
