"""Turns Volcano's Queues into queues, with what `apply` ignores of them: `deserved`, and DRF's hierarchy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from dispatcher.formats.importing.objects import Names, Object, Objects
from dispatcher.formats.manifests.queues import VOLCANO_ROOT
from dispatcher.formats.parsing.quantities import parse_limit
from dispatcher.formats.parsing.raw import Field
from dispatcher.formats.parsing.scalars import number
from dispatcher.formats.pods import amounts
from dispatcher.model.errors import Invalid
from dispatcher.model.fleet import QueueSpec
from dispatcher.model.limits import MAX_QUEUE_LEVELS
from dispatcher.model.resources import CPU, MEMORY, Resources, device_resource, finite_limits
from dispatcher.model.specs import DEFAULT_QUEUE

_HIERARCHY, _WEIGHTS = "volcano.sh/hierarchy", "volcano.sh/hierarchy-weights"
_DEVICE_COUNT = "deviceclass/"
_DROPPED = {
    "priority": "is dropped, so it goes before no other queue; give it a larger `weight` or a `guarantee`",
    "affinity": "is dropped, so its jobs may use any node group; define `flavors`, and cap the others at 0",
    "extendClusters": "is dropped, so its jobs may go to any cluster that their own `clusters` allows",
}
_READ = ("weight", "parent", "capability", "guarantee", "deserved", "reclaimable", "dequeueStrategy", "type")

_Path = tuple[str, ...]


def volcano_queues(objects: Objects, names: Names) -> list[QueueSpec]:
    sources = objects.copies("Queue")
    for root in sources.pop(VOLCANO_ROOT, ()):
        root.note("is skipped with any limits that it has; the whole fleet is the top of the tree")
    queues, paths = {}, {}
    for name, copies in sources.items():
        queues[name] = _queue(copies)
        with copies[0].reading():
            if path := _hierarchy(copies[0], queues[name]):
                paths[name] = path
    _check_parents(queues, sources)
    parents = {queue.parent for queue in queues.values()} - {""}
    for name in sorted(parents - queues.keys()):
        objects.notes.add("Queue", name, "is a parent that is not in the input, so it has no limits here")
        queues[name] = QueueSpec(name)
    # The queue `default` always takes jobs, so it cannot be a parent.
    name_of = {"": ""} | {
        name: names.take(f"{name}-volcano" if name == DEFAULT_QUEUE and name in parents else name)
        for name in queues
    }
    for name, queue in queues.items():
        queues[name] = replace(queue, name=name_of[name], parent=name_of[queue.parent])
        if name_of[name] != name:
            objects.notes.add("Queue", name, f"is named {name_of[name]} here, and jobs must use that name")
    if queues:
        objects.notes.add(
            "Volcano",
            "",
            "any namespace could use a Queue; here only `default` can, so list each one's `namespaces`",
        )
    return _in_hierarchy(queues, paths, names)


def _queue(copies: Sequence[Object]) -> QueueSpec:
    guarantee, capabilities = Counter[str](), []
    for source in copies:
        with source.reading():
            capability = _amounts(source, "capability")
            # Volcano reads a capability of no CPU or no memory as no limit.
            capability = {
                name: most for name, most in capability.items() if most or name not in (CPU, MEMORY)
            }
            deserved = {
                name: min(n, capability.get(name, n)) for name, n in _amounts(source, "deserved").items()
            }
            guarantee += Counter(_amounts(source, "guarantee.resource")) | Counter(deserved)
            capabilities.append(capability)
    limited = set(capabilities[0]).intersection(*capabilities)
    source = copies[0]
    with source.reading():
        _note_settings(source)
        parent = source.spec["parent"].text()
        closed = source.body.at("status.state").text() in ("Closed", "Closing")
        if closed:
            source.note("is closed, which becomes `maxRunning: 0`, so its jobs wait until you remove that")
        return QueueSpec(
            source.name,
            parent="" if parent == VOLCANO_ROOT else parent,
            weight=source.spec["weight"].count(1) or 1,
            guarantee=Resources(finite_limits(guarantee)),
            capability=finite_limits(
                {name: sum(each[name] for each in capabilities) for name in sorted(limited)}
            ),
            max_running=0 if closed else None,
        )


def _amounts(source: Object, path: str) -> dict[str, int]:
    found = {}
    for name, amount in amounts(source.spec.at(path).items(), parse_limit).items():
        if f".{_DEVICE_COUNT}" in name:
            source.note(f"{path}.{name} is dropped, so only the number of those devices counts")
        else:
            found[device_resource(name.partition("/")[2]) if name.startswith(_DEVICE_COUNT) else name] = (
                amount
            )
    return found


def _note_settings(source: Object) -> None:
    spec = source.spec
    source.note_unknown(spec, (*_READ, *_DROPPED))
    source.note_unknown(spec["guarantee"], ("resource",))
    for key, effect in _DROPPED.items():
        if spec[key]:
            source.note(f"{key} {effect}")
    if spec.at("guarantee.resource"):
        source.note("its guarantee is not kept idle; others may borrow it, and are evicted when it is needed")
    if spec["deserved"]:
        source.note(
            "deserved becomes its guarantee; room beyond that is divided by `weight`, not in proportion"
        )
    if spec["reclaimable"].value is not None and not spec["reclaimable"].flag():
        source.note(
            "reclaimable: false is dropped, so what it borrows can be evicted; `minRuntime` delays that"
        )
    if spec["dequeueStrategy"].text() == "fifo":
        source.note(
            "dequeueStrategy: fifo is dropped; later jobs may pass one that waits, which gets a reservation"
        )
    for key, _ in source.body.at("metadata.annotations").items():
        if key not in (_HIERARCHY, _WEIGHTS):
            source.note(
                f"the annotation {key} is dropped, so whatever it limits or enables no longer applies"
            )


def _check_parents(queues: dict[str, QueueSpec], sources: dict[str, list[Object]]) -> None:
    for name in queues:
        above = name
        for _ in range(MAX_QUEUE_LEVELS):
            above = queues[above].parent if above in queues else ""
        if above:
            problem = f"the parents of {name} form a circle, or more than {MAX_QUEUE_LEVELS} levels"
            raise sources[name][0].document.error(Invalid("spec.parent", problem))


def _hierarchy(source: Object, queue: QueueSpec) -> list[tuple[str, float]]:
    """The steps from below the root down to the queue, each with its weight, as the DRF plugin reads them."""
    annotations = source.body.at("metadata.annotations")
    path, given = annotations[_HIERARCHY], annotations[_WEIGHTS]
    if not path:
        return []
    if queue.parent:
        source.note(f"{_HIERARCHY} is dropped, since spec.parent gives its place in the tree")
        return []
    steps, weights = path.text().split("/"), given.text().split("/")
    if len(steps) != len(weights) or len(steps) > MAX_QUEUE_LEVELS:
        raise given.invalid(
            f"must have one weight for each step of {_HIERARCHY}, and at most {MAX_QUEUE_LEVELS}"
        )
    pairs = [(step, max(1, _weight(given, text))) for step, text in zip(steps, weights, strict=True)]
    return pairs[1:] if steps[0] == VOLCANO_ROOT else pairs


def _weight(field: Field, text: str) -> float:
    return field.read(lambda _: number(text))


def _in_hierarchy(
    queues: dict[str, QueueSpec], paths: dict[str, list[tuple[str, float]]], names: Names
) -> list[QueueSpec]:
    """Adds a parent for each step of the paths. A queue itself is the last step, unless it shares that."""
    steps = {name: tuple(step for step, _ in path) for name, path in paths.items()}
    passing = Counter(path[:depth] for path in steps.values() for depth in range(1, len(path) + 1))
    added: dict[_Path, QueueSpec] = {}
    for name, path in paths.items():
        parent, alone = "", passing[steps[name]] == 1
        for depth, (step, weight) in enumerate(path[:-1] if alone else path, start=1):
            if (key := steps[name][:depth]) not in added:
                wanted = [each for each in (step, "-".join(key)) if each != DEFAULT_QUEUE]
                added[key] = QueueSpec(names.take(*wanted, f"{'-'.join(key)}-group"), parent, weight)
            parent = added[key].name
        queues[name] = replace(
            queues[name], parent=parent, weight=path[-1][1] if alone else queues[name].weight
        )
    return [*added.values(), *queues.values()]
