"""Mends stored times that lie in the future because the clock has since been set back."""

from __future__ import annotations

from dataclasses import replace

from dispatcher.model.changes import Changes, Stored
from dispatcher.model.contact import Contact, Gap


def set_back(stored: Stored, now: float) -> Changes:
    """Changes `stored` in place, and returns what has to be committed.

    What seems to have happened after `now` happened now, and each wait keeps the length that it had left.
    Otherwise every deadline and backoff would be late by as much as the clock was wrong.
    """
    changes = Changes()
    if stored.alive_at is None or stored.alive_at <= now:
        return changes
    step = stored.alive_at - now

    def past(time: float | None) -> float | None:
        return None if time is None else min(time, now)

    def due(time: float | None) -> float | None:
        return None if time is None else time - step

    def mended(contact: Contact) -> Contact:
        gaps = tuple(Gap(gap.began, min(gap.ended, now)) for gap in contact.gaps if gap.began < now)
        return replace(contact, gaps=gaps)

    for job in stored.jobs:
        times = (
            min(job.waiting_since, now),
            past(job.overtaken_at),
            past(job.reserved_at),
            due(job.not_before),
        )
        if times != (job.waiting_since, job.overtaken_at, job.reserved_at, job.not_before):
            job.waiting_since, job.overtaken_at, job.reserved_at, job.not_before = times
            changes.jobs[job.id] = job
        if job.avoided_nodes:
            job.avoided_nodes = tuple(
                replace(each, barred_until=due(each.barred_until), avoided_until=due(each.avoided_until))
                for each in job.avoided_nodes
            )
            changes.jobs[job.id] = job
    for attempt in stored.attempts:
        attempt.admitted_at, attempt.running_at = min(attempt.admitted_at, now), past(attempt.running_at)
        attempt.unready_since, attempt.stop_at = past(attempt.unready_since), past(attempt.stop_at)
        attempt.grow_after = due(attempt.grow_after)
        attempt.pods = [
            pod._replace(booked_at=min(pod.booked_at, now), stop_at=past(pod.stop_at)) for pod in attempt.pods
        ]
        changes.attempts[attempt.id] = attempt
    for index, cluster in enumerate(stored.clusters):
        machines = {
            name: replace(each, contact=mended(each.contact)) for name, each in cluster.machines.items()
        }
        stored.clusters[index] = changes.clusters[cluster.spec.name] = replace(
            cluster,
            drain_at=due(cluster.drain_at),
            contact=mended(cluster.contact),
            machines=machines,
            pool_timeouts={name: min(time, now) for name, time in cluster.pool_timeouts.items()},
        )
    for node, record in stored.node_records.items():
        stored.node_records[node] = changes.node_records[node] = replace(
            record,
            cordons=tuple(replace(each, drain_at=due(each.drain_at)) for each in record.cordons),
            exclusions={
                sweep: replace(each, until=due(each.until)) for sweep, each in record.exclusions.items()
            },
            quarantine=record.quarantine and replace(record.quarantine, until=record.quarantine.until - step),
        )
    return changes
