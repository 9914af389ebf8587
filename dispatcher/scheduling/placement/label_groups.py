"""Numbers the groups of nodes with equal labels, ignoring unique labels such as the host name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from dispatcher.model.nodes import Node
from dispatcher.scheduling.structures.splice import Numbering, Splice

_Label = tuple[str, str]


class LabelGroups:
    def __init__(self, nodes: Sequence[Node]) -> None:
        sharers = Counter(label for node in nodes for label in node.labels.items())
        self.numbering = Numbering(
            frozenset(label for label in node.labels.items() if sharers[label] > 1) for node in nodes
        )
        self._bearers: dict[_Label, set[str]] | None = None  # Most clusters never need this.

    def splice(
        self, splice: Splice, before: Sequence[Node], after: Sequence[Node], position: Mapping[str, int]
    ) -> None:
        """Follows the change of one node. `position` is that of the nodes `after` it."""
        if self._bearers is None:
            self._bearers = {}
            for node in before:
                for label in node.labels.items():
                    self._bearers.setdefault(label, set()).add(node.name)
        bearers, added = self._bearers, after[splice.at : splice.at + splice.adds]
        others: set[str] = set()  # the nodes of which a label becomes unique, or ceases to be
        for node in before[splice.at : splice.at + splice.removes]:
            for label in node.labels.items():
                bearers[label].remove(node.name)
                if len(bearers[label]) == 1:
                    others |= bearers[label]
                elif not bearers[label]:
                    del bearers[label]
        for node in added:
            for label in node.labels.items():
                if len(names := bearers.setdefault(label, set())) == 1:
                    others |= names
                names.add(node.name)

        def shared(node: Node) -> frozenset[_Label]:
            return frozenset(label for label in node.labels.items() if len(bearers[label]) > 1)

        self.numbering = self.numbering.spliced(
            splice, map(shared, added), {position[name]: shared(after[position[name]]) for name in others}
        )
