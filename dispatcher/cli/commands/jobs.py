"""Commands that look at jobs."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

import click

from dispatcher.api.views import AttemptSummary, JobDetails, PodSummary
from dispatcher.cli.arguments.options import (
    TIME,
    job_argument,
    limit_option,
    output_option,
    queue_option,
    timeout_option,
)
from dispatcher.cli.connection import connect
from dispatcher.cli.foreground.waiting import wait_for
from dispatcher.cli.output.job_text import after_text, estimate_text, print_job_list, print_jobs
from dispatcher.cli.output.json_output import details_json, estimate_json
from dispatcher.cli.output.printing import note, print_json, say, table
from dispatcher.cli.selection import Selection, selection_options, selects_jobs
from dispatcher.formats.parsing.times import time_text
from dispatcher.model.errors import Refusal
from dispatcher.model.explanations import Estimate
from dispatcher.model.notifications import notify_text
from dispatcher.model.specs import GangSet, JobSpec
from dispatcher.model.states import AttemptState, JobState, PodState
from dispatcher.model.text import printable
from dispatcher.model.wording import amounts_text, duration_text, joined

if TYPE_CHECKING:
    from dispatcher.client import Client


@click.command()
@queue_option(help="Only jobs in this queue, or below it.")
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice([state.value for state in JobState], case_sensitive=False),
    help="Only jobs in this state. Repeat it to allow several.",
)
@selection_options
@click.option("-u", "--user", metavar="NAME", help="Only this person's jobs.")
@click.option("-a", "--all", "include_finished", is_flag=True, help="Include finished jobs.")
@click.option("--since", type=TIME, help="Jobs submitted since then, finished or not: 2026-03-01, 14:30, 2h.")
@click.option("--last", type=click.IntRange(min=1), metavar="N", help="The newest N, finished or not.")
@limit_option
@output_option
def jobs(
    queue: str | None,
    states: tuple[str, ...],
    chosen: Selection,
    user: str | None,
    include_finished: bool,
    since: float | None,
    last: int | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List jobs, in the order of submission."""
    found = connect().jobs(
        queue=queue,
        state=states,
        user=user,
        include_finished=include_finished,
        since=since,
        last=last,
        limit=limit,
        **chosen.keywords,
    )
    if as_json:
        print_jobs(found, as_json)
    else:
        print_job_list(found)
    chosen.note_people({job.user for job in found})
    if not (found or as_json or include_finished or states or since or last):
        match = " match" if queue or user or chosen != Selection() else ""
        note(f"No live jobs{match}. With --all, finished ones are listed too.")


@click.command()
@job_argument
@output_option
def show(job: str, as_json: bool) -> None:
    """Show a job, with its attempts and each pod's exit code and log.

    JOB is an id or a name. A name means the live job of that name, else the newest. Of several live
    ones, it means your own.
    """
    client = connect()
    details = client.get(job)
    estimate = _estimate(client, details) if details.state is JobState.PENDING else None
    if as_json:
        print_json({**details_json(details), "estimate": estimate and estimate_json(estimate)})
        return
    say(*_overview(details, estimate), "", *_pod_sets(details))
    for attempt in details.attempts:
        say("", *_attempt(attempt))


@click.command()
@selects_jobs
@timeout_option
@output_option
def wait(chosen: Selection, timeout: float | None, as_json: bool) -> None:
    """Wait until jobs have finished.

    Exits 0 if all succeeded, 1 if any failed or was cancelled, and 124 at the timeout.
    With -l, jobs that have finished already count too.
    """
    wait_for(connect(), chosen, timeout, as_json)


def _estimate(client: Client, job: JobDetails) -> Estimate | None:
    try:
        return client.why(job).estimate
    except Refusal as refusal:  # The job's other details are still worth showing.
        return Estimate(None, str(refusal))


