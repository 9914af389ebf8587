"""Finds the jobs and sweeps that an `after` names, and says whether they have ended."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, Table, func, select

from dispatcher.model.checks import quoted
from dispatcher.model.pipelines import SWEEP_ID_PREFIX
from dispatcher.model.states import JobState
from dispatcher.store import bulk
from dispatcher.store.queries.links import sweeps_by_id
from dispatcher.store.schema.tables import jobs, sweeps

ORIGIN = func.coalesce(jobs.c.origin, jobs.c.id).label("first_id")
_HOW_TO_WRITE = "give each job separately, as JOB, JOB:failed or JOB:ended"


class Target(NamedTuple):
    """A job, as its latest rerun has left it, or a sweep."""

    id: str  # See `model/pipelines.py`.
    name: str
    queue: str
    outcome: JobState | None  # None while it is live.
    job: str = ""  # The id of its latest job, unless it is a sweep.


def read_targets(connection: Connection, ids: Iterable[str]) -> dict[str, Target]:
    """By id, those that have not been pruned."""
    wanted = set(ids)
    of_sweeps = {each for each in wanted if each.startswith(SWEEP_ID_PREFIX)}
    found = {
        sweep.id: Target(sweep.id, sweep.name, sweep.queue, sweep.outcome)
        for sweep in sweeps_by_id(connection, of_sweeps).values()
    }
    query = select(ORIGIN, *jobs.c["name", "queue", "state", "live", "id"]).where(~jobs.c.replaced)
    for column in (jobs.c.id, jobs.c.origin):
        for part in bulk.chunks(sorted(wanted - of_sweeps - found.keys())):
            for first, name, queue, state, live, job in connection.execute(query.where(column.in_(part))):
                found[first] = Target(first, name, queue, None if live else JobState(state), job)
    return found


def find_targets(
    connection: Connection, texts: Collection[str], owner: str, queues: Collection[str] | None
) -> dict[str, Target | str]:
    """Maps each id, or name among the owner's, to its target or else to the words for why it has none.

    A name means the live job or sweep of that name, and otherwise the newest.
    """
    ids = {text: text for text in sweeps_by_id(connection, texts)}
    for part in bulk.chunks(list(texts)):
        ids.update(connection.execute(select(jobs.c.id, ORIGIN).where(jobs.c.id.in_(part))).all())
    live: Counter[str] = Counter()
    for is_live in (True, False):
        names = [text for text in texts if text not in ids]
        found = [
            each for table in (jobs, sweeps) for each in _newest(connection, table, names, owner, is_live)
        ]
        for _, name, target, count in sorted(found):
            ids[name] = target
            live[name] += count * is_live
    targets = read_targets(connection, ids.values())

    def outcome(text: str) -> Target | str:
        target = targets.get(ids.get(text, ""))
        if target is None or not (queues is None or target.queue in queues):
            advice = _HOW_TO_WRITE if ":" in text or "," in text else "for someone else's, give its id"
            return f"no job or sweep in this submission or among your own is named {quoted(text)}; {advice}"
        if live[text] > 1:
            return (
                f"{live[text]:,} of your live jobs and sweeps are named {quoted(text)}; "
                f"give an id, such as that of the newest, {target.job or target.id}"
            )
        return target

    return {text: outcome(text) for text in texts}


def _newest(
    connection: Connection, table: Table, names: Sequence[str], owner: str, live: bool
) -> Iterator[tuple[int, str, str, int]]:
    """For each name that the owner's rows have: the newest's `seq`, the name, its target, and the count."""
    # These forms keep the planner off the other indexes, so that it uses that of names.
    own = [table.c.owner + "" == owner, table.c.live.is_not(not live)]
    own += [~jobs.c.replaced] if table is jobs else []
    for part in bulk.chunks(names):
        grouped = select(table.c.name, func.max(table.c.seq).label("seq"), func.count().label("rows"))
        newest = grouped.where(table.c.name.in_(part), *own).group_by(table.c.name).subquery()
        query = select(table.c.seq, table.c.name, ORIGIN if table is jobs else table.c.id, newest.c.rows)
        same = (table.c.name == newest.c.name) & (table.c.seq == newest.c.seq)
        yield from connection.execute(query.join_from(newest, table, same))
