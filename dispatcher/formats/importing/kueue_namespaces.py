"""Turns Kueue's LocalQueues into the namespaces and aliases of their queues."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from dispatcher.formats.importing.objects import Object, Objects
from dispatcher.formats.parsing.raw import Field
from dispatcher.formats.parsing.scalars import choice
from dispatcher.model.fleet import QueueSpec
from dispatcher.model.nodes import Operator

_NAME_LABEL = "kubernetes.io/metadata.name"  # Kubernetes gives every namespace this label.

_Rule = tuple[str, Operator, Sequence[str]]


class Namespaces:
    def __init__(self, objects: Objects, cluster_queues: Collection[str]) -> None:
        self._labels = {}
        for namespace in objects.of("Namespace"):
            with namespace.reading():
                labels = namespace.body.at("metadata.labels").items()
                self._labels[namespace.name] = {key: value.text() for key, value in labels}
        self._local_queues: defaultdict[str, list[Object]] = defaultdict(list)
        for local in objects.of("LocalQueue"):
            with local.reading():
                if (target := local.spec["clusterQueue"].text()) in cluster_queues:
                    self._local_queues[target].append(local)
                    _note_settings(local)
                else:
                    local.note(f"is skipped, since its ClusterQueue {target!r} is not in the input")

    def opened(self, queue: QueueSpec, source: Object) -> QueueSpec:
        """The queue with the namespaces from which its ClusterQueue can be reached, and its names there."""
        selector = source.spec["namespaceSelector"]
        source.note_unknown(selector, ("matchLabels", "matchExpressions"))
        rules = list(_rules(selector))
        if selector.value is None:
            source.note("has no namespaceSelector, so Kueue admits nothing to it; here it takes jobs")
        aliases = [each.name for each in self._local_queues[source.name] if self._selects(rules, each)]
        namespaces = {alias.partition("/")[0] for alias in aliases}
        if not namespaces:
            named = (
                values for key, operator, values in rules if (key, operator) == (_NAME_LABEL, Operator.IN)
            )
            namespaces = {name for values in named for name in values} or set(queue.namespaces)
            source.note(
                f"no LocalQueue in the input leads to it, so its jobs may use only "
                f"{', '.join(sorted(namespaces))}; list other `namespaces` if they need them"
            )
        return replace(queue, namespaces=tuple(sorted(namespaces)), aliases=tuple(aliases))

    def _selects(self, rules: list[_Rule], local: Object) -> bool:
        namespace = local.name.partition("/")[0]
        labels = {**self._labels.get(namespace, {}), _NAME_LABEL: namespace}
        decidable = [rule for rule in rules if namespace in self._labels or rule[0] == _NAME_LABEL]
        for key, operator, values in decidable:
            found = labels.get(key) in values if operator in (Operator.IN, Operator.NOT_IN) else key in labels
            if found != (operator in (Operator.IN, Operator.EXISTS)):
                local.note("is skipped, since its ClusterQueue's namespaceSelector excludes its namespace")
                return False
        if len(decidable) < len(rules):
            local.note(
                "its namespace is let in without a check of its ClusterQueue's namespaceSelector; "
                "import the Namespaces too, to have their labels checked"
            )
        return True


def _rules(selector: Field) -> Iterator[_Rule]:
    for key, value in selector["matchLabels"].items():
        yield key, Operator.IN, [value.text()]
    for each in selector["matchExpressions"]:
        operator = each["operator"].read(partial(choice, Operator))
        yield each["key"].text(), operator, [value.text() for value in each["values"]]


def _note_settings(local: Object) -> None:
    local.note_unknown(local.spec, ("clusterQueue", "stopPolicy", "fairSharing"))
    if local.spec["stopPolicy"].text() not in ("", "None"):
        local.note("stopPolicy is dropped, so jobs that name it start")
    if local.spec.at("fairSharing.weight").text() not in ("", "1"):
        local.note("fairSharing.weight is dropped; an alias has no share of its own")
    if local.name.endswith("/default"):
        local.note(
            "a job that names no queue does not go to it, as it does in Kueue; give each job the label"
        )
