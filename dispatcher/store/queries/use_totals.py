"""Stores what attempts have really used."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, select

from dispatcher.model.measurements import UseTotal
from dispatcher.store import bulk
from dispatcher.store.schema.tables import attempts, use_totals


def save_totals(connection: Connection, totals: Sequence[UseTotal]) -> None:
    """Replaces each total's earlier row. An attempt that has been pruned meanwhile gets none."""
    ids = {total.attempt for total in totals}
    known = set(connection.scalars(select(attempts.c.id).where(attempts.c.id.in_(ids))))
    rows = [
        {
            "attempt_id": total.attempt,
            "flavor": total.flavor,
            "began": total.began,
            "ended": total.ended,
            "used": json.dumps(total.used),
            "requested": json.dumps(total.requested),
            "peak_memory": total.peak_memory,
        }
        for total in totals
        if total.attempt in known
    ]
    bulk.upsert(connection, use_totals, rows)


def read_totals(
    connection: Connection, ids: Sequence[str], unsaved: Mapping[str, Sequence[UseTotal]]
) -> dict[str, list[UseTotal]]:
    """Returns the totals of those attempts, taking from `unsaved` what is newer than the rows."""
    found = [total for attempt in ids for total in unsaved.get(attempt, ())]
    for part in bulk.chunks(ids):
        found += (
            UseTotal(
                attempt=row.attempt_id,
                flavor=row.flavor,
                began=row.began,
                ended=row.ended,
                used=row.used,
                requested=row.requested,
                peak_memory=row.peak_memory,
            )
            for row in connection.execute(select(use_totals).where(use_totals.c.attempt_id.in_(part)))
        )
    newest = {(t.attempt, t.flavor, t.began): t for t in sorted(found, key=lambda total: total.ended)}
    by_attempt = defaultdict(list)
    for total in newest.values():
        by_attempt[total.attempt].append(total)
    return by_attempt
