"""Stores the candidates of each admission: every cluster's room at that moment, and its verdict.

Most clusters do not change from one admission to the next, so admissions share rows. A row of the table
`rooms` is a snapshot of one cluster's room, and `uses` counts the admissions that refer to it. The view
`candidates` joins them again for those who query with plain SQL.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, Text, bindparam, cast, func, select

from dispatcher.model.decisions import Candidate, Verdict
from dispatcher.store import bulk
from dispatcher.store.schema.rows import amounts_text
from dispatcher.store.schema.tables import decisions, rooms

Verdicts = Mapping[str, Sequence[int]]  # For each verdict, the ids of the rows of `rooms` that got it.

_LOOK_BACK = 10_000  # How many decisions to search for the previous admission, whose rows may be shared.

# These run in every commit, and building a statement takes longer than running it.
_LAST_ID = select(func.max(rooms.c.id))
_LAST_VERDICTS = (
    select(decisions.c.verdicts)
    .where(decisions.c.id > select(func.max(decisions.c.id) - _LOOK_BACK).correlate(None).scalar_subquery())
    .where(decisions.c.verdicts.is_not(None))
    .order_by(decisions.c.id.desc())
    .limit(1)
)
_SNAPSHOTS = select(
    rooms.c.id, rooms.c.uses, rooms.c.cluster, cast(rooms.c.available, Text), cast(rooms.c.preemptable, Text)
).where(rooms.c.id.in_(bindparam("ids")))


class _Snapshot(NamedTuple):
    cluster: str
    available: str
    preemptable: str


def store_candidates(connection: Connection, admissions: Sequence[Sequence[Candidate]]) -> list[Verdicts]:
    if not admissions:
        return []
    stored, uses = _read(connection, _ids_in([connection.scalar(_LAST_VERDICTS) or {}]))
    ids = {snapshot: row_id for row_id, snapshot in stored.items()}
    new_ids = itertools.count((connection.scalar(_LAST_ID) or 0) + 1)
    # These are keyed by identity, since the engine reuses its objects while a cluster does not change.
    row_of_candidate: dict[int, int] = {}
    row_of_amounts: dict[tuple[str, int, int], int] = {}

    def find_row(each: Candidate) -> int:
        key = each.cluster, id(each.available), id(each.preemptable)
        if key not in row_of_amounts:
            snapshot = _Snapshot(
                cluster=each.cluster,
                available=amounts_text(each.available),
                preemptable=amounts_text(each.preemptable),
            )
            if snapshot not in ids:
                ids[snapshot] = next(new_ids)
                stored[ids[snapshot]] = snapshot
            row_of_amounts[key] = ids[snapshot]
        row_of_candidate[id(each)] = row_of_amounts[key]
        return row_of_amounts[key]

    added: list[Verdicts] = []
    for candidates in admissions:
        verdicts: dict[str, list[int]] = defaultdict(list)
        for each in candidates:
            verdicts[each.verdict].append(row_of_candidate.get(id(each)) or find_row(each))
        added.append(verdicts)
    uses.update(_ids_in(added))
    _write(connection, stored, uses)
    return added


def release_candidates(connection: Connection, deleted: Iterable[Verdicts]) -> None:
    """Drops deleted admissions' references to `rooms`, and deletes the rows that are left unused."""
    released = Counter(_ids_in(deleted))
    stored, uses = _read(connection, released)
    uses -= released
    _write(connection, stored, uses)
    bulk.delete(connection, rooms.c.id, [row_id for row_id in stored if row_id not in uses])


def candidates_of(connection: Connection, admissions: Sequence[Verdicts]) -> list[tuple[Candidate, ...]]:
    """Each admission's candidates, sorted by cluster. Equal candidates are one object."""
    found = {
        row.id: row
        for part in bulk.chunks(list(set(_ids_in(admissions))))
        for row in connection.execute(select(rooms).where(rooms.c.id.in_(part)))
    }
    judged = [
        [(snapshot, verdict) for verdict, ids in each.items() for snapshot in ids] for each in admissions
    ]
    shared = {
        (snapshot, verdict): Candidate(
            cluster=row.cluster,
            verdict=Verdict(verdict),
            available=row.available,
            preemptable=row.preemptable,
        )
        for snapshot, verdict in set(itertools.chain.from_iterable(judged))
        for row in [found[snapshot]]
    }
    return [tuple(sorted(map(shared.__getitem__, each), key=lambda c: c.cluster)) for each in judged]


def _ids_in(admissions: Iterable[Verdicts]) -> Iterable[int]:
    return itertools.chain.from_iterable(ids for verdicts in admissions for ids in verdicts.values())


def _read(connection: Connection, ids: Iterable[int]) -> tuple[dict[int, _Snapshot], Counter[int]]:
    stored: dict[int, _Snapshot] = {}
    uses: Counter[int] = Counter()
    for part in bulk.chunks(list(ids)):
        for row_id, count, cluster, available, preemptable in connection.execute(
            _SNAPSHOTS, {"ids": part}
        ).all():
            stored[row_id], uses[row_id] = (
                _Snapshot(cluster=cluster, available=available, preemptable=preemptable),
                count,
            )
    return stored, uses


def _write(connection: Connection, stored: Mapping[int, _Snapshot], uses: Mapping[int, int]) -> None:
    rows = [{"id": row_id, "uses": count, **stored[row_id]._asdict()} for row_id, count in uses.items()]
    bulk.upsert(connection, rooms, rows, keep=_Snapshot._fields)
