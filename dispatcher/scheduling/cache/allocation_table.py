"""Who holds what, as arrays: the fleet's runs, and each cluster's pods."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dispatcher.model.resources import PODS
from dispatcher.model.states import AttemptState
from dispatcher.scheduling.placement.node_table import Floats, Ints, Mask
from dispatcher.scheduling.structures.column_store import Column, Columns

if TYPE_CHECKING:
    from dispatcher.scheduling.cache.cluster_info import Run


class Holdings(Columns["Run"]):
    """A row for each run. The account `charged` has what its queue is charged."""

    def __init__(self) -> None:
        super().__init__(
            evictable=False,  # it is preemptible and charged, on a cluster that is connected
            in_shares=False,
            claiming=False,
            site=0,
            leaf=0,
            priority=0,
            seq=0,
            spare_pods=0,  # above its minimum
            began=0.0,
            ends_by=math.inf,
        )

    def note(self, run: Run) -> None:
        attempt, account = run.attempt, run.account
        self.put(run.row, began=attempt.admitted_at, evictable=False)
        if account and account.charged and attempt.terms.preemptible and run.site.connected:
            self.put(
                run.row,
                evictable=True,
                in_shares=account.counts_in_shares,
                claiming=attempt.state is AttemptState.CLAIMING,
                site=run.site.number,
                leaf=account.queue.number,
                priority=account.priority,
                seq=run.job.seq,
                spare_pods=account.charged[PODS] - attempt.terms.gang.min_pods,
            )
            self.put_amounts(run.row, "charged", account.charged)


class Tenants(NamedTuple):
    """Pods. Those of one run are together, and among them those of one node."""

    runs: Ints  # rows of `Holdings`
    nodes: Ints
    amounts: Ints  # resources x pods
    staying: Mask  # false if it is releasing
    since: Floats  # when it was booked or, if it is releasing, when it must be gone


class Tenancy:
    """One cluster's pods. A booking is only noted, and goes into the arrays when they are next read."""

    _MOST_NOTED = 200  # so that no reader waits long

    def __init__(self, resources: int) -> None:
        nobody = np.zeros(0, np.int64)
        self._tenants = Tenants(nobody, nobody, np.zeros((resources, 0), np.int64), nobody > 0, np.zeros(0))
        self._noted: dict[int, Run] = {}  # by row, which may since have gone to another run

    def note(self, run: Run) -> None:
        self._noted[run.row] = run
        if len(self._noted) >= self._MOST_NOTED:
            self.tenants()

    def tenants(self) -> Tenants:
        if self._noted:
            old, noted, self._noted = self._tenants, self._noted, {}
            stays = ~np.isin(old.runs, list(noted))
            parts = [old if stays.all() else Tenants(*(array.compress(stays, axis=-1) for array in old))]
            if runs := [run for run in noted.values() if run.booking and run.booking.pods]:
                parts.append(_tenants_of(runs))
            self._tenants = Tenants(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))
        return self._tenants


def _tenants_of(runs: list[Run]) -> Tenants:
    bookings = [run.booking for run in runs if run.booking]
    since = [
        pod.booked_at if pod.stop_at is None or run.stuck else pod.stop_at + run.attempt.terms.grace
        for run, booking in zip(runs, bookings, strict=True)
        for pod in booking.pods
    ]
    rows = np.array([run.row for run in runs]).repeat([len(booking.pods) for booking in bookings])
    nodes = np.concatenate([booking.nodes for booking in bookings])
    amounts = np.concatenate([booking.amounts for booking in bookings], axis=1)
    staying = np.concatenate([booking.staying for booking in bookings])
    order = np.lexsort((nodes, rows))
    arrays: list[Column] = [rows, nodes, amounts, staying, np.array(since)]
    return Tenants(*(array.take(order, axis=-1) for array in arrays))
