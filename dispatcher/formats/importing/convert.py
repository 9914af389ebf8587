"""Makes one fleet of Kueue's and Volcano's objects, and lists what does not carry over."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from dispatcher.formats.importing.kueue import kueue_fleet
from dispatcher.formats.importing.objects import Names, Objects
from dispatcher.formats.importing.volcano import volcano_queues
from dispatcher.formats.parsing.documents import Document
from dispatcher.formats.parsing.scalars import integer
from dispatcher.model.checks import check_priority, quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.fleet import Fleet, QueueSpec
from dispatcher.model.fleet_checks import check_fleet, check_queue


def imported_fleet(documents: Iterable[Document], *, add_up: bool = False) -> tuple[Fleet, list[str]]:
    """With `add_up`, queues of one name from several clusters become one with the sum of their quotas."""
    objects, names = Objects(documents, add_up=add_up), Names()
    if not objects:
        found = ", ".join(map(quoted, objects.notes.kinds()[:10]))
        problem = "the input has none of Kueue's or Volcano's queues, flavors or priority classes"
        raise Invalid("", f"{problem}, only objects of the kind {found}" if found else problem)
    # Volcano's Queues get their names first, since only Kueue's jobs can reach a renamed queue, by its alias.
    of_volcano = volcano_queues(objects, names)
    fleet = kueue_fleet(objects, names)
    queues = [*of_volcano, *fleet.queues]
    for queue in queues:
        try:
            check_queue(queue)
        except Invalid as fault:
            raise Invalid("", f"the queue {quoted(queue.name)} cannot be imported: {fault}") from None
    if queues:
        objects.notes.add(
            "Every queue",
            "",
            "its pods may use only the service account `default`, and have no access to their host; "
            "set `serviceAccounts` and `privileged` where they need more",
        )
    fleet = replace(fleet, queues=tuple(_in_tree_order(queues)), priority_classes=_priority_classes(objects))
    check_fleet(fleet)
    return fleet, objects.notes.lines()


def _in_tree_order(queues: list[QueueSpec]) -> Iterator[QueueSpec]:
    children = defaultdict(list)
    for queue in sorted(queues, key=lambda queue: queue.name, reverse=True):
        children[queue.parent].append(queue)
    stack = children[""]
    while stack:
        yield (queue := stack.pop())
        stack += children[queue.name]


def _priority_classes(objects: Objects) -> dict[str, int]:
    classes: dict[str, int] = {}
    for source in (*objects.of("WorkloadPriorityClass"), *objects.of("PriorityClass")):
        if source.kind == "PriorityClass" and source.name.startswith("system-"):
            source.note("is Kubernetes's own and is skipped, so a job that names it is refused")
            continue
        with source.reading():
            check_priority("value", value := source.body["value"].read(integer))
            if classes.setdefault(source.name, value) != value:
                source.note(
                    f"has the priority {classes[source.name]} of the WorkloadPriorityClass of that name"
                )
            if source.body["globalDefault"].flag():
                source.note("globalDefault is dropped, so a job that names no class has the priority 0")
            if source.body["preemptionPolicy"].text() == "Never":
                source.note(
                    "preemptionPolicy: Never is dropped, so its jobs evict lower priorities in their queue"
                )
    return dict(sorted(classes.items()))
