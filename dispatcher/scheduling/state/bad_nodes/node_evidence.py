"""Weighs whether a node's failures are its own fault, or that of the work which it was given.

The measure is how likely the node's latest results would be, if each sweep failed there only as often as it
does on other nodes. A failure of a sweep that has run well nowhere else is no evidence.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from dispatcher.model.node_records import FEWEST_FAILURES, NodeRecord, Result
from dispatcher.model.nodes import NodeId
from dispatcher.scheduling.cache.node_records import NodeRecords, owner_of

UNLIKELY = 1e-4  # Below this chance, the node is at fault.
LIKELY = 0.02  # Above this it is cleared. The gap keeps one more failure from changing the answer to and fro.
MOST_SUSPECTS = 64  # If a sweep has failed on more nodes than this, none of its failures is discounted.
_ASSUMED_FAILURES = 0.03  # With this, three failures weigh enough against a single good run elsewhere.
_FEWEST_SWEEPS, _FEWEST_PEOPLE = 6, 3  # One or two people may well fail many times over, as they hunt a bug.


def fails_everyone(record: NodeRecord) -> bool:
    """Whether it has failed more unrelated work in a row than bugs explain."""
    sweeps = {failure.sweep for failure in record.latest_failures}
    return len(sweeps) >= _FEWEST_SWEEPS and len(set(map(owner_of, sweeps))) >= _FEWEST_PEOPLE


def time_to_outlast(failures: Sequence[Result]) -> float:
    """Returns how long a job must have run, to count as running well where those have failed."""
    return 30 + 3 * max(failure.ended - failure.began for failure in failures)


class Elsewhere(NamedTuple):
    """How a sweep has fared on other nodes."""

    failed: int
    ran_well: int
    may_run_well: int  # This includes attempts that are too young to tell.


class Evidence:
    def __init__(self, records: NodeRecords, node: NodeId, now: float) -> None:
        self._records, self._node, self._now = records, node, now
        self._record = records[node]
        self._elsewhere: dict[str, Elsewhere] = {}

    def chance(self) -> float:
        """Returns the chance of the node's results, going by the runs elsewhere that are known to be good."""
        return self._chance({sweep: self.elsewhere(sweep).ran_well for sweep in self._sweeps()})

    def least_chance(self) -> float:
        """Returns what `chance` will be if all that has started elsewhere runs well.

        A sweep that has been tried nowhere else is assumed to run well once.
        """
        good_runs = {}
        for sweep in self._sweeps():
            is_untried = self._records.failed_on[sweep].keys() == {self._node}
            good_runs[sweep] = self.elsewhere(sweep).may_run_well or int(is_untried)
        return self._chance(good_runs)

    def is_plainly_likely(self) -> bool:
        """A quick test, which spares a sweep that fails on many nodes a look at each of its live attempts."""
        records = self._records
        most = {s: 1 + records.tallies[s].succeeded + len(records.live.get(s, ())) for s in self._sweeps()}
        return self._chance(most) >= UNLIKELY

    def elsewhere(self, sweep: str) -> Elsewhere:
        if sweep not in self._elsewhere:
            records, results = self._records, [each for each in self._record.results if each.sweep == sweep]
            succeeded = max(0, records.tallies[sweep].succeeded - sum(not each.failed for each in results))
            outlasts_since = self._now - time_to_outlast([each for each in results if each.failed])
            suspects = self.suspects(sweep)
            starts = [
                attempt.running_at
                for attempt in records.live.get(sweep, {}).values()
                if attempt.outcome is None and (attempt.cluster, attempt.pods[0].node) not in suspects
            ]
            self._elsewhere[sweep] = Elsewhere(
                failed=self._failed_elsewhere(sweep),
                ran_well=succeeded + sum(start is not None and start <= outlasts_since for start in starts),
                may_run_well=succeeded + len(starts),
            )
        return self._elsewhere[sweep]

    def suspects(self, sweep: str) -> Collection[NodeId]:
        """Returns this node and others that keep failing the sweep. Bad nodes must not excuse each other."""
        counts = self._records.failed_on[sweep]
        if len(counts) > MOST_SUSPECTS:
            return {self._node}
        return {
            node for node, count in counts.items() if node == self._node or self._keeps_failing(node, count)
        }

    def _keeps_failing(self, node: NodeId, failures: int) -> bool:
        record = self._records[node]
        return failures >= FEWEST_FAILURES and (failures == len(record.results) or bool(record.quarantine))

    def _failed_elsewhere(self, sweep: str) -> int:
        counts = self._records.failed_on[sweep]
        return self._records.tallies[sweep].failed - sum(counts[node] for node in self.suspects(sweep))

    def _sweeps(self) -> set[str]:
        return {failure.sweep for failure in self._record.failures}

    def _chance(self, good_runs: dict[str, int]) -> float:
        """Tries each stretch of results that ends with the latest, since the node may have turned bad."""
        rates = {
            sweep: 1 - good / (good + self._failed_elsewhere(sweep) + _ASSUMED_FAILURES)
            for sweep, good in good_runs.items()
            if good
        }
        least, product, failures, successes = 1.0, 1.0, 0, 0
        for result in reversed(self._record.results):
            if not result.failed:
                successes += 1
            elif result.sweep in rates:
                failures, product = failures + 1, product * rates[result.sweep]
                if failures >= FEWEST_FAILURES:
                    least = min(least, math.comb(failures + successes, failures) * product)
        return least
