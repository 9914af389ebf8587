"""The leader's state in memory, which may hold changes that are not yet committed."""

from __future__ import annotations

from dataclasses import dataclass, field

from dispatcher.model.decisions import Decision
from dispatcher.scheduling import Engine
from dispatcher.store.batches import Batch
from dispatcher.store.queries.restore_checks import Mismatch


@dataclass(slots=True)
class LeaderState:
    engine: Engine
    last_seq: int  # the sequence number of the newest job
    live_jobs_bound: int  # at least the number of live jobs; it is recounted only near the limit
    records_ids: dict[str, str]  # by cluster; the engine has those of single machines
    mismatches: dict[str, Mismatch]  # by `AgentId.key`; scheduling is paused while there are any
    unconfirmed: set[str]  # ids of attempts from before a recovery that no agent has confirmed yet
    frozen_jobs: int  # how many jobs were live when the engine was last hidden from the garbage collector
    batch: Batch = field(default_factory=Batch)  # what the next commit writes besides the engine's changes

    def bind(self, cluster: str, records_id: str) -> None:
        """Ties a cluster's name to one agent's records, so that an agent with other records is refused."""
        if self.records_ids.get(cluster) != records_id:
            self.records_ids[cluster] = self.batch.records_ids[cluster] = records_id

    def unbind(self, cluster: str) -> None:
        self.records_ids.pop(cluster, None)
        self.batch.records_ids[cluster] = None

    def audit(self, decision: Decision) -> None:
        """Adds a decision to the audit that was not made by the engine."""
        self.batch.changes.decisions.append(decision)

    def take_batch(self) -> Batch:
        """Returns everything that the next commit must write, and starts an empty batch."""
        batch, self.batch = self.batch, Batch()
        changes = self.engine.take_changes()
        changes.decisions += batch.changes.decisions
        batch.changes = changes
        return batch
