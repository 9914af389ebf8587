"""The descriptions of jobs that several commands print."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence

from dispatcher.api.views import JobSummary
from dispatcher.cli.output.json_output import job_json
from dispatcher.cli.output.printing import print_json, print_table
from dispatcher.formats.times import time_text
from dispatcher.model.decisions import Victim
from dispatcher.model.explanations import Estimate
from dispatcher.model.wording import counted, duration_text, joined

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
