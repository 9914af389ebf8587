"""The shapes that the queue tree may have."""

from __future__ import annotations

from collections.abc import Mapping

from dispatcher.model.errors import Invalid
from dispatcher.model.fleet import QueueSpec, ShareBy
from dispatcher.model.limits import MAX_QUEUE_LEVELS
from dispatcher.model.specs import DEFAULT_QUEUE
from dispatcher.scheduling.quota.queue import Queue


def check_tree(queues: Mapping[str, Queue], specs: list[QueueSpec]) -> None:
    """Raises `Invalid` if the specs cannot be added to the queues, or replace theirs."""
    parents = {name: queue.spec.parent for name, queue in queues.items()}
    parents.update((spec.name, spec.parent) for spec in specs)
    for index, spec in enumerate(specs):
        field = f"queues[{index}].parent"
        if spec.parent and spec.parent not in parents:
            raise Invalid(field, f"there is no queue {spec.parent!r}; list it too")
        if spec.parent == DEFAULT_QUEUE:
            raise Invalid(field, f"{DEFAULT_QUEUE!r} always takes jobs, so choose another parent")
        if (above := queues.get(spec.parent)) and not above.subqueues and above.live_jobs:
            raise Invalid(field, f"{spec.parent!r} has live jobs; finish or cancel them first")
    _check_aliases(queues, specs)
    by_user = {name: queue.by_user for name, queue in queues.items()}
    by_user.update((spec.name, spec.share_by is ShareBy.USER) for spec in specs)
    for name, parent in parents.items():
        if by_user.get(parent):
            raise Invalid(
                "queues",
                f"{parent!r} has the queue {name!r} below it, so it cannot be shared by user; "
                "set shareBy on the queues that take jobs",
            )
        ancestor = name
        for _ in range(MAX_QUEUE_LEVELS):
            if not (ancestor := parents.get(ancestor, "")):
                break
        else:
            problem = f"the parents of {name!r} form a circle, or more than {MAX_QUEUE_LEVELS} levels"
            raise Invalid("queues", f"{problem}; let a queue above it have no parent")


def _check_aliases(queues: Mapping[str, Queue], specs: list[QueueSpec]) -> None:
    replaced = {spec.name for spec in specs}
    named = {
        alias: name for name, queue in queues.items() if name not in replaced for alias in queue.spec.aliases
    }
    for index, spec in enumerate(specs):
        for alias in spec.aliases:
            if (other := named.setdefault(alias, spec.name)) != spec.name:
                raise Invalid(
                    f"queues[{index}].aliases", f"{alias!r} is an alias of {other!r} too; remove it from one"
                )
