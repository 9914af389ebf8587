"""Aliases: the names that a queue has within one namespace, as Kueue's LocalQueues give them."""

from __future__ import annotations

from collections.abc import Iterable

from dispatcher.model.fleet import QueueSpec


def aliased_queues(name: str, queues: Iterable[QueueSpec]) -> dict[str, str]:
    """The queue that the name stands for, in each namespace where it is an alias."""
    return {
        alias.partition("/")[0]: queue.name
        for queue in queues
        for alias in queue.aliases
        if alias.partition("/")[2] == name
    }
