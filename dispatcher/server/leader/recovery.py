"""Recovery from a restored backup, in which any live job may have started or finished since the backup."""

from __future__ import annotations

from dataclasses import replace

from sqlalchemy import Connection

from dispatcher.model.decisions import Decision, DecisionKind
from dispatcher.model.fleet import Recovery
from dispatcher.model.jobs import Attempt
from dispatcher.model.reports import AttemptReport
from dispatcher.model.states import AttemptState, JobState, Outcome, Reason
from dispatcher.scheduling import Engine
from dispatcher.server.leader.state import LeaderState
from dispatcher.server.runtime.ids import new_attempt_id
from dispatcher.store.batches import Batch, write_batch
from dispatcher.store.queries.loading import load
from dispatcher.store.queries.restore_checks import mark_recovered

_RECOVERY_ACTOR = "(recover)"  # no token can have this name
_NO_RECORD = "its cluster has no record of it: since the backup it has either finished, or never started"


def recover(connection: Connection, actor: str, now: float) -> Recovery:
    """Accepts the database as it is. Waiting jobs are held, and live attempts are marked unconfirmed."""
    stored = load(connection).stored
    waiting = [j.id for j in stored.jobs if j.state is JobState.PENDING and j.reason is not Reason.HELD]
    engine = Engine(stored, now, new_attempt_id)
    for job_id in waiting:
        engine.hold(job_id, _RECOVERY_ACTOR, now)
    engine.doubt_unstarted(now)
    changes = engine.take_changes()
    message = f"accepted the database as it is, and held {len(waiting):,} waiting job(s) for review"
    changes.decisions.insert(
        0, Decision(now, DecisionKind.RECOVER, actor=actor, reason="Recovered", message=message)
    )
    write_batch(connection, Batch(changes))
    return Recovery(len(waiting), unconfirmed=mark_recovered(connection))


def report_unconfirmed(
    state: LeaderState, attempt: Attempt, report: AttemptReport, now: float, node: str
) -> None:
    """Applies a report about an attempt that was live in the backup.

    If the attempt still runs, its job carries on. If the job would be requeued, it is held for review
    instead, because it may have run already.
    """
    if attempt.state is AttemptState.STARTING and report.reason is Reason.LOST:
        report = replace(report, outcome=Outcome.REFUSED, reason=Reason.TEMPORARY, message=_NO_RECORD)
    state.engine.report(attempt.cluster, report, now, node)
    job, ended = state.engine.job(attempt.job), attempt.state is AttemptState.ENDED
    if ended and job and job.state is JobState.PENDING and job.attempts == attempt.number:
        state.engine.hold(job.id, _RECOVERY_ACTOR, now)
    if ended or (report.running and attempt.state is AttemptState.RUNNING):
        state.unconfirmed.remove(attempt.id)
        state.batch.confirmed.append(attempt.id)


def audit_unknown(state: LeaderState, cluster: str, report: AttemptReport, now: float) -> None:
    """Audits an attempt that began after the backup, as evidence for whoever reviews the held jobs."""
    job = state.engine.job(report.job)
    fate = f"has ended ({report.outcome or 'stopped'})" if report.gone else "is left to run"
    logs = "".join(f"; log: {pod.log}" for pod in report.pods[:1] if pod.log)
    state.audit(
        Decision(
            now,
            DecisionKind.RECOVER,
            job=report.job or None,
            attempt=report.attempt,
            queue=job.queue if job else None,
            cluster=cluster,
            reason="UnknownAttempt",
            message=f"an attempt that the database does not know {fate}{logs}",
        )
    )