def _overview(job: JobDetails, estimate: Estimate | None) -> list[str]:
    spec = job.spec
    fields = {
        "Name": job.name,
        "Id": job.id,
        "State": job.state,
        "Reason": joined(job.reason, job.message),
        "Estimated start": estimate and estimate_text(estimate),
        "Queue": job.queue,
        "Priority": str(job.priority),
        "User": job.user,
        "Cluster": job.cluster,
        "After": after_text(spec),
        "Values": _values(job),
        "Flavors": ", ".join(spec.flavors),
        "Needs Kubernetes": spec.why_kubernetes(),
        "Submitted": time_text(job.submitted_at),
        "Finished": time_text(job.finished_at),
        "Time limit": None if job.time_limit is None else duration_text(job.time_limit),
        "Adopted from": spec.origin and f"{spec.origin.title} in {spec.origin.cluster}",
        "Interactive": "yes, so it ends with its command or its client" if spec.interactive else None,
        "Retries": spec.retries,
        "Preemptible": None if spec.preemptible else "no",
        "Labels": ", ".join(f"{key}={value}" for key, value in job.labels.items()),
        "Secrets": ", ".join(spec.secrets),
        "Notifies": notify_text(spec.notify),
        "Directory": None if spec.has_files else spec.working_directory,
        "Upload": spec.upload,
        "Outputs": ", ".join(spec.outputs),
    }
    return table((), [(f"{name}:", value) for name, value in fields.items() if value])


def _values(job: JobDetails) -> str:
    """A copy's name ends in its number, also after a rerun."""
    values = job.spec.matrix.values_of(int(job.name.rpartition("-")[2])) if job.spec.matrix else {}
    return ", ".join(f"{name}={value}" for name, value in values.items())


def _pod_sets(job: JobDetails) -> list[str]:
    rows = [
        (pods.name, pods.count, pods.min, amounts_text(pods.shape.requests), shlex.join(written.command))
        for pods, written in zip(job.spec.gang().sets, job.spec.pod_sets, strict=True)
    ]
    domains = [f"{pods.name}:{text}" for pods in job.spec.gang().sets if (text := _domains(pods, job.spec))]
    return [*table(("SET", "COUNT", "MIN", "EACH POD", "COMMAND"), rows), *map(printable, domains)]


def _domains(pods: GangSet, spec: JobSpec) -> str:
    preferred = pods.prefer_domain or spec.prefer_domain
    return pods.domains_text + (f" in one {preferred} if room allows" if preferred else "")


def _attempt(attempt: AttemptSummary) -> list[str]:
    span = time_text(attempt.admitted_at)
    if attempt.ended_at is not None:
        span += f", for {duration_text(attempt.ended_at - attempt.admitted_at)}"
    flavor = f", flavor {attempt.flavor}" if attempt.flavor else ""
    title = f"Attempt {attempt.number} on {attempt.cluster}{flavor} ({span})"
    # A gang that shrinks and grows again reuses its pods' names.
    latest = {pod.name: pod for pod in attempt.pods}
    gpus = ["GPUS"] if any(pod.gpus for pod in attempt.pods) else []
    rows = [
        (
            pod.name if latest[pod.name] is pod else f"{pod.name} (earlier)",
            pod.node,
            *([",".join(pod.gpus)] if gpus else []),
            _pod_state(pod, attempt),
            pod.exit_code,
            pod.log,
            pod.message,
        )
        for pod in attempt.pods
    ]
    return [
        joined(title, attempt.outcome or attempt.state, attempt.reason, attempt.message),
        *table(("POD", "NODE", *gpus, "STATE", "EXIT", "LOG", "MESSAGE"), rows, "  "),
    ]


def _pod_state(pod: PodSummary, attempt: AttemptSummary) -> str:
    """Describes the pod's process. `pod.state` describes only its booking."""
    if pod.exit_code is not None:
        return "Exited"
    if pod.state is PodState.GONE:
        return "Stopped"
    if pod.state is PodState.BOOKED and attempt.state in (AttemptState.STARTING, AttemptState.RUNNING):
        # An operator may make a pod long after the others. Until then it has a message and no log.
        return AttemptState.STARTING if pod.message and not pod.log else attempt.state
    return "Stopping"
