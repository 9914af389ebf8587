"""The limits that a queue sets on what its jobs may ask for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

from dispatcher.model.errors import Invalid
from dispatcher.model.flavors import Flavor
from dispatcher.model.resources import CONTAINER_RESOURCES, Resources
from dispatcher.model.specs import JobSpec, PodSet
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.quota.queue_tree import QueueTree


def check_spec(tree: QueueTree, flavors: Sequence[Flavor], spec: JobSpec) -> JobSpec:
    """Raises `Invalid` if the spec breaks a limit.

    Returns it with the longest allowed time limit if it had none, and with its queue's default requests.
    """
    leaf = _leaf(tree, spec.queue)
    check_priority(leaf, spec.priority)
    _check_flavors(spec.flavors, [flavor.name for flavor in flavors])
    time_limit = spec.time_limit
    for queue in leaf.lineage:
        if not spec.preemptible and not queue.spec.allow_non_preemptible:
            raise Invalid(
                "preemptible", f"queue {queue.name} takes only preemptible jobs; leave the field out"
            )
        most = queue.spec.max_time_limit
        if most is not None and (time_limit is None or time_limit > most):
            if spec.time_limit is not None:
                raise Invalid("timeLimit", f"queue {queue.name} allows at most {most:.0f} s; ask for no more")
            time_limit = most
    spec = _with_default_requests(spec, leaf)
    return spec if time_limit == spec.time_limit else replace(spec, time_limit=time_limit)


def _with_default_requests(spec: JobSpec, leaf: Queue) -> JobSpec:
    """The nearest queue's default counts. The agent adds it to a manifest's or a template's pods."""
    defaults: dict[str, int] = {}
    for queue in leaf.lineage:
        if queue.spec.default_requests:
            defaults = {**queue.spec.default_requests, **defaults}
    if not defaults:
        return spec
    for_templates = {name: amount for name, amount in defaults.items() if name in CONTAINER_RESOURCES}

    def filled(pods: PodSet) -> PodSet:
        own = for_templates if spec.manifests or pods.template else defaults
        return replace(pods, requests=Resources({**own, **pods.requests}))

    sets = tuple(map(filled, spec.pod_sets))
    return spec if sets == spec.pod_sets else replace(spec, pod_sets=sets)


def check_priority(leaf: Queue, priority: int) -> None:
    for queue in leaf.lineage:
        most = queue.spec.max_priority
        if most is not None and priority > most:
            raise Invalid("priority", f"queue {queue.name} allows at most {most}; ask for no more")


def longest_time_limit(leaf: Queue) -> tuple[float, str] | None:
    """Returns the lowest `maxTimeLimit` of the queue and those above it, and whose that is."""
    limits = [(q.spec.max_time_limit, q.name) for q in leaf.lineage if q.spec.max_time_limit is not None]
    return min(limits, default=None)


def _check_flavors(named: Sequence[str], known: list[str]) -> None:
    for index, name in enumerate(named):
        if name not in known:
            cure = (
                f"use one of {_first_names(known)}" if known else "the fleet has none, so leave the field out"
            )
            raise Invalid(f"flavors[{index}]", f"there is no flavor {name!r}; {cure}")


def _takers(queue: Queue) -> list[str]:
    """Returns the names of the queues that take jobs, from this one down."""
    return [name for child in queue.subqueues for name in _takers(child)] or [queue.name]


def _leaf(tree: QueueTree, name: str) -> Queue:
    if name not in tree:
        leaves = _takers(tree.root)
        nearest = get_close_matches(name.lower(), leaves, n=1)
        advice = (
            f"did you mean {nearest[0]!r}?"
            if nearest
            else f"use one of {_first_names(leaves)}, or have it created"
        )
        raise Invalid("queue", f"there is no queue {name!r}; {advice}")
    if tree[name].subqueues:
        leaves = _takers(tree[name])
        raise Invalid(
            "queue", f"{name!r} has queues below it and takes no jobs; use one of {_first_names(leaves)}"
        )
    return tree[name]


def _first_names(names: list[str]) -> str:
    return ", ".join(names[:10]) + (" and others" if len(names) > 10 else "")
