"""The fleet's allocations as columns, so that preemption can test all of them at once."""

from __future__ import annotations

import math

from dispatcher.model.flavors import is_accelerator, lead_resource
from dispatcher.model.resources import PODS
from dispatcher.model.states import AttemptState
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.structures.column_store import (
    AmountColumns,
    ColumnStore,
    bool_column,
    float_column,
    int_column,
)

_MOST_UNWRITTEN = 3000  # Writing more rows than this in one step would keep a reader waiting.


class AllocationTable(ColumnStore[Allocation]):
    """One row for each allocation. Rows are written when it is next read, since most never are."""

    began = float_column()  # when it was admitted
    ends_by = float_column(math.inf)  # when its time limit will stop it
    evictable = bool_column()  # It is preemptible and not yet stopping, and its agents are connected.
    # The remaining columns are kept current only for evictable allocations.
    in_shares = bool_column()  # It counts towards its queue's share.
    claiming = bool_column()  # It still waits for its own victims to stop.
    waited = float_column()  # how long its job had waited when it was admitted
    tentative = bool_column()  # See `Allocation.tentative`.
    made_room = bool_column()  # See `Attempt.made_room`.
    lead = int_column()  # its lead resource, as a `code`
    mixes_accelerators = bool_column()  # It asks for more than one kind.
    flavor = int_column()  # `Attempt.flavor`, as a `code`
    cluster = int_column()  # `ClusterInfo.number`
    leaf = int_column()  # `Queue.number`
    priority = int_column()
    seq = int_column()  # `Job.seq`
    spare_pods = int_column()  # how many pods it has above its minimum

    def __init__(self) -> None:
        super().__init__()
        self.charged = AmountColumns(self)  # what its queue is charged
        self._codes: dict[str, int] = {}
        self._unwritten: dict[int, Allocation] = {}  # by row

    def code(self, name: str) -> int:
        """Returns the number that stands for a name in a column."""
        return self._codes.setdefault(name, len(self._codes))

    def update(self, allocation: Allocation) -> None:
        self._unwritten[allocation.row] = allocation
        if len(self._unwritten) > _MOST_UNWRITTEN:
            self.current()

    def remove(self, row: int) -> None:
        self._unwritten.pop(row, None)
        self.arrays[AllocationTable.evictable][row] = False
        super().remove(row)

    def current(self) -> AllocationTable:
        """Returns the table, brought up to date."""
        while self._unwritten:
            self._write(self._unwritten.popitem()[1])
        return self

    def _write(self, allocation: Allocation) -> None:
        attempt, account, row = allocation.attempt, allocation.account, allocation.row
        self.began[row] = attempt.admitted_at
        self.ends_by[row] = allocation.ends_by
        if not (account and account.charged and attempt.terms.preemptible and allocation.is_heard):
            self.evictable[row] = False
            return
        self.evictable[row] = True
        self.in_shares[row] = account.counts_in_shares
        self.claiming[row] = attempt.state is AttemptState.CLAIMING
        self.waited[row] = attempt.admitted_at - allocation.job.waiting_since
        self.tentative[row] = allocation.tentative
        self.made_room[row] = attempt.made_room
        self.lead[row] = self.code(lead_resource(allocation.whole))
        self.mixes_accelerators[row] = sum(map(is_accelerator, allocation.whole)) > 1
        self.flavor[row] = self.code(attempt.flavor)
        self.cluster[row] = allocation.cluster.number
        self.leaf[row] = account.queue.number
        self.priority[row] = account.priority
        self.seq[row] = allocation.job.seq
        self.spare_pods[row] = account.charged[PODS] - attempt.terms.gang.min_pods
        self.charged.put(row, account.charged)
