"""The keys under which jobs are charged to queues.

A pod on a node with a flavor is charged twice: under `nvidia.com/gpu` and under `nvidia.com/gpu@h100`. A job
is also charged one of `JOBS`. So one mechanism serves the shares, guarantees and capabilities of totals and
of flavors, and `maxRunning` too.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from dispatcher.model.exclusive import is_exclusive
from dispatcher.model.resources import Amounts, Resources, format_amount

JOBS = "@jobs"  # It counts only under capabilities, never in shares.
ONE_JOB = Resources({JOBS: 1})


def key_of(resource: str, flavor: str) -> str:
    return f"{resource}@{flavor}" if flavor else resource


def resource_of(key: str) -> str:
    """Returns the resource that a key counts, or an empty string for `JOBS`."""
    return key.partition("@")[0]


def on_flavor(amounts: Amounts, flavor: str) -> dict[str, int]:
    return {key_of(resource, flavor): amount for resource, amount in amounts.items()}


def charges_for(requests: Resources, flavor: str) -> Resources:
    """Returns what pods with those requests are charged on nodes of that flavor."""
    return Resources({**requests, **on_flavor(requests, flavor)}) if flavor else requests


@lru_cache(maxsize=4096)
def with_job(charges: Resources) -> Resources:
    """Returns the charges of some pods, and that of the job itself."""
    return charges + ONE_JOB


@lru_cache(maxsize=4096)
def counts_in_share(key: str) -> bool:
    """Whether the key counts a shared resource over all flavors."""
    return "@" not in key and not is_exclusive(key)


def totals(charges: Amounts) -> dict[str, int]:
    """Returns the part of the charges that counts shared resources over all flavors."""
    return {key: amount for key, amount in charges.items() if counts_in_share(key)}


def by_flavor(charges: Amounts) -> Mapping[str, dict[str, int]]:
    parts: dict[str, dict[str, int]] = {}
    for key, amount in charges.items():
        resource, _, flavor = key.partition("@")
        if resource and flavor and not is_exclusive(resource):
            parts.setdefault(flavor, {})[resource] = amount
    return parts


def format_charge(key: str, amount: int) -> str:
    """Returns a bare amount as people write it."""
    return format_amount(resource_of(key), amount)


def describe_charge(key: str, amount: int) -> str:
    """Returns an amount with what it counts, such as `nvidia.com/gpu 8 of flavor h100`."""
    resource, _, flavor = key.partition("@")
    return f"{resource} {format_amount(resource, amount)}" + (f" of flavor {flavor}" if flavor else "")
