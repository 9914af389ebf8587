"""How much of a gang some room would hold, and what it lacks for the rest."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dispatcher.model.resources import format_amount
from dispatcher.model.specs import Gang, GangSet
from dispatcher.model.wording import amounts_text, counted, on_flavor_text, rules_text
from dispatcher.scheduling.explain.job_names import listed
from dispatcher.scheduling.placement.backtracking import Counts
from dispatcher.scheduling.placement.node_table import NodeTable
from dispatcher.scheduling.placement.topology import SetTopology
from dispatcher.scheduling.structures.arrays import Ints


class Shortfall(NamedTuple):
    # The fraction that fits of the set that is furthest from fitting, or 1 if each set fits alone.
    part_held: float
    message: str


def shortfall(gang: Gang, counts: Counts, flavor: str, table: NodeTable, room: Ints) -> Shortfall:
    """Describes how far a gang, as held to that flavor, is from fitting in that room."""
    sets = [(pods, count) for pods, count in zip(gang.sets, counts, strict=True) if count]
    held, pods, count = min(
        ((pods_held(gang, pods, table, room), pods, count) for pods, count in sets),
        key=lambda entry: entry[0] / entry[2],
    )
    where = f" in one {gang.same_domain}" if gang.same_domain and sum(counts) > 1 else ""
    where += on_flavor_text(flavor) or (" on nodes with no flavor" if any(table.flavors) else "")
    if held >= count:
        whole = amounts_text(gang.requests(counts))
        where += ", each set within its domains" if any(each.domains_text for each in gang.sets) else ""
        together = f"no way was found to place all {sum(counts):,} pods together{where} ({whole})"
        return Shortfall(1, f"has room for each pod set by itself, but {together}")
    needs = f"the {_pods_text(gang, pods, count)}"
    message = f"has room for {held or 'none'} of {needs}" if count > 1 else f"has no room for {needs}"
    where = pods.domains_text + where
    cause = _cause(gang, pods, count, table, room)
    return Shortfall(held / count, message + where + (f": {cause}" if cause else ""))


def pods_held(gang: Gang, pods: GangSet, table: NodeTable, room: Ints) -> int:
    """Returns how many pods of the set the room would hold without the gang's other sets."""
    pods_on_node = table.view(pods.shape).fit_count(room)
    if pods.same_domain or pods.slice_domain:
        # The gang's own domain counts here only if the set has none.
        own = replace(pods, same_domain=pods.same_domain or gang.same_domain)
        return SetTopology(table, own, "").held(pods_on_node)
    if gang.same_domain:
        return int(np.bincount(table.domains(gang.same_domain), pods_on_node)[1:].max(initial=0))
    return int(pods_on_node.sum())


def _pods_text(gang: Gang, pods: GangSet, count: int) -> str:
    noun = "pod" if len(gang.sets) == 1 else f"{pods.name} pod"
    asked = amounts_text(pods.shape.requests)
    return f"{noun} ({asked})" if count == 1 else f"{counted(count, noun)} ({asked} each)"


def _cause(gang: Gang, pods: GangSet, count: int, table: NodeTable, room: Ints) -> str:
    requests, allowed = pods.shape.requests, table.view(pods.shape).allowed
    if absent := [name for name in requests if name not in table.resources]:
        return f"no node has any {' or '.join(absent)}"
    if not allowed.any():
        return f"the job's {rules_text(pods.shape.filter)} allow no node"
    for label in filter(None, (gang.same_domain, pods.same_domain, pods.slice_domain)):
        if not table.domains(label)[allowed].any():
            return f"no node that the job may use has the label {label}"
    scarce = []
    for name, amount in requests.items():
        free = room[table.resources.index(name), allowed]
        if (free // amount).sum() < count:
            total, most = (format_amount(name, int(n)) for n in (free.sum(), free.max()))
            is_scattered = int(free.sum()) >= amount * count
            scarce.append(f"{name} {total}" + (f" (at most {most} on one)" if is_scattered else ""))
    nodes = counted(int(allowed.sum()), "node")
    if not allowed.all():
        rules = pods.shape.filter
        nodes += f" that its {rules_text(rules)} allow" if rules.volumes else " that the job may use"
    return f"free on {nodes} is {listed(scarce)}" if scarce else ""
