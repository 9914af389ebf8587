"""Flavors, which are kinds of node such as a GPU model or a spot pool, and a job's lead resource."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from dispatcher.model.nodes import Node, Toleration
from dispatcher.model.resources import CPU, Amounts

NO_FLAVOR = ""  # the flavor of a node that matches none
GPU_PRODUCT_LABEL = "nvidia.com/gpu.product"  # NVIDIA's feature discovery sets it, as do local agents.

# Network adapters and similar devices are extended resources too, but they do no computing.
_SUPPORTING_DEVICE = re.compile(
    r"rdma|roce|infiniband|sriov|mlnx|hostdev|network|channel|\b(efa|eni|nic|ib|fuse|tun|kvm)\b"
)


@dataclass(frozen=True, slots=True)
class Flavor:
    name: str
    node_selector: Mapping[str, str] = field(default_factory=dict)
    clusters: tuple[str, ...] = ()  # empty: any
    tolerations: tuple[Toleration, ...] = ()  # for jobs that name the flavor, or whose queue lists it

    def matches(self, cluster: str, node: Node) -> bool:
        return (
            not self.clusters or cluster in self.clusters
        ) and self.node_selector.items() <= node.labels.items()


def flavor_of(flavors: Iterable[Flavor], cluster: str, node: Node) -> str:
    """A node has the first flavor that it matches."""
    return next((flavor.name for flavor in flavors if flavor.matches(cluster, node)), NO_FLAVOR)


def merged_flavors(known: Sequence[Flavor], applied: Sequence[Flavor]) -> tuple[Flavor, ...]:
    """The applied flavors stand in their file's order. Those that it leaves out keep their places."""
    names, remaining = {flavor.name for flavor in applied}, iter(applied)
    return (*[next(remaining) if flavor.name in names else flavor for flavor in known], *remaining)


@lru_cache(maxsize=1024)
def is_accelerator(resource: str) -> bool:
    return "/" in resource and not _SUPPORTING_DEVICE.search(resource.lower())


def lead_resource(requests: Amounts) -> str:
    """The accelerator that a job asks for, or else CPU. Of several accelerators, a GPU comes first."""
    return min(filter(is_accelerator, requests), key=lambda name: ("gpu" not in name, name), default=CPU)
