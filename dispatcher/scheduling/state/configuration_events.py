"""Applies fleet files, and deletes the queues, flavors and channels that they define."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace

from dispatcher.model.configuration import after_applying, by_name, left_out, settings_of, whole_fleet
from dispatcher.model.decisions import DecisionKind
from dispatcher.model.errors import Conflict, NotFound
from dispatcher.model.fleet import Fleet, QueueSpec
from dispatcher.model.fleet_diff import ADD, CHANGE, DELETE, SETTINGS, FleetChange, fleet_changes
from dispatcher.model.specs import DEFAULT_QUEUE
from dispatcher.model.wording import counted, joined
from dispatcher.scheduling.state import fleet_events
from dispatcher.scheduling.state.engine_state import EngineState

_MOST_OBSTACLES = 10
_DONE = {ADD: "added", CHANGE: "set", DELETE: "deleted"}


def configuration(state: EngineState) -> Fleet:
    clusters = (state.clusters[name].record.spec for name in sorted(state.clusters))
    return whole_fleet((queue.spec for queue in state.tree.defined()), clusters, state.settings)


def diff(state: EngineState, entries: Fleet, prune: Collection[str]) -> list[FleetChange]:
    """What `apply` would change. It refuses what that would refuse."""
    return fleet_changes(*_checked(state, entries, prune))


def apply(state: EngineState, entries: Fleet, actor: str, prune: Collection[str]) -> list[FleetChange]:
    # This is the only step that can refuse, so it comes before any other change.
    before, after = _checked(state, entries, prune)
    changes = fleet_changes(before, after)
    for change in changes:
        _audit(state, change, actor)
    _set_queues(state, entries.queues, left_out(before, after, "queues"))
    for spec in entries.clusters:
        fleet_events.set_cluster(state, spec)
    for name in left_out(before, after, "clusters"):
        fleet_events.remove_cluster(state, name, actor)
    if (settings := settings_of(after)) != state.settings:
        state.settings = state.changes.settings = settings
        state.tree.half_life = settings.usage_half_life
        for cluster in state.clusters.values():
            state.cluster_changed(cluster)
    return changes


def delete(state: EngineState, list_name: str, name: str, actor: str) -> None:
    """Deletes one of the `queues`, `flavors` or `channels`, by pruning that list to the others."""
    entries = dict(by_name(configuration(state), list_name))
    if not entries.pop(name, None):
        raise NotFound(f"there is no {list_name.removesuffix('s')} {name!r}")
    if (list_name, name) == ("queues", DEFAULT_QUEUE):
        raise Conflict(f"the queue {name} always exists")
    others = replace(Fleet(), **{list_name: tuple(entries.values())})  # type: ignore[arg-type]
    apply(state, others, actor, [list_name])


def _checked(state: EngineState, entries: Fleet, prune: Collection[str]) -> tuple[Fleet, Fleet]:
    """Returns the configuration before and after."""
    before = configuration(state)
    after = after_applying(before, entries, prune)
    if obstacles := list(_obstacles(state, before, after)) if prune else []:
        if len(obstacles) > _MOST_OBSTACLES:
            obstacles[_MOST_OBSTACLES:] = [f"{len(obstacles) - _MOST_OBSTACLES:,} more are in use"]
        raise Conflict(". Also, ".join(obstacles))
    state.tree.check(list(entries.queues), left_out(before, after, "queues"))
    return before, after


def _obstacles(state: EngineState, before: Fleet, after: Fleet) -> Iterator[str]:
    """Says why each entry that is to be deleted, and is in use, cannot be."""
    child_of = {queue.parent: queue.name for queue in after.queues}
    for name in left_out(before, after, "queues"):
        if name in child_of:
            yield f"queue {name} has queues below it, such as {child_of[name]}; delete or move those first"
        elif not state.tree[name].subqueues and (jobs := state.tree[name].live_jobs):
            yield f"queue {name} has {counted(jobs, 'live job')}; wait for them or cancel them first"
    for name in left_out(before, after, "clusters"):
        cluster = state.clusters[name]
        if jobs := fleet_events.live_jobs_on(cluster):
            yield f"cluster {name} has {counted(jobs, 'live job')}; drain it or cancel them first"
        elif cluster.connected or (cluster.awaited and cluster.was_connected):
            # Its agent would register it again as soon as it was restarted.
            yield f"cluster {name} is connected; list it in the file, or stop its agent first"
    if flavors := left_out(before, after, "flavors"):
        yield from _uses_of_flavors(state, flavors, after.queues)


def _uses_of_flavors(state: EngineState, flavors: list[str], queues: Collection[QueueSpec]) -> Iterator[str]:
    listed_by = {name: queue.name for queue in queues for name in (*queue.flavors, *queue.per_user.flavors)}
    jobs = Counter(name for job in state.jobs.values() for name in job.terms.gang.flavors)
    for name in flavors:
        if name in listed_by:
            yield f"queue {listed_by[name]} lists flavor {name}; take it out of that queue first"
        elif jobs[name]:
            named = counted(jobs[name], "live job")
            yield f"flavor {name} is named by {named}; wait for them or cancel them first"


def _set_queues(state: EngineState, specs: Collection[QueueSpec], deleted: Collection[str]) -> None:
    tree = state.tree
    changed = [spec for spec in specs if spec.name not in tree or tree[spec.name].spec != spec]
    regrouped = {
        spec.name for spec in changed if spec.name in tree and tree[spec.name].spec.share_by != spec.share_by
    }
    without_people = {*regrouped, *deleted}
    state.changes.user_usage.update((key, None) for key in tree.user_usage() if key[0] in without_people)
    with state.changing_leaves(regrouped):
        tree.put(specs, deleted)
    state.pending.requeue({leaf for queue in changed for leaf in tree[queue.name].leaves()})
    state.fleet_changed = state.provisioning_unchecked = True
    for queue in changed:
        state.changes.queues[queue.name] = queue
        state.changes.usage[queue.name] = tree[queue.name].usage
    for name in deleted:
        state.changes.queues[name] = None
        state.changes.usage.pop(name, None)


def _audit(state: EngineState, change: FleetChange, actor: str) -> None:
    if change.kind == SETTINGS:
        what = "the fleet's settings were set"
    else:
        what = f"{change.kind} {change.name} was {_DONE[change.action]}"
    state.audit(
        DecisionKind.DELETE if change.action == DELETE else DecisionKind.APPLY,
        job=None,
        actor=actor,
        message=joined(what, "; ".join(change.field_lines())),
        **({change.kind: change.name} if change.kind in ("queue", "cluster", "flavor") else {}),
    )
