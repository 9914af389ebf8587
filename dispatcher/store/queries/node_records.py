"""Writes and reads the nodes' records, and the tallies of the sweeps that have failed on them."""

from __future__ import annotations

from sqlalchemy import Connection, select

from dispatcher.model.changes import Changes, Stored
from dispatcher.model.node_records import SweepTally
from dispatcher.store import bulk
from dispatcher.store.schema.codecs import to_json
from dispatcher.store.schema.documents import NODE_RECORD
from dispatcher.store.schema.tables import node_records, sweep_tallies


def write_node_records(connection: Connection, changes: Changes) -> None:
    records, deleted = [], dict[str, list[str]]()
    for (cluster, name), record in changes.node_records.items():
        if record:
            records.append({"cluster": cluster, "name": name, "record": to_json(NODE_RECORD.dump(record))})
        else:
            deleted.setdefault(cluster, []).append(name)
    bulk.upsert(connection, node_records, records)
    for cluster, names in deleted.items():
        bulk.delete(connection, node_records.c.name, names, cluster=cluster)
    tallies = changes.sweep_tallies.items()
    kept = [
        {"sweep": key, "failed": each.failed, "succeeded": each.succeeded} for key, each in tallies if each
    ]
    bulk.upsert(connection, sweep_tallies, kept)
    bulk.delete(connection, sweep_tallies.c.sweep, [key for key, each in tallies if each is None])


def load_node_records(connection: Connection, stored: Stored) -> None:
    for row in connection.execute(select(node_records)):
        stored.node_records[row.cluster, row.name] = NODE_RECORD.load(row.record)
    for row in connection.execute(select(sweep_tallies)):
        stored.sweep_tallies[row.sweep] = SweepTally(failed=row.failed, succeeded=row.succeeded)
