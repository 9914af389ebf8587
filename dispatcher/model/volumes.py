"""How an agent offers, beside a volume claim, the nodes from which the claim's volume can be reached."""

from __future__ import annotations

import json
from collections.abc import Iterable

from dispatcher.model.nodes import NodeFilter, Operator, Requirement, Toleration

_ON_NODES = " is on nodes "

Affinity = tuple[tuple[Requirement, ...], ...]


def volume_offer(claim: str, affinity: Affinity) -> str:
    """`claim` is the claim's own name among the offers."""
    terms = [[(each.key, each.operator, each.values, each.on_name) for each in term] for term in affinity]
    return claim + _ON_NODES + json.dumps(terms, separators=(",", ":"))


def volume_places(offers: Iterable[str]) -> dict[str, str]:
    """The place of each claim's volume, as text. Most are never asked for, so none is parsed yet."""
    return {claim: place for claim, _, place in (each.partition(_ON_NODES) for each in offers) if place}


def nodes_of_place(place: str) -> NodeFilter:
    """A place that cannot be read allows every node, which leaves the check to the cluster's scheduler."""
    try:
        affinity = tuple(
            tuple(
                Requirement(str(key), Operator(operator), tuple(map(str, values)), bool(on_name))
                for key, operator, values, on_name in term
            )
            for term in json.loads(place)
        )
    except (ValueError, TypeError, RecursionError):
        affinity = ()
    return NodeFilter(affinity=affinity, tolerations=(Toleration(),))
