"""`why`: the reason for a job's state."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import click

from dispatcher.cli.arguments.options import job_argument, output_option
from dispatcher.cli.connection import connect
from dispatcher.cli.output.job_text import estimate_text
from dispatcher.cli.output.json_output import explanation_json
from dispatcher.cli.output.printing import print_json, say, table
from dispatcher.formats.parsing.times import time_text
from dispatcher.model.explanations import Explanation, OtherJob
from dispatcher.model.states import JobState
from dispatcher.model.wording import counted, joined


@click.command()
@job_argument
@output_option
def why(job: str, as_json: bool) -> None:
    """Explain why a job waits, what would let it start, and when it will.

    For any job, it also tells who evicted it, and why it ran where it did.
    """
    explanation = connect().why(job)
    if as_json:
        print_json(explanation_json(explanation))
    else:
        say(*_describe(explanation))


def _describe(job: Explanation) -> Iterator[str]:
    yield joined(f"{job.name} ({job.id}) is {job.state}", job.reason)
    yield f"  {job.message}"
    fields = {
        "Evicted": job.eviction and joined(time_text(job.eviction.time), job.eviction.message),
        "Ahead of it": job.ahead and _ahead(job),
        "Room is reserved for": _listed(job.reserved_for, job.queue),
        "Estimated start": job.estimate and estimate_text(job.estimate),
    }
    known = [(f"{name}:", value) for name, value in fields.items() if value]
    known += [("Share:", share) for share in job.shares]
    known += [("Note:", note) for note in job.notes]
    if known:
        yield ""
        yield from table((), known)
    if job.candidates:
        yield ""
        when = "NOW" if job.state is JobState.PENDING else "WHEN IT WAS ADMITTED"
        yield from table(
            ("CLUSTER", "VERDICT", when), ((c.cluster, c.verdict, c.message) for c in job.candidates)
        )
    if job.remedies:
        yield ""
        yield "What would let it start:"
        yield from (f"  - {remedy.message}" for remedy in job.remedies)
    if job.state is JobState.FAILED and job.cluster:
        yield ""
        yield f"For what its pods wrote, run `dispatcher logs {job.id}`."


def _ahead(job: Explanation) -> str:
    more = ", …" if 0 < len(job.first_ahead) < job.ahead else ""
    return joined(counted(job.ahead, "job"), _listed(job.first_ahead, job.queue)) + more


def _listed(jobs: Iterable[OtherJob], own_queue: str) -> str:
    return ", ".join(
        (job.name or job.id) + ("" if job.queue == own_queue else f" in {job.queue}") for job in jobs
    )
