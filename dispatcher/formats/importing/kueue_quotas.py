"""Turns the quotas of Kueue's ClusterQueues and Cohorts into guarantees and capabilities."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from dispatcher.formats.importing.kueue_flavors import ANY_NODE, Flavors
from dispatcher.formats.importing.objects import Object
from dispatcher.formats.parsing.quantities import parse_limit
from dispatcher.formats.parsing.raw import Field
from dispatcher.model.fleet import FlavorQuota, QueueSpec
from dispatcher.model.resources import MAX_AMOUNT, Resources


@dataclass(frozen=True, slots=True)
class Quota:
    nominal: int = 0
    borrowing: float = 0  # How much more it may hold, which is infinite without a limit.

    def __add__(self, other: Quota) -> Quota:
        return Quota(self.nominal + other.nominal, self.borrowing + other.borrowing)


class Row(NamedTuple):
    """One resource of one ResourceFlavor, in a ClusterQueue or a Cohort."""

    resource: str
    flavor: str
    quota: Quota


Quotas = Mapping[str, Mapping[str, Quota]]  # By resource, and then by flavor or `ANY_NODE`.


def read_rows(source: Object) -> Iterator[Row]:
    for group in source.spec["resourceGroups"]:
        source.note_unknown(group, ("coveredResources", "flavors"))
        for flavor in group["flavors"]:
            source.note_unknown(flavor, ("name", "resources"))
            for entry in flavor["resources"]:
                yield _row(source, _required(flavor["name"]).text(), entry)


def summed(rows: Iterable[Row]) -> Quotas:
    quotas: defaultdict[str, defaultdict[str, Quota]] = defaultdict(lambda: defaultdict(Quota))
    for row in rows:
        quotas[row.resource][row.flavor] += row.quota
    return quotas


def with_quotas(queue: QueueSpec, quotas: Quotas, *, guaranteed: Collection[str]) -> QueueSpec:
    """Sets the capabilities, and the guarantees of the `guaranteed` resources."""
    guarantees: defaultdict[str, dict[str, int]] = defaultdict(dict)
    capabilities: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for resource, by_flavor in sorted(quotas.items()):
        total = sum(by_flavor.values(), Quota())
        for flavor, quota in {**by_flavor, ANY_NODE: total}.items():
            # Quota for any node can be spent on a flavor's nodes too, so then only the total limits those.
            most = quota.nominal + quota.borrowing
            if most <= MAX_AMOUNT and (flavor == ANY_NODE or ANY_NODE not in by_flavor):
                capabilities[flavor][resource] = int(most)
            # A total guarantee covers any flavor, so it must not let the queue reclaim what it only borrows.
            if flavor == ANY_NODE and ANY_NODE not in by_flavor and len(by_flavor) > 1 and total.borrowing:
                continue
            if resource in guaranteed and 0 < quota.nominal <= MAX_AMOUNT:
                guarantees[flavor][resource] = quota.nominal
    flavors = sorted({*guarantees, *capabilities} - {ANY_NODE})
    return replace(
        queue,
        guarantee=Resources(guarantees[ANY_NODE]),
        capability=capabilities[ANY_NODE],
        flavors={name: FlavorQuota(Resources(guarantees[name]), capabilities[name]) for name in flavors},
    )


def confined(queue: QueueSpec, quotas: Quotas, flavors: Flavors, extended: Collection[str]) -> QueueSpec:
    """Forbids a ClusterQueue the flavors that it does not list, and `extended` resources that it lacks."""
    listed = {flavor for by_flavor in quotas.values() for flavor in by_flavor}
    by_name = dict(queue.flavors)
    for name in flavors.labelled.keys() - listed:
        if forbidden := {
            resource: 0
            for resource, own in sorted(quotas.items())
            if ANY_NODE not in own and not flavors.is_within(name, own)
        }:
            by_name[name] = FlavorQuota(capability=forbidden)
    lacking = {resource: 0 for resource in extended if resource not in quotas}
    capability = dict(sorted({**queue.capability, **lacking}.items()))
    return replace(queue, capability=capability, flavors=dict(sorted(by_name.items())))


def _row(source: Object, flavor: str, entry: Field) -> Row:
    source.note_unknown(entry, ("name", "nominalQuota", "borrowingLimit", "lendingLimit"))
    resource = _required(entry["name"]).text()
    amount = partial(parse_limit, resource)
    nominal = _required(entry["nominalQuota"]).read(amount)
    if nominal > MAX_AMOUNT:
        source.note(f"its quota of {resource} is too large to be meant, so it is no limit and no guarantee")
    if entry["lendingLimit"].value is not None:
        source.note("lendingLimit is dropped; it lends all that is idle, and gets its quota back by evicting")
    borrowing = math.inf if entry["borrowingLimit"].value is None else entry["borrowingLimit"].read(amount)
    nominal, beyond = min(nominal, MAX_AMOUNT + 1), borrowing > MAX_AMOUNT
    return Row(resource, flavor, Quota(nominal, math.inf if beyond else borrowing))


def _required(field: Field) -> Field:
    if field.value in (None, ""):
        raise field.invalid("is required; add it")
    return field
