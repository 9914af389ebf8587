"""Keeps work off the nodes that fail what runs well elsewhere.

A bad node frees its room at once, so it would get most of a sweep before any copy had succeeded. Therefore
the sweep alone is excluded from a node as soon as that is suspect. Once the sweep has run well elsewhere,
the exclusion is confirmed and the node is quarantined, which keeps all jobs off it. Neither takes the
node's room away: a job that fits nowhere else still runs there.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dispatcher.model.decisions import DecisionKind
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.node_records import (
    FEWEST_FAILURES,
    Exclusion,
    NodeRecord,
    Quarantine,
    Result,
    SweepTally,
)
from dispatcher.model.nodes import NodeId
from dispatcher.model.states import Outcome, Reason
from dispatcher.model.wording import duration_text
from dispatcher.scheduling.cache.node_records import owner_of, sweep_of
from dispatcher.scheduling.pending.job_groups import JobGroup
from dispatcher.scheduling.state.bad_nodes.avoided_nodes import blamed_nodes
from dispatcher.scheduling.state.bad_nodes.node_evidence import (
    LIKELY,
    MOST_SUSPECTS,
    UNLIKELY,
    Evidence,
    fails_everyone,
    time_to_outlast,
)
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.state.views.node_status import are_few, fleet_size, pods_on, waiting_group

FIRST_QUARANTINE = 600.0  # seconds; each further one lasts three times as long
DAY = 86_400.0
_RESULTS_KEPT = 16
# A sweep that runs nowhere else waits for another node this many times, and each time at most this long.
_MOST_UNCONFIRMED, _LONGEST_UNCONFIRMED = 5, 1200.0
_LONGEST_STAGGER = 60.0  # the seconds within which copies that started together are expected to fail
_COUNTED_FAILURES = (Reason.POD_FAILED, Reason.START_TIMEOUT)


def note_ending(state: EngineState, job: Job, attempt: Attempt) -> None:
    """Counts an attempt that has ended for or against its nodes."""
    records = state.node_records
    records.ended(job, attempt)
    if attempt.outcome is Outcome.FAILED and attempt.reason in _COUNTED_FAILURES:
        _note_failure(state, job, attempt, sweep_of(job))
    elif attempt.outcome is Outcome.SUCCEEDED and records.records:
        _note_success(state, attempt, sweep_of(job))


def expire(state: EngineState, node: NodeId) -> None:
    """Ends the node's quarantine and exclusions, if their times have passed."""
    record = state.node_records[node]
    if record.quarantine and record.quarantine.until <= state.now:
        _lift_quarantine(state, node, "is tried again")
    record = state.node_records[node]
    over = [sweep for sweep, each in record.exclusions.items() if each.until and each.until <= state.now]
    ended = {sweep: replace(record.exclusions[sweep], until=None) for sweep in over}
    put(state, node, replace(record, exclusions={**record.exclusions, **ended}))
    if over and not _confirm_if_at_fault(state, node):
        # A node whose first failures only just failed to make it suspect may be suspect by now.
        for sweep in over:
            if not ended[sweep].count and state.node_records.failed_on[sweep][node] >= FEWEST_FAILURES:
                _exclude_if_suspect(state, node, sweep)


def put(state: EngineState, node: NodeId, record: NodeRecord) -> None:
    records = state.node_records
    was_quarantined = node in records.quarantined
    records.put(node, record)
    if was_quarantined != bool(record.quarantine):
        state.checker.quarantined, state.fleet_changed = frozenset(records.quarantined), True


def exclusions(state: EngineState) -> dict[JobGroup, frozenset[NodeId]]:
    """Returns the nodes that each group has to avoid, for the groups whose first job is excluded from any."""
    excluded = state.node_records.excluded_from.items()
    return {group: frozenset(nodes) for sweep, nodes in excluded if (group := waiting_group(state, sweep))}


def _note_failure(state: EngineState, job: Job, attempt: Attempt, sweep: str) -> None:
    records, names = state.node_records, blamed_nodes(attempt)
    node = (attempt.cluster, names[0]) if len(names) == 1 else None
    if node and node[1] not in state.clusters[attempt.cluster].table.position:
        node = None
    if node or sweep in records.tallies:
        tally = records.tallies.get(sweep) or SweepTally()
        records.put_tally(sweep, replace(tally, failed=tally.failed + 1))
        records.add_example(job)
    if node:
        assert attempt.stop_at is not None
        gpus = tuple(gpu for pod in attempt.pods if pod.node == node[1] for gpu in pod.gpus)
        _add_result(state, node, Result(sweep, True, attempt.admitted_at, attempt.stop_at, job.id, gpus))
        if not (_confirm_if_at_fault(state, node) or _quarantine_if_it_fails_everyone(state, node)):
            _exclude_if_suspect(state, node, sweep)
    if sweep in records.excluded_from and _is_worth_a_look(records.tallies[sweep].failed):
        for other in sorted(records.excluded_from[sweep]):
            _clear_if_not_at_fault(state, other, sweep)


