"""The command that shows what a job's pods have written."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable

import click

from dispatcher.api.views import JobDetails
from dispatcher.cli.arguments.options import job_argument, output_option
from dispatcher.cli.connection import connect
from dispatcher.cli.output.json_output import Json
from dispatcher.cli.output.pod_output import PodOutput
from dispatcher.cli.output.printing import note, print_json
from dispatcher.model.logs import LogChunk
from dispatcher.model.states import AttemptState, JobState
from dispatcher.model.wording import joined


@click.command()
@job_argument
@click.option("-f", "--follow", is_flag=True, help="Wait for the job to start, and go on until it has ended.")
@click.option("--pod", metavar="P", help="Only this pod, such as worker-0, or its container: worker-0/proxy.")
@click.option("--attempt", type=click.IntRange(min=1), metavar="N", help="This attempt. Default: the latest.")
@click.option("--tail", type=click.IntRange(min=0), metavar="N", help="Start with each pod's last N lines.")
@output_option
def logs(
    job: str, follow: bool, pod: str | None, attempt: int | None, tail: int | None, as_json: bool
) -> None:
    """Show what a job's pods have written.

    It comes through the cluster's agent or, once that no longer has it, from what the dispatcher stored.
    With several pods, each line starts with its pod's name.
    """
    client = connect()
    found = client.get(job)
    chunks = client.logs(found, follow=follow, pod=pod, attempt=attempt, tail=tail)
    if follow and attempt is None and found.state is JobState.PENDING:
        note(joined(f"Waiting for {found.name} to start", found.reason, found.message))
    if attempt is None and not follow:
        _print_hints(found)
    if as_json:
        print_json(_gathered(chunks))
        return
    output = PodOutput(sys.stdout, prefixed=not pod and sum(found.spec.gang().whole) > 1, chosen=pod)
    try:
        for chunk in chunks:
            output.write(chunk)
    finally:
        output.finish()


def _print_hints(job: JobDetails) -> None:
    started = [attempt.number for attempt in job.attempts if attempt.state is not AttemptState.CLAIMING]
    if len(started) > 1:
        note(f"This is attempt {started[-1]}. For the one before, add --attempt {started[-2]}.")
    if job.state is JobState.PENDING:
        note(f"{job.name} is waiting. Add -f to wait with it, or run `dispatcher why {job.id}`.")


def _gathered(chunks: Iterable[LogChunk]) -> list[Json]:
    written: defaultdict[tuple[int, str], bytearray] = defaultdict(bytearray)
    for chunk in chunks:
        if chunk.note:
            note(joined(chunk.pod, chunk.note))
        if chunk.data:
            written[chunk.attempt, chunk.pod] += chunk.data
    return [
        {"attempt": attempt, "pod": pod, "text": data.decode(errors="replace")}
        for (attempt, pod), data in sorted(written.items())
    ]
