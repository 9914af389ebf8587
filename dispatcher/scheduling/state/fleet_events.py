"""Events that change the queues, the clusters and their nodes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from dispatcher.model.decisions import DecisionKind
from dispatcher.model.errors import Conflict, NotFound
from dispatcher.model.fleet import Cluster, ClusterSpec, Fleet, Settings
from dispatcher.model.nodes import Node
from dispatcher.model.specs import DEFAULT_QUEUE, Backend
from dispatcher.model.states import AttemptState, Outcome, PodState, Reason, moved
from dispatcher.model.wording import counted
from dispatcher.scheduling.cache.cluster_info import Site
from dispatcher.scheduling.state import lifecycle
from dispatcher.scheduling.state.engine_state import State


def apply(state: State, entries: Fleet, actor: str) -> None:
    changed = [
        spec for spec in entries.queues if spec.name not in state.tree or state.tree[spec.name].spec != spec
    ]
    state.tree.put(entries.queues)  # the only step that can refuse
    state.waiting.requeue({leaf for queue in changed for leaf in state.tree[queue.name].leaves()})
    state.fleet_changed = True
    for queue in changed:
        state.changes.queues[queue.name] = queue
        state.changes.usage[queue.name] = state.tree[queue.name].usage
        state.audit(DecisionKind.APPLY, actor=actor, queue=queue.name, message=f"queue {queue.name} was set")
    for spec in entries.clusters:
        known = state.sites.get(spec.name)
        if not known or known.record.spec != spec:
            site = known or _register(state, spec.name)
            _record(state, site, replace(site.record, spec=spec))
            state.audit(
                DecisionKind.APPLY, actor=actor, cluster=spec.name, message=f"cluster {spec.name} was set"
            )
    settings = Settings(
        entries.usage_half_life or state.settings.usage_half_life,
        {**state.settings.priority_classes, **entries.priority_classes},
    )
    if settings != state.settings:
        state.settings = state.changes.settings = settings
        state.tree.half_life = settings.usage_half_life
        state.audit(DecisionKind.APPLY, actor=actor, message="the fleet's settings were set")


def delete_queue(state: State, name: str, actor: str) -> None:
    if name not in state.tree:
        raise NotFound(f"there is no queue {name!r}")
    queue = state.tree[name]
    if name == DEFAULT_QUEUE:
        raise Conflict(f"the queue {name} always exists")
    if queue.children:
        raise Conflict(f"queue {name} has queues below it; delete or move those first")
    if queue.jobs:
        raise Conflict(
            f"queue {name} has {counted(queue.jobs, 'live job')}; wait for them or cancel them first"
        )
    state.tree.remove(name)
    state.changes.queues[name] = None
    state.changes.usage.pop(name, None)
    state.audit(DecisionKind.DELETE, actor=actor, queue=name, message=f"queue {name} was deleted")


def delete_cluster(state: State, name: str, actor: str) -> None:
    site = _site(state, name)
    if jobs := sum(run.owner is not None for run in site.runs.values()):
        raise Conflict(f"cluster {name} has {counted(jobs, 'live job')}; drain it or cancel them first")
    for run in list(site.runs.values()):  # abandoned ones, of which nothing more will be heard
        attempt = run.attempt
        attempt.state, attempt.ended_at = moved(attempt.state, AttemptState.ENDED), state.now
        attempt.pods = [pod._replace(state=PodState.GONE) for pod in attempt.pods]
        state.book(run)
    del state.sites[name]
    state.fleet_changed = True
    state.changes.clusters[name] = None
    state.changes.nodes.update(dict.fromkeys((name, node.name) for node in site.table.nodes))
    state.audit(DecisionKind.DELETE, actor=actor, cluster=name, message=f"cluster {name} was deleted")


def cordon(state: State, name: str, actor: str) -> None:
    site = _site(state, name)
    if not site.record.cordoned:
        _record(state, site, replace(site.record, cordoned=True))
        state.audit(DecisionKind.CORDON, actor=actor, cluster=name)


def uncordon(state: State, name: str, actor: str) -> None:
    site = _site(state, name)
    if site.record.cordoned:
        _record(state, site, replace(site.record, cordoned=False, drain_at=None))
        state.audit(DecisionKind.UNCORDON, actor=actor, cluster=name)


def drain(state: State, name: str, deadline: float | None, actor: str) -> None:
    site = _site(state, name)
    drain_at = None if deadline is None else state.now + deadline
    _record(state, site, replace(site.record, cordoned=True, drain_at=drain_at))
    message = "" if deadline is None else f"what is left after {deadline:g} s is requeued"
    state.audit(DecisionKind.DRAIN, actor=actor, cluster=name, message=message)


def connect(
    state: State, name: str, nodes: list[Node], backend: Backend | None, offers: frozenset[str] | None
) -> None:
    site = state.sites.get(name) or _register(state, name)
    if not site.connected:
        site.connected, site.awaited, site.since = True, False, state.now
        for run in [run for run in site.runs.values() if run.stuck]:
            run.stuck = False  # it may only now be told to stop
            site.rebook(run)
        state.audit(DecisionKind.CONNECT, cluster=name, message=f"{len(nodes)} node(s)")
    update_nodes(state, name, nodes, site.table.position.keys() - {node.name for node in nodes})
    _record(state, site, replace(site.record, backend=backend, offers=offers))


def disconnect(state: State, name: str) -> None:
    site = state.sites.get(name)
    if site and site.connected:
        site.connected, site.since = False, state.now
        state.site_changed(site)
        state.audit(DecisionKind.DISCONNECT, cluster=name)


def update_nodes(state: State, name: str, nodes: list[Node], removed: set[str]) -> None:
    site = _site(state, name)
    known = site.table.position
    removed = removed & known.keys()
    changed = [node for node in nodes if node.name not in known or site.table.nodes[known[node.name]] != node]
    if changed or removed:
        state.fleet_changed |= site.change_nodes(changed, removed)
        state.capacity_changed = True
        state.changes.nodes.update({(name, node.name): node for node in changed})
        state.changes.nodes.update(dict.fromkeys((name, node) for node in removed))


def set_offers(state: State, name: str, offers: frozenset[str] | None) -> None:
    site = _site(state, name)
    if offers != site.record.offers:
        _record(state, site, replace(site.record, offers=offers))


def await_clusters(state: State, until: float) -> None:
    """After a start, shares are wrong until the clusters have reported, so silence is not judged yet."""
    state.awaited_until = until
    for site in state.sites.values():
        site.awaited = True
        state.site_changed(site)


def deadlines(state: State) -> Iterator[float | None]:
    yield state.awaited_until
    yield from (site.record.drain_at for site in state.sites.values())


def fire_deadlines(state: State) -> bool:
    """Returns whether any had passed."""
    fired = False
    if state.awaited_until is not None:
        awaited = [site for site in state.sites.values() if site.awaited]
        if not awaited or state.now >= state.awaited_until:
            state.awaited_until, fired = None, True
            for site in awaited:
                site.awaited = False
                state.site_changed(site)
    for site in state.sites.values():
        if site.record.drain_at is not None and site.record.drain_at <= state.now:
            _requeue_all(state, site)
            fired = True
    return fired


def _requeue_all(state: State, site: Site) -> None:
    message = f"cluster {site.name} was drained"
    for run in list(site.runs.values()):
        if run.attempt.state in (AttemptState.STARTING, AttemptState.RUNNING):
            state.audit(DecisionKind.EVICT, run.job, reason=Reason.DRAINED, message=message)
            lifecycle.stop(state, run, Outcome.PREEMPTED, Reason.DRAINED, message)
    _record(state, site, replace(site.record, drain_at=None))


def _register(state: State, name: str) -> Site:
    return state.add_site(Cluster(ClusterSpec(name)))


def _record(state: State, site: Site, record: Cluster) -> None:
    site.record = state.changes.clusters[site.name] = record
    state.site_changed(site)


def _site(state: State, name: str) -> Site:
    if name not in state.sites:
        raise NotFound(f"there is no cluster {name!r}")
    return state.sites[name]