def _note_success(state: EngineState, attempt: Attempt, sweep: str) -> None:
    records = state.node_records
    if tally := records.tallies.get(sweep):
        records.put_tally(sweep, replace(tally, succeeded=tally.succeeded + 1))
    for node in sorted({(attempt.cluster, pod.node) for pod in attempt.pods}):
        if records[node].results:
            _add_result(state, node, Result(sweep))
    if sweep in records.tallies and _is_worth_a_look(records.tallies[sweep].succeeded):
        for node in sorted(records.failed_on[sweep]):
            _confirm_if_at_fault(state, node)


def _is_worth_a_look(count: int) -> bool:
    """Whether a sweep's count has grown enough to judge its nodes again: by one, and later by a part."""
    return count % (1 << max(0, count.bit_length() - 4)) == 0


def _add_result(state: EngineState, node: NodeId, result: Result) -> None:
    record = state.node_records[node]
    results = (*record.results, result)[-_RESULTS_KEPT:]
    results = results[next((index for index, each in enumerate(results) if each.failed), len(results)) :]
    sweeps = {each.sweep for each in results if each.failed}
    record = replace(
        record,
        results=results,
        judged=max(0, record.judged - (len(record.results) + 1 - len(results))),
        exclusions={sweep: each for sweep, each in record.exclusions.items() if sweep in sweeps},
        quarantines=record.quarantines if results else 0,
    )
    put(state, node, record)


def _exclude_if_suspect(state: EngineState, node: NodeId, sweep: str) -> None:
    """Excludes the sweep for as long as it takes to see how it fares elsewhere."""
    records, record = state.node_records, state.node_records[node]
    earlier = record.exclusions.get(sweep) or Exclusion(None)
    is_widespread = len(records.excluded_from.get(sweep, ())) >= MOST_SUSPECTS
    if record.quarantine or (earlier.confirmed and earlier.until) or is_widespread:
        return
    evidence, failures = Evidence(records, node, state.now), [f for f in record.failures if f.sweep == sweep]
    if len(failures) > 1 and len({failure.job for failure in failures}) == 1:
        return  # Each retry of that job has waited for another node already.
    wait, count = time_to_outlast(failures), earlier.count
    if not evidence.is_plainly_likely() and evidence.least_chance() < UNLIKELY:
        count += earlier.until is None or not count
        if not evidence.elsewhere(sweep).may_run_well:
            if count > _MOST_UNCONFIRMED:
                return
            wait = min(wait * 2 ** (count - 1), _LONGEST_UNCONFIRMED)
    elif _more_may_follow(state, node, failures[-1], since=state.now - wait):
        wait = min(1 + 2 * (failures[-1].ended - failures[-1].began), _LONGEST_STAGGER)
    else:
        return
    exclusion = Exclusion(max(state.now + wait, earlier.until or 0), count=count)
    put(state, node, replace(record, exclusions={**record.exclusions, sweep: exclusion}))


def _more_may_follow(state: EngineState, node: NodeId, failure: Result, since: float) -> bool:
    """Whether the copies that have just started there would make the node suspect, if they failed too."""
    counts = state.node_records.failed_on[failure.sweep]
    if max(len(counts), counts[node]) >= FEWEST_FAILURES:
        return False
    live = state.node_records.live.get(failure.sweep, {}).values()
    young = sum(each.admitted_at >= since and (each.cluster, each.pods[0].node) == node for each in live)
    return young + counts[node] >= FEWEST_FAILURES


def _confirm_if_at_fault(state: EngineState, node: NodeId) -> bool:
    records, record = state.node_records, state.node_records[node]
    new = [result for result in record.results[record.judged :] if result.failed]
    if record.quarantine or not new or len(record.failures) < FEWEST_FAILURES:
        return False
    evidence = Evidence(records, node, state.now)
    if evidence.is_plainly_likely() or evidence.chance() >= UNLIKELY:
        return False
    last = next((result for result in reversed(new) if evidence.elsewhere(result.sweep).ran_well), None)
    if last is None:
        return False
    sweep, owner = last.sweep, owner_of(last.sweep)
    # Other work tries the node after its quarantine, so that this sweep loses no more copies to it.
    days = 1 if records.failed_on[sweep][node] <= FEWEST_FAILURES else 7
    exclusion = Exclusion(state.now + days * DAY, confirmed=True)
    record = replace(record, judged=len(record.results), exclusions={**record.exclusions, sweep: exclusion})
    if are_few(state, evidence.suspects(sweep)) and _can_spare(state, node, owner):
        record = _quarantined(state, node, record, sweep=sweep, owner=owner, message=_findings(record, last))
    put(state, node, record)
    return True


