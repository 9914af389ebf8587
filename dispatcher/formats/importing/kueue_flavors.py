"""Turns Kueue's ResourceFlavors into flavors.

Kueue gives a pod one flavor for each group of resources, and flavors may overlap. Here a node has only the
first flavor that it matches. So a flavor without labels, which is any node, becomes a queue's totals.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from dispatcher.formats.importing.objects import Names, Object, Objects
from dispatcher.formats.pods import read_toleration
from dispatcher.model.errors import Invalid
from dispatcher.model.flavors import Flavor
from dispatcher.model.fleet import Fleet
from dispatcher.model.fleet_checks import check_fleet
from dispatcher.model.limits import MAX_FLAVORS

ANY_NODE = ""


class Flavors:
    def __init__(self, objects: Objects, of_accelerators: Collection[str]) -> None:
        """`of_accelerators` names the ResourceFlavors that have a quota of GPUs or the like."""
        self._notes, names = objects.notes, Names()
        by_labels: dict[frozenset[tuple[str, str]], Flavor] = {}
        labels_of = {}
        for source in objects.of("ResourceFlavor"):
            with source.reading():
                flavor = _flavor(source, names)
            labels = labels_of[source.name] = frozenset(flavor.node_selector.items())
            if first := by_labels.get(labels):
                source.note(f"has the same nodeLabels as {first.name}, so their quotas are added up as one")
                flavor = replace(first, tolerations=(*dict.fromkeys(first.tolerations + flavor.tolerations),))
            by_labels[labels] = flavor
        if len(by_labels) > MAX_FLAVORS:
            raise Invalid(
                "", f"there are {len(by_labels):,} different ResourceFlavors; the limit is {MAX_FLAVORS}"
            )
        self._flavor_of = {name: by_labels[labels] for name, labels in labels_of.items()}
        leading = {labels for name, labels in labels_of.items() if labels and name in of_accelerators}
        # A flavor with more labels must come before one with only some of them, or it would get no node.
        order = sorted(by_labels, key=lambda own: (not any(each <= own for each in leading), -len(own)))
        self.listed = tuple(by_labels[labels] for labels in order if labels or by_labels[labels].tolerations)
        self.labelled = {flavor.name: flavor for flavor in self.listed if flavor.node_selector}
        self._note_overlaps()

    def quota_key(self, name: str) -> str:
        """The flavor that a quota on this ResourceFlavor counts on, or `ANY_NODE`."""
        if name not in self._flavor_of:
            self._notes.add("ResourceFlavor", name, "is not in the input, so its quotas count on any node")
        flavor = self._flavor_of.get(name)
        return flavor.name if flavor and flavor.node_selector else ANY_NODE

    def tolerated(self, name: str) -> str | None:
        """The flavor that a queue must list to get this ResourceFlavor's tolerations."""
        flavor = self._flavor_of.get(name)
        return flavor.name if flavor and flavor.tolerations else None

    def is_within(self, name: str, others: Collection[str]) -> bool:
        """Whether all nodes of a flavor have the labels of one of the others too."""
        labels = self.labelled[name].node_selector.items()
        return any(self.labelled[other].node_selector.items() <= labels for other in others)

    def _note_overlaps(self) -> None:
        flavors = list(self.labelled.values())
        for index, flavor in enumerate(flavors):
            own = flavor.node_selector
            if earlier := [
                other.name
                for other in flavors[:index]
                if all(own.get(key, value) == value for key, value in other.node_selector.items())
            ]:
                self._notes.add(
                    "ResourceFlavor",
                    flavor.name,
                    f"a node that also has the labels of {' or '.join(earlier)} counts only as that flavor, "
                    "and only that flavor's quotas apply to it",
                )


def _flavor(source: Object, names: Names) -> Flavor:
    spec = source.spec
    source.note_unknown(spec, ("nodeLabels", "nodeTaints", "tolerations", "topologyName"))
    flavor = Flavor(
        names.take(source.name),
        node_selector={key: value.text() for key, value in sorted(spec["nodeLabels"].items())},
        tolerations=tuple(map(read_toleration, spec["tolerations"])),
    )
    check_fleet(Fleet(flavors=(flavor,)))
    if flavor.name != source.name:
        source.note(f"is named {flavor.name} here")
    if not flavor.node_selector:
        source.note("has no nodeLabels, so its quotas become each queue's totals, which count on any node")
    if flavor.tolerations:
        source.note(
            "every job of a queue that lists it gets its tolerations, as do the cohort's other queues"
        )
    if any(toleration["tolerationSeconds"].value is not None for toleration in spec["tolerations"]):
        source.note("tolerationSeconds is dropped, so its pods tolerate that taint for good")
    if spec["nodeTaints"]:
        source.note("nodeTaints is dropped; only the taints that its nodes really have keep jobs off them")
    if spec["topologyName"]:
        source.note(
            "topologyName is dropped; a job's required or preferred topology still works, by node labels"
        )
    return flavor
