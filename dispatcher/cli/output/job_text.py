"""The descriptions of jobs that several commands print."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping, Sequence

from dispatcher.api.views import JobSummary
from dispatcher.cli.output.json_output import job_json
from dispatcher.cli.output.printing import note, print_json, print_table
from dispatcher.formats.parsing.times import time_text
from dispatcher.model.decisions import Victim
from dispatcher.model.explanations import Estimate
from dispatcher.model.pipelines import conditions_text
from dispatcher.model.specs import SWEEP_LABEL, JobSpec
from dispatcher.model.wording import counted, duration_text, joined

MOST_ROWS = 20  # A command that acts on more jobs than this sums them up.
_NODES_SHOWN = 8


def print_jobs(jobs: Sequence[JobSummary], as_json: bool) -> None:
    if as_json:
        print_json(list(map(job_json, jobs)))
        return
    now = time.time()
    print_table(
        ("ID", "NAME", "QUEUE", "PRIORITY", "STATE", "REASON", "CLUSTER", "AGE"),
        (
            (
                j.id,
                j.name,
                j.queue,
                j.priority,
                j.state,
                _reason(j, now),
                j.cluster,
                duration_text(now - j.submitted_at),
            )
            for j in jobs
        ),
    )


def print_job_list(jobs: Sequence[JobSummary]) -> None:
    """Prints the table of `jobs`, which also says whose each job is, and how large."""
    now = time.time()
    print_table(
        ("ID", "NAME", "USER", "QUEUE", "GPUS", "PRIORITY", "STATE", "REASON", "CLUSTER", "AGE"),
        (
            (
                *(j.id, j.name, j.user, j.queue, j.gpus, j.priority, j.state),
                *(_reason(j, now), j.cluster, duration_text(now - j.submitted_at)),
            )
            for j in jobs
        ),
    )


def print_outcome(jobs: Sequence[JobSummary], as_json: bool) -> None:
    """Prints the jobs that a command has acted on: a row for each of a few, and counts of many."""
    if as_json or len(jobs) <= MOST_ROWS:
        print_jobs(jobs, as_json)
        return
    sweeps = [job.labels.get(SWEEP_LABEL) for job in jobs]
    named = len(set(sweeps)) <= MOST_ROWS
    counts = Counter(
        (sweep if named else None, job.user, job.queue, job.state, job.reason)
        for sweep, job in zip(sweeps, jobs, strict=True)
    )
    print_table(
        ("JOBS", "SWEEP", "USER", "QUEUE", "STATE", "REASON"),
        ((f"{count:,}", *alike) for alike, count in counts.items()),
    )
    note(f"{counted(len(jobs), 'job')} in all. `dispatcher jobs --all` lists each, as does `-o json` here.")


def _reason(job: JobSummary, now: float) -> str | None:
    if job.silent_since is None:
        return job.reason
    return joined(job.reason, f"not heard from for {duration_text(now - job.silent_since)}")


def estimate_text(estimate: Estimate) -> str:
    return joined(time_text(estimate.start), estimate.message)


def nodes_text(pods_by_node: Mapping[str, int]) -> str:
    nodes = [name if pods == 1 else f"{name} ({pods} pods)" for name, pods in pods_by_node.items()]
    more = f" and {len(nodes) - _NODES_SHOWN:,} more" if len(nodes) > _NODES_SHOWN else ""
    return ", ".join(nodes[:_NODES_SHOWN]) + more


def victim_text(victim: Victim, *, evicted: str = "was evicted", lost: str = "lost", name: str = "") -> str:
    if not victim.pods:  # The victim is in another queue, so the caller is not told its details.
        return f"{victim.job} (queue {victim.queue}), by the rule {victim.rule}"
    fields = f"queue {victim.queue}, priority {victim.priority}"
    job = f"{name} ({victim.job}, {fields})" if name else f"{victim.job} ({fields})"
    loss = evicted if victim.whole else f"{lost} {counted(victim.pods, 'pod')}"
    return f"{job} {loss}, by the rule {victim.rule}"


def after_text(spec: JobSpec) -> str:
    return conditions_text([(each.job, each.when) for each in spec.after], len(spec.after))