def _quarantine_if_it_fails_everyone(state: EngineState, node: NodeId) -> bool:
    """Jobs that run only once show nothing one by one. If many nodes fail them, the fault is no node's."""
    records, record = state.node_records, state.node_records[node]
    last = record.results[-1]
    owner = owner_of(last.sweep)
    if record.quarantine or not fails_everyone(record):
        return False
    if not are_few(state, records.failing) or not _can_spare(state, node, owner):
        return False
    failures = record.latest_failures
    people = len({owner_of(failure.sweep) for failure in failures})
    message = (
        f"its last {len(failures)} jobs failed, which {people} people had submitted (see job {last.job})"
    )
    put(state, node, _quarantined(state, node, record, sweep="", owner=owner, message=message))
    return True


def _quarantined(
    state: EngineState, node: NodeId, record: NodeRecord, *, sweep: str, owner: str, message: str
) -> NodeRecord:
    """Audits the quarantine, and returns the record with it."""
    length = min(FIRST_QUARANTINE * 3 ** min(record.quarantines, 10), DAY)
    _audit(state, DecisionKind.QUARANTINE, node, f"is quarantined for {duration_text(length)}: {message}")
    quarantine = Quarantine(state.now + length, sweep, owner, message)
    return replace(record, quarantine=quarantine, quarantines=record.quarantines + 1)


def _clear_if_not_at_fault(state: EngineState, node: NodeId, sweep: str) -> None:
    """The sweep has failed elsewhere too, so its failures on this node may have been its own."""
    record = state.node_records[node]
    evidence = Evidence(state.node_records, node, state.now)
    if len(record.failures) < FEWEST_FAILURES or evidence.least_chance() <= LIKELY:
        return
    if record.quarantine and record.quarantine.sweep == sweep:
        _lift_quarantine(state, node, "is cleared, since the work that failed there fails elsewhere too")
        record = replace(state.node_records[node], quarantines=max(0, record.quarantines - 1))
    others = {other: each for other, each in record.exclusions.items() if other != sweep}
    put(state, node, replace(record, exclusions=others))


def _lift_quarantine(state: EngineState, node: NodeId, what: str) -> None:
    record = state.node_records[node]
    put(state, node, replace(record, quarantine=None, judged=len(record.results)))
    _audit(state, DecisionKind.UNQUARANTINE, node, what)


def _can_spare(state: EngineState, node: NodeId, owner: str) -> bool:
    """Bounds what one owner's failures can take out of the fleet, and what all failures can."""
    quarantines = {other: state.node_records[other].quarantine for other in state.node_records.quarantined}
    if sum(bool(each and each.owner == owner) for each in quarantines.values()) >= max(
        2, fleet_size(state) // 10
    ):
        return False

    def resources_of(cluster: str, name: str) -> list[str]:
        table = state.clusters[cluster].table
        return list(table.nodes[table.position[name]].allocatable)

    tables = [cluster.table for cluster in state.clusters.values()]
    for resource in resources_of(*node):
        with_it = sum(
            np.count_nonzero(table.allocatable[table.resources.index(resource)])
            for table in tables
            if resource in table.resources
        )
        if sum(resource in resources_of(*other) for other in quarantines) >= max(1, with_it // 3):
            return False
    return True


def _findings(record: NodeRecord, last: Result) -> str:
    """Everyone may read this, so it names a job only by its id."""
    failures = record.failures
    shared = set(last.gpus).intersection(*(failure.gpus for failure in failures))
    on_gpu = f", all on GPU {shared.pop()}" if len(shared) == 1 else ""
    return (
        f"{len(failures)} of its last {len(record.results)} jobs failed{on_gpu}, while the same work ran "
        f"well on other nodes (see job {last.job})"
    )


def _audit(state: EngineState, kind: DecisionKind, node: NodeId, what: str) -> None:
    cluster, name = node
    nodes = {name: len(pods_on(state, node))}
    state.audit(kind, cluster=cluster, nodes=nodes, message=f"node {name} {what}")
