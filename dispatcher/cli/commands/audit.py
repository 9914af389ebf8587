"""`audit`: what was decided, and why."""

from __future__ import annotations

from collections.abc import Iterator

import click

from dispatcher.cli.arguments.completion import complete_clusters, complete_jobs
from dispatcher.cli.arguments.options import (
    check_period,
    limit_option,
    output_option,
    queue_option,
    since_option,
    until_option,
)
from dispatcher.cli.connection import connect
from dispatcher.cli.output.job_text import nodes_text, victim_text
from dispatcher.cli.output.json_output import decision_json
from dispatcher.cli.output.printing import print_json, say, table, warn
from dispatcher.formats.parsing.times import time_text
from dispatcher.model.decisions import Decision
from dispatcher.model.wording import amounts_text, joined, share_text

_INDENT = "    "


@click.command()
@click.option("--job", shell_complete=complete_jobs, help="Only decisions about this job, also as a victim.")
@queue_option(help="Only decisions about this queue.")
@click.option("--cluster", shell_complete=complete_clusters, help="Only decisions about this cluster.")
@since_option
@until_option
@limit_option
@output_option
def audit(
    job: str | None,
    queue: str | None,
    cluster: str | None,
    since: float | None,
    until: float | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """List decisions and their reasons, oldest first.

    With --job, each admission also shows the queue's share, every cluster's verdict and the victims.
    """
    check_period(since, until)
    client = connect()
    decisions = client.audit(job=job, queue=queue, cluster=cluster, since=since, until=until, limit=limit)
    # An unknown name is only a warning, since a deleted queue or cluster still has a history.
    if not decisions:
        if queue and queue not in {status.spec.name for status in client.queues()}:
            warn(f"no queue is named {queue!r}; `dispatcher queues` lists them")
        if cluster and cluster not in {status.cluster.spec.name for status in client.clusters()}:
            warn(f"no cluster is named {cluster!r}; `dispatcher clusters` lists them")
    if as_json:
        print_json(list(map(decision_json, decisions)))
        return
    header, *rows = table(
        ("TIME", "KIND", "ACTOR", "JOB", "NAME", "QUEUE", "CLUSTER", "WHY"),
        (_row(decision, with_verdicts=not job) for decision in decisions),
    )
    lines = [header]
    for decision, row in zip(decisions, rows, strict=True):
        lines.append(row)
        if job and decision.candidates:
            lines += _admission(decision)
    say(*lines)


def _row(decision: Decision, *, with_verdicts: bool) -> tuple[str | None, ...]:
    verdicts = ", ".join(f"{candidate.cluster} {candidate.verdict}" for candidate in decision.candidates)
    why = joined(decision.reason, decision.message)
    if claimant := decision.names.get(decision.claimant or ""):
        why = why.replace(f"job {decision.claimant}", f"job {claimant} ({decision.claimant})")
    return (
        time_text(decision.time),
        decision.kind,
        decision.actor,
        decision.job,
        decision.names.get(decision.job or ""),
        decision.queue,
        decision.cluster,
        f"{why} ({verdicts})".strip() if verdicts and with_verdicts else why,
    )


def _admission(decision: Decision) -> Iterator[str]:
    fields = [
        ("Requested:", amounts_text(decision.requests)),
        ("Queue deserved:", amounts_text(decision.deserved) or "nothing"),
        ("Queue allocated:", amounts_text(decision.allocated) or "nothing"),
        ("Queue was:", share_text(deserved=decision.deserved, allocated=decision.allocated)),
        ("Nodes:", nodes_text(decision.nodes)),
        *(("Victim:", victim_text(v, name=decision.names.get(v.job, ""))) for v in decision.victims),
    ]
    yield from table((), fields, _INDENT)
    yield from table(
        ("CANDIDATE", "VERDICT", "AVAILABLE", "PREEMPTABLE"),
        (
            (c.cluster, c.verdict, amounts_text(c.available), amounts_text(c.preemptable))
            for c in decision.candidates
        ),
        _INDENT,
    )
