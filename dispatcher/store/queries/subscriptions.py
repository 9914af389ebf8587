"""Turns a commit's endings and evictions into messages in the outbox, within the same transaction.

A subscription is the `notify` of one job or one whole sweep. It lasts until that has ended.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy import Connection, select

from dispatcher.model.changes import Changes
from dispatcher.model.decisions import Decision, DecisionKind
from dispatcher.model.jobs import Job
from dispatcher.model.notifications import EVICTED, Event, Notify, NotifyWhen
from dispatcher.model.owners import short_name
from dispatcher.model.pipelines import Sweep
from dispatcher.model.states import JobState
from dispatcher.store import bulk
from dispatcher.store.queries.links import sweeps_by_id
from dispatcher.store.queries.loading import load_settings
from dispatcher.store.queries.outbox import add_messages
from dispatcher.store.schema.codecs import to_json
from dispatcher.store.schema.documents import document_for
from dispatcher.store.schema.tables import subscriptions

_SWEEP_EVICTIONS_APART = 3_600  # seconds; a sweep's copies are evicted one after another
_LONGEST_MESSAGE = 500
_NOTIFY = document_for(Notify)
_ANY = select(subscriptions.c.target).limit(1)


def subscribe(connection: Connection, changes: Changes, by_seq: Mapping[int, Sequence[Notify]]) -> None:
    """`by_seq` has the `notify` of each new spec under the `seq` of its first job."""
    rows = [
        {"target": _target(job), "notify": to_json(list(map(_NOTIFY.dump, by_seq[job.seq])))}
        for job in (changes.jobs.values() if by_seq else ())
        if job.seq in by_seq
    ]
    bulk.insert_missing(connection, subscriptions, rows)  # A copy may be rerun while its sweep is live.


def fill_outbox(connection: Connection, changes: Changes) -> None:
    decisions = [each for each in changes.decisions if each.kind in (DecisionKind.END, DecisionKind.EVICT)]
    if not decisions or connection.scalar(_ANY) is None:
        return
    by_target: dict[str, list[Decision]] = {}
    for decision in decisions:
        if job := changes.jobs.get(decision.job or ""):
            by_target.setdefault(_target(job), []).append(decision)
    found = [
        row
        for part in bulk.chunks(list(by_target))
        for row in connection.execute(select(subscriptions).where(subscriptions.c.target.in_(part)))
    ]
    if not found:
        return
    sweeps = sweeps_by_id(connection, (row.target for row in found))
    channels = {channel.name for channel in load_settings(connection).channels}
    messages, ended = [], []
    for row in found:
        decided, sweep = by_target[row.target], sweeps.get(row.target)
        events = (
            _of_sweep(sweep, decided, row.evicted_at) if sweep else _of_job(changes.jobs[row.target], decided)
        )
        for event in events:
            wanted = {each.channel for each in map(_NOTIFY.load, row.notify) if _matches(each.when, event)}
            messages += [(channel, event) for channel in sorted(wanted & channels)]
            if event.state != EVICTED:
                ended.append(row.target)
            elif sweep:
                connection.execute(
                    subscriptions.update().filter_by(target=sweep.id).values(evicted_at=event.time)
                )
    bulk.delete(connection, subscriptions.c.target, ended)
    add_messages(connection, messages)


def _target(job: Job) -> str:
    return job.links.sweep or job.id


def _matches(when: NotifyWhen, event: Event) -> bool:
    return event.state != EVICTED if when is NotifyWhen.ENDED else when == event.state.lower()


def _of_job(job: Job, decisions: Sequence[Decision]) -> Iterator[Event]:
    for decision in decisions:
        state = EVICTED if decision.kind is DecisionKind.EVICT else job.state.value
        yield Event(
            time=decision.time,
            state=state,
            id=job.id,
            name=job.name,
            user=job.user,
            queue=job.queue,
            reason="" if decision.reason == state else decision.reason,
            # The words for an eviction may name a job of a queue that the channel's readers cannot see.
            message="" if state == EVICTED else decision.message[:_LONGEST_MESSAGE],
        )


def _of_sweep(sweep: Sweep, decisions: Sequence[Decision], evicted_at: float | None) -> Iterator[Event]:
    def event(time: float, state: str, copies: dict[str, int], reason: str = "") -> Event:
        user = short_name(sweep.owner)
        return Event(time, state, sweep.id, sweep.name, user, sweep.queue, reason=reason, copies=copies)

    evictions = [each for each in decisions if each.kind is DecisionKind.EVICT]
    if evictions and (evicted_at is None or evictions[0].time >= evicted_at + _SWEEP_EVICTIONS_APART):
        yield event(evictions[0].time, EVICTED, {EVICTED: len(evictions)}, evictions[0].reason)
    if sweep.outcome:
        counts = {
            JobState.SUCCEEDED.value: sweep.succeeded,
            JobState.FAILED.value: sweep.failed,
            JobState.CANCELLED.value: sweep.cancelled,
        }
        yield event(decisions[-1].time, sweep.outcome.value, counts)
