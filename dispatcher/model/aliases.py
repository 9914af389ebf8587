"""Aliases: the names that a queue has within one namespace, as Kueue's LocalQueues give them."""

from __future__ import annotations

from collections.abc import Iterable

from dispatcher.model.fleet import QueueSpec


def adopting_queues(queues: Iterable[QueueSpec]) -> dict[str, str]:
    """The queue that adopts a workload, by its namespace and its queue label as `NAMESPACE/NAME`."""
    queues = list(queues)
    named = {f"{namespace}/{q.name}": q for q in queues if q.adopt for namespace in q.namespaces}
    named |= {alias: queue for queue in queues for alias in queue.aliases}
    parents = {queue.parent for queue in queues}
    return {name: queue.name for name, queue in named.items() if queue.adopt and queue.name not in parents}


def aliased_queues(name: str, queues: Iterable[QueueSpec]) -> dict[str, str]:
    """The queue that the name stands for, in each namespace where it is an alias."""
    return {
        alias.partition("/")[0]: queue.name
        for queue in queues
        for alias in queue.aliases
        if alias.partition("/")[2] == name
    }
