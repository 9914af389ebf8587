"""The limits that a queue sets on what its jobs may ask for."""

from __future__ import annotations

from dataclasses import replace
from difflib import get_close_matches

from dispatcher.model.errors import Invalid
from dispatcher.model.specs import JobSpec
from dispatcher.scheduling.quota.queue_tree import Queue, QueueTree


def check_spec(tree: QueueTree, spec: JobSpec) -> JobSpec:
    """Raises `Invalid` if the spec breaks a limit.

    Returns it with the longest allowed time limit if it had none.
    """
    leaf = _leaf(tree, spec.queue)
    check_priority(leaf, spec.priority)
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
    return spec if time_limit == spec.time_limit else replace(spec, time_limit=time_limit)


def check_priority(leaf: Queue, priority: int) -> None:
    for queue in leaf.lineage:
        most = queue.spec.max_priority
        if most is not None and priority > most:
            raise Invalid("priority", f"queue {queue.name} allows at most {most}; ask for no more")


def _leaf(tree: QueueTree, name: str) -> Queue:
    if name not in tree:
        leaves = [queue.name for queue in tree.root.leaves()]
        nearest = get_close_matches(name.lower(), leaves, n=1)
        advice = (
            f"did you mean {nearest[0]!r}?"
            if nearest
            else f"use one of {_first_names(leaves)}, or have it created"
        )
        raise Invalid("queue", f"there is no queue {name!r}; {advice}")
    if tree[name].children:
        leaves = [queue.name for queue in tree[name].leaves()]
        raise Invalid(
            "queue", f"{name!r} has queues below it and takes no jobs; use one of {_first_names(leaves)}"
        )
    return tree[name]


def _first_names(names: list[str]) -> str:
    return ", ".join(names[:10]) + (" and others" if len(names) > 10 else "")
