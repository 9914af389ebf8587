"""All that may be ahead of the database."""

from __future__ import annotations

from dataclasses import dataclass, field

from dispatcher.model.decisions import Decision
from dispatcher.scheduling import Engine
from dispatcher.store.batches import Batch
from dispatcher.store.queries.restore_checks import Mismatch


@dataclass(slots=True)
class LeaderState:
    engine: Engine
    last_seq: int
    live_jobs_bound: int  # jobs
    records_ids: dict[str, str]  # by cluster
    mismatches: dict[str, Mismatch]  # by cluster. While there is one, no cycle runs
    unconfirmed: set[str]  # attempts from before a recovery
    batch: Batch = field(default_factory=Batch)  # for the next commit

    def bind(self, cluster: str, records_id: str) -> None:
        if self.records_ids.get(cluster) != records_id:
            self.records_ids[cluster] = self.batch.records_ids[cluster] = records_id

    def unbind(self, cluster: str) -> None:
        self.records_ids.pop(cluster, None)
        self.batch.records_ids[cluster] = None

    def audit(self, decision: Decision) -> None:
        """For what the engine has no part in."""
        self.batch.changes.decisions.append(decision)

    def take_batch(self) -> Batch:
        batch, self.batch = self.batch, Batch()
        changes = self.engine.take_changes()
        changes.decisions += batch.changes.decisions
        batch.changes = changes
        return batch
